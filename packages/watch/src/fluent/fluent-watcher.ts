import { EventEmitter } from "node:events";
import { asGiven, backoffMs, copy, selectorsOf, systemClock, type Client, type K8sOptions } from "@keelson/client";
import type { GenericClass, WatchPhase } from "@keelson/client";
import { Latch } from "../latch.js";
import { keyOf, metadataOf } from "../objects.js";
import { statusOf } from "../stream/source.js";
import type { Change, WatcherEvents } from "../types.js";
import { Watcher } from "../watcher.js";

/** The events of kubernetes-fluent-client's watcher, by the same names. */
export enum WatchEvent {
  CONNECT = "connect",
  NETWORK_ERROR = "network_error",
  DATA_ERROR = "data_error",
  RECONNECT = "reconnect",
  GIVE_UP = "give_up",
  ABORT = "abort",
  DATA = "data",
  OLD_RESOURCE_VERSION = "old_resource_version",
  RECONNECT_PENDING = "reconnect_pending",
  LIST = "list",
  LIST_ERROR = "list_error",
  CACHE_MISS = "cache_miss",
  INC_RESYNC_FAILURE_COUNT = "inc_resync_failure_count",
  INIT_CACHE_MISS = "init_cache_miss",
  WATCH_ERROR = "watch_error",
}

export interface WatchCfg {
  /** Gives up after more failures in a row than this, and `resyncDelaySec` for each. Default: never. */
  resyncFailureMax?: number;
  /** Only paces `resyncFailureMax`; attempts follow the watcher's own backoff. Default 5. */
  resyncDelaySec?: number;
  /** Lists again this often. Default: only when history is lost. */
  relistIntervalSec?: number;
  /** Accepted as an upper bound: silence always ends a connection after 12 s. */
  lastSeenLimitSeconds?: number;
}

export type WatchCallback<T extends GenericClass> = (object: InstanceType<T>, phase: WatchPhase) => unknown;

/** A `Watcher` in the shape that Pepr modules know. Callbacks start in order, may overlap, and get their own copies. */
export class FluentWatcher<T extends GenericClass = GenericClass> {
  // Inferred, the type would carry a default of one version of @types/node that later ones refuse.
  readonly events: EventEmitter = new EventEmitter();
  readonly #watcher: Watcher<InstanceType<T>>;
  readonly #callback: WatchCallback<T>;
  readonly #config: WatchCfg;
  readonly #abort = new AbortController();
  readonly #started = new Latch();
  /** The last change of each name whose callback has not yet succeeded, and how to cancel its retry. */
  readonly #unhandled = new Map<string, { cancel?: () => void }>();
  #initialCalls: Promise<void>[] = [];
  #window: string | undefined;
  #failingSince = 0;
  #cancelRelist: (() => void) | undefined;

