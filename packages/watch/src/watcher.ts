import { EventEmitter } from "node:events";
import {
  asGiven,
  kindOf,
  shielded,
  shieldListeners,
  silentLogger,
  systemClock,
  type KubernetesObject,
  type Logger,
  type Resource,
} from "@keelson/client";
import { KindCache } from "./cache/cache.js";
import { copiesOf, NotSyncedError } from "./cache/copies.js";
import { Entry } from "./cache/entry.js";
import { Reader } from "./cache/reader.js";
import { transformed } from "./cache/transform.js";
import { Filler, type FillerOptions } from "./filler.js";
import { Backlog } from "./iteration/backlog.js";
import { Iteration } from "./iteration/iteration.js";
import { checkOptions } from "./options.js";
import { Health } from "./stream/health.js";
import type { Cache, Change, FreshOptions, Listener, WatcherEvents, WatcherOptions, WatchState } from "./types.js";

/** The key under which this package's pool reaches the inside of a watcher. */
export const fillerOf = Symbol("fillerOf");

export function reportThrows(logger: Logger, name: () => string): KindCache<unknown>["onError"] {
  return (what, object, err) =>
    shielded(logger).error({ watch: name(), object, err }, `${what} threw; the watch goes on`);
}

/**
 * One list, one watch and one cache, kept current through any fault until it is stopped.
 *
 * After lost history it gives nothing for unchanged objects, DELETED with the last known content for vanished ones, and
 * DELETED then ADDED for a name with a new uid. It has a connection of its own, and makes one request every 10 s when
 * idle.
 */
export class Watcher<T = KubernetesObject> implements AsyncIterable<Change<T>> {
  readonly cache: Cache<T>;
  readonly events = new EventEmitter<WatcherEvents>();
  readonly [fillerOf]: Filler<T>;
  readonly #options: WatcherOptions<T>;
  readonly #kind: string;
  readonly #optional: boolean;
  readonly #logger: Logger;
  readonly #health: Health;
  readonly #reader: Reader<T>;
  readonly #unsubscribes = new Set<() => void>();
  readonly #iterations = new Set<Iteration<T>>();
  #overflows = 0;
  /** `start()` was called, so the watcher outlives the loops over it. */
  #kept = false;

