import type { Change } from "@keelson/watch";
import type { Stored } from "../objects.js";
import type { Delivery } from "./delivery.js";

/** Counts the changes that wait for one route. It is full from the limit until half of them have gone. */
export class Backlog {
  #full = false;
  #waiting = 0;
  /** Objects that appeared while it was full, and that the handler has not met. */
  readonly #unmet = new Set<string>();

  constructor(
    private readonly limit: number,
    private readonly onFull: () => void,
  ) {}

  /** Whether this change, which is not an initial one, must be merged with the object's waiting one. */
  overflows({ type, object }: Change<Stored>, known: boolean): boolean {
    if (!this.#full && this.#waiting >= this.limit) {
      this.#full = true;
      this.onFull();
    }
    if (this.#full && type === "ADDED" && !known) this.#unmet.add(object.metadata.uid);
    return this.#full;
  }

  /** Whether the object came and went unseen, so that its net difference is nothing. */
  forget(uid: string): boolean {
    return this.#unmet.delete(uid);
  }

  add(delivery: Delivery): void {
    delivery.counted = true;
    this.#waiting++;
  }

  remove(delivery: Delivery): void {
    if (!delivery.counted) return;
    delivery.counted = false;
    if (--this.#waiting > this.limit / 2 || !this.#full) return;
    this.#full = false;
    this.#unmet.clear();
  }
}
