import type { Client, KubernetesObject, ObjectRef } from "@keelson/client";
import { keyOf } from "@keelson/watch";
import type { Cause } from "../events/causes.js";

export type OwnerReference = NonNullable<NonNullable<KubernetesObject["metadata"]>["ownerReferences"]>[number];

/** One call of a handler. */
export interface RunOptions<T = KubernetesObject> {
  /** It is never edited. */
  parent: T;
  signal: AbortSignal;
  /** It reports a failure, so its status must not say that the generation has been dealt with. */
  failing?: boolean;
  /** For the context. Default: none, and 1. */
  causes?: readonly Cause[];
  attempt?: number;
  /** Told of each object that the server returned for a write of this run, and for a status of the paths that it set. */
  onWrite(written: KubernetesObject, what: "status" | "child" | "pruned", paths?: readonly string[]): void;
  /** Told of each child that needed no write. */
  onUnchanged?(child: KubernetesObject): void;
}

/** The calls of a context. None takes a 404 for the whole kind for the object's absence, unless it is told to. */
export type StrictClient = Pick<Client, "resolve" | "create" | "apply" | "patch" | "find" | "delete">;

export function strictClient(client: Client): StrictClient {
  const strictly = { requireKind: true };
  return {
    resolve: (...given) => client.resolve(...given),
    create: (...given) => client.create(...given),
    apply: (...given) => client.apply(...given),
    patch: (...given) => client.patch(...given),
    find: (kind, at, options) => client.find(kind, at, { ...strictly, ...options }),
    delete: (kind, at, options) => client.delete(kind, at, { ...strictly, ...options }),
  };
}

export function uidOf(object: KubernetesObject): string {
  return object.metadata?.uid ?? "";
}

export function refOf(object: KubernetesObject): ObjectRef {
  return { name: object.metadata?.name ?? "", namespace: object.metadata?.namespace };
}

export function describe(object: KubernetesObject): string {
  return `${object.kind} ${keyOf(refOf(object))}`;
}

/** Names the parent of a child that is to outlive it, where an owner reference would have the child collected. */
export const KEPT_BY = "keelson.dev/parent";

/** The parent of a child, whether or not the child goes with it. */
export function parentOf(object: KubernetesObject | undefined): OwnerReference | undefined {
  // A role's name may hold spaces and line breaks.
  const [, apiVersion, kind, name, uid] =
    /^(\S+) (\S+) (.+) (\S+)$/s.exec(object?.metadata?.annotations?.[KEPT_BY] ?? "") ?? [];
  return controllerOf(object) ?? (uid ? { apiVersion: apiVersion!, kind: kind!, name: name!, uid } : undefined);
}

export function controllerOf(object: KubernetesObject | undefined): OwnerReference | undefined {
  return object?.metadata?.ownerReferences?.find(owner => owner.controller);
}