  /** @param shared Only for this package's pool, whose watchers of one kind fill one cache. */
  constructor(
    options: WatcherOptions<T>,
    shared?: Pick<FillerOptions<T>, "cache" | "toEntry" | "optional" | "isSelected">,
  ) {
    const { client, transform, logger = silentLogger, clock = systemClock } = options;
    checkOptions(options);
    this.#options = asGiven(options);
    const { namespace, labelSelector, fieldSelector, metadataOnly } = options;
    const selection = { kind: asGiven(options.kind), namespace, labelSelector, fieldSelector, metadataOnly };
    this.#kind = kindOf(options.kind).kind;
    this.#optional = shared?.optional ?? false;
    this.#logger = logger;

    const name = (): string => this.name;
    const cache = shared?.cache ?? new KindCache<T>(reportThrows(logger, name));
    shieldListeners(this.events, (error, event) => cache.onError(`A listener for "${event}"`, undefined, error));
    const health = (this.#health = new Health(clock, logger, name));
    const filler = (this[fillerOf] = new Filler({
      ...{ client, clock, cache, health, name, selection, ...shared },
      toEntry:
        shared?.toEntry ??
        ((item, resource) =>
          transform ? transformed(item, resource, transform, cache.onError) : Entry.of(item, resource, "whole")),
      report: (event, ...payload) => void (this.events as EventEmitter).emit(event, ...payload),
    }));
    this.#reader = new Reader(cache, shared && (metadata => filler.partition.covers(metadata)));
    this.cache = copiesOf(this.#reader, options, () => this.#checkLoaded());
  }

  /** Such as "Pod in team-a", for logs, metrics and readiness. */
  get name(): string {
    const { labelSelector, fieldSelector } = this.#options;
    const selectors = [labelSelector, fieldSelector].filter(Boolean).join(",");
    return this.#kind + this.#place + (selectors && ` (${selectors})`);
  }

  /** Where the kind was last found to be served. Undefined until discovery has answered. */
  get resource(): Resource | undefined {
    return this[fillerOf].stream.resource;
  }

  get state(): WatchState {
    const { behindSince, lastError, restarts } = this.#health;
    const { partition, stream } = this[fillerOf];
    return { synced: partition.position !== undefined, behindSince, lastError, restarts, relists: stream.relists };
  }

  /** What keeps it from following its objects, in words for a readiness probe. Once it has begun, an outage does not count. */
  get waitingFor(): string | undefined {
    const { forbidden, established, resource, absences } = this[fillerOf].stream;
    const { synced, lastError } = this.state;
    if (forbidden && resource) {
      const what = [resource.plural, resource.group].filter(Boolean).join(".");
      return `permission to ${forbidden} ${what}${this.#place}${lastError ? ` (${lastError.message})` : ""}`;
    }
    if (this.#optional && absences > 0) return undefined;
    return synced && established ? undefined : (lastError?.message ?? `its first ${synced ? "watch" : "list"}`);
  }

  /** How many objects it holds in memory. Unlike `cache.size`, that includes a first list which is still arriving. */
  get held(): number {
    return this[fillerOf].partition.held;
  }

  /** How often a `for await` loop has fallen behind by more than the backlog. */
  get overflows(): number {
    return this.#overflows;
  }

  /** Does nothing if the watcher is running or has been stopped. */
  start(): this {
    this.#kept = true;
    this.#run();
    return this;
  }

  /** Final. No listener is called afterwards, and loops end. The cache stays readable, and is reported as behind. */
  stop(): Promise<void> {
    this.#options.signal?.removeEventListener("abort", this.#onAbort);
    for (const unsubscribe of this.#unsubscribes) unsubscribe();
    for (const iteration of this.#iterations) iteration.end();
    return this[fillerOf].stop();
  }

  /** Resolves once the first list is whole and listeners have had it. Rejects on abort, or if stopped before that. */
  synced(signal?: AbortSignal): Promise<void> {
    return this[fillerOf].synced.wait(signal);
  }

  /**
   * Calls the listener synchronously and in order, after the cache is updated. Listeners share the objects: never edit
   * them, and `copy()` them before handing them on. With `replay`, what is cached arrives first, as initial ADDED.
   */
  subscribe(listener: Listener<T>, options: { replay?: boolean } = {}): () => void {
    if (this[fillerOf].stopped) return () => {};
    // It may stop the watcher during its replay, before there is a subscription to end.
    const leave = this.#reader.subscribe(change => this[fillerOf].stopped || listener(change), options);
    const unsubscribe = (): void => {
      this.#unsubscribes.delete(unsubscribe);
      leave();
    };
    this.#unsubscribes.add(unsubscribe);
    return unsubscribe;
  }

  /**
   * Afterwards the cache holds every write that the server acknowledged before this call. It costs a metadata-only
   * list, which concurrent callers share, or with `name` one read of that object. Rejects on abort, or after
   * `timeoutMs`.
   *
   * It also rejects when the list is refused with 400, 403 or 404. Listeners may still hear late of an object that came
   * and went, but the cache does not show it.
   */
  fresh(options: FreshOptions = {}): Promise<void> {
    return this[fillerOf].fresh(this.#reader, options);
  }

  /** Lists again now, and passes on the net difference. Faults never need this. */
  relist(): void {
    this[fillerOf].stream.relist();
  }

  /**
   * Gives copies: first of what is cached, then of each change. It starts the watcher if need be, and unless `start()`
   * has been called, the last loop to leave stops it.
   */
  [Symbol.asyncIterator](): AsyncIterableIterator<Change<T>> {
    const { backlog = 10_000 } = this.#options;
    const iteration = new Iteration(new Backlog<T>(backlog, () => this.#overflowed(backlog)), async () => {
      unsubscribe();
      this.#iterations.delete(iteration);
      if (!this.#kept && this.#iterations.size === 0) await this.stop();
    });
    const unsubscribe = this.subscribe(iteration.push, { replay: true });
    this.#iterations.add(iteration);
    this.#run();
    if (this[fillerOf].stopped) iteration.end();
    return iteration;
  }

  get #place(): string {
    const { namespace } = this.#options;
    return namespace && this.resource?.namespaced !== false ? ` in ${namespace}` : "";
  }

  #run(): void {
    const { signal } = this.#options;
    if (signal?.aborted) void this.stop();
    if (!this[fillerOf].stopped) signal?.addEventListener("abort", this.#onAbort);
    this[fillerOf].start();
  }

  readonly #onAbort = (): void => void this.stop();

  #checkLoaded(): void {
    const { synced, lastError: cause } = this.state;
    if (synced) return;
    throw new NotSyncedError(`The cache of ${this.name} has not loaded yet${cause ? `: ${cause.message}` : ""}`, {
      cause,
    });
  }

  #overflowed(backlog: number): void {
    this.#overflows++;
    const fields = { watch: this.name, backlog };
    this.#logger.warn(fields, "A consumer fell behind by more than its backlog; it will get the net difference");
    this.events.emit("overflow");
  }
}
