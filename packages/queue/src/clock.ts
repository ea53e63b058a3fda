export interface Clock {
  /** Milliseconds that never go backwards. */
  monotonic(): number;
  /** Returns a function that cancels the timer. */
  setTimeout(run: () => void, ms: number): () => void;
}

/** Node fires a longer timer at once. */
const longestTimerMs = 2 ** 31 - 1;

export const systemClock: Clock = {
  monotonic: () => performance.now(),
  setTimeout(run, ms) {
    let timer: NodeJS.Timeout;
    const wait = (leftMs: number): void => {
      timer =
        leftMs > longestTimerMs ? setTimeout(wait, longestTimerMs, leftMs - longestTimerMs) : setTimeout(run, leftMs);
    };
    wait(ms);
    return () => clearTimeout(timer);
  },
};
