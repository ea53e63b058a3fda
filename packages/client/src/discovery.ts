import type { GroupVersionKind } from "kubernetes-fluent-client";
import { ApiError, unlessMissing } from "./errors.js";
import type { Call } from "./http/call.js";
import type { Transport } from "./http/transport.js";
import { apiPath, segment, type Resource } from "./resource.js";

interface ResourceList {
  resources?: { name: string; kind: string; namespaced: boolean }[];
}

/** The resources of each group and version that has been asked for. */
export type DiscoveryCache = Map<string, Resource[]>;

const keyOf = ({ group, version }: GroupVersionKind): string => `${group ?? ""}/${version ?? ""}`;

/** Learns plurals and scopes from the server: one request per group and version. Absence is never remembered. */
export class Discovery {
  readonly #transport: Transport;
  readonly #cache: DiscoveryCache;
  readonly #asking = new Map<string, Promise<unknown>>();

  constructor(transport: Transport, cache: DiscoveryCache) {
    this.#transport = transport;
    this.#cache = cache;
  }

  known(kind: GroupVersionKind): Resource | undefined {
    const resources = this.#cache.get(keyOf(kind));
    return (
      resources?.find(resource => resource.plural === kind.plural) ??
      resources?.find(resource => resource.kind === kind.kind)
    );
  }

  /** A CRD may come back with another plural or scope. */
  forget(kind: GroupVersionKind): void {
    this.#cache.delete(keyOf(kind));
  }

  async resolve(call: Call, kind: GroupVersionKind): Promise<Resource> {
    const key = keyOf(kind);
    // Another call's request is only a shortcut: it has its own deadline, and may predate the CRD.
    const shared = this.#asking.get(key);
    if (shared) await call.until(shared);
    if (!this.known(kind)) {
      const asking = this.#ask(call, kind);
      this.#asking.set(
        key,
        asking.catch(() => {}),
      );
      await asking.finally(() => this.#asking.delete(key));
    }
    const resource = this.known(kind);
    if (resource) return resource;
    const api = [kind.group, kind.version].filter(Boolean).join("/") || "v1";
    const problem = `the server has no kind ${kind.kind} in ${api}; is its CustomResourceDefinition installed?`;
    // What the server answers for a path that it does not serve. Callers recognise a missing CRD by it.
    const data = "404 page not found\n";
    throw new ApiError(`Could not ${call.action}: 404 Not Found: ${problem}`, { status: 404, data });
  }

  async #ask(call: Call, kind: GroupVersionKind): Promise<void> {
    const get = <T>(path: string): Promise<T | undefined> =>
      unlessMissing(this.#transport.send<T>(call, { method: "GET", path }));
    const group = kind.group ?? "";
    let version = kind.version || (group ? undefined : "v1");
    version ??= (await get<{ preferredVersion?: { version: string } }>(`/apis/${segment("group", group)}`))
      ?.preferredVersion?.version;
    if (!version) return;
    const list = await get<ResourceList>(apiPath(group, version));
    if (list === undefined) return;
    if (typeof list === "string")
      throw new ApiError(`Could not ${call.action}: the server's reply is not that of a Kubernetes API`);
    const apiVersion = group ? `${group}/${version}` : version;
    const resources = (list.resources ?? [])
      .filter(({ name }) => !name.includes("/"))
      .map(({ name, kind, namespaced }) =>
        Object.freeze({ group, version, kind, apiVersion, plural: name, namespaced }),
      );
    this.#cache.set(keyOf(kind), resources);
  }
}
