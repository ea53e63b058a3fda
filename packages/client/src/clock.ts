import { onAbort } from "./abort.js";

export interface Clock {
  /** Wall time, in epoch milliseconds. */
  now(): number;
  /** Milliseconds from an arbitrary origin; never goes back. */
  monotonic(): number;
  /** Takes any length, beyond Node's limit of 25 days too. Returns the way to cancel. */
  setTimeout(run: () => void, ms: number): () => void;
}

const LONGEST_TIMER_MS = 2 ** 31 - 1;

export const systemClock: Clock = {
  now: () => Date.now(),
  monotonic: () => performance.now(),
  setTimeout(run, ms) {
    let timer: NodeJS.Timeout;
    const wait = (leftMs: number): void => {
      timer =
        leftMs > LONGEST_TIMER_MS
          ? setTimeout(wait, LONGEST_TIMER_MS, leftMs - LONGEST_TIMER_MS)
          : setTimeout(run, Math.max(0, Math.ceil(leftMs)));
    };
    wait(ms);
    return () => clearTimeout(timer);
  },
};

/** Rejects with the signal's reason if that aborts first. */
export function sleep(ms: number, options: { signal?: AbortSignal; clock?: Clock } = {}): Promise<void> {
  const { signal, clock = systemClock } = options;
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const stopListening = onAbort(signal, reason => {
      stopListening();
      cancel();
      reject(reason);
    });
    const cancel = clock.setTimeout(() => {
      stopListening();
      resolve();
    }, ms);
  });
}

/** The wait after `failures` (from 1) in a row: a random 50 to 100% of a ceiling that doubles from `firstMs` to `maxMs`. */
export function backoffMs(failures: number, options: { firstMs: number; maxMs: number }): number {
  const ceiling = Math.min(options.maxMs, options.firstMs * 2 ** Math.min(failures - 1, 64));
  return ceiling * (0.5 + Math.random() / 2);
}
