export type { EntryChange } from "./cache/cache.js";
export { NotSyncedError } from "./cache/copies.js";
export type { Entry } from "./cache/entry.js";
export { changedFields, type ChangedFields } from "./cache/fields.js";
export type { Author, AuthoredScope, OwnWrite } from "./cache/own-writes.js";
export { fluentWatch, WatchEvent, type FluentWatcher, type WatchCfg } from "./fluent/fluent-watcher.js";
export { K8s } from "./fluent/k8s.js";
export { keyOf, type Metadata } from "./objects.js";
export { Ledger, type LedgerEntry, type LedgerOptions } from "./resume/ledger.js";
export type { Digests } from "./sharing/digests.js";
export type { Feed, FeedOptions, PooledFeed } from "./sharing/feed.js";
export { WatchPool, type WatchPoolOptions } from "./sharing/pool.js";
export { labelSelector, matcherFor, type Labels, type Scope } from "./sharing/scope.js";
export type {
  Cache,
  Change,
  Checkpoints,
  FreshOptions,
  Indexes,
  Listener,
  Phase,
  WatcherEvents,
  WatcherOptions,
  WatchState,
} from "./types.js";
export { Watcher } from "./watcher.js";
