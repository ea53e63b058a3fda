import { setMaxListeners } from "node:events";
import { kindOf, type ObjectRef } from "@keelson/client";
import { Ledger, type Checkpoints, type Digests, type EntryChange } from "@keelson/watch";
import type { OwnWrite, PooledFeed } from "@keelson/watch";
import type { RunAuthor } from "./context/run.js";
import { Backlog } from "./events/backlog.js";
import { wakes } from "./events/causes.js";
import type { Relative } from "./events/relations.js";
import type { Sharers } from "./finalizers/finalizers.js";
import type { Stored } from "./objects.js";
import type { DeclaredRoute, Surroundings } from "./route.js";
import { Shard, type Books } from "./shard.js";

export interface ActivationOptions {
  routes: readonly DeclaredRoute[];
  sharers: readonly Sharers[];
  surroundings: Surroundings;
  checkpoints: ((id: string) => Checkpoints) | undefined;
}

export interface Beginning {
  /** Another replica may have worked until now, so a cache may lack its last writes. */
  takingOver: boolean;
  /** What that replica knew as it stopped, if it has said. */
  digests?: Digests;
  /** The shards have not been loaded, so each route has to do that for itself. */
  lacksContent?: boolean;
}

/** Connects the routes to their feeds, from one start of work until that is dropped. A new process would have no more. */
export class Activation {
  readonly #ended = new AbortController();
  readonly #books = new Map<DeclaredRoute, Books>();
  readonly #shards = new Map<number, Shard>();
  /** In any shard. */
  readonly #begun = new Set<DeclaredRoute>();
  #saving = true;

  constructor(private readonly options: ActivationOptions) {
    const { routes, sharers, surroundings } = options;
    const { logger, clock, announcer } = surroundings;
    setMaxListeners(0, this.ended);
    for (const route of routes) {
      const { id, resume } = route.options;
      const ledger = resume ? new Ledger({ checkpoints: options.checkpoints!(id), logger, clock }) : undefined;
      this.#books.set(route, { ledger, backlog: new Backlog(surroundings.backlog, () => announcer.overflowed(route)) });
      // Following now keeps the routes in their declared order, however long each takes to load.
      this.#keep(route.feed.follow(change => this.#shardOf(route, change.object.metadata)?.changed(route, change)));
    }
    // After the routes, so that a change is queued for their handlers before it is queued for their finalizers.
    for (const group of sharers) {
      const shardOf = ({ object }: EntryChange): Shard | undefined => this.#shardOf(group.routes[0]!, object.metadata);
      this.#keep(group.feed.follow(change => shardOf(change)?.finalizersOf(group)?.changed(change)));
      for (const route of group.routes) {
        this.#keep(route.feed.followNamespaces(change => shardOf(change)?.finalizersOf(group)?.moved(route, change)));
      }
    }
    for (const route of routes) for (const relative of route.relatives) this.#followRelative(route, relative);
  }

  get ended(): AbortSignal {
    return this.#ended.signal;
  }

