import { hasJsonForm, isObject, type JsonObject } from "./json.js";

export type PatchOperation = { op: "add" | "replace"; path: string; value: unknown } | { op: "remove"; path: string };

/** The JSON Patch from `before` to `after`, both read as `JSON.stringify` would read them. */
export function diff(before: unknown, after: unknown): PatchOperation[] {
  const patch: PatchOperation[] = [];
  compare(asJson(before), asJson(after), [], patch);
  return patch;
}

/** The top level of a value as JSON has it, or undefined where JSON omits it. */
export function asJson(value: unknown): unknown {
  if (typeof value === "function" || typeof value === "symbol") return undefined;
  if (typeof value === "number") return Number.isFinite(value) ? value : null;
  if (typeof value !== "object" || value === null || Array.isArray(value)) return value;
  if (Object.getPrototypeOf(value) === Object.prototype && !hasJsonForm(value)) return value;
  const text = JSON.stringify(value) as string | undefined;
  return text === undefined ? undefined : JSON.parse(text);
}

/** The keys that lead to a value. It becomes a pointer only where something changed. */
type Trail = (string | number)[];

function pointer(trail: Trail): string {
  let path = "";
  for (const key of trail) {
    const escapes = typeof key === "string" && (key.includes("/") || key.includes("~"));
    path += `/${escapes ? key.replaceAll("~", "~0").replaceAll("/", "~1") : key}`;
  }
  return path;
}

function compare(before: unknown, after: unknown, trail: Trail, patch: PatchOperation[]): void {
  if (before === after) return;
  if (isObject(before) && isObject(after)) compareObjects(before, after, trail, patch);
  else if (Array.isArray(before) && Array.isArray(after)) compareArrays(before, after, trail, patch);
  else if (after === undefined) patch.push({ op: "remove", path: pointer(trail) });
  else patch.push({ op: before === undefined ? "add" : "replace", path: pointer(trail), value: after });
}

function compareAt(key: string | number, before: unknown, after: unknown, trail: Trail, patch: PatchOperation[]): void {
  if (before === after) return;
  trail.push(key);
  compare(before, after, trail, patch);
  trail.pop();
}

function compareObjects(before: JsonObject, after: JsonObject, trail: Trail, patch: PatchOperation[]): void {
  const newKeys = Object.keys(after);
  let kept = 0;
  for (const key in before) {
    const present = newKeys[kept] === key || Object.hasOwn(after, key);
    if (present) kept++;
    const old = before[key];
    const edited = present ? after[key] : undefined;
    if (old !== edited) compareAt(key, asJson(old), asJson(edited), trail, patch);
  }
  if (kept === newKeys.length) return;
  for (const key of newKeys) {
    if (!Object.hasOwn(before, key)) compareAt(key, undefined, asJson(after[key]), trail, patch);
  }
}

function item(array: unknown[], index: number): unknown {
  return asJson(array[index]) ?? null;
}

function compareArrays(before: unknown[], after: unknown[], trail: Trail, patch: PatchOperation[]): void {
  let oldEnd = before.length;
  let newEnd = after.length;
  // Setting aside a common tail turns an insertion or a removal into one operation, not a rewrite of what follows.
  while (oldEnd !== newEnd && oldEnd > 0 && newEnd > 0 && same(item(before, oldEnd - 1), item(after, newEnd - 1))) {
    oldEnd--;
    newEnd--;
  }
  for (let i = 0; i < newEnd; i++) compareAt(i, i < oldEnd ? item(before, i) : undefined, item(after, i), trail, patch);
  for (let i = oldEnd - 1; i >= newEnd; i--) compareAt(i, item(before, i), undefined, trail, patch);
}

function same(before: unknown, after: unknown): boolean {
  return before === after || JSON.stringify(before) === JSON.stringify(after);
}

export function decodePatch(patch: string): PatchOperation[] {
  return JSON.parse(Buffer.from(patch, "base64").toString()) as PatchOperation[];
}
