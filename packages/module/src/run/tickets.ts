// Who may ask `why`. Anyone on the pod network can reach a pod's port, and the API server's proxy passes on no
// credentials. So the asker first writes the digest of the question, which holds a random number, to a ConfigMap in the
// module's namespace. The API server authenticates, authorizes and audits that write, and no secret is ever stored.
import { hash } from "node:crypto";
import { a, sleep, type Client } from "@keelson/client";

/** Holds the question, as JSON in base64url. */
export const questionHeader = "keelson-question";

/** For a ticket that its asker could not delete. */
const lifetimeMs = 300_000;
/** Strangers can make the process read the ticket, but only this often. */
const spacingMs = 100;

export function digestOf(text: string): string {
  return hash("sha256", text, "base64url");
}

export class Tickets {
  #next: Promise<a.ConfigMap | undefined> | undefined;

  constructor(
    private readonly client: Client,
    private readonly at: { name: string; namespace: string },
  ) {}

  /** Whether the ticket is for this very question. Rejects if it cannot be read. */
  async admit(question: string): Promise<boolean> {
    // Those who come during the wait share a read, which begins after all of them have come.
    const ticket = await (this.#next ??= sleep(spacingMs).then(() => {
      this.#next = undefined;
      return this.client.find(a.ConfigMap, this.at, { timeoutMs: 5000 });
    }));
    if (ticket?.data?.digest !== digestOf(question)) return false;
    const times = (ticket.metadata?.managedFields ?? []).map(({ time }) => new Date(time ?? 0).getTime());
    return this.client.serverNow() - Math.max(...times) < lifetimeMs;
  }
}
