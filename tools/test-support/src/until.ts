import { vi } from "vitest";

/** For a wait that must end. It is long, since a loaded machine can take minutes. */
export const patience = { timeout: 180_000, interval: 25 };

/** Resolves with the first truthy result of `check`. */
export function until<T>(check: () => T | Promise<T>): ReturnType<typeof vi.waitUntil<T>> {
  return vi.waitUntil(check, patience);
}
