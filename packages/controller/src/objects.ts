import { compareResourceVersions, type KubernetesObject } from "@keelson/client";
import type { Feed } from "@keelson/watch";

/** An object as the API server returns it. */
export interface Stored extends KubernetesObject {
  metadata: NonNullable<KubernetesObject["metadata"]> & { uid: string; name: string; resourceVersion: string };
  status?: unknown;
}

/** Shared by an object and its namesakes. */
export function nameOf({ metadata }: Stored): string {
  return `${metadata.namespace ?? ""}/${metadata.name}`;
}

export function isTerminating(object: Stored): boolean {
  return Boolean(object.metadata.deletionTimestamp);
}

/** The feed's state of this very object: a namesake does not count. */
export function cached(feed: Feed<Stored>, { metadata }: Pick<Stored, "metadata">): Stored | undefined {
  const found = feed.peek(metadata.name, metadata.namespace);
  return found?.metadata.uid === metadata.uid ? found : undefined;
}

/** False where the versions have no order. */
export function isNewer(a: KubernetesObject, b: KubernetesObject): boolean {
  return (compareResourceVersions(a.metadata?.resourceVersion ?? "", b.metadata?.resourceVersion ?? "") ?? 0) > 0;
}

/** Without the fields that every write changes, for comparing two states. It shares the rest with `object`. */
export function content(object: Stored): KubernetesObject & { metadata: object } {
  return { ...object, metadata: { ...object.metadata, resourceVersion: undefined, managedFields: undefined } };
}
