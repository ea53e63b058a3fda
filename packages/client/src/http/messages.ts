import { STATUS_CODES } from "node:http";
import { inspect } from "node:util";
import type { Session } from "../credentials/credentials.js";
import { ApiError, messageOf, type ReplyHeaders } from "../errors.js";
import { parseJson } from "../json.js";
import type { RawRequest } from "../options.js";
import { redactor } from "./redact.js";

export interface Reply {
  status: number;
  headers: ReplyHeaders;
  text: string;
}

export interface Outgoing {
  origin: string;
  method: string;
  path: string;
  headers: Record<string, string>;
  body: string | Buffer | undefined;
}

interface Status {
  message?: unknown;
  reason?: string;
  details?: { causes?: { message?: unknown }[] };
}

const SECRET_PATH = /^\/api\/v1\/(namespaces\/[^/]+\/)?secrets\b/;
const LONGEST_MESSAGE = 4000;

export function outgoing(session: Session, request: RawRequest): Outgoing {
  if (typeof request.path !== "string" || !request.path.startsWith("/")) {
    throw new TypeError(`path must start with "/"; received ${inspect(request.path)}`);
  }
  let path = session.endpoint.prefix + request.path.replace(/[^!-~]+/g, encodeURIComponent);
  for (const [name, value] of Object.entries(request.query ?? {})) {
    if (value === undefined) continue;
    path += `${path.includes("?") ? "&" : "?"}${encodeURIComponent(name)}=${encodeURIComponent(value)}`;
  }
  const headers: Record<string, string> = Object.assign({}, session.headers);
  if (request.body !== undefined) headers["content-type"] = "application/json";
  for (const [name, value] of Object.entries(request.headers ?? {})) headers[name.toLowerCase()] = value;
  return { origin: session.endpoint.origin, method: request.method, path, headers, body: request.body };
}

function isJson(reply: Reply): boolean {
  return reply.headers["content-type"]?.includes("json") ?? false;
}

function parsed(reply: Reply): unknown {
  try {
    return isJson(reply) ? parseJson(reply.text) : undefined;
  } catch {
    // The parser's message quotes the text, which may be a Secret.
    return undefined;
  }
}

/** The content of a successful reply. */
export function decode(action: string, request: RawRequest, reply: Reply): unknown {
  if (request.text || !isJson(reply) || reply.text === "") return reply.text;
  const json = parsed(reply);
  if (json === undefined) throw new ApiError(`Could not ${action}: the reply is not valid JSON`);
  return json;
}

/** When the server sent a reply, by its own clock and in whole seconds. NaN if it does not say. */
export function dateOf(headers: ReplyHeaders): number {
  return Date.parse(String(headers.date));
}

function retryAfterMs(header: ReplyHeaders[string], now: number): number | undefined {
  if (typeof header !== "string") return undefined;
  const ms = /^\d+$/.test(header) ? Number(header) * 1000 : Date.parse(header) - now;
  return Number.isNaN(ms) ? undefined : Math.max(0, ms);
}

/** The error for a reply that is not a success. */
export function refusal(action: string, request: RawRequest, reply: Reply, now: number): ApiError {
  const clean = redactor(request.body?.toString(), request.sensitive === true || SECRET_PATH.test(request.path));
  const status = parsed(reply) as Status | null | undefined;
  const causes = status?.details?.causes;
  for (const part of [status, ...(Array.isArray(causes) ? causes : [])]) {
    if (typeof part?.message === "string") part.message = clean(part.message);
  }
  const words = typeof status?.message === "string" ? status.message : clean(reply.text);
  const heading = `${reply.status} ${status?.reason ?? STATUS_CODES[reply.status] ?? ""}`.trim();
  const explanation = words.trim().slice(0, LONGEST_MESSAGE);
  return new ApiError(`Could not ${action}: ${heading}${explanation && `: ${explanation}`}`, {
    status: reply.status,
    headers: reply.headers,
    data: status ?? words,
    reason: status?.reason,
    retryAfterMs: retryAfterMs(reply.headers["retry-after"], dateOf(reply.headers) || now),
  });
}

/** The error for a request that got no whole reply. */
export function unanswered(action: string, origin: string, cause: unknown, mayHaveCommitted = false): ApiError {
  const doubt = mayHaveCommitted ? "; the write may have been made" : "";
  // Only the code is kept: a parser's error carries the bytes that it was reading.
  const brief = Object.assign(new Error(messageOf(cause)), { code: (cause as NodeJS.ErrnoException).code });
  return new ApiError(`Could not ${action}: no answer from ${origin} (${brief.message})${doubt}`, { cause: brief });
}
