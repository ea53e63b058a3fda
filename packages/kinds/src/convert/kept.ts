// What one version of an object has and another has no place for. It travels in the other's annotations.
import { hash } from "node:crypto";
import { isDeepStrictEqual as same } from "node:util";
import { parseJson, stringifyJson } from "@keelson/client";
import { fieldOf, isFields, own, type Fields, type Schema } from "../crd.js";
import { convertedFrom, editedFrom } from "./pairs.js";

/** One annotation for each field, because server-side apply adds and removes whole annotations. */
const prefix = "kept.keelson.dev/";

export interface Kept {
  /** The version that has the field, and the one that had no place for it. */
  of: string;
  in: string;
  path: string[];
  /** Undefined if the field was absent. */
  value?: unknown;
  /** What converting back gave instead. */
  got?: unknown;
}

/** The fields in which `got` differs from `value`. A list counts as one field. */
export function differences(value: unknown, got: unknown, path: string[] = []): Omit<Kept, "of" | "in">[] {
  if (!isFields(value) || !isFields(got)) return same(value, got) ? [] : [{ path, value, got }];
  return keysOf(value, got).flatMap(key => differences(own(value, key), own(got, key), [...path, key]));
}

/** Splits annotations into ours and the others. One that somebody has mangled counts among the others. */
export function readKept(annotations: Record<string, string> = {}): [kept: Kept[], others: Record<string, string>] {
  const kept: Kept[] = [];
  const others = Object.entries(annotations).filter(([key, text]) => {
    const found = key.startsWith(prefix) && parseKept(text);
    if (found) kept.push(found);
    return !found;
  });
  return [kept, Object.fromEntries(others)];
}

function parseKept(text: string): Kept | undefined {
  try {
    const kept = parseJson<Kept>(text);
    const isContent = ![undefined, "apiVersion", "kind", "metadata"].includes(kept.path[0]);
    const isPath = isContent && kept.path.every(step => typeof step === "string");
    return isPath && typeof kept.of === "string" ? kept : undefined;
  } catch {
    return undefined;
  }
}

export function annotationsOf(kept: readonly Kept[]): Record<string, string> {
  const key = ({ of, path }: Kept): string => prefix + hash("sha256", JSON.stringify([of, path])).slice(0, 16);
  return Object.fromEntries(kept.map(each => [key(each), stringifyJson(each)]));
}

/** The object in the version that it comes from, and the ways back to that and from it. */
export interface Origin {
  source: Fields;
  back(content: Fields): Fields;
  forth(source: Fields): Fields;
}

/**
 * Puts kept fields back into `content`, except where that would go against an edit made in the other version.
 * What is put back must convert to what `source` says or, where the two versions cannot agree, to what `content`
 * converts to without it. It may also fill a place that the other version did not have when the field was kept.
 */
export function restored(content: Fields, kept: readonly Kept[], schema: Schema, origin: Origin): Fields {
  if (kept.length === 0) return content;
  const { source, back, forth } = origin;
  const fits = (candidate: Fields, without: Fields, mayAdd: boolean): boolean => {
    try {
      const [shown, plain] = [back(candidate), back(without)];
      if (isMadeOf(shown, source, plain, false)) return true;
      return mayAdd && isMadeOf(shown, source, plain, true) && !same(forth(shown), forth(plain));
    } catch {
      return false;
    }
  };
  const all = kept.reduce((sofar, { path, value }) => withField(sofar, path, () => value), content);
  if (fits(all, content, false)) return all;
  return kept.reduce((sofar, { path, value, got }) => {
    const field = path.reduce<Schema | undefined>(fieldOf, schema);
    const whole = withField(sofar, path, () => value);
    if (fits(whole, sofar, false)) return whole;
    const edited = withField(sofar, path, now => merged(value, got, now, field));
    return fits(edited, sofar, true) ? edited : sofar;
  }, content);
}

/** Whether each part of `value` is as one of the two has it or, with `mayAdd`, is in neither. */
function isMadeOf(value: unknown, one: unknown, other: unknown, mayAdd: boolean): boolean {
  if (same(value, one) || same(value, other) || (mayAdd && one === undefined && other === undefined)) return true;
  const alike = [one, other].filter(each =>
    Array.isArray(value) ? Array.isArray(each) && each.length === value.length : isFields(value) && isFields(each),
  ) as Fields[];
  const [first, second = first] = alike;
  return (
    first !== undefined &&
    keysOf(value as Fields, ...alike).every(key =>
      isMadeOf(own(value as Fields, key), own(first, key), own(second, key), mayAdd),
    )
  );
}

/** A field whose parent has been removed stays removed. */
function withField(parent: Fields, [key = "", ...rest]: readonly string[], next: (now: unknown) => unknown): Fields {
  const now = own(parent, key);
  if (rest.length > 0 && !isFields(now)) return parent;
  const value = rest.length > 0 ? withField(now as Fields, rest, next) : next(now);
  return Object.fromEntries(Object.entries({ ...parent, [key]: value }).filter(([, each]) => each !== undefined));
}

/** `value`, with the edits that turned `got` into `now`. */
function merged(value: unknown, got: unknown, now: unknown, schema: Schema | undefined): unknown {
  // A part of an object lacks its defaults, which is no edit of a field that only `value` has.
  if (same(got, now) || (now === undefined && same(got, schema?.default) && !same(got, value))) return value;
  if (isFields(value) && isFields(now)) {
    const before = isFields(got) ? got : {};
    const fields = keysOf(value, now).map(key => [
      key,
      merged(own(value, key), own(before, key), own(now, key), fieldOf(schema, key)),
    ]);
    return Object.fromEntries(fields.filter(([, each]) => each !== undefined));
  }
  if (!Array.isArray(value) || !Array.isArray(now)) return now;

  const before: unknown[] = Array.isArray(got) ? got : [];
  const [sources, earlier] = [convertedFrom(before, value, schema), editedFrom(now, before, schema)];
  const items = now.map((item: unknown, index) => {
    const was = earlier[index] ?? -1;
    const source = sources[was];
    return source === undefined ? item : merged(value[source], before[was], item, schema?.items);
  });
  // The other version never showed these.
  return [...items, ...value.filter((_, index) => !sources.includes(index))];
}

/** Sorted, so that the same object always gives the same annotations. */
function keysOf(...objects: Fields[]): string[] {
  return [...new Set(objects.flatMap(Object.keys))].sort();
}
