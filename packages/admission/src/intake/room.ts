import { Refusal, type Caller } from "../caller.js";
import { Line } from "./line.js";

/**
 * So many bytes, which reviews take and give back. A review gets in whenever any are left, however many it needs. So
 * none is too large or can be starved by smaller ones, and the limit is passed by one review at most.
 */
export class Room {
  #used = 0;
  readonly #line = new Line();

  constructor(
    private readonly limitBytes: number,
    /** Even an unread review costs its connection's buffers. */
    private readonly mostWaiting: number,
  ) {}

  get waiting(): number {
    return this.#line.size;
  }

  get isMostlyFree(): boolean {
    return this.#used < this.limitBytes / 4;
  }

  /** Undefined if the bytes are the caller's at once. After a throw or a rejection there is nothing to give back. */
  take(bytes: number, caller: Caller): Promise<void> | undefined {
    if (this.#used < this.limitBytes) return void (this.#used += bytes);
    if (this.waiting >= this.mostWaiting) throw new Refusal(503, "The webhook is overloaded: too many reviews wait");
    return this.#line.wait(caller, () => (this.#used += bytes));
  }

  give(bytes: number): void {
    this.#used -= bytes;
    while (this.#used < this.limitBytes && this.waiting > 0) this.#line.next();
  }
}
