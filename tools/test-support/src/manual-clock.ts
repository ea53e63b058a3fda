import { setImmediate as nextTurn } from "node:timers/promises";

/** A clock that moves only when told to. */
export class ManualClock {
  readonly #startedAt: number;
  #elapsedMs = 0;
  /** In the order set, which decides between timers due at the same moment. */
  readonly #timers = new Set<{ dueMs: number; run: () => void }>();

  /** `startedAt` is the wall time to begin at, in epoch milliseconds. */
  constructor(startedAt: number | Date = Date.now()) {
    this.#startedAt = Number(startedAt);
  }

  readonly now = (): number => this.#startedAt + this.#elapsedMs;

  readonly monotonic = (): number => this.#elapsedMs;

  readonly setTimeout = (run: () => void, ms: number): (() => void) => {
    const timer = { dueMs: this.#elapsedMs + (ms > 0 ? ms : 0), run };
    this.#timers.add(timer);
    return () => void this.#timers.delete(timer);
  };

  /** How long each waiting timer has left, soonest first. Poll it to learn that some code has begun to wait. */
  get pending(): number[] {
    return [...this.#timers].map(timer => timer.dueMs - this.#elapsedMs).sort((a, b) => a - b);
  }

  /**
   * Runs each timer that falls due, at its own time. Promises settle in between, so the timers that they set run too;
   * I/O is not waited for.
   */
  async advance(ms: number): Promise<void> {
    if (!(ms >= 0 && ms < Infinity)) throw new RangeError(`ms must be finite and at least 0; received ${ms}`);
    const untilMs = this.#elapsedMs + ms;
    for (;;) {
      await nextTurn();
      let next;
      for (const timer of this.#timers) {
        if (timer.dueMs <= untilMs && (!next || timer.dueMs < next.dueMs)) next = timer;
      }
      this.#elapsedMs = Math.max(this.#elapsedMs, next?.dueMs ?? untilMs);
      if (!next) return;
      this.#timers.delete(next);
      next.run();
    }
  }
}
