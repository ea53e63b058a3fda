import { CallerGoneError } from "./caller.js";
import type { HandlerContext, ReviewCaller } from "./types.js";

/** One handler's context. Most handlers never ask for the signal, so it is made on demand. */
export class Context implements HandlerContext {
  #controller: AbortController | undefined;

  get signal(): AbortSignal {
    return (this.#controller ??= new AbortController()).signal;
  }

  abort(reason: Error): void {
    (this.#controller ??= new AbortController()).abort(reason);
  }
}

export class HandlerTimeoutError extends Error {
  override readonly name = "TimeoutError";
}

export function isThenable(value: unknown): value is PromiseLike<unknown> {
  return typeof (value as PromiseLike<unknown> | null | undefined)?.then === "function";
}

/**
 * The time that one review's handlers share. It ends a margin before the API server gives up. The handlers after a
 * hung one still run, and share half of that margin.
 */
export class Deadline {
  expired = false;
  readonly startedAt = performance.now();
  readonly #endsAt: number;
  readonly #marginMs: number;
  /** Set only once a handler has returned a promise. */
  #timer: NodeJS.Timeout | undefined;
  #onExpiry: (() => void) | undefined;

  constructor(
    timeoutMs: number,
    private readonly caller?: ReviewCaller,
  ) {
    this.#marginMs = Math.min(timeoutMs / 4, 1000);
    this.#endsAt = this.startedAt + timeoutMs - this.#marginMs;
  }

  /**
   * Settles as `work` does, unless time runs out first: then it aborts `context` and rejects. If the caller goes, it
   * aborts `context` and still waits, since the work holds the review's memory until it ends.
   */
  race<T>(work: PromiseLike<T>, name: string, context: Context): Promise<T> {
    const { caller } = this;
    if (caller) caller.onGone = () => context.abort(new CallerGoneError());
    return new Promise((resolve, reject) => {
      this.#onExpiry = () => {
        const elapsedMs = Math.round(performance.now() - this.startedAt);
        const error = new HandlerTimeoutError(`${name} timed out, ${elapsedMs} ms into the review`);
        if (caller && work instanceof Promise) (caller.unfinished ??= []).push(work);
        reject(error);
        context.abort(error);
      };
      this.#timer ??= setTimeout(() => this.#expire(), Math.max(0, this.#remainingMs()));
      work.then(resolve, reject);
    });
  }

  /** What one of a few reads in turn may take. */
  get shareMs(): number {
    return Math.max(1, Math.floor(this.#remainingMs() / 4));
  }

  release(): void {
    clearTimeout(this.#timer);
    if (this.caller) this.caller.onGone = undefined;
  }

  #remainingMs(): number {
    return this.#endsAt + (this.expired ? this.#marginMs / 2 : 0) - performance.now();
  }

  #expire(): void {
    this.expired = true;
    this.#timer = undefined;
    this.#onExpiry?.();
  }
}
