import { inspect } from "node:util";
import type { GroupVersionKind } from "kubernetes-fluent-client";
import { Pod, type Deployment, type Service } from "../built-in-kinds.js";
import type { Client } from "../client.js";
import { hasStatus, unlessMissing } from "../errors.js";
import type { CallOptions, ObjectRef, WriteOptions } from "../options.js";
import { resourcePath, segment } from "../resource.js";
import { retry } from "../retry.js";

const WORKLOADS = ["Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"];
const FINALIZER_ATTEMPTS = 10;

function checkKind(method: string, kind: GroupVersionKind, supported: string[]): void {
  if (!supported.includes(kind.kind))
    throw new TypeError(`${method} works on ${supported.join(", ")}; received ${kind.kind}`);
}

async function podSelector(
  client: Client,
  kind: GroupVersionKind,
  at: ObjectRef,
  options: CallOptions,
): Promise<string> {
  const pairs = (labels: object = {}): string[] => Object.entries(labels).map(([key, value]) => `${key}=${value}`);
  if (kind.kind === "Service") return pairs((await client.get<Service>(kind, at, options)).spec?.selector).join(",");
  const selector = (await client.get<Deployment>(kind, at, options)).spec?.selector;
  const expressions = (selector?.matchExpressions ?? []).map(({ key, operator, values = [] }) => {
    if (operator === "Exists") return key;
    return operator === "DoesNotExist" ? `!${key}` : `${key} ${operator.toLowerCase()} (${values.join(",")})`;
  });
  return [...pairs(selector?.matchLabels), ...expressions].join(",");
}

export async function logs(
  client: Client,
  kind: GroupVersionKind,
  at: ObjectRef,
  options: CallOptions,
): Promise<string[]> {
  checkKind("Logs", kind, ["Pod", "Service", ...WORKLOADS]);
  const { namespace } = at;
  let names = [at.name];
  if (kind.kind !== "Pod") {
    const labelSelector = await podSelector(client, kind, at, options);
    // A Service with no selector has no pods, while an empty selector would list them all.
    const pods = labelSelector
      ? (await client.list(Pod, { ...options, namespace, labelSelector, metadataOnly: true })).items
      : [];
    names = pods.map(pod => pod.metadata!.name!);
  }
  const perPod = names.map(async name => {
    const text = await client.get<unknown>(Pod, { name, namespace }, { ...options, subresource: "log", text: true });
    return String(text)
      .split("\n")
      .filter(Boolean)
      .map(line => `[pod/${name}] ${line}`);
  });
  return (await Promise.all(perPod)).flat();
}

export async function proxy(
  client: Client,
  kind: GroupVersionKind,
  at: ObjectRef,
  port: string | undefined,
  options: CallOptions,
): Promise<string> {
  checkKind("Proxy", kind, ["Pod", "Service", "Node"]);
  segment("name", at.name);
  const place = { namespace: at.namespace, name: port ? `${at.name}:${port}` : at.name, subresource: "proxy" };
  // Without the last slash, the server answers with a redirect to it.
  const path = `${resourcePath(await client.resolve(kind, options), place)}/`;
  return client.request({ ...options, method: "GET", path, text: true });
}

export async function evict(
  client: Client,
  kind: GroupVersionKind,
  metadata: ObjectRef,
  options: WriteOptions,
): Promise<void> {
  checkKind("Evict", kind, ["Pod"]);
  const eviction = { apiVersion: "policy/v1", kind: "Eviction", metadata };
  // Here 429 is a disruption budget's verdict, which the caller should hear at once.
  await unlessMissing(client.create(Pod, eviction, { ...options, subresource: "eviction", retry: false }));
}

export async function scale(
  client: Client,
  kind: GroupVersionKind,
  at: ObjectRef,
  replicas: number,
  options: WriteOptions,
): Promise<void> {
  if (!Number.isInteger(replicas) || replicas < 0) {
    throw new RangeError(`replicas must be a whole number of at least 0; received ${inspect(replicas)}`);
  }
  await client.patch(kind, at, { spec: { replicas } }, { ...options, subresource: "scale" });
}

/** Edits one entry, guarded by the `resourceVersion`, so that finalizers changed by others meanwhile are kept. */
export async function finalize(
  client: Client,
  kind: GroupVersionKind,
  at: ObjectRef,
  change: { operation: "add" | "remove"; finalizer: string },
  options: WriteOptions,
): Promise<void> {
  const { operation, finalizer } = change;
  if (operation !== "add" && operation !== "remove") {
    throw new TypeError(`Finalize takes "add" or "remove"; received ${inspect(operation)}`);
  }
  const adding = operation === "add";
  const { signal } = options;
  const attempt = async (): Promise<void> => {
    // Removing the last finalizer can delete the object, so a repeat finds nothing, and has nothing to do.
    const object = adding
      ? await client.get(kind, at, { signal })
      : await client.find(kind, at, { signal, requireKind: true });
    const { finalizers: present = [], resourceVersion } = object?.metadata ?? {};
    if (present.includes(finalizer) === adding) return;
    const finalizers = adding ? [...present, finalizer] : present.filter(other => other !== finalizer);
    await client.patch(kind, at, { metadata: { resourceVersion, finalizers } }, options);
  };
  const when = (error: unknown): boolean => [0, 409, ...(adding ? [] : [404])].some(status => hasStatus(error, status));
  await retry(attempt, { firstMs: 10, maxMs: 500, attempts: FINALIZER_ATTEMPTS, when, signal });
}
