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
