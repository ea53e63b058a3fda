import { once } from "node:events";
import type { IncomingMessage } from "node:http";
import { request } from "node:https";
import { text } from "node:stream/consumers";
import type { Access } from "./access.js";

/** One request to etcd or the API server: a POST if it has a body. Rejects unless it succeeds. */
export async function call(
  server: { url: string; token?: string; tls: Access["tls"] },
  path: string,
  body?: object,
): Promise<string> {
  const outgoing = request(server.url + path, {
    ...server.tls,
    method: body ? "POST" : "GET",
    headers: { "content-type": "application/json", ...(server.token && { authorization: `Bearer ${server.token}` }) },
    agent: false,
    signal: AbortSignal.timeout(15_000),
  });
  outgoing.on("error", () => {}).end(JSON.stringify(body));
  const [response] = (await once(outgoing, "response")) as [IncomingMessage];
  const answer = await text(response);
  const status = response.statusCode ?? 0;
  if (status >= 300) throw new Error(`${path} answered ${status}: ${answer}`);
  return answer;
}
