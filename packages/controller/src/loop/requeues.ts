import { inspect } from "node:util";
import type { Clock } from "@keelson/client";
import { PermanentError } from "@keelson/queue";

/** The wait that a handler's result asks for, if any: handlers often return whatever they awaited last. Throws for a bad one. */
export function requeueIn(result: unknown): number | undefined {
  const afterMs = (result as { requeueAfterMs?: unknown } | undefined)?.requeueAfterMs;
  if (afterMs === undefined || (typeof afterMs === "number" && afterMs >= 0 && afterMs < Infinity)) return afterMs;
  throw new PermanentError(`requeueAfterMs must be a finite number of at least 0; received ${inspect(afterMs)}`);
}

/** The timers that handlers asked for with `requeueAfterMs`: at most one for each object. */
export class Requeues {
  readonly #timers = new Map<string, () => void>();

  constructor(private readonly clock: Clock) {}

  has(uid: string): boolean {
    return this.#timers.has(uid);
  }

  follow(result: unknown, uid: string, wake: () => void): void {
    const afterMs = requeueIn(result);
    if (afterMs === undefined) return;
    const cancel = this.clock.setTimeout(() => {
      this.#timers.delete(uid);
      wake();
    }, afterMs);
    this.#timers.set(uid, cancel);
  }

  cancel(uid: string): void {
    this.#timers.get(uid)?.();
    this.#timers.delete(uid);
  }

  clear(): void {
    for (const uid of this.#timers.keys()) this.cancel(uid);
  }
}
