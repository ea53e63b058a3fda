export { NotSyncedError } from "./cache.js";
export type { Feed } from "./feed.js";
export { fluentWatch, WatchEvent, type FluentWatcher, type WatchCfg } from "./fluent-watcher.js";
export { K8s } from "./k8s.js";
export { Ledger, type LedgerEntry, type LedgerOptions } from "./ledger.js";
export { WatchPool, type WatchPoolOptions } from "./pool.js";
export { labelSelector, matcherFor, type Labels, type Scope } from "./scope.js";
export type {
  Cache,
  Change,
  Checkpoints,
  Indexes,
  Listener,
  Phase,
  WatcherEvents,
  WatcherOptions,
  WatchState,
} from "./types.js";
export { Watcher } from "./watcher.js";
