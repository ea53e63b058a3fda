import { Client } from "./client.js";
import { createK8s } from "./fluent/k8s.js";
import type { K8sFunction } from "./fluent/types.js";

let current: Client | (() => Client) = () => new Client();

/** The process's client, made at first use. */
export function defaultClient(): Client {
  if (typeof current === "function") current = current();
  return current;
}

/** A factory runs at first use. The previous client stays open. */
export function setDefaultClient(client: Client | (() => Client)): void {
  current = client;
}

/** The fluent API, on whichever client is the default when a request is made. */
export const K8s: K8sFunction = createK8s(defaultClient);
