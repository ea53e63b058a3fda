import { isObject, own, type JsonObject } from "./json.js";
import { asJson } from "./patch.js";

type Ignored = readonly (string | undefined)[];

/** Whether a patch between the two would be empty, but for the `ignored` annotations. It stops at the first difference. */
export function isSame(one: unknown, other: unknown, ignored: Ignored): boolean {
  if (one === other) return true;
  const before = asJson(one);
  const after = asJson(other);
  if (Array.isArray(before) && Array.isArray(after)) {
    if (before.length !== after.length) return false;
    return before.findIndex((item, at) => !isSame(asJson(item) ?? null, asJson(after[at]) ?? null, ignored)) < 0;
  }
  if (!isObject(before) || !isObject(after)) return before === after;
  const isSameAt = (key: string): boolean => isSame(seen(before, key, ignored), seen(after, key, ignored), ignored);
  return (
    Object.keys(after).every(isSameAt) && Object.keys(before).every(key => Object.hasOwn(after, key) || isSameAt(key))
  );
}

/** Setting an ignored annotation may also have made the map that holds it. */
function seen(object: JsonObject, key: string, ignored: Ignored): unknown {
  const value = own(object, key);
  const isForThem =
    key === "annotations" && isObject(value) && Object.keys(value).every(each => ignored.includes(each));
  return isForThem || ignored.includes(key) ? undefined : value;
}
