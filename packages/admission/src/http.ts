import { timingSafeEqual } from "node:crypto";
import type { ServerResponse } from "node:http";
import { unescape } from "node:querystring";

/** Takes the same time however much of a path was guessed right. */
export function isOneOf(segment: string, paths: readonly string[]): boolean {
  const given = Buffer.from(segment.includes("%") ? unescape(segment) : segment);
  let found = false;
  for (const path of paths) {
    const wanted = Buffer.from(path);
    const sameLength = wanted.length === given.length;
    found = (timingSafeEqual(wanted, sameLength ? given : wanted) && sameLength && path !== "") || found;
  }
  return found;
}

/** How long the API server says it will wait, from a query such as `timeout=10s`. It never waits beyond 30 s. */
export function timeoutOf(query: string): number | undefined {
  const match = /(?:^|&)timeout=(\d+(?:\.\d+)?)(m?s)(?:&|$)/.exec(query);
  const timeoutMs = match ? Number(match[1]) * (match[2] === "s" ? 1000 : 1) : 0;
  return timeoutMs > 0 ? Math.min(timeoutMs, 30_000) : undefined;
}

/** Below this many characters, a reply cannot fill a socket's 16 KiB. */
const smallReply = 4096;

/**
 * Node pauses its parser for a request that comes before the last reply has drained, and over TLS then resets the
 * connection. So the last byte of a large reply waits for the rest to drain: the caller sends nothing until it has that.
 */
export function finish(response: ServerResponse, body: string): void {
  if (body.length < smallReply) return void response.end(body);
  const bytes = Buffer.from(body);
  response.write(bytes.subarray(0, -1), () => response.end(bytes.subarray(-1)));
}
