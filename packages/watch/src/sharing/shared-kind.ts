import { kindOf, silentLogger, type KindRef, type ObjectRef, type Resource } from "@keelson/client";
import { KindCache } from "../cache/cache.js";
import { Entry, type Detail } from "../cache/entry.js";
import { isRefusal } from "../cache/freshness.js";
import type { Filler, Found } from "../filler.js";
import { isBefore, type Metadata } from "../objects.js";
import { patienceMs } from "../stream/hedge.js";
import { Latch } from "../latch.js";
import type { Item } from "../stream/item.js";
import { fillerOf, reportThrows, Watcher } from "../watcher.js";
import type { PooledFeed } from "./feed.js";
import type { WatchPoolOptions } from "./pool.js";
import { sharedSelectors } from "./scope.js";

/** One version of one kind in a pool: its cache, its feeds, and the fewest watchers that serve them all. */
export class SharedKind<T> {
  readonly name: string;
  readonly cache: KindCache<T>;
  readonly feeds: PooledFeed<T>[] = [];
  otherVersions: readonly SharedKind<T>[] = [];
  watchers: readonly Watcher<T>[] = [];
  resource: Resource | undefined;
  stopped = false;
  #next = new Latch();
  /** The one read that is being repeated. Others that have failed wait for it, so that an outage does not multiply them. */
  #probe: Promise<Found<T> | undefined> | undefined;

  constructor(
    private readonly kind: KindRef<T>,
    private readonly options: WatchPoolOptions,
  ) {
    this.name = kindOf(kind).kind;
    this.cache = new KindCache(reportThrows(options.logger ?? silentLogger, () => this.name));
  }

  /** Resolves when the next list is in, or the kind is found absent. Rejects on abort, or once the pool has stopped. */
  moved(signal?: AbortSignal): Promise<void> {
    return this.#next.wait(signal);
  }

  /**
   * Opens one cluster-wide watcher if any feed needs that, and otherwise one for each namespace, in place of any earlier
   * ones. So it never asks for a namespace, or for the whole cluster, unless some feed would have by itself.
   */
  open(): void {
    if (this.stopped) return;
    const { client, logger, clock } = this.options;
    const { kind, cache } = this;
    const lists = this.feeds.map(feed => feed.scope.namespaces ?? []);
    const everywhere = !cache.namespaced || lists.some(list => list.length === 0);
    for (const feed of this.feeds) feed.watchers = [];
    for (const watcher of this.watchers) void watcher.stop();

    this.watchers = (everywhere ? [undefined] : [...new Set(lists.flat())]).map(namespace => {
      const feeds = this.feeds.filter(feed => namespace === undefined || feed.scope.namespaces?.includes(namespace));
      const selectors = sharedSelectors(feeds.map(feed => feed.scope));
      const metadataOnly = feeds.every(feed => feed.options.metadataOnly);
      const options = { client, logger, clock, kind, namespace, metadataOnly, ...selectors };
      const optional = feeds.every(feed => feed.options.optional);
      const isSelected = (metadata: Metadata): boolean => feeds.some(feed => feed.selects(metadata));
      const watcher = new Watcher(options, { cache, optional, isSelected, toEntry: this.#toEntry });
      for (const feed of feeds) feed.watchers = [...feed.watchers, watcher];
      const moved = (): void => {
        for (const feed of feeds) feed.review();
        this.#next.settle();
        if (!this.stopped) this.#next = new Latch();
      };
      watcher.events.on("listed", moved).on("absent", moved);
      // Only discovery can say that namespaces do not apply, and it does so before anything is listed.
      watcher.events.once("resolved", resource => {
        this.resource = resource;
        if (!resource.namespaced && this.watchers.length > 1) this.open();
      });
      return watcher;
    });
    for (const watcher of this.watchers) watcher.start();
  }

  async stop(): Promise<void> {
    this.stopped = true;
    this.#next.settle(new Error("The watch pool was stopped before this feed had synced"));
    await Promise.all(this.watchers.map(watcher => watcher.stop()));
  }

  /** What fills the cache for an object's namespace, if anything does. */
  fillerFor(at: Partial<ObjectRef>): Filler<T> | undefined {
    return this.watchers.map(watcher => watcher[fillerOf]).find(({ partition }) => partition.covers(at));
  }

  /** Reads one object, where a stream has yet to reach `version`, or in any case if that is unknown. Undefined if that failed. */
  catchUp(at: ObjectRef, version?: string): Promise<Found<T> | undefined> | undefined {
    const filler = this.fillerFor(at);
    const { position } = filler?.partition ?? {};
    if (!filler || position === undefined || (version && !isBefore(position, version))) return undefined;
    return this.#read(filler, at, !version);
  }

  async refill(signal: AbortSignal, tell: (() => void) | undefined): Promise<boolean> {
    const { logger = silentLogger } = this.options;
    const onRetry = (err: unknown): void => {
      logger.warn({ err, watch: this.name }, "Could not load more objects; retrying");
      tell?.();
    };
    return (await Promise.all(this.watchers.map(watcher => watcher[fillerOf].refill(signal, onRetry)))).every(Boolean);
  }

  shed(): void {
    for (const entry of this.cache.streamed.values()) {
      if (entry.detail !== "identity" && this.#detailOf(entry.metadata) === "identity") this.cache.refit(entry.bare());
    }
  }

  async #read(filler: Filler<T>, at: ObjectRef, isOfWrite: boolean): Promise<Found<T> | undefined> {
    while (!filler.stopped) {
      try {
        return await filler.read(at);
      } catch (error) {
        if (isRefusal(error) || error instanceof TypeError) break;
        // Only this kind is down, perhaps until the very run that waits has mended the webhook.
        if (isOfWrite && String(error).includes("conversion webhook for")) break;
        const about = { err: error, kind: this.name, ...at };
        if (!this.#probe && !filler.stopped)
          this.options.logger?.warn(
            about,
            "Could not read an object; the runs that need it wait, and it is tried again",
          );
      }
      const isOwn = !this.#probe;
      this.#probe ??= filler
        .freshOne(at, patienceMs)
        .catch(() => undefined)
        .finally(() => (this.#probe = undefined));
      const found = await this.#probe;
      if (found && isOwn) return found;
    }
    return undefined;
  }

  #detailOf(metadata: Metadata): Detail {
    let most: Detail = "identity";
    for (const feed of this.feeds) {
      const detail = feed.detailOf(metadata);
      if (detail !== "identity") most = detail;
      if (most === "whole") break;
    }
    return most;
  }

  readonly #toEntry = (item: Item, resource: Resource): Entry<T> =>
    Entry.of(item, resource, this.#detailOf(item.metadata));
}
