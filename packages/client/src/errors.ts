import { STATUS_CODES } from "node:http";

export type ReplyHeaders = Record<string, string | string[] | undefined>;

interface Details {
  /** Omitted when no answer came. */
  status?: number;
  data?: unknown;
  headers?: ReplyHeaders;
  reason?: string;
  retryAfterMs?: number;
  cause?: unknown;
}

/**
 * A failed call. It holds neither the request's body nor credentials. Its message reads like `Could not get Pod
 * team-a/web: 404 NotFound: pods "web" not found`.
 */
export class ApiError extends Error {
  override readonly name = "ApiError";
  readonly ok = false;
  /** The HTTP status; 0 when no answer came. */
  readonly status: number;
  readonly statusText: string;
  /** The server's `Status`, or its text when the reply was not JSON. */
  // eslint-disable-next-line @typescript-eslint/no-explicit-any -- Pepr modules read `data.message` unchecked.
  readonly data: any;
  /** The `reason` of the server's `Status`, such as "AlreadyExists". */
  readonly reason: string | undefined;
  readonly retryAfterMs: number | undefined;
  /** False when no answer came (a reset, a timeout), so a write may have committed. */
  readonly answered: boolean;
  /** The write may have been made all the same: this try, or one that the client then repeated, got a 5xx or no answer. */
  inDoubt: boolean;
  readonly #headers: ReplyHeaders;

  constructor(message: string, details: Details = {}) {
    super(message, details.cause === undefined ? undefined : { cause: details.cause });
    this.answered = details.status !== undefined;
    this.status = details.status ?? 0;
    this.inDoubt = !this.answered || this.status >= 500;
    this.statusText = this.answered ? (STATUS_CODES[this.status] ?? "") : "No answer";
    this.data = details.data;
    this.reason = details.reason;
    this.retryAfterMs = details.retryAfterMs;
    this.#headers = details.headers ?? {};
  }

  /** Built on demand: the first use of `Headers` loads Node's whole fetch implementation. */
  get headers(): Headers {
    return new Headers(Object.entries(this.#headers).map(([name, value]) => [name, String(value)]));
  }
}

/** The reason of the 404 for a namespaced object addressed without its namespace, which says nothing of the object. */
export const NAMESPACE_REQUIRED = "NamespaceRequired";

export function hasStatus(error: unknown, status: number): error is ApiError {
  return error instanceof ApiError && error.status === status;
}

/**
 * A 404 that names no object, and so says nothing of any. The CRD may be gone, but the server may also be starting, or have
 * stopped serving this version of objects that are still there.
 */
export function isMissingKind(error: unknown): boolean {
  return hasStatus(error, 404) && !isMissingObject(error) && error.reason !== NAMESPACE_REQUIRED;
}

/** A 404 that names the object, or its namespace. */
export function isMissingObject(error: unknown): boolean {
  return hasStatus(error, 404) && Boolean(error.data?.details?.name);
}

/** Gives undefined where the server says that the object does not exist, or its kind unless that is required. */
export async function unlessMissing<T>(call: Promise<T>, requireKind = false): Promise<T | undefined> {
  try {
    return await call;
  } catch (error) {
    if (requireKind && isMissingKind(error)) throw error;
    if (hasStatus(error, 404) && error.reason !== NAMESPACE_REQUIRED) return undefined;
    throw error;
  }
}

export function messageOf(error: unknown): string {
  // A refusal by every address of a host is an AggregateError with no message of its own.
  if (error instanceof AggregateError && !error.message) return error.errors.map(messageOf).join("; ");
  return error instanceof Error ? error.message : String(error);
}
