import { randomUUID } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { ApiError, copy, kindOf, type Client, type KindRef, type KubernetesObject } from "@keelson/client";
import type { ObjectRef, Operation, Resource } from "@keelson/client";
import { defaultPlural, type Definition } from "@keelson/module";
import { matcherFor, type Entry, type PooledFeed, type Scope } from "@keelson/watch";
import { groupVersionOf } from "./request.js";
import { asStored, inVersionOf, type Seeded } from "./stored.js";

type Stored = KubernetesObject & { spec?: unknown; status?: unknown };

/**
 * Stands in for the cluster behind a reconcile context, so that the context itself is the real one. An apply replaces
 * the object but for its status and generation: there are no field managers, no validation, and defaults only for defined kinds.
 */
export class Memory {
  readonly #objects = new Map<string, Stored>();

  constructor(
    private readonly definition: Definition,
    private readonly seeded: Seeded,
  ) {
    for (const object of seeded.objects) this.put(object);
  }

  /** An object without a uid keeps that of its namesake, and one without a namespace is in `default`. */
  put(given: KubernetesObject): Stored {
    const object = this.seeded.placed(asStored(this.definition, given));
    const kind = { ...groupVersionOf(object), kind: object.kind! };
    const key = keyOf(kind, object.metadata);
    const uid = object.metadata?.uid ?? this.#objects.get(key)?.metadata?.uid ?? randomUUID();
    this.#objects.set(key, { ...object, metadata: { ...object.metadata, uid } });
    return copy(this.#objects.get(key)!);
  }

  find(kind: KindRef<unknown>, { name, namespace }: ObjectRef): Stored | undefined {
    const found = this.#objects.get(keyOf(kind, { name, namespace })) ?? this.#objects.get(keyOf(kind, { name }));
    return found && copy(inVersionOf(this.definition, kind, found));
  }

  client(record: { applied: KubernetesObject[]; pruned: KubernetesObject[] }): Client {
    const client = {
      fieldManager: this.definition.names.fieldManager,
      resolve: async (kind: KindRef<unknown>) => this.#resourceOf(kind),
      find: async (kind: KindRef<unknown>, at: ObjectRef) => this.find(kind, at),
      apply: async (kind: KindRef<unknown>, intent: Stored) => {
        const sent = JSON.parse(JSON.stringify(intent)) as Stored;
        delete sent.metadata!.resourceVersion;
        delete sent.metadata!.uid;
        record.applied.push(sent);
        const { spec, status = sent.status, metadata } = this.find(kind, sent.metadata as ObjectRef) ?? {};
        const next = asStored(this.definition, sent);
        // Without a generation, a new child would pass for one whose `status.observedGeneration` has caught up.
        const isChanged = spec !== undefined && !isDeepStrictEqual(spec, next.spec);
        const generation = next.spec === undefined ? undefined : (metadata?.generation ?? 1) + Number(isChanged);
        return this.put({ ...next, metadata: { ...next.metadata, generation }, ...{ status } });
      },
      delete: async (kind: KindRef<unknown>, at: ObjectRef) => {
        record.pruned.push(this.find(kind, at)!);
        return this.#objects.delete(keyOf(kind, at));
      },
      patch: async (kind: KindRef<unknown>, at: ObjectRef, patch: Operation[]) => {
        const parent = this.find(kind, at);
        if (!parent) throw new ApiError("The object is gone", { status: 404 });
        const { value } = patch.find(({ path }) => path === "/status") as { value: unknown };
        const resourceVersion = String(Number(parent.metadata?.resourceVersion) + 1);
        return this.put({
          ...parent,
          metadata: { ...parent.metadata, resourceVersion },
          ...{ status: value },
        });
      },
    };
    return client as unknown as Client;
  }

  feed(
    kind: KindRef<unknown>,
    scope: Scope,
    options: { metadataOnly?: boolean; isAbsent?: boolean } = {},
  ): PooledFeed<Stored> {
    const selects = matcherFor(scope);
    const entryOf = (object: Stored): Entry<Stored> => {
      const { name, namespace } = object.metadata!;
      const key = [namespace, name].filter(Boolean).join("/");
      return { key, metadata: object.metadata, detail: "whole", copy: () => copy(object) } as Entry<Stored>;
    };
    const get = (name: string, namespace?: string): Entry<Stored> | undefined => {
      const object = this.find(kind, { name, namespace });
      return object && selects(object) ? entryOf(object) : undefined;
    };
    const all = (): Entry<Stored>[] =>
      [...this.#objects].flatMap(([key, object]) =>
        key === keyOf(kind, object.metadata) && selects(object) ? entryOf(object) : [],
      );
    const feed = {
      ...{
        scope,
        options,
        get,
        streamed: get,
        isSynced: true,
        isAbsent: options.isAbsent,
        resource: this.#resourceOf(kind),
      },
      follow: () => () => {},
      index: (_name: string, keyOf: (entry: Entry<Stored>) => unknown) => (key: string) =>
        all().filter(entry => keyOf(entry) === key),
      copy(entry: Entry<Stored>): Stored {
        const { apiVersion, kind, metadata } = entry.copy();
        return options.metadataOnly ? { apiVersion, kind, metadata } : entry.copy();
      },
    };
    return feed as unknown as PooledFeed<Stored>;
  }

  /** A custom kind whose scope nothing tells counts as namespaced. */
  #resourceOf(ref: KindRef<unknown>): Resource {
    const { group = "", version = "v1", kind, plural = defaultPlural(kindOf(ref)) } = kindOf(ref);
    const namespaced = this.seeded.isNamespaced({ group, kind }) ?? true;
    return { group, version, kind, plural, namespaced, apiVersion: group ? `${group}/${version}` : version };
  }
}

function keyOf(ref: KindRef<unknown>, { name, namespace }: Partial<ObjectRef> = {}): string {
  const { group, kind } = kindOf(ref);
  return JSON.stringify([group ?? "", kind, namespace ?? "", name]);
}
