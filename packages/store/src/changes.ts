import { subject, typeName } from "./errors.js";
import { checkPair } from "./limits.js";

export type Updater = (current: string | null) => string | null;

/** What a caller asked for. Setting `null` removes the key. */
export type Change =
  | { type: "set"; key: string; value: string | null }
  | { type: "update"; key: string; updater: Updater }
  | { type: "clear" };

/** A change whose caller awaits the key's new value. */
export interface Pending<C = Change> {
  readonly change: C;
  resolve(value: string | null): void;
  reject(error: unknown): void;
}

export function keyOf(change: { type: string; key?: string }): string | undefined {
  return change.key;
}

/** Runs a caller's function, and throws unless the result can be stored. */
export function runUpdater(store: string, key: string, updater: Updater, current: string | null): string | null {
  const value: unknown = updater(current);
  if (value === null || typeof value === "string") {
    checkPair(store, key, value);
    return value;
  }
  // Nobody else holds this promise, so its rejection would end the process.
  if (value instanceof Promise) value.catch(() => {});
  throw new TypeError(
    `${subject(store, key)}: update's function must return a string or null, synchronously; received ${typeName(value)}`,
  );
}
