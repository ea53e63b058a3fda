import { timingSafeEqual } from "node:crypto";
import type { IncomingMessage } from "node:http";
import { unescape } from "node:querystring";

/** Room for an object and its old version, each at the API server's limit. */
export const maxBodyBytes = 7 * 1024 * 1024;

/** The body as text, or undefined as soon as it is known to be too large. Rejects if the caller hangs up. */
export function readBody(request: IncomingMessage): Promise<string | undefined> {
  return new Promise((resolve, reject) => {
    if (Number(request.headers["content-length"]) > maxBodyBytes) return resolve(undefined);
    const chunks: Buffer[] = [];
    let size = 0;
    const onEnd = (): void => resolve(Buffer.concat(chunks, size).toString());
    const onData = (chunk: Buffer): void => {
      size += chunk.length;
      if (size <= maxBodyBytes) return void chunks.push(chunk);
      chunks.length = 0;
      request.off("data", onData).off("end", onEnd);
      resolve(undefined);
    };
    request.on("data", onData).on("end", onEnd).on("error", reject);
  });
}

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
