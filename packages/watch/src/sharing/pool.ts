import { asGiven, kindOf, type Client, type Clock, type KindRef, type Logger, type Write } from "@keelson/client";
import type { Watcher } from "../watcher.js";
import { digestsOf, feedsLike, type Digests } from "./digests.js";
import { PooledFeed, type FeedOptions } from "./feed.js";
import { record } from "./replies.js";
import { checkScope, type Scope } from "./scope.js";
import { SharedKind } from "./shared-kind.js";

export interface WatchPoolOptions {
  client: Client;
  /** Stops the pool. */
  signal?: AbortSignal;
  logger?: Logger;
  clock?: Clock;
}

/**
 * One picture of the cluster for any number of feeds: each object is watched once and kept once, and what the client
 * writes is in the picture as soon as the server answers. Feeds are declared first, and then `start()` opens the
 * watches.
 *
 * For each kind it opens one cluster-wide watcher if any feed needs that, and otherwise one for each namespace, with
 * the selectors that the feeds have in common. All feeds have a change before any listener hears of it.
 */
export class WatchPool {
  readonly #options: WatchPoolOptions;
  /** By group and kind, and then by version. */
  readonly #kinds = new Map<string, Map<string, SharedKind<unknown>>>();
  readonly #recorded = new WeakMap<Write, Promise<unknown>>();
  #stage: "declaring" | "running" | "stopped" = "declaring";
  #stopRecording: (() => void) | undefined;

  constructor(options: WatchPoolOptions) {
    this.#options = asGiven(options);
  }

  /** Read it anew each time: when discovery finds a kind to be cluster-scoped, one watcher replaces its several. */
  get watchers(): readonly Watcher<unknown>[] {
    return this.#all().flatMap(kind => kind.watchers);
  }

  feed<T>(kind: KindRef<T>, scope: Scope = {}, options: FeedOptions = {}): PooledFeed<T> {
    const { group, version, kind: name } = kindOf(kind);
    if (this.#stage !== "declaring") throw new Error(`A feed of ${name} must be declared before the pool starts`);
    checkScope(scope);
    const versions = this.#kinds.get(groupKindOf(kind)) ?? new Map<string, SharedKind<unknown>>();
    const key = version || (group ? "" : "v1");
    const shared = versions.get(key) ?? new SharedKind<unknown>(asGiven(kind), this.#options);
    this.#kinds.set(groupKindOf(kind), versions.set(key, shared));
    for (const each of versions.values()) each.otherVersions = [...versions.values()].filter(other => other !== each);
    const feed = new PooledFeed(shared, asGiven(scope, 2), asGiven(options), this.#options.clock);
    shared.feeds.push(feed);
    return feed as PooledFeed<T>;
  }

  start(): void {
    if (this.#options.signal?.aborted) void this.stop();
    if (this.#stage !== "declaring") return;
    this.#stage = "running";
    this.#options.signal?.addEventListener("abort", this.#onAbort);
    this.#stopRecording = this.#options.client.onWrite(write => void this.#record(write, true));
    for (const kind of this.#all()) kind.open();
  }

  /** Resolves once every feed has synced. */
  async synced(signal?: AbortSignal): Promise<void> {
    for (const { feeds } of this.#all()) for (const feed of feeds) await feed.synced(signal);
  }

  /** Resolves once the pool has what a write of any client did, or the write has failed. Undefined: it has no such kind. */
  taken(write: Write): Promise<unknown> | undefined {
    return this.#recorded.get(write) ?? this.#record(write, false);
  }

  /**
   * Call it when these feeds' `wants` has widened, to load that content. No listener is told. It gives the feeds whose
   * watch may have yet to bring some, which their `fresh()` waits for.
   */
  async refill<T>(
    feeds: readonly PooledFeed<T>[],
    signal: AbortSignal,
    onRetry?: () => void,
  ): Promise<PooledFeed<T>[]> {
    const kinds = this.#kindsOf(feeds);
    const filled = await Promise.all(kinds.map(kind => kind.refill(signal, onRetry)));
    return feeds.filter(feed => !filled[kinds.findIndex(kind => kind.feeds.includes(feed as PooledFeed<unknown>))]);
  }

  /** Call it when these feeds' `wants` has narrowed. It drops the content that no feed of their kinds wants. */
  shed<T>(feeds: readonly PooledFeed<T>[]): void {
    for (const kind of this.#kindsOf(feeds)) kind.shed();
  }

  /** Stands for what these feeds know now, the pool's own writes included, for a process that takes over its work. */
  digests<T>(feeds: readonly PooledFeed<T>[]): Digests {
    return digestsOf(feeds);
  }

  /** Those of the feeds that hold what another pool did when it gave `digests`, and so need no `fresh()` to catch up with it. */
  alike<T>(feeds: readonly PooledFeed<T>[], digests: Digests): Set<PooledFeed<T>> {
    return feedsLike(digests, feeds);
  }

  async stop(): Promise<void> {
    this.#stage = "stopped";
    this.#options.signal?.removeEventListener("abort", this.#onAbort);
    this.#stopRecording?.();
    await Promise.all(this.#all().map(kind => kind.stop()));
  }

  readonly #onAbort = (): void => void this.stop();

  #all(): SharedKind<unknown>[] {
    return [...this.#kinds.values()].flatMap(versions => [...versions.values()]);
  }

  #kindsOf<T>(feeds: readonly PooledFeed<T>[]): SharedKind<unknown>[] {
    return this.#all().filter(kind => feeds.some(feed => kind.feeds.includes(feed as PooledFeed<unknown>)));
  }

  #record(write: Write, trusted: boolean): Promise<unknown> | undefined {
    const versions = this.#kinds.get(groupKindOf(write.kind));
    if (!versions) return undefined;
    const recorded = Promise.allSettled([...versions.values()].map(kind => record(kind, write, trusted)));
    this.#recorded.set(write, recorded);
    return recorded;
  }
}

function groupKindOf(ref: KindRef<unknown>): string {
  const { group, kind } = kindOf(ref);
  return `${kind}.${group ?? ""}`;
}
