import { atOnce, type Resource } from "@keelson/client";
import { keyOf, metadataOf } from "../objects.js";
import type { Item } from "../stream/item.js";
import { Entry } from "./entry.js";

/** An entry that holds what the user's function makes of the object. Name, namespace, uid and version are kept. */
export function transformed<T>(
  item: Item,
  resource: Resource,
  transform: (object: T) => T,
  onError: (what: string, key: string, error: unknown) => void,
): Entry<T> {
  const { name, namespace, uid, resourceVersion } = item.metadata;
  const identity = { name, ...(namespace && { namespace }), uid, resourceVersion };
  let result = Entry.of<T>(item, resource, "whole").copy();
  try {
    const returned = atOnce("transform", transform(result));
    if (typeof returned !== "object" || returned === null) {
      throw new TypeError("transform must return the object to cache");
    }
    result = returned;
  } catch (error) {
    onError("The transform", keyOf(identity), error);
  }
  return new Entry(identity, resource, {
    transformed: { ...result, metadata: { ...metadataOf(result), ...identity } },
  });
}
