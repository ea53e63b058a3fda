// What one version of an object has and another has no place for. It travels in the other's annotations.
import { isDeepStrictEqual as same } from "node:util";
import { parseJson, stringifyJson } from "@keelson/client";
import { fieldOf, isFields, own, type Fields, type Schema } from "../crd.js";
import { convertedFrom, editedFrom } from "./pairs.js";
import { digestOf, joined, split, type Part } from "./parts.js";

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
  const kept: [string, Kept][] = [];
  const parts = new Map<string, [string, Part][]>();
  const others = Object.entries(annotations).filter(([key, text]) => {
    const [digest, found] = [key.slice(prefix.length), key.startsWith(prefix) && parseKept(text)];
    if (!found) return true;
    if ("partOf" in found) parts.set(found.partOf, [...(parts.get(found.partOf) ?? []), [digest, found]]);
    else kept.push([digest, found]);
    return false;
  });
  const whole = kept.map(([digest, each]) => ({ ...each, value: joined(each.value, digest, parts) }));
  return [whole, Object.fromEntries(others)];
}

function parseKept(text: string): Kept | Part | undefined {
  try {
    const kept = parseJson<Kept | Part>(text);
    if ("partOf" in kept) return kept;
    const isContent = ![undefined, "apiVersion", "kind", "metadata"].includes(kept.path[0]);
    const isPath = isContent && kept.path.every(step => typeof step === "string");
    return isPath && typeof kept.of === "string" ? kept : undefined;
  } catch {
    return undefined;
  }
}

/** With the versions' schemas, the values are split into parts. */
export function annotationsOf(kept: readonly Kept[], schemaOf?: (version: string) => Schema): Record<string, string> {
  const parts = new Map<string, Part>();
  const fields = kept.map(each => {
    const digest = digestOf([each.of, each.path]);
    if (!schemaOf) return [digest, each] as const;
    const field = each.path.reduce<Schema | undefined>(fieldOf, schemaOf(each.of));
    return [digest, { ...each, value: split(each, field, digest, parts) }] as const;
  });
  return Object.fromEntries([...fields, ...parts].map(([digest, each]) => [prefix + digest, stringifyJson(each)]));
}

/** The object in the version that it comes from, that version's schema, and the ways back to it and from it. */
export interface Origin {
  source: Fields;
  schema: Schema;
  back(content: Fields): Fields;
  forth(source: Fields): Fields;
}

/**
 * Puts kept fields back into `content`, except where that would go against an edit made in the other version. Edits
 * are not recorded, so each try is converted back. It must show there what the object says or, where the two versions
 * cannot agree, what it showed before the try.
 */
export function restored(content: Fields, kept: readonly Kept[], schema: Schema, origin: Origin): Fields {
  if (kept.length === 0) return content;
  const { source, back, forth } = origin;
  let [result, shown] = [content, back(content)];

  /** The other version may have gained a place since the field was kept. Then the value survives the way there. */
  const fillsNewPlace = (candidate: Fields, shows: Fields): boolean => {
    if (!isMadeOf(shows, source, shown, origin.schema)) return false;
    const [before, after] = [forth(shown), forth(shows)];
    return !same(after, before) && isMadeOf(after, candidate, before);
  };
  const take = (candidate: Fields, orIf?: typeof fillsNewPlace): boolean => {
    try {
      const shows = back(candidate);
      if (!isMadeOf(shows, source, shown) && !orIf?.(candidate, shows)) return false;
      [result, shown] = [candidate, shows];
      return true;
    } catch {
      return false;
    }
  };

  // All at once, since fields may only make sense together. Failing that, each as it was, or else with the edits.
  if (take(kept.reduce((sofar, { path, value }) => withField(sofar, path, () => value), content))) return result;
  for (const { path, value, got } of kept) {
    if (take(withField(result, path, () => value))) continue;
    const field = path.reduce<Schema | undefined>(fieldOf, schema);
    const edited = withField(result, path, now => merged(value, got, now, field));
    take(edited, fillsNewPlace);
  }
  return result;
}

/** Whether each part of `value` is as one of the two has it or, given their schema, is one that neither has set. */
function isMadeOf(value: unknown, one: unknown, other: unknown, schema?: Schema): boolean {
  if (same(value, one) || same(value, other)) return true;
  if (schema && isUnset(one, schema) && isUnset(other, schema)) return true;
  const alike = [one, other].filter(each =>
    Array.isArray(value) ? Array.isArray(each) && each.length === value.length : isFields(value) && isFields(each),
  ) as Fields[];
  const [first, second = first] = alike;
  return (
    first !== undefined &&
    keysOf(value as Fields, ...alike).every(key => {
      const field = schema && (schema.items ?? fieldOf(schema, key) ?? {});
      return isMadeOf(own(value as Fields, key), own(first, key), own(second, key), field);
    })
  );
}

function isUnset(value: unknown, schema: Schema | undefined): boolean {
  return value === undefined || same(value, schema?.default);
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
  if (same(got, now)) return value;
  // Defaults come and go without an edit: a part of an object lacks them, and a later release adds them.
  if (isUnset(got, schema) && isUnset(now, schema) && !same(got, value)) return value;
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
