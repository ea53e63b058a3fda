export { storeCrd, storeKind, storeRules } from "./crd.js";
export { Database, type DatabaseEvents, type DatabaseOptions, type DatabaseStats } from "./database.js";
export { StoreError, type StoreErrorCode } from "./errors.js";
export type { Snapshot, Source } from "./imports.js";
export { limits } from "./limits.js";
export { attachMemory } from "./memory.js";
export { openStore, type OpenStore, type OpenStoreOptions } from "./open.js";
export { importSnapshot, Store } from "./store.js";
export type { StoreData, Subscriber } from "./subscribers.js";
