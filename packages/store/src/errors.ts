import { ApiError, readable } from "@keelson/client";

export type StoreErrorCode =
  /** Past the limit on a key, a value, a bucket or a store. Nothing was sent. */
  | "TooLarge"
  /** Too many writes are waiting for the server. Nothing was sent. */
  | "BacklogFull"
  /** The key's bucket is damaged or has a newer format, and was left alone. */
  | "Unreadable"
  /** The server refused the write with 400, 413 or 422, as an admission policy can make it. */
  | "Refused"
  /**
   * The write may have been applied, once, or not at all. A reply was lost, and then the database closed, 32 other
   * processes wrote to the bucket, or the bucket became unreadable or refused the repeat.
   */
  | "OutcomeUnknown"
  /** The write was waiting when its replica lost the Lease, and another has written the key since. It was not applied. */
  | "Superseded"
  /** The database closed before the work was sent. */
  | "Closed";

/** Names the store and the key. Never holds a value, nor any text from the server, which could echo one. */
export class StoreError extends Error {
  override readonly name = "StoreError";

  constructor(
    readonly code: StoreErrorCode,
    readonly store: string,
    readonly key: string | undefined,
    problem: string,
  ) {
    super(`${subject(store, key)}: ${problem}`);
  }
}

export function subject(store: string, key?: string): string {
  return key === undefined ? `Store ${quote(store)}` : `Store ${quote(store)}, key ${quote(key)}`;
}

export function quote(text: string): string {
  return JSON.stringify(text.length > 120 ? `${text.slice(0, 120)}…` : text);
}

/** What was received, without its content. */
export function typeName(value: unknown): string {
  if (value === null) return "null";
  if (value instanceof Promise) return "a promise";
  return Array.isArray(value) ? "an array" : typeof value;
}

/** The HTTP status, if the server answered. */
export function statusOf(error: unknown): number | undefined {
  return error instanceof ApiError && error.answered ? error.status : undefined;
}

/** Describes a failed request without the server's message, which can quote the object that was sent. */
export function describeFailure(error: unknown): string {
  const status = statusOf(error);
  if (status === undefined) return "no answer from the API server";
  const { reason } = error as ApiError;
  return reason && /^[A-Za-z]{1,40}$/.test(reason) ? `HTTP ${status} ${reason}` : `HTTP ${status}`;
}

/** An error's type and frames. Its message is left out: `JSON.parse`, for one, quotes the value that it was given. */
export function withoutMessage(thrown: unknown): { type: string; stack?: string } {
  const error = readable(thrown);
  if (!(error instanceof Error)) return { type: typeName(error) };
  const frames = (error.stack ?? "").split("\n").slice(String(error.message).split("\n").length);
  return { type: error.name, stack: frames.filter(line => line.startsWith("    at ")).join("\n") };
}
