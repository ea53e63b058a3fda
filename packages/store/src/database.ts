import { randomBytes } from "node:crypto";
import { EventEmitter, setMaxListeners } from "node:events";
import {
  logThrownTo,
  retry,
  shieldListeners,
  silentLogger,
  systemClock,
  unlessAborted,
  type Client,
  type Clock,
  type Logger,
} from "@keelson/client";
import { Watcher, type Change, type WatchState } from "@keelson/watch";
import { Backlog } from "./backlog.js";
import type { Bucket } from "./bucket.js";
import { Budget, defaultBudgetBytes } from "./budget.js";
import { storeKind } from "./crd.js";
import { quote, StoreError, typeName } from "./errors.js";
import { databaseSelector, decode, namePrefix, parseName, type BucketObject, type Stored } from "./format.js";
import { Server } from "./server.js";
import { Shelf, type ShelfContext } from "./shelf.js";
import { backendOf, connect, Store } from "./store.js";
import { milestone } from "./waiting.js";

/** For what work that is being finished may yet write. */
const drainBytes = 16 * 1024 * 1024;

export interface DatabaseOptions {
  client: Client;
  namespace: string;
  /** Any text. Processes that give the same namespace and name share their data. */
  name: string;
  /** What all replicas together may write to etcd in any 5 minutes. Past it, writes wait and merge. Default: 256 MiB. */
  budgetBytes?: number;
  /** Default: silent, so that a failed `setItem` shows only in `stats`. */
  logger?: Logger;
  clock?: Clock;
}

export interface DatabaseStats {
  /** Waiting for the server now. */
  pendingWrites: number;
  writes: number;
  failedWrites: number;
  /** Requests that failed and were repeated. */
  retries: number;
  lostBuckets: number;
  /** Buckets that cannot be read now. */
  unreadable: number;
  /** What this process's writes have added to etcd's history. */
  writtenBytes: number;
  budgetBytes: number;
  /** For how long, in all, some write has been waiting for the budget. */
  budgetWaitSeconds: number;
}

export interface DatabaseEvents {
  lost: [{ store: string; bucket: string }];
  unreadable: [{ store: string; bucket: string; problem: string }];
}

/**
 * The stores kept under one name in one namespace, with one watch for all.
 *
 * Writes wait out the faults that someone can mend: no answer, 5xx, 429, 401, 403, and a namespace that is missing or
 * being deleted. They are retried every 5 s at the slowest, or as the server asks, with a warning every 30 s.
 *
 * A bucket that is deleted, or that a restore of etcd takes away, is reported as `lost`. A process that starts
 * afterwards cannot know of it. If the CRD is deleted, the next write or `fresh()` creates it again, provided that it may.
 */
export class Database extends EventEmitter<DatabaseEvents> {
  readonly name: string;
  readonly #context: ShelfContext;
  readonly #watcher: Watcher<BucketObject>;
  readonly #shelves = new Map<string, Shelf>();
  readonly #stores = new Map<string, Store>();
  readonly #closing = new AbortController();
  readonly #listed = milestone(this.#closing.signal);
  readonly #loaded = milestone(this.#closing.signal);
  #phase: "new" | "installing" | "listing" | "importing" | "loaded" = "new";
  #lostBuckets = 0;

