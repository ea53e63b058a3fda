import { kindOf, type Client, type Clock, type KindRef, type Logger } from "@keelson/client";
import { PooledFeed, type Feed, type Subscription } from "./feed.js";
import { checkScope, sharedSelectors, type Scope } from "./scope.js";
import { Watcher } from "./watcher.js";

export interface WatchPoolOptions {
  client: Client;
  /** Stops the pool. */
  signal?: AbortSignal;
  logger?: Logger;
  clock?: Clock;
}

/** Everything that the pool has for one kind. */
interface Group {
  kind: KindRef<unknown>;
  feeds: PooledFeed<unknown>[];
  subscriptions: Set<Subscription<unknown>>;
  watchers: Watcher<unknown>[];
}

/**
 * Shares watchers among feeds. Feeds are declared first; `start()` then opens, for each kind, one cluster-wide watcher
 * if any feed needs that, and otherwise one for each namespace, with the selectors that its feeds have in common.
 */
export class WatchPool {
  readonly #options: WatchPoolOptions;
  readonly #groups = new Map<string, Group>();
  #stage: "declaring" | "running" | "stopped" = "declaring";

  constructor(options: WatchPoolOptions) {
    this.#options = options;
  }

  /** Read it anew each time: when discovery finds a kind to be cluster-scoped, one watcher replaces its several. */
  get watchers(): readonly Watcher<unknown>[] {
    return [...this.#groups.values()].flatMap(group => group.watchers);
  }

  feed<T>(kind: KindRef<T>, scope: Scope = {}): Feed<T> {
    const { group: apiGroup, version, kind: name } = kindOf(kind);
    if (this.#stage !== "declaring") throw new Error(`A feed of ${name} must be declared before the pool starts`);
    checkScope(scope);
    const key = `${apiGroup}/${version}/${name}`;
    const group: Group = this.#groups.get(key) ?? { kind, feeds: [], subscriptions: new Set(), watchers: [] };
    this.#groups.set(key, group);
    const feed = new PooledFeed(scope, group.subscriptions, this.#options.clock);
    group.feeds.push(feed);
    return feed as Feed<T>;
  }

  start(): void {
    if (this.#options.signal?.aborted) void this.stop();
    if (this.#stage !== "declaring") return;
    this.#stage = "running";
    this.#options.signal?.addEventListener("abort", this.#onAbort);
    for (const group of this.#groups.values()) {
      const lists = group.feeds.map(feed => feed.scope.namespaces ?? []);
      this.#open(group, lists.some(list => list.length === 0) ? [undefined] : [...new Set(lists.flat())]);
    }
  }

  /** Resolves once every feed has synced. */
  async synced(signal?: AbortSignal): Promise<void> {
    for (const { feeds } of this.#groups.values()) for (const feed of feeds) await feed.synced(signal);
  }

  async stop(): Promise<void> {
    this.#stage = "stopped";
    this.#options.signal?.removeEventListener("abort", this.#onAbort);
    for (const { feeds } of this.#groups.values()) for (const feed of feeds) feed.stop();
    await Promise.all(this.watchers.map(watcher => watcher.stop()));
  }

  readonly #onAbort = (): void => void this.stop();

  #open(group: Group, namespaces: readonly (string | undefined)[]): void {
    const { client, logger, clock } = this.#options;
    const replaced = group.watchers;
    const covering = new Map(group.feeds.map(feed => [feed, [] as Watcher<unknown>[]]));
    group.watchers = namespaces.map(namespace => {
      const feeds = group.feeds.filter(feed => namespace === undefined || feed.scope.namespaces?.includes(namespace));
      const selectors = sharedSelectors(feeds.map(feed => feed.scope));
      const watcher = new Watcher({ client, logger, clock, kind: group.kind, namespace, ...selectors });
      for (const feed of feeds) covering.get(feed)?.push(watcher);
      // Only discovery can say that namespaces do not apply, and it does so before anything is listed.
      watcher.events.once("resolved", ({ namespaced }) => {
        if (!namespaced && group.watchers.length > 1 && this.#stage === "running") this.#open(group, [undefined]);
      });
      return watcher;
    });
    for (const [feed, watchers] of covering) feed.readFrom(watchers);
    for (const subscription of group.subscriptions) subscription.feed.attach(subscription);
    for (const watcher of replaced) void watcher.stop();
    for (const watcher of group.watchers) watcher.start();
  }
}
