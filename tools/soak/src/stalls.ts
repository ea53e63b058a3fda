import { factsOf, now, type History, type Recorder } from "./history.js";

const tickMs = 100;

/** Records each time that this process could not run, so that a deadline can tell a busy machine from a fault. */
export function recordStalls(record: Recorder): void {
  let last = now();
  setInterval(() => {
    const at = now();
    const ms = at - last - tickMs;
    last = at;
    if (ms > tickMs) record("stall", { at, ms });
  }, tickMs).unref();
}

/** Gives the time between `from` and `to` that the named processes lost, added up. */
export function stallsIn(history: History): (processes: string[], from: number, to: number) => number {
  const stalls = factsOf(history, "stall");
  return (processes, from, to) =>
    stalls
      .filter(({ by }) => processes.includes(by))
      .reduce((sum, { at, ms }) => sum + Math.max(0, Math.min(at, to) - Math.max(at - ms, from)), 0);
}
