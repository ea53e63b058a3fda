import { compareResourceVersions, type KubernetesObject } from "@keelson/client";

export type Metadata = NonNullable<KubernetesObject["metadata"]>;

/** Every object that the server sends has metadata, whatever its TypeScript type admits. */
export function metadataOf(object: unknown): Metadata {
  return (object as { metadata: Metadata }).metadata;
}

export function keyFor(name: string | undefined, namespace: string | undefined): string {
  return namespace ? `${namespace}/${name}` : `${name}`;
}

export function keyOf(object: unknown): string {
  const { name, namespace } = metadataOf(object);
  return keyFor(name, namespace);
}

/** False when either version is unknown, or the two are not ordered. */
export function isBefore(a: string | undefined, b: string | undefined): boolean {
  return a !== undefined && b !== undefined && (compareResourceVersions(a, b) ?? 0) < 0;
}

/** False when either version is unknown, or the two differ and are not ordered. */
export function hasReached(a: string | undefined, b: string | undefined): boolean {
  return a !== undefined && b !== undefined && (compareResourceVersions(a, b) ?? -1) >= 0;
}
