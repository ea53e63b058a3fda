import { inspect } from "node:util";
import { HandlerTimeoutError } from "./deadline.js";
import { isObject } from "./json.js";

// A handler may throw anything, such as an error whose getters throw, or a revoked proxy, which even `instanceof`
// cannot take. Nothing here throws for any of them.

export function isTimeout(thrown: unknown): boolean {
  return attempt(() => thrown instanceof HandlerTimeoutError) ?? false;
}

export function isReadableError(thrown: unknown): thrown is Error {
  return attempt(() => thrown instanceof Error && typeof thrown.message === "string") ?? false;
}

/** An ordinary error with only the message and the stack of `thrown`, both passed through `redact`. */
export function bareError(thrown: unknown, redact: (text: string) => string): Error {
  const error = new Error(redact(attempt(() => messageOf(thrown)) ?? "what was thrown cannot be read"));
  error.stack = attempt(() => (thrown instanceof Error ? redact(thrown.stack ?? "") : undefined));
  return error;
}

function messageOf(thrown: unknown): string {
  if (typeof thrown === "string") return thrown;
  // Kubernetes clients reject with plain objects that hold the server's Status in `data`.
  const message = isObject(thrown) && (thrown.message ?? (isObject(thrown.data) && thrown.data.message));
  return typeof message === "string" ? message : inspect(thrown, { breakLength: Infinity });
}

function attempt<T>(work: () => T): T | undefined {
  try {
    return work();
  } catch {
    return undefined;
  }
}
