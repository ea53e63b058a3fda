import type { KubernetesObject, ObjectRef } from "@keelson/client";

export type OwnerReference = NonNullable<NonNullable<KubernetesObject["metadata"]>["ownerReferences"]>[number];

/** One call of a handler. */
export interface Run<T = KubernetesObject> {
  /** The cache's own object: never edited. */
  parent: T;
  signal: AbortSignal;
  /** Reports each object that the server returned for a write of this run, so that it is not taken for another's. */
  onWrite(written: KubernetesObject, what: "status" | "child" | "pruned"): void;
}

export function uidOf(object: KubernetesObject): string {
  return object.metadata?.uid ?? "";
}

export function refOf(object: KubernetesObject): ObjectRef {
  return { name: object.metadata?.name ?? "", namespace: object.metadata?.namespace };
}

export function keyOf({ name, namespace }: ObjectRef): string {
  return namespace ? `${namespace}/${name}` : name;
}

export function describe(object: KubernetesObject): string {
  return `${object.kind} ${keyOf(refOf(object))}`;
}

export function controllerOf(object: KubernetesObject | undefined): OwnerReference | undefined {
  return object?.metadata?.ownerReferences?.find(owner => owner.controller);
}
