import type { Change, Ledger } from "@keelson/watch";
import type { Stored } from "../objects.js";
import type { Delivery } from "./delivery.js";

/**
 * Keeps a resuming route's ledger from passing a change that has not been dealt with. Each method is given the open
 * deliveries of the object, oldest first: progress is recorded only behind all of them.
 */
export class Progress {
  /** Objects whose last delivery failed for good. Only a later success moves them on. */
  readonly #stuck = new Set<string>();

  constructor(
    readonly ledger: Ledger,
    private readonly wantsAgain: (uid: string) => boolean,
  ) {}

  /** An object that starts to match through an update must come back as an update, or an update-only route loses it. */
  enter({ type, object, previous }: Change<Stored>): Promise<void> | undefined {
    return this.ledger.enter(object, type === "MODIFIED" ? previous?.metadata.resourceVersion : undefined);
  }

  /** For a change that the handler does not get. */
  passed(uid: string, version: string | null, open: readonly Delivery[]): void {
    const last = open.at(-1);
    if (last) last.version = version;
    else if (version === null || !this.#stuck.has(uid)) this.#record(uid, version);
  }

  /** `open` still holds the delivery. */
  ended(delivery: Delivery, how: "succeeded" | "superseded" | "permanent", open: readonly Delivery[]): void {
    const { uid, version } = delivery;
    const moot = version === null && (how === "superseded" || delivery.phase !== "DELETED");
    const before = open[open.indexOf(delivery) - 1];
    if (how !== "succeeded" && !delivery.covered && !moot) {
      if (how === "permanent" && delivery.phase !== "DELETED") this.#stuck.add(uid);
    } else if (before) before.version = version;
    else if (version === null && open.length > 1) this.ledger.advance(uid, undefined);
    else this.#record(uid, version);
  }

  #record(uid: string, version: string | null): void {
    this.#stuck.delete(uid);
    if (version === null) this.ledger.remove(uid);
    else this.ledger.advance(uid, version, { again: this.wantsAgain(uid) });
  }
}
