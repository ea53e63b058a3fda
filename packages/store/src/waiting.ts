/** A promise that rejects if `signal` aborts before `reach` is called. */
export function milestone(signal: AbortSignal): { reached: Promise<void>; reach(): void } {
  let reach!: () => void;
  const reached = new Promise<void>((resolve, reject) => {
    reach = resolve;
    signal.addEventListener("abort", () => reject(signal.reason));
  });
  // Closing is no failure when nobody is waiting.
  reached.catch(() => {});
  return { reached, reach };
}

interface Group {
  count: number;
  end(): void;
  onEnded?(): void;
}

/** Counts work, so that one can wait for all that has begun so far. Unlike a chain of promises, it holds nothing for each. */
export class Outstanding {
  #earlier: Promise<void> = Promise.resolve();
  /** What has begun since `settled` was last read. */
  #latest: Group | undefined;

  /** Returns what to call, once, when the work has ended. */
  begin(): () => void {
    const group: Group = (this.#latest ??= { count: 0, end: () => void (--group.count === 0 && group.onEnded?.()) });
    group.count++;
    return group.end;
  }

  get settled(): Promise<void> {
    const group = this.#latest;
    this.#latest = undefined;
    if (group?.count) {
      const ended = new Promise<void>(resolve => (group.onEnded = resolve));
      this.#earlier = this.#earlier.then(() => ended);
    }
    return this.#earlier;
  }
}
