import { isDeepStrictEqual } from "node:util";

export type Path = readonly string[];

const deepest = 64;

/** The places that a JSON Patch or a merge patch may change. It does not throw for a malformed one. */
export function pathsOf(patch: object): Path[] {
  if (!Array.isArray(patch)) return leavesOf(patch, []);
  return (patch as ({ op?: string; path?: string } | null)[])
    .filter(step => step?.op !== "test")
    .map(step =>
      String(step?.path)
        .split("/")
        .slice(1)
        .map(key => key.replaceAll("~1", "/").replaceAll("~0", "~")),
    );
}

function leavesOf(value: unknown, path: Path): Path[] {
  if (typeof value !== "object" || value === null || Array.isArray(value) || path.length >= deepest) return [path];
  return Object.entries(value).flatMap(([key, child]) => leavesOf(child, [...path, key]));
}

export function areSameAt(paths: readonly Path[], before: unknown, after: unknown): boolean {
  const at = (object: unknown, path: Path): unknown =>
    path.reduce((value, key) => (value as Record<string, unknown> | undefined)?.[key], object);
  return paths.every(path => isDeepStrictEqual(at(before, path), at(after, path)));
}
