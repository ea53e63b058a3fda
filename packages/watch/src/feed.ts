import { backoffMs, sleep, type Clock, type Resource } from "@keelson/client";
import { UnorderedError } from "./freshness.js";
import { patienceMs } from "./hedge.js";
import { Latch } from "./latch.js";
import { keyFor, metadataOf } from "./objects.js";
import { matcherFor, type Scope } from "./scope.js";
import type { Change, Listener } from "./types.js";
import { mirrorOf, type Watcher } from "./watcher.js";

/** One scope of one kind, as if it had a watch of its own. */
export interface Feed<T> {
  /** Resolves once all of the scope's namespaces have loaded. Rejects on abort, or if the pool stops first. */
  synced(signal?: AbortSignal): Promise<void>;
  readonly isSynced: boolean;
  /** Where the kind was last found to be served. It is known once the feed has synced. */
  readonly resource: Resource | undefined;
  /**
   * Afterwards a synced feed holds every object that existed throughout the call. It waits out outages, and rejects on
   * abort or if the pool stops. Where versions are not ordered, as in some aggregated APIs, it confirms nothing.
   */
  fresh(signal?: AbortSignal): Promise<void>;
  /**
   * As with a selector on the server, entering the scope is ADDED, and leaving it is DELETED, with the previous content
   * at the new version. For one event, the listeners of all feeds run in the order of their subscription.
   */
  subscribe(listener: Listener<T>, options?: { replay?: boolean }): () => void;
  /** The cache's own object, uncopied. Until `isSynced`, a namespace that has not loaded looks empty. */
  peek(name: string, namespace?: string): T | undefined;
  peekAll(): Iterable<T>;
}

/** A feed's listener, which follows the feed from watcher to watcher. */
export interface Subscription<T> {
  feed: PooledFeed<T>;
  listener: Listener<T>;
  leave: (() => void)[];
}

export class PooledFeed<T> implements Feed<T> {
  readonly scope: Scope;
  readonly #matches: (object: T) => boolean;
  /** Shared by all feeds of the kind, which keeps their listeners in one order. */
  readonly #subscriptions: Set<Subscription<T>>;
  readonly #synced = new Latch();
  readonly #clock: Clock | undefined;
  #watchers: readonly Watcher<T>[] = [];
  #stopped = false;

  constructor(scope: Scope, subscriptions: Set<Subscription<T>>, clock: Clock | undefined) {
    this.#clock = clock;
    this.scope = scope;
    this.#matches = matcherFor(scope);
    this.#subscriptions = subscriptions;
  }

  get isSynced(): boolean {
    return this.#watchers.length > 0 && this.#watchers.every(watcher => watcher[mirrorOf]().position !== undefined);
  }

  get resource(): Resource | undefined {
    return this.#watchers[0]?.resource;
  }

  synced(signal?: AbortSignal): Promise<void> {
    return this.#synced.wait(signal);
  }

  async fresh(signal?: AbortSignal): Promise<void> {
    for (let failures = 1; ; failures++) {
      try {
        await Promise.all(this.#watchers.map(watcher => watcher.fresh({ timeoutMs: patienceMs, signal })));
        return;
      } catch (error) {
        if (this.#stopped || signal?.aborted) throw error;
        if ((error as Error).cause instanceof UnorderedError) return;
        await sleep(backoffMs(failures, { firstMs: 250, maxMs: 5000 }), { signal, clock: this.#clock });
      }
    }
  }

  subscribe(listener: Listener<T>, options?: { replay?: boolean }): () => void {
    const subscription: Subscription<T> = { feed: this, listener, leave: [] };
    this.#subscriptions.add(subscription);
    this.attach(subscription, options);
    return () => {
      this.#subscriptions.delete(subscription);
      for (const leave of subscription.leave) leave();
    };
  }

  peek(name: string, namespace?: string): T | undefined {
    for (const watcher of this.#watchers) {
      const { objects } = watcher[mirrorOf]();
      // Only a cluster-scoped object is kept under its bare name.
      const object = objects.get(keyFor(name, namespace)) ?? objects.get(name);
      if (object && metadataOf(object).name === name) return this.#matches(object) ? object : undefined;
    }
    return undefined;
  }

  *peekAll(): Generator<T> {
    for (const watcher of this.#watchers) {
      for (const object of watcher[mirrorOf]().objects.values()) if (this.#matches(object)) yield object;
    }
  }

  /** Takes the watchers that cover this feed, in place of any earlier ones. */
  readFrom(watchers: readonly Watcher<T>[]): void {
    this.#watchers = watchers;
    Promise.all(watchers.map(watcher => watcher.synced())).then(
      () => this.#synced.settle(),
      error => this.#watchers === watchers && this.#synced.settle(error),
    );
  }

  attach(subscription: Subscription<T>, options?: { replay?: boolean }): void {
    const listener: Listener<T> = change => {
      const scoped = this.#narrow(change);
      return scoped && subscription.listener(scoped);
    };
    subscription.leave = this.#watchers.map(watcher => watcher.subscribe(listener, options));
  }

  stop(): void {
    this.#stopped = true;
    if (!this.isSynced) this.#synced.settle(new Error("The watch pool was stopped before this feed had synced"));
  }

  #narrow(change: Change<T>): Change<T> | undefined {
    const { type, object, previous, initial } = change;
    const inScope = this.#matches(object);
    if (!previous || !this.#matches(previous)) {
      if (!inScope || type === "DELETED") return undefined;
      return previous ? { type: "ADDED", object, initial } : change;
    }
    if (inScope) return change;
    const metadata = { ...metadataOf(previous), resourceVersion: metadataOf(object).resourceVersion };
    return { type: "DELETED", object: { ...previous, metadata }, previous, initial };
  }
}
