import { once } from "node:events";
import type { IncomingHttpHeaders, IncomingMessage, ServerResponse } from "node:http";
import { type Agent, request as httpsRequest } from "node:https";
import { Readable } from "node:stream";
import { finished } from "node:stream/promises";
import type { Faults, LinkRequest } from "./faults.js";
import { relay, type Reply } from "./reply.js";

export interface Exchange {
  request: LinkRequest;
  faults: Faults;
  upstream: { url: string; agent: Agent };
  /** Aborts when the client's connection is frozen or gone. */
  signal: AbortSignal;
}

export function describeRequest({ method = "GET", url = "/" }: IncomingMessage): LinkRequest {
  const [path = ""] = url.split("?", 1);
  const query = new URLSearchParams(url.slice(path.length));
  const watch = query.has("watch") && !/^(false|0)$/i.test(query.get("watch") ?? "");
  return { method, path, query, watch };
}

/** Answers one request. Rejects when the client's connection should be reset instead. */
export async function answer(incoming: IncomingMessage, response: ServerResponse, exchange: Exchange): Promise<void> {
  const { request, faults, signal } = exchange;
  const interception = faults.takeInterception(request);
  let reply: Reply;
  if (interception?.type === "respond") {
    await finished(incoming.resume(), { signal });
    reply = { ...interception, body: Readable.from([Buffer.from(interception.body)]) };
  } else {
    reply = await forward(incoming, exchange);
  }
  request.status = reply.status;
  try {
    if (interception?.type === "drop") throw new Error("The reply is dropped");
    await relay(reply, response, exchange);
  } finally {
    reply.body.destroy();
  }
}

async function forward(incoming: IncomingMessage, { upstream, signal }: Exchange): Promise<Reply> {
  const { method, url: path } = incoming;
  const headers = without(incoming.headers, "host");
  const outgoing = httpsRequest(upstream.url, { agent: upstream.agent, method, path, headers });
  const abort = (): void => void outgoing.destroy();
  signal.addEventListener("abort", abort);
  // Errors surface through the wait below, or later through the body.
  outgoing.on("error", () => {}).on("close", () => signal.removeEventListener("abort", abort));
  incoming.pipe(outgoing);
  const [body] = (await once(outgoing, "response")) as [IncomingMessage];
  return { status: body.statusCode ?? 502, headers: without(body.headers, "transfer-encoding"), body };
}

/** Also leaves out the headers that describe one connection. */
function without(headers: IncomingHttpHeaders, name: string): IncomingHttpHeaders {
  const dropped = [name, "connection", "keep-alive", "upgrade"];
  return Object.fromEntries(Object.entries(headers).filter(([key]) => !dropped.includes(key)));
}
