import { setMaxListeners } from "node:events";
import type { Resource } from "@keelson/client";
import { WatchPool, type Watcher } from "@keelson/watch";
import { Declared } from "./declared.js";
import type { Engine } from "./engine.js";
import type { Sharers } from "./finalizers/group.js";
import { declareSharers } from "./finalizers/sharers.js";
import type { Stored } from "./objects.js";
import type { ReconcileRoute } from "./types.js";

/** The routes' feeds. They stay warm whether or not this replica leads. */
export class Caches {
  readonly routes: Declared[] = [];
  sharers: readonly Sharers[] = [];
  readonly #pools: [WatchPool, ...WatchPool[]];
  readonly #stopped = new AbortController();
  readonly #widened = new Set<Declared>();

  constructor(private readonly engine: Engine) {
    setMaxListeners(0, this.#stopped.signal);
    this.#pools = [this.#newPool()];
  }

  get watchers(): Watcher<unknown>[] {
    return this.#pools.flatMap(pool => pool.watchers);
  }

  declare(action: Declared["action"], route: ReconcileRoute<Stored>): void {
    this.routes.push(new Declared(action, route, this.routes.length, this.#pools[0], this.engine));
  }

  start(): void {
    this.sharers = declareSharers(this.routes, this.#pools[0]);
    this.#pools[0].start();
    // A standby, too, has to find out whether its children's feeds are wide enough.
    for (const declared of this.routes) {
      if (declared.owned.length > 0) this.loaded(declared, this.#stopped.signal).catch(() => {});
    }
  }

  /** Resolves with the route's kind once its own, its children's and its related feeds have all synced. */
  async loaded(declared: Declared, signal?: AbortSignal): Promise<Resource> {
    await declared.feed.synced(signal);
    const resource = declared.feed.resource!;
    if (!resource.namespaced) this.#widenChildren(declared);
    await Promise.all([...declared.owned, ...declared.related].map(({ feed }) => feed.synced(signal)));
    return resource;
  }

  async synced(signal?: AbortSignal): Promise<void> {
    const routes = this.routes.map(declared => this.loaded(declared, signal));
    await Promise.all([...routes, ...this.sharers.map(({ feed }) => feed.synced(signal))]);
  }

  async stop(): Promise<void> {
    this.#stopped.abort();
    await Promise.all(this.#pools.map(pool => pool.stop()));
  }

  /** Only discovery tells that a parent is cluster-scoped, and may have children in any namespace. */
  #widenChildren(declared: Declared): void {
    const narrowed = declared.owned.length > 0 && declared.route.scope?.namespaces?.length;
    if (!narrowed || this.#widened.has(declared) || this.#stopped.signal.aborted) return;
    this.#widened.add(declared);
    const pool = this.#newPool();
    this.#pools.push(pool);
    declared.owned = declared.childFeeds(pool);
    pool.start();
  }

  #newPool(): WatchPool {
    const { client, logger } = this.engine;
    return new WatchPool({ client, logger });
  }
}
