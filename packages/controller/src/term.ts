import { setMaxListeners } from "node:events";
import type { Resource } from "@keelson/client";
import { Ledger, type Change, type Checkpoints, type Feed } from "@keelson/watch";
import { Binding } from "./binding.js";
import type { Caches } from "./caches.js";
import type { Declared } from "./declared.js";
import { WatchCalls } from "./delivery/watch-calls.js";
import type { Engine } from "./engine.js";
import { FinalizerGroup } from "./finalizers/group.js";
import type { Stored } from "./objects.js";
import { controllersOf, parentsOf } from "./reconcile/relations.js";

export interface TermOptions {
  engine: Engine;
  caches: Caches;
  checkpoints: ((id: string) => Checkpoints) | undefined;
}

/** Everything that a new process would not have: the routes' work, from one activation until it is dropped. */
export class Term {
  readonly watchCalls: WatchCalls;
  readonly #ended = new AbortController();
  readonly #bindings = new Map<Declared, Binding>();
  readonly #begun = new Set<Binding>();
  readonly #ledgers = new Map<Declared, Ledger>();
  readonly #unsubscribes: (() => void)[] = [];
  #saving = true;

  constructor(private readonly options: TermOptions) {
    const { engine, caches } = options;
    const term = this.#ended.signal;
    setMaxListeners(0, term);
    this.watchCalls = new WatchCalls(engine);

    const groups = caches.sharers.map(sharers => ({
      sharers,
      group: new FinalizerGroup(sharers, engine, term, (declared, object, call) =>
        this.#bindings.get(declared)!.cleanUp(object, call),
      ),
    }));
    // A deletion found at start must come before any route's call for a namesake, so such a kind's routes start as one.
    const together = new Set(
      caches.routes.flatMap(declared =>
        declared.route.resume && declared.handles("DELETED") ? declared.groupKind : [],
      ),
    );
    const cohorts = new Map<string | Declared, Binding[]>();
    for (const declared of caches.routes) {
      const ledger = this.#ledgerFor(declared);
      const finalizers = groups.find(({ sharers }) => sharers.routes.includes(declared))?.group;
      const binding = new Binding(declared, { engine, term, ledger, finalizers, watchCalls: this.watchCalls });
      this.#bindings.set(declared, binding);
      const cohort = together.has(declared.groupKind) ? declared.groupKind : declared;
      const waits = cohort !== declared || ledger !== undefined || declared.hasRelations;
      if (waits) cohorts.set(cohort, [...(cohorts.get(cohort) ?? []), binding]);
      else this.#begun.add(binding);
      // Subscribing now keeps the routes in their declared order, however long each takes to load.
      this.#subscribe(declared.feed, change => this.#begun.has(binding) && binding.changed(change), !waits);
    }
    const begun = new Map<Declared, Promise<void>>();
    for (const cohort of cohorts.values()) {
      const beginning = this.#beginWhenLoaded(cohort);
      this.#unlessEnded(beginning);
      for (const { declared } of cohort) begun.set(declared, beginning);
    }
    // After the routes, so that a change is queued for their handlers before it is queued for their finalizers.
    for (const { sharers, group } of groups) {
      this.#subscribe(sharers.feed, change => group.changed(change));
      const loaded = Promise.all([sharers.feed.synced(term), ...sharers.routes.map(declared => begun.get(declared))]);
      this.#unlessEnded(loaded.then(() => term.aborted || group.begin()));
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

  /** Drops all work. Running calls are aborted, and hold their keys until they return. */
  end(): void {
    this.#ended.abort();
    this.watchCalls.paused = true;
    for (const unsubscribe of this.#unsubscribes) unsubscribe();
    for (const binding of this.#bindings.values()) binding.close();
    for (const ledger of this.#ledgers.values()) ledger.close();
    for (const queue of this.options.engine.queues) {
      queue.clear();
      queue.interrupt();
    }
  }

  #ledgerFor(declared: Declared): Ledger | undefined {
    const { route } = declared;
    if (!route.resume) return undefined;
    const { logger, clock } = this.options.engine;
    const ledger = new Ledger({ checkpoints: this.options.checkpoints!(route.id), logger, clock });
    this.#ledgers.set(declared, ledger);
    return ledger;
  }

  async #beginWhenLoaded(cohort: readonly Binding[]): Promise<void> {
    const kinds = await Promise.all(cohort.map(({ declared }) => this.#load(declared)));
    this.#ended.signal.throwIfAborted();
    for (const [index, binding] of cohort.entries()) binding.replayDeletions(kinds[index]!);
    for (const binding of cohort) {
      this.#begun.add(binding);
      binding.replay();
      this.#followRelatives(binding);
    }
  }

  async #load(declared: Declared): Promise<Resource> {
    const { signal } = this.#ended;
    const { feed } = declared;
    const ledger = this.#ledgers.get(declared);
    const warm = feed.isSynced;
    const [resource] = await Promise.all([this.options.caches.loaded(declared, signal), ledger?.load(signal)]);
    // A standby's cache can lag behind the last leader's ledger: an object that it lacks would pass for deleted, and an
    // older version for a change.
    if (ledger && (warm || ledger.vanished((name, namespace) => feed.peek(name, namespace)).length > 0)) {
      await feed.fresh(signal);
    }
    return resource;
  }

  #followRelatives(binding: Binding): void {
    const { declared } = binding;
    const { engine } = this.options;
    for (const { feed } of declared.owned) {
      this.#subscribe(feed, change => {
        for (const parent of controllersOf(declared, change)) binding.relativeChanged(parent, change);
      });
    }
    for (const { feed, source } of declared.related) {
      this.#subscribe(feed, change => {
        for (const parent of parentsOf(declared, source, change, engine.logger))
          binding.relativeChanged(parent, change);
      });
    }
  }

  #subscribe(feed: Feed<Stored>, listener: (change: Change<Stored>) => void, replay = false): void {
    this.#unsubscribes.push(feed.subscribe(listener, { replay }));
  }

  #unlessEnded(starting: Promise<unknown>): void {
    starting.catch((err: unknown) => {
      if (!this.#ended.signal.aborted) this.options.engine.logger.error({ err }, "A route could not start");
    });
  }
}
