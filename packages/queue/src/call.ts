import type { Call } from "./types.js";

/** One call of the handler. Its signal is made on first use, since most handlers never look at it. */
export class RunningCall implements Call {
  /** Why the call was first aborted. */
  aborted: { by: "timeout" | "interrupt"; reason: unknown } | undefined = undefined;
  #controller: AbortController | undefined;

  constructor(
    readonly key: string,
    readonly attempt: number,
    readonly dueAt: number,
    readonly startedAt: number,
  ) {}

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