  get hasBegun(): boolean {
    return this.options.routes.every(route => this.#begun.has(route) && route.feed.pooled.isSynced);
  }

  /** Off while another replica may be leading, whose progress this one would overwrite. */
  set saving(saving: boolean) {
    this.#saving = saving;
    for (const ledger of this.#ledgers) ledger.paused = !saving;
  }

  open(numbers: readonly number[]): void {
    for (const number of numbers) this.#shards.set(number, new Shard(this.#books, this.options.sharers));
  }

  takeNotes(numbers: readonly number[]): void {
    for (const number of numbers) this.#shards.get(number)!.takeNotes();
  }

  /** Starts work on open shards. */
  async begin(numbers: readonly number[], how: Beginning): Promise<void> {
    const { takingOver, digests } = how;
    const { routes, sharers, surroundings } = this.options;
    const caughtUp = digests && surroundings.pool.alike(this.#feeds, digests);
    const shards = new Set(numbers.map(number => this.#shards.get(number)!));
    // A deletion found at start must come before any route's run for a namesake, so such a kind's routes start as one.
    const together = routes
      .filter(route => (route.options.resume || route.takesNotes) && route.handles("DELETED"))
      .map(route => route.groupKind);
    const cohorts = new Map<string | DeclaredRoute, DeclaredRoute[]>();
    for (const route of routes) {
      const cohort = together.includes(route.groupKind) ? route.groupKind : route;
      const waits =
        cohort !== route || route.options.resume || route.hasRelations || route.feed.namespaces || takingOver;
      if (waits) cohorts.set(cohort, [...(cohorts.get(cohort) ?? []), route]);
      else this.#begin([route], shards);
    }

    const waiting = [...cohorts.values()].flat();
    const loads = new Map(waiting.map(route => [route, this.#load(route, shards, how, caughtUp)]));
    // Each route catches up by itself, and one that is late must not miss the deletion of what another has been given.
    const deleters = waiting.filter(route => takingOver && route.handles("DELETED"));
    const beginnings = new Map<DeclaredRoute, Promise<void>>();
    for (const cohort of cohorts.values()) {
      const alike = deleters.filter(route => loadsWith(route, cohort[0]!));
      const loading = [...cohort, ...alike].map(route => loads.get(route));
      const beginning = this.#after(loading, () => this.#begin(cohort, shards));
      for (const route of cohort) beginnings.set(route, beginning);
    }
    const finalizing = sharers.map(group => {
      const { feed, routes } = group;
      const loading = [feed.synced(this.ended), ...routes.map(route => beginnings.get(route))];
      return this.#after(loading, () => {
        for (const shard of shards) shard.beginFinalizing(group);
        feed.replay(change =>
          this.#among(shards, routes[0]!, change.object.metadata)?.finalizersOf(group)!.changed(change),
        );
      });
    });
    await Promise.all([...beginnings.values(), ...finalizing]);
  }

  /** Drops a shard's work. Runs under way are aborted, and hold their keys until they return. */
  close(number: number): void {
    this.#shards.get(number)?.end();
    this.#shards.delete(number);
    this.options.surroundings.loop.clear(task => task.shard === number);
  }

  /**
   * Ends the work on a shard whose runs have returned, and saves its progress. It stays open, and goes on taking notes.
   * What the runs have left behind is waited for until `late`, since looking up a write lasts as long as its kind is down.
   */
  async wrapUp(number: number, late: Promise<void>): Promise<void> {
    const shard = this.#shards.get(number)!;
    await Promise.race([shard.settled(), late]);
    this.close(number);
    this.#shards.set(number, new Shard(this.#books, this.options.sharers, shard));
    await this.#saved();
  }

  /** Loads the content of the objects that the replica has come to keep. It tells how its lists fare. */
  async refill(signal: AbortSignal, tell: (lists: "failing" | "done") => void): Promise<void> {
    const { routes, surroundings } = this.options;
    const [feeds, either] = [shardedFeeds(routes), AbortSignal.any([signal, this.ended])];
    const behind = await surroundings.pool.refill(feeds, either, () => tell("failing"));
    tell("done");
    // Where the watch is behind the list, it has yet to bring the content, without which no deletion can be noted.
    await Promise.all(behind.map(feed => feed.fresh(either)));
  }

  /** Frees what is known of the objects that the replica no longer keeps. */
  shed(): void {
    const { ownership, pool } = this.options.surroundings;
    for (const [route, { ledger }] of this.#books) {
      ledger?.forget(entry => !ownership.keeps(route.groupKind, entry));
      route.shed();
    }
    pool.shed(shardedFeeds(this.options.routes));
  }

  /** Afterwards the routes whose work no successor would repeat have heard of every change so far. */
  async catchUp(signal: AbortSignal): Promise<void> {
    await Promise.all(this.options.routes.filter(route => route.takesNotes).map(route => route.feed.fresh(signal)));
  }

  /** For the next holder's `begin`. */
  digests(): Digests {
    return this.options.surroundings.pool.digests(this.#feeds);
  }

  /** Resolves once the progress made so far is saved, or at once if it may not be. */
  async flush(): Promise<void> {
    if (this.#saving) await this.#saved();
  }

  /** Drops all work. Runs under way are aborted, and hold their keys until they return. */
  end(): void {
    for (const ledger of this.#ledgers) ledger.close();
    for (const shard of this.#shards.values()) shard.end();
    this.#ended.abort();
    this.options.surroundings.loop.clear();
  }

  get #feeds(): PooledFeed<Stored>[] {
    return this.options.routes.flatMap(route => this.#feedsOf(route));
  }

  get #ledgers(): Ledger[] {
    return [...this.#books.values()].flatMap(({ ledger }) => ledger ?? []);
  }

  #saved(): Promise<unknown> {
    return Promise.all(this.#ledgers.map(ledger => ledger.flush()));
  }

  #shardOf(route: DeclaredRoute, object: ObjectRef): Shard | undefined {
    return this.#shards.get(route.shardOf(object));
  }

  #among(shards: ReadonlySet<Shard>, route: DeclaredRoute, object: ObjectRef): Shard | undefined {
    const shard = this.#shardOf(route, object);
    return shard && shards.has(shard) ? shard : undefined;
  }

  /** A finalizer's feed goes with the first route that shares it. */
  #feedsOf(route: DeclaredRoute): PooledFeed<Stored>[] {
    const led = this.options.sharers.filter(({ routes }) => routes[0] === route);
    return [...route.feeds, ...led.map(({ feed }) => feed)];
  }

  async #load(
    route: DeclaredRoute,
    shards: ReadonlySet<Shard>,
    { takingOver, lacksContent }: Beginning,
    caughtUp: ReadonlySet<PooledFeed<Stored>> | undefined,
  ): Promise<void> {
    const { ended } = this;
    const { feed } = route;
    const { ledger } = this.#books.get(route)!;
    const warm = feed.pooled.isSynced;
    if (lacksContent) await route.surroundings.pool.refill(shardedFeeds([route]), ended);
    await Promise.all([route.loaded(ended), ledger?.load(ended, entry => Boolean(this.#among(shards, route, entry)))]);
    // A standby's cache can lag behind the last leader's writes and its ledger: an object that it lacks would pass for
    // deleted, and an older version for a change.
    if (takingOver) await Promise.all(this.#feedsOf(route).map(each => caughtUp?.has(each) || each.fresh(ended)));
    else if (ledger && (warm || ledger.vanished((name, namespace) => feed.streamed(name, namespace)).length > 0))
      await feed.fresh(ended);
  }

  #begin(cohort: readonly DeclaredRoute[], shards: ReadonlySet<Shard>): void {
    const notes = new Map(cohort.map(route => [route, new Map([...shards].map(shard => [shard, shard.begin(route)]))]));
    // The old holder may have handled a deletion, and then a namesake. That must be handled again, after the repeat.
    const repeated = new Map<string, { route: DeclaredRoute; uid: string }[]>();
    for (const route of cohort) {
      const { feed } = route;
      this.#begun.add(route);
      const vanished = this.#books.get(route)!.ledger?.vanished((name, at) => feed.streamed(name, at)) ?? [];
      const noted = [...notes.get(route)!.values()].flatMap(each => each?.deletions() ?? []);
      for (const object of [...vanished.map(entry => feed.pooled.identityOf(entry)), ...noted]) {
        const { key, metadata } = object;
        if (route.handles("DELETED")) repeated.set(key, [...(repeated.get(key) ?? []), { route, uid: metadata.uid }]);
        this.#among(shards, route, metadata)?.dispatcherOf(route)!.replayDeletion(object);
      }
    }
    for (const route of cohort) {
      route.feed.replay(({ object }) => {
        const { uid } = object.metadata;
        const shard = this.#among(shards, route, object.metadata);
        if (!shard) return;
        const wasUpdated = notes.get(route)!.get(shard)?.wasUpdated(uid);
        // That this very object has left another route's scope is nothing to this one.
        const again = repeated.get(object.key)?.some(gone => gone.route === route || gone.uid !== uid);
        shard.dispatcherOf(route)!.replay(object, wasUpdated ? "MODIFIED" : "ADDED", again ?? false);
      });
    }
  }

  #followRelative(route: DeclaredRoute, { feed, parentsOf, role, kind: related }: Relative): void {
    const { kind } = kindOf(related);
    const changed = (change: EntryChange<Stored>): void => {
      const parents = this.#begun.has(route) ? [...parentsOf(change)] : [];
      const elsewhere = parents.length > 0 ? feed.elsewhere(change.object.metadata) : undefined;
      for (const parent of parents) {
        const dispatcher = this.#shardOf(route, parent.metadata)?.dispatcherOf(route);
        dispatcher?.relativeChanged(parent, { type: role, kind, change }, elsewhere);
      }
    };
    // An optional kind has come or gone, which may matter to any parent.
    const wake = ({ object }: EntryChange<Stored>): void =>
      this.#shardOf(route, object.metadata)?.dispatcherOf(route)?.wake(object, wakes.installation, true);
    const passedOver = (write: OwnWrite<Stored>): void => {
      const parent = route.parentBehind(write);
      const dispatcher = parent && this.#shardOf(route, parent.metadata)?.dispatcherOf(route);
      dispatcher?.passedOver(parent!, write.author as RunAuthor, { type: role, kind });
    };
    this.#keep(feed.follow(changed));
    if (role === "child") this.#keep(feed.followPassedOver(passedOver));
    this.#keep(feed.followInstallation(() => (route.finalizersFeed ?? route.feed).replay(wake)));
  }

  #keep(unfollow: () => void): void {
    this.ended.addEventListener("abort", unfollow);
  }

  async #after(loading: readonly (Promise<unknown> | undefined)[], begin: () => void): Promise<void> {
    try {
      await Promise.all(loading);
      if (!this.ended.aborted) begin();
    } catch (err) {
      if (!this.ended.aborted) this.options.surroundings.logger.error({ err }, "A route could not start");
    }
  }
}

/** Whether a route is of the other's kind and needs no further watch, so that an outage of it holds up the other anyway. */
function loadsWith(route: DeclaredRoute, other: DeclaredRoute): boolean {
  const [needed, had] = [route, other].map(({ feeds }) => feeds.flatMap(feed => feed.watchers));
  return route.groupKind === other.groupKind && needed!.every(watcher => had!.includes(watcher));
}

/** The feeds whose content goes by shard. */
function shardedFeeds(routes: readonly DeclaredRoute[]): PooledFeed<Stored>[] {
  return routes.flatMap(({ feed, relatives }) => [
    feed.pooled,
    ...relatives.filter(({ role }) => role === "child").map(child => child.feed),
  ]);
}
