import { silentLogger, type Logger } from "@keelson/client";
import type { Backend } from "./backend.js";
import { runUpdater, type Change } from "./changes.js";
import { subject, typeName } from "./errors.js";
import { checkChange } from "./limits.js";
import { connect, type Store } from "./store.js";

/**
 * Keeps a store in this process alone, loaded at once: for tests and checks that have no cluster. The limits on keys
 * and values apply; those on buckets and the total do not.
 */
export function attachMemory(store: Store, seed: Record<string, string> = {}, options: { logger?: Logger } = {}): void {
  const { logger = silentLogger } = options;
  const pairs = new Map(Object.entries(seed));
  for (const [key, value] of pairs) {
    if (typeof value === "string") continue;
    throw new TypeError(`${subject(store.name, key)}: a value must be a string; received ${typeName(value)}`);
  }

  function apply(change: Change): string | null {
    checkChange(store.name, change);
    if (change.type === "clear") {
      if (pairs.size > 0) queueMicrotask(notify);
      pairs.clear();
      return null;
    }
    const current = backend.get(change.key);
    const value = change.type === "set" ? change.value : runUpdater(store.name, change.key, change.updater, current);
    if (value === null) pairs.delete(change.key);
    else pairs.set(change.key, value);
    if (value !== current) queueMicrotask(notify);
    return value;
  }

  function notify(): void {
    for (const listener of backend.listeners) listener();
  }

  const backend: Backend = {
    ready: true,
    logger,
    listeners: new Set(),
    get: key => pairs.get(key) ?? null,
    keys: () => [...pairs.keys()],
    acknowledged: () => pairs,
    write: change => new Promise(resolve => resolve(apply(change))),
    import: () => Promise.reject(new Error(`${subject(store.name)}: a store in memory takes a seed, not an import`)),
    fresh: () => Promise.resolve(),
    report: error => logger.error({ store: store.name, err: error }, "A store write failed"),
  };
  connect(store, backend);
}
