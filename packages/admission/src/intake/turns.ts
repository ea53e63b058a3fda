import type { Caller } from "../caller.js";
import { Line } from "./line.js";

/** How long reviews may follow each other before the sockets are looked at again. */
const sliceMs = 25;
/** How long new connections may then keep reviews from starting. */
const holdMs = 100;

/**
 * Shares the thread between reviews and sockets. Without it, a backlog would wait in the kernel, where a probe cannot
 * overtake it, its time is not measured, and nobody sees a caller leave.
 */
export class Turns {
  readonly #line = new Line();
  /** When the slice began. A tick is due for as long as it is set. */
  #since: number | undefined;
  #heldSince: number | undefined;
  #accepted = false;

  get waiting(): number {
    return this.#line.size;
  }

  /** Node accepts one connection in each round of its loop, so more may be waiting behind this one. */
  accepted(): void {
    this.#accepted = true;
  }

  /** Undefined if the review may start at once. */
  take(caller: Caller): Promise<void> | undefined {
    if (this.#since === undefined) return this.#begin();
    return this.waiting === 0 && performance.now() - this.#since < sliceMs ? undefined : this.#line.wait(caller);
  }

  /** For a review that may have been woken together with others, which would all find the slice unused. */
  wait(caller: Caller): Promise<void> {
    if (this.#since === undefined) this.#begin();
    return this.#line.wait(caller);
  }

  #begin(): undefined {
    this.#since = performance.now();
    setImmediate(this.#tick);
  }

  readonly #tick = (): void => {
    const accepting = this.#accepted;
    this.#accepted = false;
    if (!accepting && this.waiting === 0) return (this.#since = this.#heldSince = undefined);
    setImmediate(this.#tick);
    const now = performance.now();
    const isSpent = now - this.#since! >= sliceMs;
    if (accepting && isSpent && now - (this.#heldSince ??= now) < holdMs) return;
    if (!accepting || isSpent) [this.#since, this.#heldSince] = [now, undefined];
    this.#line.next();
  };
}
