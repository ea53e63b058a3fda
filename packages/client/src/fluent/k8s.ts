import type {
  GenericClass,
  GenericKind,
  GroupVersionKind,
  KubernetesObject,
  Operation,
} from "kubernetes-fluent-client";
import { anySignal } from "../abort.js";
import type { Client } from "../client.js";
import { asGiven } from "../copy.js";
import { kindOf } from "../kinds.js";
import type { CallOptions, ObjectRef, WriteOptions } from "../options.js";
import { metadataOf } from "../requests.js";
import { currentWriteScope } from "../scope.js";
import * as operations from "./operations.js";
import { selectorsOf } from "./selectors.js";
import type { K8sFunction, K8sOptions } from "./types.js";

/**
 * Makes a `K8s()` function. `extend` adds methods to every step of a chain. The filters that it gets are the chain's
 * own and go on changing, so its methods read them when called.
 */
export function createK8s<Extra extends object = object>(
  getClient: () => Client,
  extend?: (model: GenericClass, filters: K8sOptions) => Extra,
): K8sFunction<Extra> {
  return ((model: GenericClass, given: K8sOptions = {}) => {
    const filters = asGiven({ ...given }, 2);
    return chain(getClient, model, filters, extend?.(model, filters));
  }) as K8sFunction<Extra>;
}

/** Pepr modules look for the manager "pepr" to find what they applied, so their other writes keep another name. */
function updateOptions(client: Client): WriteOptions {
  return client.fieldManager === "pepr" ? { fieldManager: "kubernetes-fluent-client" } : {};
}

/** A filter method changes its chain rather than making a new one: modules call them in loops and drop the result. */
function chain(client: () => Client, model: GenericClass, filters: K8sOptions, extra: object | undefined): object {
  const kind = (): GroupVersionKind => kindOf(filters.kindOverride ?? model);

  const reading = (): CallOptions => ({ signal: filters.signal });

  /** A write also ends with the scope that makes it. A read does not, since it can harm nobody. */
  function writing(signal?: AbortSignal): WriteOptions {
    const scope = currentWriteScope();
    return { signal: anySignal(signal, filters.signal, scope?.signal), dryRun: scope?.dryRun };
  }

  const updating = (): WriteOptions => Object.assign(writing(), updateOptions(client()));

  function byName(name: string | undefined): ObjectRef {
    if (name && filters.name) throw new Error(`Name already specified: ${filters.name}`);
    return { name: (name || filters.name)!, namespace: filters.namespace };
  }

  function byTarget(target: KubernetesObject | string | undefined): ObjectRef {
    if (typeof target === "string") return { name: target, namespace: filters.namespace };
    return {
      name: (filters.name || target?.metadata?.name)!,
      namespace: filters.namespace || target?.metadata?.namespace,
    };
  }

  /** The object to send. The caller's own gains `apiVersion` and `kind`, which modules go on to read. */
  function placed(object: KubernetesObject, keys: readonly ("name" | "namespace")[]): GenericKind {
    const metadata = { ...metadataOf(object) };
    const { group, version, kind: name } = kind();
    if (!object.apiVersion && version) Reflect.set(object, "apiVersion", group ? `${group}/${version}` : version);
    if (!object.kind) Reflect.set(object, "kind", name);
    for (const key of keys.filter(key => filters[key])) {
      metadata[key] ||= filters[key];
      if (metadata[key] !== filters[key]) {
        throw new Error(`K8s() was given the ${key} ${filters[key]}, but the object has ${metadata[key]}`);
      }
    }
    return { ...object, metadata };
  }

  const filtered = {
    WithField(key: string, value: string): object {
      filters.fields = { ...filters.fields, [key]: value };
      return filtered;
    },
    WithLabel(key: string, value = ""): object {
      filters.labels = { ...filters.labels, [key]: value };
      return filtered;
    },
    async Get(name?: string): Promise<unknown> {
      if (name || filters.name) return client().get(kind(), byName(name), reading());
      const { items, resourceVersion } = await client().list(kind(), {
        namespace: filters.namespace,
        ...selectorsOf(filters),
        ...reading(),
      });
      const resource = await client().resolve(kind(), reading());
      return { apiVersion: resource.apiVersion, kind: `${resource.kind}List`, metadata: { resourceVersion }, items };
    },
    async Delete(target?: KubernetesObject | string): Promise<void> {
      if (target !== undefined || filters.name !== undefined)
        await client().delete(kind(), byTarget(target), writing());
      else
        await client().deleteMatching(kind(), { namespace: filters.namespace, ...selectorsOf(filters), ...writing() });
    },
    Evict: async (target?: KubernetesObject | string) =>
      operations.evict(client(), kind(), byTarget(target), writing()),
    Logs: async (name?: string) => operations.logs(client(), kind(), byName(name), reading()),
    Proxy: async (name?: string, port?: string) => operations.proxy(client(), kind(), byName(name), port, reading()),
    Scale: async (replicas: number, name?: string) =>
      operations.scale(client(), kind(), byName(name), replicas, updating()),
    Finalize: async (operation: "add" | "remove", finalizer: string, name?: string) =>
      operations.finalize(client(), kind(), byName(name), { operation, finalizer }, updating()),
    ...extra,
  };

  return {
    InNamespace(namespace: string): object {
      if (filters.namespace) throw new Error(`Namespace already specified: ${filters.namespace}`);
      filters.namespace = namespace;
      return filtered;
    },
    Apply: async (object: KubernetesObject, config?: { force?: boolean; signal?: AbortSignal }) =>
      client().apply(kind(), placed(object, ["name", "namespace"]), {
        force: Boolean(config?.force),
        ...writing(config?.signal),
      }),
    Create: async (object: KubernetesObject) => client().create(kind(), placed(object, ["namespace"]), updating()),
    async Patch(patch: Operation[]): Promise<unknown> {
      if (!patch?.length) throw new Error("No operations specified");
      return client().patch(kind(), byName(undefined), patch, updating());
    },
    PatchStatus: async (object: KubernetesObject) =>
      client().patch(
        kind(),
        byTarget(object),
        { status: placed(object, []).status },
        { subresource: "status", ...updating() },
      ),
    async Raw(path: string, method = "GET"): Promise<unknown> {
      const { signal, dryRun }: WriteOptions = ["GET", "HEAD"].includes(method) ? reading() : writing();
      return client().request({ method, path, signal, query: { dryRun: dryRun ? "All" : undefined } });
    },
    ...filtered,
  };
}
