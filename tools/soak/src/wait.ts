import { setTimeout as sleep } from "node:timers/promises";
import { now } from "./history.js";

/** Asks until `done` is true or `limitMs` has passed, and says which. It rejects when `signal` aborts. */
export async function until(
  done: () => boolean | Promise<boolean>,
  { limitMs, everyMs = 100, signal }: { limitMs: number; everyMs?: number; signal: AbortSignal },
): Promise<boolean> {
  const deadline = now() + limitMs;
  while (!(await done())) {
    if (now() > deadline) return false;
    await sleep(everyMs, undefined, { signal });
  }
  return true;
}