  constructor(watcher: Watcher<InstanceType<T>>, callback: WatchCallback<T>, config: WatchCfg, signal?: AbortSignal) {
    if (typeof callback !== "function") throw new TypeError(`Watch needs a callback; received ${typeof callback}`);
    for (const key of ["resyncFailureMax", "resyncDelaySec", "relistIntervalSec", "lastSeenLimitSeconds"] as const) {
      if (!((config[key] ?? 0) >= 0)) throw new RangeError(`${key} must be at least 0; received ${config[key]}`);
    }
    this.#watcher = watcher;
    this.#callback = callback;
    this.#config = asGiven(config);
    this.#abort.signal.addEventListener("abort", () => this.#stop());
    watcher.subscribe(change => this.#onChange(change));
    watcher.events
      .on("listed", list => this.#onListed(list))
      .on("failed", failure => this.#onFailed(failure))
      .on("expired", version => this.#emit(WatchEvent.OLD_RESOURCE_VERSION, version))
      .on("connected", path => {
        this.#emit(WatchEvent.CONNECT, path);
        this.#emit(WatchEvent.INC_RESYNC_FAILURE_COUNT, 0);
      });
    if (signal?.aborted) this.#abort.abort(signal.reason);
    signal?.addEventListener("abort", () => this.#abort.abort(signal.reason), { signal: this.#abort.signal });
  }

  /** Resolves once the first list's callbacks have finished, or that list has failed and is being tried again. */
  async start(): Promise<AbortController> {
    if (this.#window === undefined && !this.#abort.signal.aborted) {
      this.#watcher.start();
      this.#openWindow();
    }
    await this.#started.wait();
    return this.#abort;
  }

  close(): void {
    this.#abort.abort();
  }

  #stop(): void {
    void this.#watcher.stop();
    this.#cancelRelist?.();
    for (const { cancel } of this.#unhandled.values()) cancel?.();
    this.#unhandled.clear();
    this.#started.settle();
    this.#emit(WatchEvent.ABORT, this.#abort.signal.reason);
  }

  #openWindow(): void {
    const { relistIntervalSec } = this.#config;
    if (relistIntervalSec) {
      this.#cancelRelist = systemClock.setTimeout(() => {
        this.#watcher.relist();
        this.#openWindow();
      }, relistIntervalSec * 1000);
    }
    this.#window = new Date().toISOString();
    this.#emit(WatchEvent.INIT_CACHE_MISS, this.#window);
  }

  #onChange(change: Change<InstanceType<T>>): void {
    const key = keyOf(metadataOf(change.object));
    this.#unhandled.get(key)?.cancel?.();
    const work: { cancel?: () => void } = {};
    this.#unhandled.set(key, work);
    const call = async (attempt: number): Promise<void> => {
      try {
        const object = copy(change.object);
        if (attempt === 1) this.#emit(WatchEvent.DATA, object, change.type);
        await this.#callback(object, change.type as WatchPhase);
        if (this.#unhandled.get(key) === work) this.#unhandled.delete(key);
      } catch (error) {
        if (this.#unhandled.get(key) === work) {
          const pauseMs = backoffMs(attempt, { firstMs: 500, maxMs: 300_000 });
          work.cancel = systemClock.setTimeout(() => void call(attempt + 1), pauseMs);
        }
        this.#emit(WatchEvent.DATA_ERROR, error);
      }
    };
    const called = call(1);
    if (change.initial) this.#initialCalls.push(called);
  }

  #onListed({ resourceVersion, missed }: WatcherEvents["listed"][0]): void {
    void Promise.all(this.#initialCalls).then(() => this.#started.settle());
    this.#initialCalls = [];
    if (this.events.listenerCount(WatchEvent.LIST) > 0) {
      this.#emit(WatchEvent.LIST, { metadata: { resourceVersion }, items: this.#watcher.cache.list() });
    }
    for (let miss = 0; miss < missed; miss++) this.#emit(WatchEvent.CACHE_MISS, this.#window);
  }

  #onFailed({ error, step, failures }: WatcherEvents["failed"][0]): void {
    const { resyncFailureMax = Infinity, resyncDelaySec = 5 } = this.#config;
    const status = statusOf(error);
    if (!this.#watcher.state.synced) this.#started.settle();
    if (step === "list") this.#emit(WatchEvent.LIST_ERROR, error);
    else if (status === undefined) this.#emit(WatchEvent.NETWORK_ERROR, error);
    else if (status !== 410) this.#emit(WatchEvent.WATCH_ERROR, error);

    if (failures === 1) this.#failingSince = systemClock.monotonic();
    const failingMs = systemClock.monotonic() - this.#failingSince;
    if (failures > resyncFailureMax && failingMs >= resyncFailureMax * resyncDelaySec * 1000) {
      const message = `The watch of ${this.#watcher.name} failed more often than resyncFailureMax (${resyncFailureMax})`;
      this.#emit(WatchEvent.GIVE_UP, new Error(message, { cause: error }));
      return this.close();
    }
    this.#emit(WatchEvent.INC_RESYNC_FAILURE_COUNT, failures);
    if (failures > 1) this.#emit(WatchEvent.RECONNECT_PENDING);
    this.#emit(WatchEvent.RECONNECT, failures);
  }

  /** A listener that throws is reported as a data error, and stops nothing. */
  #emit(event: WatchEvent, ...payload: unknown[]): void {
    try {
      this.events.emit(event, ...payload);
    } catch (error) {
      if (event !== WatchEvent.DATA_ERROR) this.#emit(WatchEvent.DATA_ERROR, error);
    }
  }
}

/** What `K8s(model, filters).Watch(callback, config)` gives, on any client. It does nothing until `start()`. */
export function fluentWatch<T extends GenericClass>(
  client: Client,
  model: T,
  filters: K8sOptions,
  callback: WatchCallback<T>,
  config: WatchCfg = {},
): FluentWatcher<T> {
  const watcher = new Watcher<InstanceType<T>>({
    client,
    kind: filters.kindOverride ?? (model as abstract new () => InstanceType<T>),
    namespace: filters.namespace,
    ...selectorsOf({
      ...filters,
      fields: { ...filters.fields, ...(filters.name && { "metadata.name": filters.name }) },
    }),
  });
  return new FluentWatcher(watcher, callback, config, filters.signal);
}
