import { once } from "node:events";
import type { IncomingMessage } from "node:http";
import { Agent, request } from "node:https";
import { text } from "node:stream/consumers";

/**
 * JSON in and out; a string body is sent as it is, and an answer that is not JSON comes back as text. A PATCH is a merge
 * patch by default, or a JSON patch if its body is an array. A refusal throws an Error with `status` and `data`.
 */
// eslint-disable-next-line @typescript-eslint/no-explicit-any -- tests read whatever the server answers
export type Api = (method: string, path: string, body?: unknown, contentType?: string) => Promise<any>;

const agent = new Agent({ keepAlive: true, maxSockets: 32, timeout: 30_000 });

export function apiFor(access: { url: string; token: string; tls: { ca: string } }): Api {
  return async (method, path, body, contentType = defaultType(method, body)) => {
    const payload = typeof body === "string" ? body : (JSON.stringify(body) ?? "");
    const headers = {
      authorization: `Bearer ${access.token}`,
      "content-type": contentType,
      "content-length": Buffer.byteLength(payload),
    };
    const outgoing = request(access.url + path, { method, headers, agent, ca: access.tls.ca });
    outgoing.on("error", () => {}).end(payload);
    const [response] = (await once(outgoing, "response")) as [IncomingMessage];
    const answer = await text(response);
    const data = answer && response.headers["content-type"]?.includes("json") ? JSON.parse(answer) : answer;
    const status = response.statusCode ?? 0;
    if (status < 300) return data;
    throw Object.assign(new Error(`${method} ${path}: ${status} ${data.message ?? answer}`), { status, data });
  };
}

function defaultType(method: string, body: unknown): string {
  if (method.toUpperCase() !== "PATCH") return "application/json";
  return Array.isArray(body) ? "application/json-patch+json" : "application/merge-patch+json";
}
