import { hash } from "node:crypto";
import { inspect } from "node:util";
import type { KubernetesObject, Resource } from "@keelson/client";
import { PermanentError } from "@keelson/queue";
import { describe, KEPT_BY, refOf, uidOf, type OwnerReference } from "./objects.js";

/** Names the binding that applied a child. With the controller reference, it is all that pruning goes by. */
const APPLIED_BY = "keelson.dev/applied-by";

export interface ChildOptions {
  /** Whether an object of that name that is nobody's child is taken over. Default: true, unless the module is strict. */
  adopt?: boolean;
  /**
   * With "orphan", the child outlives its parent and is never pruned. Default: "delete".
   *
   * It has the annotation `keelson.dev/parent` in place of a controller reference. It still wakes its parent, and no
   * other parent can take it while that one exists.
   */
  onDelete?: "delete" | "orphan";
  /**
   * Deletes the child and creates it anew, if the server refuses to change it in place. Default: false.
   *
   * Only the parent's own child is replaced. While a finalizer holds the old one, `apply` rejects. The server also
   * refuses a change that clashes with a default that no manager owns, as when a Deployment goes to `Recreate`; a patch
   * that removes the default and makes the change avoids the replacement.
   */
  replace?: boolean;
}

const allowed: Record<string, unknown[]> = {
  adopt: [true, false],
  onDelete: ["delete", "orphan"],
  replace: [true, false],
};

/** A misspelt option could cost a child its life, so it is refused. */
export function checkChildOptions(options: ChildOptions): void {
  if (typeof options !== "object" || options === null) {
    throw new PermanentError(`The options of apply must be an object; received ${inspect(options)}`);
  }
  for (const [key, value] of Object.entries(options)) {
    if (!Object.hasOwn(allowed, key)) {
      throw new PermanentError(`The options of apply are ${Object.keys(allowed).join(", ")}; received ${inspect(key)}`);
    }
    if (value === undefined || allowed[key]!.includes(value)) continue;
    const expected = allowed[key]!.map(each => inspect(each)).join(" or ");
    throw new PermanentError(`The option ${key} of apply must be ${expected}; received ${inspect(value)}`);
  }
}

export function markOf(child: KubernetesObject): string | undefined {
  return child.metadata?.annotations?.[APPLIED_BY];
}

/** The child as it is sent: placed, owned and marked. Throws if Kubernetes would not honour the ownership. */
export function asChild(
  object: KubernetesObject,
  resource: Resource,
  parent: KubernetesObject,
  mark: string,
  onDelete: ChildOptions["onDelete"],
): KubernetesObject {
  const metadata = object?.metadata;
  const name = metadata?.name;
  if (!metadata || typeof name !== "string" || name === "") {
    throw new PermanentError(
      `Cannot apply a ${resource.kind} without metadata.name: the next run could not find it again`,
    );
  }
  const refuse = (reason: string): PermanentError =>
    new PermanentError(`Cannot apply ${resource.kind} ${name} as a child of ${describe(parent)}: ${reason}`);

  const home = parent.metadata?.namespace;
  const namespace = resource.namespaced ? metadata.namespace || home : undefined;
  if (home && !resource.namespaced) throw refuse("a namespaced object cannot own a cluster-scoped one");
  if (home && namespace !== home) throw refuse(`an object cannot own one in another namespace (${namespace})`);
  if (resource.namespaced && !namespace) throw refuse("the parent is cluster-scoped, so set metadata.namespace");

  const otherOwners = metadata.ownerReferences?.filter(owner => owner.uid !== uidOf(parent)) ?? [];
  const rival = otherOwners.find(owner => owner.controller);
  if (rival) throw refuse(`its ownerReferences name ${rival.kind} ${rival.name} as its controller`);

  const owner = referenceTo(parent);
  const keptBy = onDelete === "orphan" ? `${owner.apiVersion} ${owner.kind} ${owner.name} ${owner.uid}` : undefined;
  const owners = keptBy ? otherOwners : [...otherOwners, owner];
  return Object.assign({}, object, {
    apiVersion: resource.apiVersion,
    kind: resource.kind,
    metadata: {
      name,
      namespace,
      labels: metadata.labels,
      annotations: { ...metadata.annotations, [APPLIED_BY]: mark, [KEPT_BY]: keptBy as string },
      finalizers: metadata.finalizers,
      ownerReferences: owners.length > 0 ? owners : undefined,
    },
  });
}

export function referenceTo(parent: KubernetesObject): OwnerReference {
  const { apiVersion = "", kind = "" } = parent;
  return { apiVersion, kind, name: refOf(parent).name, uid: uidOf(parent), controller: true, blockOwnerDeletion: true };
}

/** Not permanent: the other controller may let go, as a deleted namesake of the parent does once it is collected. */
export function refuseIfTaken(
  child: KubernetesObject,
  owner: OwnerReference | undefined,
  parent: KubernetesObject,
): void {
  if (!owner || owner.uid === uidOf(parent)) return;
  throw new Error(
    `Cannot apply ${describe(child)} as a child of ${describe(parent)}: ` +
      `it is controlled by ${owner.kind} ${owner.name} (uid ${owner.uid})`,
  );
}

/** Adopting would undo a deletion that orphans, and a new child would hold up one that waits for the children. */
export function refuseIfLeaving(
  child: KubernetesObject,
  parent: KubernetesObject | undefined,
  adopting: boolean,
): void {
  const { deletionTimestamp, finalizers = [] } = parent?.metadata ?? {};
  const collecting = finalizers.includes("orphan") || finalizers.includes("foregroundDeletion");
  if (parent && !(deletionTimestamp && (adopting || collecting))) return;
  throw new PermanentError(`Cannot apply ${describe(child)}: its parent is being deleted`);
}

/** A digest of everything in a stored child that an apply can set. */
export function digestOf(child: KubernetesObject, withStatus: boolean): string {
  const { uid, labels, annotations, finalizers, ownerReferences } = child.metadata ?? {};
  // Whose mark it bears does not count, or two bindings that apply the same child would take turns for ever.
  const marked = { ...annotations, [APPLIED_BY]: markOf(child) !== undefined };
  const metadata = { uid, labels, annotations: marked, finalizers, ownerReferences };
  const content: Record<string, unknown> = {
    ...child,
    metadata,
    apiVersion: undefined,
    kind: undefined,
  };
  if (!withStatus && "status" in content) content.status = undefined;
  return hash("sha256", JSON.stringify(content), "base64");
}
