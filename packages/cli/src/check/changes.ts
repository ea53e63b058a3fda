import { isDeepStrictEqual } from "node:util";
import { isMapping } from "./documents.js";

/** One field that a mutation added (no `before`), removed (no `after`) or replaced. */
export interface Change {
  /** Such as `spec.containers[0].image` or `metadata.labels["example.com/team"]`. */
  path: string;
  before?: unknown;
  after?: unknown;
}

export function changesBetween(before: unknown, after: unknown, path = ""): Change[] {
  if (isDeepStrictEqual(before, after)) return [];
  if (Array.isArray(before) && Array.isArray(after)) return listChanges(before, after, path);
  const [from, to] = [before ?? {}, after ?? {}];
  const keys = isMapping(from) && isMapping(to) ? [...new Set([...Object.keys(from), ...Object.keys(to)])] : [];
  if (keys.length === 0) return [{ path, before, after }];
  const own = (holder: unknown, key: string): unknown => Object.getOwnPropertyDescriptor(holder, key)?.value;
  return keys.flatMap(key => {
    const step = /^[A-Za-z_][\w-]*$/.test(key) ? `${path && "."}${key}` : `[${JSON.stringify(key)}]`;
    return changesBetween(own(from, key), own(to, key), path + step);
  });
}

/** Items are paired from the end where they are equal, so that a container put in front is one change. */
function listChanges(before: unknown[], after: unknown[], path: string): Change[] {
  const shorter = Math.min(before.length, after.length);
  let same = 0;
  while (same < shorter && isDeepStrictEqual(before.at(-1 - same), after.at(-1 - same))) same++;
  const [from, to] = [before.slice(0, before.length - same), after.slice(0, after.length - same)];
  return (from.length > to.length ? from : to).flatMap((_, index) => {
    const at = `${path}[${index}]`;
    if (index < from.length && index < to.length) return changesBetween(from[index], to[index], at);
    return [{ path: at, before: from[index], after: to[index] }];
  });
}
