import type { Clock } from "./clock.js";
import type { QueuedCall } from "./types.js";

/** One call of the handler. Its signal is made on first use, since most handlers never look at it. */
export class RunningCall implements QueuedCall {
  /** Why the call was first aborted. */
  aborted: { by: "timeout" | "interrupt"; reason: unknown } | undefined = undefined;
  startedAt = 0;
  /** Its timeout runs only while this is 0. Each pending `startAfter` counts, and so does the end of the call. */
  #holds = 1;
  waiting = false;
  #controller: AbortController | undefined;
  #stopTimeout: (() => void) | undefined;

  constructor(
    readonly key: string,
    readonly attempt: number,
    readonly dueAt: number,
    private readonly clock: Clock,
    /** Starts the call's timeout, and returns the way to stop that. */
    private readonly limit: ((call: RunningCall) => () => void) | undefined,
  ) {}

  start(): void {
    if (--this.#holds > 0) return;
    this.waiting = false;
    this.startedAt = this.clock.monotonic();
    this.#stopTimeout = this.limit?.(this);
  }

  stop(): void {
    this.#holds++;
    this.#stopTimeout?.();
  }

  async startAfter(before: Promise<unknown>): Promise<void> {
    this.stop();
    this.waiting = true;
    try {
      await before;
    } finally {
      this.start();
    }
  }

  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    if (this.aborted) this.#controller.abort(this.aborted.reason);
    return this.#controller.signal;
  }

  abort(by: "timeout" | "interrupt", reason: unknown): void {
    this.aborted ??= { by, reason };
    this.#controller?.abort(reason);
  }
}
