// Server-side apply adds and removes whole annotations. So each part of a kept value that it can remove gets its own.
import { hash } from "node:crypto";
import { isDeepStrictEqual as same } from "node:util";
import { stringifyJson } from "@keelson/client";
import { fieldOf, isFields, own, type Fields, type Schema } from "../crd.js";

export interface Part {
  /** The digest of the annotation that has the object or list, and the name or index in that. */
  partOf: string;
  at: string | number;
  value: unknown;
}

export function digestOf(place: unknown[]): string {
  return hash("sha256", stringifyJson(place)).slice(0, 16);
}

/** Moves into `parts` the items of keyed lists, and the fields that `got` lacks or has by default. Gives the rest. */
export function split(
  { value, got }: { value?: unknown; got?: unknown },
  schema: Schema | undefined,
  digest: string,
  parts: Map<string, Part>,
): unknown {
  const move = (name: unknown, at: Part["at"], inner: { value: unknown; got: unknown }, field?: Schema): void => {
    const its = digestOf([digest, name]);
    parts.set(its, { partOf: digest, at, value: split(inner, field, its, parts) });
  };
  if (isFields(value)) {
    const rest = Object.entries(value).filter(([key, each]) => {
      const [other, field] = [isFields(got) ? own(got, key) : undefined, fieldOf(schema, key)];
      const isHidden = other === undefined || same(other, field?.default);
      if (same(each, other) || !(isHidden || typeof each === "object")) return true;
      move(key, key, { value: each, got: other }, field);
      return false;
    });
    return Object.fromEntries(rest);
  }
  const [items, others] = [byKeys(value, schema), byKeys(got, schema)];
  if (!items) return value;
  for (const [index, [keys, item]] of [...items].entries()) {
    move(keys, index, { value: item, got: others?.get(keys) }, schema?.items);
  }
  return [];
}

/** Undefined unless the list's keys tell all of its items apart. */
function byKeys(list: unknown, schema: Schema | undefined): Map<string, Fields> | undefined {
  const names = schema?.["x-kubernetes-list-map-keys"];
  if (!names || !Array.isArray(list)) return undefined;
  const items = new Map(list.filter(isFields).map(item => [stringifyJson(names.map(name => own(item, name))), item]));
  return items.size === list.length ? items : undefined;
}

/** Puts back the parts that are still there. They are listed by the digest that they are part of. */
export function joined(rest: unknown, digest: string, parts: Map<string, [digest: string, part: Part][]>): unknown {
  const mine = (parts.get(digest) ?? []).map(([its, { at, value }]) => [at, joined(value, its, parts)] as const);
  if (isFields(rest)) return { ...rest, ...Object.fromEntries(mine) };
  if (!Array.isArray(rest)) return rest;
  return [...(rest as unknown[]), ...mine.sort(([one], [next]) => Number(one) - Number(next)).map(([, item]) => item)];
}
