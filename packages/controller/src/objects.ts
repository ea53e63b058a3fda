import { compareResourceVersions, type KubernetesObject } from "@keelson/client";
import type { Metadata } from "@keelson/watch";

/** An object as the API server returns it. */
export interface Stored extends KubernetesObject {
  metadata: Metadata;
  status?: unknown;
}

export function isTerminating({ metadata }: { metadata: Metadata }): boolean {
  return Boolean(metadata.deletionTimestamp);
}

/** False where the versions have no order. */
export function isLater(version = "", other = ""): boolean {
  return (compareResourceVersions(version, other) ?? 0) > 0;
}

export function isNewer(a: KubernetesObject, b: KubernetesObject): boolean {
  return isLater(a.metadata?.resourceVersion, b.metadata?.resourceVersion);
}

/** Without the fields that every write changes, for comparing two states. It shares the rest with `object`. */
export function content(object: Stored): KubernetesObject & { metadata: object } {
  return { ...object, metadata: { ...object.metadata, resourceVersion: undefined, managedFields: undefined } };
}
