import { EventEmitter } from "node:events";
import { kindOf, silentLogger, systemClock, type KubernetesObject, type Logger, type Resource } from "@keelson/client";
import { Backlog } from "./backlog.js";
import { cacheOver, NotSyncedError } from "./cache.js";
import { Follower } from "./follower.js";
import { Freshness } from "./freshness.js";
import { Health } from "./health.js";
import { Iteration } from "./iteration.js";
import { Latch } from "./latch.js";
import { Mirror } from "./mirror.js";
import { keyFor, keyOf } from "./objects.js";
import { checkOptions } from "./options.js";
import { Source } from "./source.js";
import type { Cache, Change, Listener, WatcherEvents, WatcherOptions, WatchState } from "./types.js";

/** The key of the method through which this package's feeds read a watcher without copying. */
export const mirrorOf = Symbol("mirrorOf");

/** One list, one watch and one cache, kept current through any fault until it is stopped. */
export class Watcher<T = KubernetesObject> implements AsyncIterable<Change<T>> {
  readonly cache: Cache<T>;
  readonly events = new EventEmitter<WatcherEvents>();
  readonly #options: WatcherOptions<T>;
  readonly #kind: string;
  readonly #backlog: number;
  readonly #logger: Logger;
  readonly #mirror: Mirror<T>;
  readonly #health: Health;
  readonly #follower: Follower<T>;
  readonly #freshness: Freshness<T>;
  readonly #synced = new Latch();
  readonly #subscriptions = new Set<{ listener: Listener<T> }>();
  readonly #iterations = new Set<Iteration<T>>();
  #overflows = 0;
  /** `start()` was called, so the watcher outlives the loops over it. */
  #kept = false;
  #running: Promise<void> | undefined;
  #stopping: Promise<void> | undefined;

