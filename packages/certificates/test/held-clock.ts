import { systemClock } from "@keelson/client";

const hourMs = 3_600_000;
export const trustDelayMs = 24 * hourMs;

/** Real time, in which the trust delay ends only on `skip`. `offsetMs` moves the date. */
export function heldClock() {
  const held = new Set<{ run: () => void }>();
  let skippedMs = 0;
  const clock = {
    offsetMs: 0,
    now: () => Date.now() + clock.offsetMs,
    monotonic: () => systemClock.monotonic() + skippedMs,
    setTimeout(run: () => void, ms: number) {
      if (ms < hourMs) return systemClock.setTimeout(run, ms);
      const timer = { run };
      held.add(timer);
      return () => void held.delete(timer);
    },
    isAwaited: () => held.size > 0,
    skip() {
      skippedMs += trustDelayMs + 1;
      for (const timer of [...held]) if (held.delete(timer)) timer.run();
    },
  };
  return clock;
}
