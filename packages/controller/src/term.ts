import { setMaxListeners } from "node:events";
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
  readonly #ledgers: Ledger[] = [];
  readonly #unsubscribes: (() => void)[] = [];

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
    const begun = new Map<Declared, Promise<void>>();
    for (const declared of caches.routes) {
      const ledger = this.#ledgerFor(declared);
      const finalizers = groups.find(({ sharers }) => sharers.routes.includes(declared))?.group;
      const binding = new Binding(declared, { engine, term, ledger, finalizers, watchCalls: this.watchCalls });
      this.#bindings.set(declared, binding);
      if (!ledger && !declared.hasRelations) this.#subscribe(declared.feed, change => binding.changed(change), true);
      else begun.set(declared, this.#beginWhenLoaded(binding, ledger));
    }
    // After the routes, so that a change is queued for their handlers before it is queued for their finalizers.
    for (const { sharers, group } of groups) {
      this.#subscribe(sharers.feed, change => group.changed(change));
      const loaded = Promise.all([sharers.feed.synced(term), ...sharers.routes.map(declared => begun.get(declared))]);
      this.#unlessEnded(loaded.then(() => term.aborted || group.begin()));
    }
    for (const beginning of begun.values()) this.#unlessEnded(beginning);
  }

  /** Resolves once the progress made so far is saved. */
  async flush(): Promise<void> {
    await Promise.all(this.#ledgers.map(ledger => ledger.flush()));
  }

  /** Drops all work. Running calls are aborted, and hold their keys until they return. */
  end(): void {
    this.#ended.abort();
    this.watchCalls.paused = true;
    for (const unsubscribe of this.#unsubscribes) unsubscribe();
    for (const binding of this.#bindings.values()) binding.close();
    for (const ledger of this.#ledgers) ledger.close();
    for (const queue of this.options.engine.queues) {
      queue.clear();
      queue.interrupt();
    }
  }

  #ledgerFor({ route }: Declared): Ledger | undefined {
    if (!route.resume) return undefined;
    const { logger, clock } = this.options.engine;
    const ledger = new Ledger({ checkpoints: this.options.checkpoints!(route.id), logger, clock });
    this.#ledgers.push(ledger);
    return ledger;
  }

  async #beginWhenLoaded(binding: Binding, ledger: Ledger | undefined): Promise<void> {
    const { declared } = binding;
    const { engine, caches } = this.options;
    const { signal } = this.#ended;
    let begun = false;
    // Subscribing now keeps the routes in their declared order, however long each takes to load.
    this.#subscribe(declared.feed, change => begun && binding.changed(change));
    const [{ apiVersion, kind }] = await Promise.all([caches.loaded(declared, signal), ledger?.load(signal)]);
    // A standby's cache can lag behind the last leader's ledger, and an object that it lacks would pass for deleted.
    const missing = ledger?.vanished((name, namespace) => declared.feed.peek(name, namespace));
    if (missing?.length) await declared.feed.fresh(signal);
    signal.throwIfAborted();
    begun = true;
    binding.replay({ apiVersion, kind });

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
