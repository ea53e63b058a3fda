import { copy } from "@keelson/client";
import type { Mirror } from "./mirror.js";
import type { Cache } from "./types.js";

/** A cache was read before its first list was whole. The cause, if any, is what holds the list up. */
export class NotSyncedError extends Error {
  override readonly name = "NotSyncedError";
}

/** What readers get of a mirror. `loaded` throws while there is nothing whole to read. */
export function cacheOver<T>(loaded: () => Mirror<T>, keyFor: (name: string, namespace?: string) => string): Cache<T> {
  return {
    get(name, namespace) {
      const object = loaded().get(keyFor(name, namespace));
      return object && copy(object);
    },
    list: () => Array.from(loaded().visible(), object => copy(object)),
    byIndex: (index, key) => Array.from(loaded().indexed(index, key), object => copy(object)),
    get size() {
      return loaded().size;
    },
  };
}
