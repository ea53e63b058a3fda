import { paths } from "../cluster.js";
import { send } from "../http.js";
import { anchor, canary, group, notice } from "../names.js";
import type { Random } from "../random.js";
import type { Rig } from "../rig.js";

/** No JavaScript number holds it, so it is text on this side and a number on the wire. */
const big = "9007199254740993";
const oddities = [big, null, "", 0, false, 1.5, [], {}, [null, [{}]], "é😀\u2028", { "a/b": { "~0": big } }];

interface Admitted {
  metadata: { labels?: object };
  spec: { grants?: string };
  data: object;
}

/** The paths at which two JSON values differ. */
export function differences(expected: unknown, found: unknown, path = ""): string[] {
  if (expected === found) return [];
  const comparable = [expected, found].every(value => typeof value === "object" && value !== null);
  if (!comparable || Array.isArray(expected) !== Array.isArray(found)) return [path];
  const [left, right] = [expected, found] as [Record<string, unknown>, Record<string, unknown>];
  return Object.keys({ ...left, ...right }).flatMap(key => differences(left[key], right[key], `${path}/${key}`));
}

/** One attempt through the webhooks. Under faults, it is no violation for that to fail. */
async function admit(
  { cluster, leaks }: Rig,
  method: string,
  path: string,
  object: object,
): Promise<Admitted | undefined> {
  const { status, text } = await send(cluster.access, method, path, JSON.stringify(object).replaceAll(`"${big}"`, big));
  if (status === 200 || status === 201) return JSON.parse(text.replaceAll(big, `"${big}"`)) as Admitted;
  if (status !== 0) leaks.scan("error", "a webhook", text);
  return undefined;
}

/** Adds or removes a grant, and at once sends a ticket, into which the module writes the grants that it sees. */
export function tickets(rig: Rig, random: Random): () => Promise<void> {
  const { cluster, record } = rig;
  const grants = new Set([anchor, notice]);
  let steps = 0;
  return async () => {
    await send(cluster.access, "PATCH", `${paths.grants}/${notice}`, { data: { step: String(++steps) } });
    const name = `grant-${random.between(1, 6)}`;
    if (grants.delete(name)) await cluster.insist("DELETE", `${paths.grants}/${name}`, undefined, 404);
    else grants.add((await cluster.create(paths.grants, { metadata: { name } })).metadata.name);

    const [first, ...rest] = random.shuffled(oddities);
    const untouched = Object.fromEntries(random.shuffled(oddities).map((value, index) => [`field/${index}`, value]));
    const ticket = await admit(rig, "POST", `${paths.tickets}?dryRun=All`, {
      ...{ apiVersion: `${group}/v1`, kind: "Ticket", metadata: { name: "ticket", labels: { own: "label" } } },
      spec: { untouched, steps: [first, ...rest], draft: true },
    });
    if (!ticket) return;
    const { grants: found, ...spec } = ticket.spec;
    if (found !== undefined) record("freshRead", { expected: [...grants].sort().join(), found });
    const expected = {
      labels: { own: "label", reviewed: "true" },
      spec: { untouched, steps: [first, "inserted", ...rest] },
    };
    record("admitted", {
      kind: "Ticket",
      differences: differences(expected, { labels: ticket.metadata.labels, spec }),
    });
  };
}

/** Writes Secrets whose values the module logs and throws. Its validation throws only in a dry run, so the watch gets some too. */
export function secrets(rig: Rig, random: Random): () => Promise<void> {
  let exists = false;
  let writes = 0;
  return async () => {
    const binary = Buffer.from([0xff, 0, ...Array.from({ length: 12 }, () => random.between(0, 255))]);
    const data = { password: btoa(`${canary}-${++writes}`), binary: binary.toString("base64"), text: btoa("a line\n") };
    const metadata = { name: "secret", labels: random.oneIn(2) ? { throws: "true" } : {} };
    exists ||= (await rig.cluster.list(paths.secrets)).length > 0;
    const path = `${paths.secrets}${exists ? "/secret" : ""}${random.oneIn(2) ? "?dryRun=All" : ""}`;
    const secret = await admit(rig, exists ? "PUT" : "POST", path, { metadata, data });
    if (!secret) return;
    rig.record("admitted", { kind: "Secret", differences: differences({ ...data, copy: data.password }, secret.data) });
  };
}
