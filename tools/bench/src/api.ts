import { once } from "node:events";
import type { IncomingMessage } from "node:http";
import { request, type RequestOptions } from "node:https";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import type { Access } from "@keelson/control-plane";

export interface Answer {
  status: number;
  text: string;
}

export async function send(url: string, options: RequestOptions, body?: string): Promise<Answer> {
  const [response] = (await once(request(url, options).end(body), "response")) as [IncomingMessage];
  return { status: response.statusCode ?? 0, text: await text(response) };
}

/** One call as the cluster's administrator, through neither contender's client. A PATCH is a server-side apply. */
export async function api<T = unknown>(cluster: Access, method: string, path: string, body?: object): Promise<T> {
  const applies = method === "PATCH";
  const headers = {
    authorization: `Bearer ${cluster.token}`,
    "content-type": applies ? "application/apply-patch+yaml" : "application/json",
  };
  const url = `${cluster.url}${path}${applies ? "?fieldManager=bench&force=true" : ""}`;
  const answer = await send(url, { method, headers, ca: cluster.tls.ca }, body && JSON.stringify(body));
  if (answer.status >= 300) throw new Error(`${method} ${path} got ${answer.status}: ${answer.text.slice(0, 500)}`);
  return JSON.parse(answer.text) as T;
}

export async function ensureNamespace(cluster: Access, name: string): Promise<void> {
  await api(cluster, "PATCH", `/api/v1/namespaces/${name}`, {
    apiVersion: "v1",
    kind: "Namespace",
    metadata: { name },
  });
}

/** Calls `work` with each index below `count`, 32 at a time. */
export async function inParallel(count: number, work: (index: number) => Promise<unknown>): Promise<void> {
  let next = 0;
  const worker = async (): Promise<void> => {
    while (next < count) await work(next++);
  };
  await Promise.all(Array.from({ length: 32 }, worker));
}

/** Polls until `check` gives true, for at most three minutes. */
export async function until(what: string, check: () => Promise<boolean>, intervalMs = 10): Promise<void> {
  const deadline = Date.now() + 180_000;
  while (!(await check())) {
    if (Date.now() > deadline) throw new Error(`Gave up waiting for ${what}`);
    await sleep(intervalMs);
  }
}
