import { copy, currentWriteScope, parseJson, type KubernetesObject, type Resource } from "@keelson/client";
import { keyOf, type Metadata } from "../objects.js";
import type { Item } from "../stream/item.js";
import { Packed } from "./packed.js";

/** How much of an object is kept. "identity" is enough to select it, count it and find its owner. */
export type Detail = (typeof details)[number];
const details = ["identity", "metadata", "whole"] as const;

/** One version of one object, as the cache keeps it. It may gain detail, and never changes otherwise. */
export class Entry<T = unknown> {
  readonly key: string;
  #shared: WeakRef<object> | undefined;

  constructor(
    /** Without `managedFields`. It costs nothing to read, and must not be edited. */
    public metadata: Metadata,
    private readonly resource: Resource,
    private content?: Packed | { transformed: T },
    public detail: Detail = "identity",
  ) {
    this.key = keyOf(metadata);
  }

  static of<T>(item: Item, resource: Resource, detail: Detail): Entry<T> {
    const { metadata } = item;
    if (detail === "identity") return new Entry(identityOf(metadata), resource);
    return new Entry(metadata, resource, new Packed(item, detail === "metadata"), detail);
  }

  /** Takes the content of its twin, if that has more. Whoever holds this entry then has it too. */
  fill(twin: Entry<T>): boolean {
    if (details.indexOf(twin.detail) <= details.indexOf(this.detail)) return false;
    [this.metadata, this.content, this.detail, this.#shared] = [twin.metadata, twin.content, twin.detail, undefined];
    return true;
  }

  /** The same version without its content. */
  bare(): Entry<T> {
    return new Entry(identityOf(this.metadata), this.resource);
  }

  /** The object, for the caller to keep or edit. */
  copy(metadataOnly = false): T {
    const { content, metadata } = this;
    if (content && "transformed" in content) return copy(content.transformed);
    const whole = content
      ? (content.parse() as KubernetesObject)
      : parseJson<KubernetesObject>(JSON.stringify({ metadata }));
    const object: KubernetesObject = metadataOnly ? { metadata: whole.metadata } : whole;
    // Built-in list items come without their kind, and metadata-only objects with another.
    object.kind = this.resource.kind;
    object.apiVersion = this.resource.apiVersion;
    if (metadata.resourceVersion) object.metadata!.resourceVersion = metadata.resourceVersion;
    if (object.kind === "Secret" && !this.resource.group) currentWriteScope()?.onSecret?.(object as object);
    return object as T;
  }

  /** One object for all callers, for as long as any of them holds it. It must not be edited. */
  get shared(): T {
    if (this.content && "transformed" in this.content) return this.content.transformed;
    const object = this.#shared?.deref() ?? (this.copy() as object);
    this.#shared = new WeakRef(object);
    return object as T;
  }

  /** The same content at a later version, as the server reports an object that has left a selector. */
  at(resourceVersion: string): Entry<T> {
    return new Entry({ ...this.metadata, resourceVersion }, this.resource, this.content, this.detail);
  }
}

function identityOf(metadata: Metadata): Metadata {
  const { name, namespace, uid, resourceVersion, labels, ownerReferences, deletionTimestamp } = metadata;
  return { name, namespace, uid, resourceVersion, labels, ownerReferences, deletionTimestamp };
}
