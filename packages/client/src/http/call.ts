import { inspect } from "node:util";
import { onAbort } from "../abort.js";
import type { Clock } from "../clock.js";
import { ApiError } from "../errors.js";
import type { CallOptions } from "../options.js";

export function checkTimeout(timeoutMs: number): number {
  if (typeof timeoutMs === "number" && timeoutMs > 0 && timeoutMs < Infinity) return timeoutMs;
  throw new RangeError(`timeoutMs must be a finite number above 0; received ${inspect(timeoutMs)}`);
}

/** The lifetime of one call: every step of it waits through here, so one deadline and one signal end them all. */
export class Call {
  /** What is being done, as in "get Pod team-a/web". */
  readonly action: string;
  readonly retry: boolean;
  /** What to add to a timeout's message: where the call was when time ran out. */
  progress = "";
  /** Set once the call has been aborted, closed or has run out of time. */
  stopped: { reason: unknown; timedOut: boolean } | undefined;
  readonly #clock: Clock;
  readonly #deadline: number;
  readonly #cleanUps: (() => void)[];
  #interrupt: ((reason: unknown) => void) | undefined;

  constructor(
    action: string,
    options: CallOptions,
    defaults: { timeoutMs: number; clock: Clock; closed: AbortSignal },
  ) {
    const timeoutMs = checkTimeout(options.timeoutMs ?? defaults.timeoutMs);
    const closed = (): ApiError => new ApiError(`Could not ${action}: the client is closed`);
    const late = (): ApiError => new ApiError(`Could not ${action}: timed out after ${timeoutMs} ms${this.progress}`);
    options.signal?.throwIfAborted();
    if (defaults.closed.aborted) throw closed();
    this.action = action;
    this.retry = options.retry !== false;
    this.#clock = defaults.clock;
    this.#deadline = this.#clock.monotonic() + timeoutMs;
    this.#cleanUps = [
      this.#clock.setTimeout(() => this.#stop(late(), true), timeoutMs),
      onAbort(options.signal, reason => this.#stop(reason, (reason as Error | null)?.name === "TimeoutError")),
      onAbort(defaults.closed, () => this.#stop(closed(), false)),
    ];
  }

  get remainingMs(): number {
    return this.#deadline - this.#clock.monotonic();
  }

  /** Runs one step, unless or until the call stops. `start` may return the way to cancel the step. */
  step<T>(start: (resolve: (value: T) => void, reject: (error: unknown) => void) => (() => void) | void): Promise<T> {
    return new Promise((resolve, reject) => {
      if (this.stopped) return reject(this.stopped.reason);
      const cancel = start(resolve, reject);
      this.#interrupt = reason => {
        cancel?.();
        reject(reason);
      };
    });
  }

  until<T>(work: Promise<T>): Promise<T> {
    work.catch(() => {});
    return this.step((resolve, reject) => void work.then(resolve, reject));
  }

  end(): void {
    for (const cleanUp of this.#cleanUps) cleanUp();
    // It leads to the last step's result, and a call that has ended stays reachable from garbage until a major collection.
    this.#interrupt = undefined;
  }

  #stop(reason: unknown, timedOut: boolean): void {
    this.stopped ??= { reason, timedOut };
    this.#interrupt?.(this.stopped.reason);
  }
}
