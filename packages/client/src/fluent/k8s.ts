import type {
  GenericClass,
  GenericKind,
  GroupVersionKind,
  KubernetesObject,
  Operation,
} from "kubernetes-fluent-client";
import type { Filters } from "kubernetes-fluent-client/dist/fluent/shared-types.js";
import type { Client } from "../client.js";
import { kindOf } from "../kinds.js";
import type { ObjectRef, WriteOptions } from "../options.js";
import { metadataOf } from "../requests.js";
import * as operations from "./operations.js";
import { selectorsOf } from "./selectors.js";
import type { K8sFunction } from "./types.js";

/**
 * Makes a `K8s()` function. `extend` adds methods to every step of a chain. The filters that it gets are the chain's
 * own and go on changing, so its methods read them when called.
 */
export function createK8s<Extra extends object = object>(
  getClient: () => Client,
  extend?: (model: GenericClass, filters: Filters) => Extra,
): K8sFunction<Extra> {
  return ((model: GenericClass, given: Filters = {}) => {
    const filters = { ...given };
    return chain(getClient, model, filters, extend?.(model, filters));
  }) as K8sFunction<Extra>;
}

/** Pepr modules look for the manager "pepr" to find what they applied, so their other writes keep another name. */
function updateOptions(client: Client): WriteOptions {
  return client.fieldManager === "pepr" ? { fieldManager: "kubernetes-fluent-client" } : {};
}

/** A filter method changes its chain rather than making a new one: modules call them in loops and drop the result. */
function chain(client: () => Client, model: GenericClass, filters: Filters, extra: object | undefined): object {
  const kind = (): GroupVersionKind => kindOf(filters.kindOverride ?? model);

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
      if (name || filters.name) return client().get(kind(), byName(name));
      const { items, resourceVersion } = await client().list(kind(), {
        namespace: filters.namespace,
        ...selectorsOf(filters),
      });
      const resource = await client().resolve(kind());
      return { apiVersion: resource.apiVersion, kind: `${resource.kind}List`, metadata: { resourceVersion }, items };
    },
    async Delete(target?: KubernetesObject | string): Promise<void> {
      if (target !== undefined || filters.name !== undefined) await client().delete(kind(), byTarget(target));
      else await client().deleteMatching(kind(), { namespace: filters.namespace, ...selectorsOf(filters) });
    },
    Evict: async (target?: KubernetesObject | string) => operations.evict(client(), kind(), byTarget(target)),
    Logs: async (name?: string) => operations.logs(client(), kind(), byName(name)),
    Proxy: async (name?: string, port?: string) => operations.proxy(client(), kind(), byName(name), port),
    Scale: async (replicas: number, name?: string) =>
      operations.scale(client(), kind(), byName(name), replicas, updateOptions(client())),
    Finalize: async (operation: "add" | "remove", finalizer: string, name?: string) =>
      operations.finalize(client(), kind(), byName(name), { operation, finalizer }, updateOptions(client())),
    ...extra,
  };

  return {
    ...filtered,
    InNamespace(namespace: string): object {
      if (filters.namespace) throw new Error(`Namespace already specified: ${filters.namespace}`);
      filters.namespace = namespace;
      return filtered;
    },
    Apply: async (object: KubernetesObject, config?: { force?: boolean }) =>
      client().apply(kind(), placed(object, ["name", "namespace"]), { force: Boolean(config?.force) }),
    Create: async (object: KubernetesObject) =>
      client().create(kind(), placed(object, ["namespace"]), updateOptions(client())),
    async Patch(patch: Operation[]): Promise<unknown> {
      if (!patch?.length) throw new Error("No operations specified");
      return client().patch(kind(), byName(undefined), patch, updateOptions(client()));
    },
    PatchStatus: async (object: KubernetesObject) =>
      client().patch(
        kind(),
        byTarget(object),
        { status: placed(object, []).status },
        { ...updateOptions(client()), subresource: "status" },
      ),
    Raw: async (path: string, method = "GET") => client().request({ method, path }),
  };
}
