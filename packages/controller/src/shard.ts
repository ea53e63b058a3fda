import { setMaxListeners } from "node:events";
import type { EntryChange, Ledger, Metadata } from "@keelson/watch";
import type { Backlog } from "./events/backlog.js";
import { Dispatcher } from "./events/dispatcher.js";
import { Finalizers, type Sharers } from "./finalizers/finalizers.js";
import { Notes } from "./notes.js";
import type { Stored } from "./objects.js";
import type { DeclaredRoute } from "./route.js";

/** What a route's shards have in common. */
export interface Books {
  readonly backlog: Backlog;
  readonly ledger: Ledger | undefined;
}

/** All that a replica knows of its work on one shard, so that dropping this leaves nothing behind. */
export class Shard {
  readonly #ended = new AbortController();
  readonly #dispatchers = new Map<DeclaredRoute, Dispatcher>();
  readonly #finalizers = new Map<Sharers, Finalizers>();
  readonly #begun = new Set<DeclaredRoute | Sharers>();
  /** As they were known when each route began. */
  readonly #bygones = new Map<DeclaredRoute, (state: Metadata) => boolean>();
  /** While the shard is on its way here, or away. */
  #notes = new Map<DeclaredRoute, Notes>();

  /** It takes over the notes of its `predecessor`. */
  constructor(
    private readonly books: ReadonlyMap<DeclaredRoute, Books>,
    sharers: readonly Sharers[],
    predecessor?: Shard,
  ) {
    const { signal } = this.#ended;
    setMaxListeners(0, signal);
    for (const each of sharers) {
      this.#finalizers.set(each, new Finalizers(each, signal, route => this.#dispatchers.get(route)!));
    }
    for (const [route, { backlog, ledger }] of books) {
      const finalizers = [...this.#finalizers.values()].find(group => group.sharers.routes.includes(route));
      this.#dispatchers.set(route, new Dispatcher(route, signal, backlog, ledger, finalizers));
    }
    if (predecessor) this.#notes = predecessor.#notes;
    else this.takeNotes();
  }

  takeNotes(): void {
    for (const [route, { ledger }] of this.books)
      if (route.takesNotes) this.#notes.set(route, new Notes(route, ledger));
  }

  /** Undefined until the route has begun. */
  dispatcherOf(route: DeclaredRoute): Dispatcher | undefined {
    return this.#begun.has(route) ? this.#dispatchers.get(route) : undefined;
  }

  finalizersOf(sharers: Sharers): Finalizers | undefined {
    return this.#begun.has(sharers) ? this.#finalizers.get(sharers) : undefined;
  }

  changed(route: DeclaredRoute, change: EntryChange<Stored>): void {
    this.#notes.get(route)?.add(change);
    // Another replica may have handled such a state, and written to it. As in the notes, only its deletion counts.
    if (change.type === "DELETED" || !this.#bygones.get(route)?.(change.object.metadata))
      this.dispatcherOf(route)?.changed(change);
  }

  /** Gives the route's notes, and takes no more. */
  begin(route: DeclaredRoute): Notes | undefined {
    const notes = this.#notes.get(route);
    this.#notes.delete(route);
    this.#begun.add(route);
    this.#bygones.set(route, route.feed.pooled.bygones());
    return notes;
  }

  beginFinalizing(sharers: Sharers): void {
    this.#begun.add(sharers);
  }

  /** Resolves once what its runs have left behind is written, such as the status that shows a failure. */
  settled(): Promise<unknown> {
    return Promise.all([...this.#dispatchers.values()].map(dispatcher => dispatcher.gatesOpen()));
  }

  end(): void {
    this.#ended.abort();
  }
}
