import { timingSafeEqual } from "node:crypto";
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
