import { setMaxListeners } from "node:events";
import { kindOf } from "@keelson/client";
import { Ledger, type Checkpoints, type EntryChange, type PooledFeed } from "@keelson/watch";
import { Dispatcher } from "./events/dispatcher.js";
import { Finalizers, type Sharers } from "./finalizers/finalizers.js";
import type { Stored } from "./objects.js";
import type { DeclaredRoute, Surroundings } from "./route.js";

export interface ActivationOptions {
  routes: readonly DeclaredRoute[];
  sharers: readonly Sharers[];
  surroundings: Surroundings;
  checkpoints: ((id: string) => Checkpoints) | undefined;
  /** Another replica may have worked until now, so a cache may lack its last writes. */
  takingOver: boolean;
}

/** Connects the routes to their feeds, from one start of work until that is dropped. A new process would have no more. */
export class Activation {
  readonly #ended = new AbortController();
  readonly #dispatchers = new Map<DeclaredRoute, Dispatcher>();
  readonly #begun = new Set<DeclaredRoute | Finalizers>();
  readonly #ledgers = new Map<DeclaredRoute, Ledger>();
  #saving = true;

  constructor(private readonly options: ActivationOptions) {
    const {
      routes,
      sharers,
      takingOver,
      surroundings: { logger, clock },
    } = options;
    const ended = this.#ended.signal;
    setMaxListeners(0, ended);
    const groups = sharers.map(each => new Finalizers(each, ended, route => this.#dispatchers.get(route)!));
    // A deletion found at start must come before any route's run for a namesake, so such a kind's routes start as one.
    const together = routes
      .filter(route => route.options.resume && route.handles("DELETED"))
      .map(route => route.groupKind);
    const cohorts = new Map<string | DeclaredRoute, DeclaredRoute[]>();

    for (const route of routes) {
      const { id, resume } = route.options;
      if (resume) this.#ledgers.set(route, new Ledger({ checkpoints: options.checkpoints!(id), logger, clock }));
      const finalizers = groups.find(group => group.sharers.routes.includes(route));
      const dispatcher = new Dispatcher(route, ended, this.#ledgers.get(route), finalizers);
      this.#dispatchers.set(route, dispatcher);
      const cohort = together.includes(route.groupKind) ? route.groupKind : route;
      const waits = cohort !== route || resume || route.hasRelations || route.feed.namespaces || takingOver;
      if (waits) cohorts.set(cohort, [...(cohorts.get(cohort) ?? []), route]);
      else this.#begin([route]);
      // Following now keeps the routes in their declared order, however long each takes to load.
      this.#follow(route.feed, change => this.#begun.has(route) && dispatcher.changed(change));
    }

    const beginnings = new Map<DeclaredRoute, Promise<void>>();
    for (const cohort of cohorts.values()) {
      const beginning = this.#after(
        cohort.map(route => this.#load(route)),
        () => this.#begin(cohort),
      );
      for (const route of cohort) beginnings.set(route, beginning);
    }
    // After the routes, so that a change is queued for their handlers before it is queued for their finalizers.
    for (const group of groups) {
      const { feed, routes } = group.sharers;
      this.#follow(feed, change => this.#begun.has(group) && group.changed(change));
      for (const route of routes) {
        const moved = (change: EntryChange<Stored>): unknown => this.#begun.has(group) && group.moved(route, change);
        ended.addEventListener("abort", route.feed.followNamespaces(moved));
      }
      void this.#after([feed.synced(ended), ...routes.map(route => beginnings.get(route))], () => {
        this.#begun.add(group);
        feed.replay(change => group.changed(change));
      });
    }
  }

  /** Off while another replica may be leading, whose progress this one would overwrite. */
  set saving(saving: boolean) {
    this.#saving = saving;
    for (const ledger of this.#ledgers.values()) ledger.paused = !saving;
  }

  /** Resolves once the progress made so far is saved, or at once if it may not be. */
  async flush(): Promise<void> {
    if (this.#saving) await Promise.all([...this.#ledgers.values()].map(ledger => ledger.flush()));
  }

  /** Drops all work. Runs under way are aborted, and hold their keys until they return. */
  end(): void {
    this.#ended.abort();
    for (const ledger of this.#ledgers.values()) ledger.close();
    this.options.surroundings.loop.clear();
  }

  async #load(route: DeclaredRoute): Promise<void> {
    const { signal } = this.#ended;
    const { feed } = route;
    const ledger = this.#ledgers.get(route);
    const warm = feed.pooled.isSynced;
    await Promise.all([route.loaded(signal), ledger?.load(signal)]);
    // A standby's cache can lag behind the last leader's writes and its ledger: an object that it lacks would pass for
    // deleted, and an older version for a change.
    const vanished = ledger?.vanished((name, namespace) => feed.streamed(name, namespace)).length;
    if (this.options.takingOver) await Promise.all(route.feeds.map(each => each.fresh(signal)));
    else if (vanished || (warm && ledger)) await feed.fresh(signal);
  }

  #begin(cohort: readonly DeclaredRoute[]): void {
    for (const route of cohort) this.#dispatchers.get(route)!.replayDeletions();
    for (const route of cohort) {
      const dispatcher = this.#dispatchers.get(route)!;
      this.#begun.add(route);
      route.feed.replay(({ object }) => dispatcher.replay(object));
      for (const { feed, parentsOf, role, kind: related } of route.relatives) {
        const { kind } = kindOf(related);
        this.#follow(feed, change => {
          const parents = [...parentsOf(change)];
          const elsewhere = parents.length > 0 ? feed.elsewhere(change.object.metadata) : undefined;
          for (const parent of parents) dispatcher.relativeChanged(parent, { type: role, kind, change }, elsewhere);
        });
        const unfollow = feed.followInstallation(() => dispatcher.wakeAll());
        this.#ended.signal.addEventListener("abort", unfollow);
      }
    }
  }

  #follow(feed: Pick<PooledFeed<Stored>, "follow">, listener: (change: EntryChange<Stored>) => unknown): void {
    this.#ended.signal.addEventListener("abort", feed.follow(listener));
  }

  async #after(loading: readonly (Promise<unknown> | undefined)[], begin: () => void): Promise<void> {
    try {
      await Promise.all(loading);
      if (!this.#ended.signal.aborted) begin();
    } catch (err) {
      if (!this.#ended.signal.aborted) this.options.surroundings.logger.error({ err }, "A route could not start");
    }
  }
}
