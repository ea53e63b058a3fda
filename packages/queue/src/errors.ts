/** Thrown by a handler to say that trying again cannot help. */
export class PermanentError extends Error {
  override name = "PermanentError";
}

/** A handler may throw anything, and `instanceof` itself throws for a revoked proxy. */
export function isPermanent(thrown: unknown): boolean {
  try {
    return thrown instanceof PermanentError;
  } catch {
    return false;
  }
}

/** The reason that a call's signal carries once the call has outlasted its timeout. */
export class TimeoutError extends Error {
  override name = "TimeoutError";

  constructor(timeoutMs: number) {
    super(`the handler did not return within ${timeoutMs} ms`);
  }
}

/** Throws unless `value` is absent, or a number that `accepts` takes. */
export function checkNumber(name: string, value: unknown, expected: string, accepts: (value: number) => boolean): void {
  if (value === undefined || (typeof value === "number" && accepts(value))) return;
  const received = typeof value === "string" ? JSON.stringify(value) : String(value);
  throw new RangeError(`${name} must be ${expected}; received ${received}`);
}