  constructor(options: DatabaseOptions) {
    super();
    const {
      client,
      namespace,
      name,
      budgetBytes = defaultBudgetBytes,
      logger = silentLogger,
      clock = systemClock,
    } = options;
    if (typeof name !== "string") throw new TypeError(`name must be a string; received ${typeName(name)}`);
    if (typeof namespace !== "string" || !/^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$/.test(namespace)) {
      const received = typeof namespace === "string" ? quote(namespace) : typeName(namespace);
      throw new TypeError(`namespace must be the name of a Kubernetes namespace; received ${received}`);
    }
    if (typeof budgetBytes !== "number" || !(budgetBytes >= 1024)) {
      const received = typeof budgetBytes === "number" ? budgetBytes : typeName(budgetBytes);
      throw new RangeError(`budgetBytes must be a number of at least 1024; received ${received}`);
    }
    const { signal } = this.#closing;
    // Every bucket that is waiting to retry listens.
    setMaxListeners(0, signal);
    shieldListeners(this, logThrownTo(logger));
    this.name = name;
    this.#context = {
      database: name,
      writer: randomBytes(8).toString("hex"),
      server: new Server({ client, namespace, logger, clock, signal }),
      backlog: new Backlog(logger, clock),
      budget: new Budget({ database: name, bytes: budgetBytes, clock, logger }),
      logger,
      signal,
      listed: this.#listed.reached,
      loaded: this.#loaded.reached,
      isListed: () => this.#phase === "importing" || this.#phase === "loaded",
      onLost: (store, bucket) => {
        this.#lostBuckets++;
        logger.error({ store, bucket, namespace }, "A store's bucket was deleted, and its keys are lost");
        queueMicrotask(() => this.emit("lost", { store, bucket }));
      },
      onUnreadable: (store, bucket, problem) => {
        logger.error({ store, bucket, namespace }, `A store's bucket is left alone, because ${problem}`);
        queueMicrotask(() => this.emit("unreadable", { store, bucket, problem }));
      },
    };
    const labelSelector = databaseSelector(name);
    const transform = (object: BucketObject): Stored => this.#decode(object);
    this.#watcher = new Watcher<BucketObject>({
      client,
      kind: storeKind,
      namespace,
      labelSelector,
      transform,
      logger,
      clock,
    });
    this.#watcher.subscribe(change => this.#observe(change));
    this.#watcher.events.on("listed", () => this.#watcher.state.relists > 0 && this.#catchUp());
    this.#watcher.events.on("connected", () => this.#watcher.state.restarts > 0 && this.#catchUp());
  }

  /** What keeps the database from loading, or undefined once it has. */
  get waitingFor(): string | undefined {
    if (this.#phase === "loaded") return undefined;
    const { server } = this.#context;
    const { lastError } = this.#watcher.state;
    const problem = this.#phase === "listing" && lastError ? server.explain(lastError) : server.problem;
    return `store ${quote(this.name)}: ${problem ?? (this.#phase === "importing" ? "its import" : "its first load")}`;
  }

  /** What keeps it from hearing of other replicas' writes at once, such as a missing permission. */
  get watchWaitingFor(): string | undefined {
    return this.#watcher.waitingFor;
  }

  get watchState(): WatchState {
    return this.#watcher.state;
  }

  get stats(): DatabaseStats {
    const { pendingWrites, writes, failedWrites } = this.#context.backlog;
    const { retries } = this.#context.server;
    const { bytes: budgetBytes, waitedMs } = this.#context.budget;
    const buckets = this.#buckets();
    const unreadable = buckets.filter(bucket => bucket.mirror.stored?.problem).length;
    const writtenBytes = buckets.reduce((sum, bucket) => sum + bucket.writtenBytes, 0);
    return {
      ...{ pendingWrites, writes, failedWrites, retries, lostBuckets: this.#lostBuckets, unreadable },
      ...{ writtenBytes, budgetBytes, budgetWaitSeconds: waitedMs / 1000 },
    };
  }

  /** Replaces whatever the store was attached to. Its `onReady` callbacks run again, for this database's data. */
  attach(store: Store): Store {
    const shelf = this.#shelf(namePrefix(this.name, store.name));
    shelf.store = store.name;
    this.#stores.set(store.name, store);
    connect(store, shelf);
    return store;
  }

  /** The attached store of that name, or a new one. */
  store(name: string): Store {
    const store = this.#stores.get(name);
    const attached = store && backendOf(store) === this.#shelves.get(namePrefix(this.name, name));
    return attached ? store : this.attach(new Store(name));
  }

  /** The stores that hold keys, attached or not. */
  storeNames(): string[] {
    const inUse = [...this.#shelves.values()].filter(shelf => shelf.buckets.some(({ content }) => content?.pairs.size));
    return inUse.map(shelf => shelf.store).sort();
  }

  /**
   * Creates the CRD if it is missing and that is allowed, and loads, retrying for ever. `before` is for imports: it runs
   * after the load, and before any write, `onReady` callback or subscriber. If it rejects, it is run again.
   */
  start(options: { before?: () => Promise<void> } = {}): void {
    if (this.#phase !== "new" || this.#context.backlog.closed) return;
    this.#phase = "installing";
    this.#run(options.before).catch((error: unknown) => {
      if (!this.#closing.signal.aborted) this.#context.logger.error({ err: error }, "The store stopped loading");
    });
  }

  /** Rejects if `signal` aborts or the database closes first. */
  loaded(signal?: AbortSignal): Promise<void> {
    return unlessAborted(this.#loaded.reached, signal);
  }

  /** Resolves when every earlier write is durable or has been reported as failed. Never rejects. */
  flush(): Promise<void> {
    return this.#context.backlog.outstanding.settled;
  }

  /**
   * For a process whose work may pass to another. Each set or removal that waits now fails with `Superseded` if another
   * process changes its key first, and a clear leaves out the buckets in which one sets a key. Updates are left alone,
   * since they start from the current value.
   */
  giveWay(): void {
    for (const bucket of this.#buckets()) bucket.giveWay();
  }

  /**
   * For a process that is about to stop, and must first finish work that writes. Sends what waits for the budget, and
   * lets at least 16 MiB more through.
   */
  drain(): void {
    const { backlog, budget } = this.#context;
    if (backlog.closed) return;
    const stored = this.#buckets().reduce((sum, bucket) => sum + bucket.rewriteBytes, 0);
    budget.overdraw(stored + (backlog.pendingBytes * 4) / 3 + drainBytes);
  }

  /**
   * Refuses new writes, flushes whatever the budget, and stops. Once `signal` aborts, the writes that still wait fail
   * instead. Without a signal, it waits out an outage.
   */
  async close(options: { signal?: AbortSignal } = {}): Promise<void> {
    this.#context.backlog.closed = true;
    this.#context.budget.overdraw(Infinity);
    if (this.#phase !== "new") await unlessAborted(this.flush(), options.signal).catch(() => {});
    this.#closing.abort(new StoreError("Closed", this.name, undefined, "the store is closed"));
    for (const shelf of this.#shelves.values()) shelf.abandon();
    await Promise.all([this.#watcher.stop(), this.flush()]);
  }

  async #run(before: (() => Promise<void>) | undefined): Promise<void> {
    const { server, signal } = this.#context;
    await server.ensureCrd();
    signal.throwIfAborted();
    this.#phase = "listing";
    await this.#watcher.start().synced(signal);
    this.#listed.reach();
    this.#phase = "importing";
    if (before) await this.#import(before);
    signal.throwIfAborted();
    this.#phase = "loaded";
    // All open before any callback runs, since a callback may read another store.
    for (const shelf of this.#shelves.values()) shelf.open();
    for (const shelf of [...this.#shelves.values()]) shelf.notify();
    this.#loaded.reach();
  }

  /**
   * Replies put the buckets ahead of the watch, which therefore cannot tell of all that happened while it was away: of a
   * bucket that came and went, or of a restore of etcd to a version that it had not passed yet.
   */
  #catchUp(): void {
    // fresh() rejects only on closing.
    for (const shelf of this.#shelves.values()) shelf.fresh().catch(() => {});
  }

  #import(before: () => Promise<void>): Promise<void> {
    const { server, signal, logger, backlog } = this.#context;
    const onRetry = (err: unknown): void => {
      if (!backlog.closed) logger.warn({ err }, "The store's import failed, and will be repeated");
    };
    return retry(() => before(), { firstMs: 100, maxMs: 30_000, onRetry, signal, pause: ms => server.pause(ms) });
  }

  #shelf(prefix: string): Shelf {
    let shelf = this.#shelves.get(prefix);
    if (!shelf) {
      this.#shelves.set(prefix, (shelf = new Shelf(this.#context, prefix)));
      if (this.#phase === "loaded") shelf.open();
    }
    return shelf;
  }

  #buckets(): Bucket[] {
    return [...this.#shelves.values()].flatMap(shelf => shelf.buckets);
  }

  #bucket(object: BucketObject): Bucket | undefined {
    const place = parseName(object.metadata?.name ?? "");
    return place && this.#shelf(place.prefix).bucket(place.index);
  }

  /** The watch's cache and the mirror share one decoded copy, and the echo of a known write is not decoded at all. */
  #decode(object: BucketObject): Stored {
    const bucket = this.#bucket(object);
    const content = bucket?.sentAs(object);
    if (content) return { metadata: object.metadata!, content };
    const known = bucket?.mirror.stored;
    const { uid, resourceVersion } = object.metadata ?? {};
    const same = known && known.metadata.uid === uid && known.metadata.resourceVersion === resourceVersion;
    return same ? { ...known } : decode(this.name, object);
  }

  #observe({ type, object }: Change<BucketObject>): void {
    const mirror = this.#bucket(object)?.mirror;
    if (type === "DELETED") mirror?.deleted(object.metadata?.uid);
    else mirror?.offer(object as Stored);
  }
}
