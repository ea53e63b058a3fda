/** Something that happens once, or never will, and that any number of callers wait for with their own signals. */
export class Latch {
  #outcome: { error?: unknown } | undefined;
  readonly #waiters = new Set<(error?: unknown) => void>();

  /** With an error, waiters reject. Only the first call counts. */
  settle(error?: unknown): void {
    this.#outcome ??= { error };
    for (const waiter of this.#waiters) waiter(error);
  }

  wait(signal?: AbortSignal): Promise<void> {
    return new Promise((resolve, reject) => {
      const finish = (error?: unknown): void => {
        this.#waiters.delete(finish);
        signal?.removeEventListener("abort", onAbort);
        if (error === undefined) resolve();
        else reject(error);
      };
      const onAbort = (): void => finish(signal?.reason);
      if (this.#outcome) return finish(this.#outcome.error);
      if (signal?.aborted) return onAbort();
      signal?.addEventListener("abort", onAbort);
      this.#waiters.add(finish);
    });
  }
}