  constructor(options: WatcherOptions<T>) {
    const { client, backlog = 10_000, logger = silentLogger, clock = systemClock } = options;
    checkOptions(options);
    this.#options = options;
    this.#kind = kindOf(options.kind).kind;
    this.#backlog = backlog;
    this.#logger = logger;

    const name = (): string => this.name;
    const health = (this.#health = new Health(clock, logger, name));
    const mirror = (this.#mirror = new Mirror({ ...options, onError: this.#logThrow }));
    const follower = (this.#follower = new Follower({
      source: new Source<T>(client, clock, options),
      mirror,
      health,
      clock,
      publish: changes => this.#publish(changes),
      report: (event, ...payload) => this.#report(event, payload),
    }));
    const source = new Source(client, clock, { ...options, metadataOnly: true });
    this.#freshness = new Freshness({ source, mirror, follower, clock, name, lastError: () => health.lastError });
    this.cache = cacheOver(
      () => this.#loaded(),
      (name, namespace = options.namespace) => keyFor(name, this.#namespaced ? namespace : undefined),
    );
  }

  /** Such as "Pod in team-a", for logs, metrics and readiness. */
  get name(): string {
    const { namespace, labelSelector, fieldSelector } = this.#options;
    const selectors = [labelSelector, fieldSelector].filter(Boolean).join(",");
    return this.#kind + (namespace && this.#namespaced ? ` in ${namespace}` : "") + (selectors && ` (${selectors})`);
  }

  /** Where the kind was last found to be served. Undefined until discovery has answered. */
  get resource(): Resource | undefined {
    return this.#follower.resource;
  }

  get state(): WatchState {
    const { behindSince, lastError, restarts } = this.#health;
    const synced = this.#mirror.position !== undefined;
    return { synced, behindSince, lastError, restarts, relists: this.#follower.relists };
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
    if (this.#stopping) return this.#stopping;
    this.#options.signal?.removeEventListener("abort", this.#onAbort);
    this.#follower.stop();
    this.#health.fellBehind();
    this.#subscriptions.clear();
    for (const iteration of this.#iterations) iteration.end();
    this.#synced.settle(new Error(`The watch of ${this.name} was stopped before it had synced`));
    return (this.#stopping = Promise.all([this.#running, this.#freshness.close()]).then(() => undefined));
  }

  /** Resolves once the first list is whole and listeners have had it. Rejects on abort, or if stopped before that. */
  synced(signal?: AbortSignal): Promise<void> {
    return this.#synced.wait(signal);
  }

  /**
   * Calls the listener synchronously and in order, after the cache is updated. Objects are the cache's own: never edit
   * them, and `copy()` them before handing them on. With `replay`, what is cached arrives first, as initial ADDED.
   */
  subscribe(listener: Listener<T>, options: { replay?: boolean } = {}): () => void {
    const subscription = { listener };
    if (!this.#stopping) this.#subscriptions.add(subscription);
    for (const object of options.replay ? this.#mirror.objects.values() : []) {
      this.#deliver(subscription, { type: "ADDED", object, initial: true });
    }
    return () => void this.#subscriptions.delete(subscription);
  }

  /**
   * Afterwards the cache holds every write that the server acknowledged before this call. It costs a metadata-only
   * list, which concurrent callers share. Rejects on abort, or after `timeoutMs` (default 5,000).
   */
  async fresh({ timeoutMs = 5_000, signal }: { timeoutMs?: number; signal?: AbortSignal } = {}): Promise<void> {
    if (!(timeoutMs > 0)) throw new RangeError(`timeoutMs must be above 0; received ${timeoutMs}`);
    if (!this.#running || this.#stopping) {
      throw new Error(`The cache of ${this.name} cannot be made fresh, because its watcher is not running`);
    }
    await this.#freshness.wait(timeoutMs, signal);
  }

  /** Lists again now, and passes on the net difference. Faults never need this. */
  relist(): void {
    this.#follower.relist();
  }

  /**
   * Gives copies: first of what is cached, then of each change. It starts the watcher if need be, and unless `start()`
   * has been called, the last loop to leave stops it.
   */
  [Symbol.asyncIterator](): AsyncIterableIterator<Change<T>> {
    const iteration = new Iteration(new Backlog<T>(this.#backlog, () => this.#overflowed()), async () => {
      unsubscribe();
      this.#iterations.delete(iteration);
      if (!this.#kept && this.#iterations.size === 0) await this.stop();
    });
    const unsubscribe = this.subscribe(iteration.push, { replay: true });
    this.#iterations.add(iteration);
    this.#run();
    if (this.#stopping) iteration.end();
    return iteration;
  }

  [mirrorOf](): Mirror<T> {
    return this.#mirror;
  }

  get #namespaced(): boolean {
    return this.#follower.resource?.namespaced ?? true;
  }

  #run(): void {
    const { signal } = this.#options;
    if (signal?.aborted) void this.stop();
    if (this.#running || this.#stopping) return;
    signal?.addEventListener("abort", this.#onAbort);
    this.#running = this.#follower.run();
  }

  readonly #onAbort = (): void => void this.stop();

  #loaded(): Mirror<T> {
    if (this.#mirror.position !== undefined) return this.#mirror;
    const cause = this.#health.lastError;
    throw new NotSyncedError(`The cache of ${this.name} has not loaded yet${cause ? `: ${cause.message}` : ""}`, {
      cause,
    });
  }

  #publish(changes: Change<T>[]): void {
    // Whoever subscribes during these changes finds all of them in the cache already.
    const subscriptions = [...this.#subscriptions];
    for (const change of changes) {
      for (const subscription of subscriptions) this.#deliver(subscription, change);
    }
    this.#synced.settle();
    this.#freshness.check();
  }

  #deliver(subscription: { listener: Listener<T> }, change: Change<T>): void {
    if (!this.#subscriptions.has(subscription)) return;
    try {
      const result: unknown = subscription.listener(change);
      if (result instanceof Promise) result.catch(error => this.#logThrow("A listener", keyOf(change.object), error));
    } catch (error) {
      this.#logThrow("A listener", keyOf(change.object), error);
    }
  }

  #report(event: keyof WatcherEvents, payload: unknown[]): void {
    try {
      (this.events as EventEmitter).emit(event, ...payload);
    } catch (error) {
      this.#logThrow(`A listener for "${event}"`, undefined, error);
    }
  }

  #overflowed(): void {
    this.#overflows++;
    const fields = { watch: this.name, backlog: this.#backlog };
    this.#logger.warn(fields, "A consumer fell behind by more than its backlog; it will get the net difference");
    this.#report("overflow", []);
  }

  readonly #logThrow = (what: string, object: string | undefined, err: unknown): void => {
    this.#logger.error({ watch: this.name, object, err }, `${what} threw; the watch goes on`);
  };
}
