import { CallerGoneError, Refusal, type Caller } from "../caller.js";

/** Reviews that wait, in order of arrival. One leaves the line when its caller goes or its time runs out. */
export class Line {
  readonly #waiting = new Set<() => void>();

  get size(): number {
    return this.#waiting.size;
  }

  /** `onTurn` is called from within `next()`, before anything else can happen. */
  wait(caller: Caller, onTurn?: () => void): Promise<void> {
    return new Promise((resolve, reject) => {
      if (caller.gone) return reject(new CallerGoneError());
      const since = performance.now();
      const leave = (error?: Error): void => {
        caller.waitedMs += performance.now() - since;
        this.#waiting.delete(leave);
        clearTimeout(timer);
        caller.onGone = undefined;
        if (error || caller.gone) return reject(error ?? new CallerGoneError());
        onTurn?.();
        resolve();
      };
      const timer = setTimeout(
        () => leave(new Refusal(503, "The webhook is overloaded: the review could not start in time")),
        Math.max(0, caller.waitsUntil - performance.now()),
      );
      caller.onGone = () => leave(new CallerGoneError());
      this.#waiting.add(leave);
    });
  }

  next(): void {
    this.#waiting.values().next().value?.();
  }
}
