import { sleep } from "@keelson/client";

export interface WaitOptions {
  /** Default 30,000. */
  timeoutMs?: number;
  /** Completes "Timed out waiting for …". */
  what?: string;
}

/**
 * Resolves with the first truthy result of `check`, which is called every 25 ms. A throw counts as "not yet". A call that
 * is under way at the timeout is still awaited, so `check` always gets one whole try.
 */
export async function waitUntil<T>(
  check: () => T | Promise<T>,
  { timeoutMs = 30_000, what = "a condition" }: WaitOptions = {},
): Promise<Exclude<NonNullable<T>, false>> {
  const giveUpAt = performance.now() + timeoutMs;
  for (;;) {
    let cause: unknown;
    try {
      const result = await check();
      if (result) return result as Exclude<NonNullable<T>, false>;
    } catch (error) {
      cause = error;
    }
    if (performance.now() > giveUpAt) {
      const last = cause instanceof Error ? `: ${cause.message}` : "";
      throw new Error(`Timed out after ${timeoutMs} ms waiting for ${what}${last}`, { cause });
    }
    await sleep(25);
  }
}
