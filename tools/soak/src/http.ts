import { once } from "node:events";
import type { IncomingMessage } from "node:http";
import { Agent, request } from "node:https";
import { text } from "node:stream/consumers";

export interface Answer {
  /** 0 when there was none. */
  status: number;
  text: string;
}

export interface Target {
  url: string;
  token?: string;
  tls: { ca: string };
}

const agent = new Agent({ keepAlive: true });

/** One attempt, which never rejects. It shares no code with Keelson's client, whose faults it must not inherit. */
export async function send(
  target: Target,
  method: string,
  path: string,
  body?: object | string,
  patienceMs = 30_000,
): Promise<Answer> {
  const payload = typeof body === "string" || body instanceof Buffer ? body : (JSON.stringify(body) ?? "");
  const headers = {
    ...(target.token && { authorization: `Bearer ${target.token}` }),
    "content-type": method === "PATCH" ? "application/merge-patch+json" : "application/json",
    "content-length": Buffer.byteLength(payload),
  };
  try {
    const options = { method, headers, agent, ca: target.tls.ca, signal: AbortSignal.timeout(patienceMs) };
    const outgoing = request(target.url + path, options).on("error", () => {});
    const [response] = (await once(outgoing.end(payload), "response")) as [IncomingMessage];
    return { status: response.statusCode ?? 0, text: await text(response) };
  } catch (error) {
    return { status: 0, text: String(error) };
  }
}
