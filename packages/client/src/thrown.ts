import { inspect } from "node:util";
import type { Logger } from "./logger.js";

// A user's code may throw anything: a frozen error, which pino cannot mark as seen; one whose getters throw; a revoked
// proxy, which even `instanceof` cannot take. Nothing here throws for any of them.

const mostCauses = 8;

/** An ordinary error with what can be read of `thrown`: name, message, stack, causes and simple fields. */
export function plainError(thrown: unknown, causes = mostCauses): Error {
  const read = (key: string): unknown => attempt(() => (thrown as Record<string, unknown>)[key]);
  const text = (key: string): string | undefined => {
    const value = read(key);
    return typeof value === "string" ? value : undefined;
  };
  const shown = (): string => (typeof thrown === "string" ? thrown : inspect(thrown, { breakLength: Infinity }));
  const cause = causes > 0 ? read("cause") : undefined;
  const error = new Error(
    text("message") ?? attempt(shown) ?? "what was thrown cannot be read",
    cause === undefined ? undefined : { cause: plainError(cause, causes - 1) },
  );
  for (const key of (typeof thrown === "object" && attempt(() => Object.keys(thrown!))) || []) {
    const value = read(key);
    if (!(key in error) && /string|number|boolean/.test(typeof value)) Object.assign(error, { [key]: value });
  }
  return Object.assign(error, { name: text("name") ?? "Error", stack: text("stack") });
}

/** `thrown` itself, unless asking for its class, or for an error's text, would throw. Then its `plainError`. */
export function readable(thrown: unknown): unknown {
  const isReadable = attempt(() => {
    if (!(thrown instanceof Error)) return typeof String(thrown) === "string";
    const { name, message, stack = "" } = thrown;
    return [name, message, stack].every(text => typeof text === "string");
  });
  return isReadable ? thrown : plainError(thrown);
}

/** For logging what a user's code threw. If `logger` cannot write an `err`, it gets the `plainError`. */
export function shielded(logger: Logger): Logger {
  const at = (level: keyof Logger) => (fields: { err?: unknown }, message: string) => {
    try {
      logger[level](fields, message);
    } catch {
      logger[level]({ ...fields, err: plainError(fields.err) }, message);
    }
  };
  return { debug: at("debug"), info: at("info"), warn: at("warn"), error: at("error") };
}

/** Undefined if `work` throws. */
export function attempt<T>(work: () => T): T | undefined {
  try {
    return work();
  } catch {
    return undefined;
  }
}
