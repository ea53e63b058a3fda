const waiting = new WeakMap<AbortSignal, Set<(reason: unknown) => void>>();

function notify(this: AbortSignal): void {
  for (const listener of waiting.get(this) ?? []) listener(this.reason);
}

/**
 * Calls `listener` if `signal` aborts from now on, and returns the way to stop listening.
 * Any number of calls put one listener on the signal: Node warns above ten, and adds each in linear time.
 */
export function onAbort(signal: AbortSignal | undefined, listener: (reason: unknown) => void): () => void {
  if (!signal) return () => {};
  const listeners = waiting.get(signal) ?? new Set();
  if (listeners.size === 0) {
    waiting.set(signal, listeners);
    signal.addEventListener("abort", notify);
  }
  listeners.add(listener);
  return () => {
    if (listeners.delete(listener) && listeners.size === 0) signal.removeEventListener("abort", notify);
  };
}

/** Aborts when any of those that are given does. */
export function anySignal(...given: (AbortSignal | undefined)[]): AbortSignal | undefined {
  const signals = given.filter(each => each !== undefined);
  return signals.length > 1 ? AbortSignal.any(signals) : signals[0];
}

/** Settles as `work` does, or rejects with the signal's reason if that aborts first. The work itself goes on. */
export function unlessAborted<T>(work: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  return new Promise((resolve, reject) => {
    if (signal?.aborted) reject(signal.reason);
    const stopListening = onAbort(signal, reason => {
      stopListening();
      reject(reason);
    });
    void work.then(resolve, reject).finally(stopListening);
  });
}
