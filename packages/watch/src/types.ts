import type { Client, Clock, KindRef, Logger, Resource } from "@keelson/client";

export type Phase = "ADDED" | "MODIFIED" | "DELETED";

export interface Change<T> {
  type: Phase;
  object: T;
  /** What the receiver knew of this object before a MODIFIED or DELETED. */
  previous?: T;
  /** From the first list, or from a replay. */
  initial: boolean;
}

export type Listener<T> = (change: Change<T>) => void;

export interface WatchState {
  /** The first list is whole. It stays true through later faults. */
  synced: boolean;
  /** When the cache was last known to be current, in epoch milliseconds. Undefined while it is current. */
  behindSince: number | undefined;
  /** Why the watcher is behind. Undefined once it has caught up. */
  lastError: Error | undefined;
  /** Attempts that failed. Routine renewals are not counted. */
  restarts: number;
  /** Lists completed after the first. */
  relists: number;
}

/** Reads give copies, and throw `NotSyncedError` until the first list is whole. */
export interface Cache<T> {
  /** The namespace defaults to the watcher's own, and is ignored for cluster-scoped kinds. */
  get(name: string, namespace?: string): T | undefined;
  list(): T[];
  byIndex(index: string, key: string): T[];
  readonly size: number;
}

/** Each function gives the keys under which `byIndex` finds an object. It must not edit the object. */
export type Indexes<T> = Record<string, (object: T) => string | readonly string[] | undefined>;

/**
 * A transform, index function or listener that throws is logged and stops nothing: the object is cached as the
 * transform left it, or is missing from that index.
 */
export interface WatcherOptions<T> {
  client: Client;
  kind: KindRef<T>;
  /** Default: all namespaces. Ignored for cluster-scoped kinds. */
  namespace?: string;
  labelSelector?: string;
  fieldSelector?: string;
  /** Asks the server for nothing but each object's metadata. */
  metadataOnly?: boolean;
  /** Runs once per version, before caching, and may edit its argument. Name, namespace, uid and version are kept. */
  transform?: (object: T) => T;
  indexes?: Indexes<T>;
  /** How many changes a `for await` loop may fall behind before it gets the net difference. Default 10,000. */
  backlog?: number;
  /** Stops the watcher. */
  signal?: AbortSignal;
  logger?: Logger;
  clock?: Clock;
}

export interface FreshOptions {
  /** Makes sure of this object alone, in one small request. The namespace defaults to the cache's own. */
  name?: string;
  namespace?: string;
  /** Default 5,000. */
  timeoutMs?: number;
  signal?: AbortSignal;
}

export interface WatcherEvents {
  /** Discovery has said where the kind is served. */
  resolved: [resource: Resource];
  /** A list is in the cache. `missed` counts the changes that a relist found. */
  listed: [list: { resourceVersion: string; missed: number }];
  /** The server has no such kind. That holds until the next `listed`. */
  absent: [];
  /** A watch was accepted, at the start or after a fault. */
  connected: [path: string];
  /** The server no longer has the history after this version, so a relist follows. */
  expired: [resourceVersion: string];
  /** Another attempt follows. `failures` counts those since the watch last worked. */
  failed: [failure: { error: Error; step: "list" | "watch"; failures: number }];
  /** A `for await` loop fell behind by more than the backlog. */
  overflow: [];
}

/** Where progress is saved for resuming. A store of `@keelson/store` satisfies this. */
export interface Checkpoints {
  keys(): string[];
  getItem(key: string): string | null;
  setItemAndWait(key: string, value: string): Promise<unknown>;
  removeItemAndWait(key: string): Promise<unknown>;
  /** Afterwards, reads hold every write that was acknowledged to anyone before the call. */
  fresh(): Promise<void>;
}
