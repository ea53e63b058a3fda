import { setMaxListeners } from "node:events";
import type { Entry, EntryChange, Ledger } from "@keelson/watch";
import type { Backlog } from "./events/backlog.js";
import { Dispatcher } from "./events/dispatcher.js";
import { Finalizers, type Sharers } from "./finalizers/finalizers.js";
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
  /** By route and uid, the changes before the beginning that the objects' states will not show. */
  readonly #notes = new Map<DeclaredRoute, { deleted: Map<string, Entry<Stored>>; updated: Set<string> }>();

  constructor(books: ReadonlyMap<DeclaredRoute, Books>, sharers: readonly Sharers[]) {
    const { signal } = this.#ended;
    setMaxListeners(0, signal);
    for (const each of sharers) {
      this.#finalizers.set(each, new Finalizers(each, signal, route => this.#dispatchers.get(route)!));
    }
    for (const [route, { backlog, ledger }] of books) {
      const finalizers = [...this.#finalizers.values()].find(group => group.sharers.routes.includes(route));
      this.#dispatchers.set(route, new Dispatcher(route, signal, backlog, ledger, finalizers));
      if (route.takesNotes) this.#notes.set(route, { deleted: new Map(), updated: new Set() });
    }
  }

  /** Undefined until the route has begun. */
  dispatcherOf(route: DeclaredRoute): Dispatcher | undefined {
    return this.#begun.has(route) ? this.#dispatchers.get(route) : undefined;
  }

  finalizersOf(sharers: Sharers): Finalizers | undefined {
    return this.#begun.has(sharers) ? this.#finalizers.get(sharers) : undefined;
  }

  changed(route: DeclaredRoute, change: EntryChange<Stored>): void {
    if (this.#begun.has(route)) return this.#dispatchers.get(route)!.changed(change);
    const notes = this.#notes.get(route);
    const { type, object } = change;
    if (!notes || type === "ADDED" || !route.handles(type) || !route.passes(object)) return;
    if (type === "DELETED") notes.deleted.set(object.metadata.uid, object);
    else if (!route.handles("ADDED")) notes.updated.add(object.metadata.uid);
  }

  /** Delivers the deletions that were noted. */
  begin(part: DeclaredRoute | Sharers): void {
    this.#begun.add(part);
    const deleted = this.#notes.get(part as DeclaredRoute)?.deleted;
    for (const object of deleted?.values() ?? []) this.#dispatchers.get(part as DeclaredRoute)!.replayDeletion(object);
    deleted?.clear();
  }

  /** Delivers an object that was there at the beginning. */
  replay(route: DeclaredRoute, object: Entry<Stored>): void {
    const wasUpdated = this.#notes.get(route)?.updated.delete(object.metadata.uid);
    this.#dispatchers.get(route)!.replay(object, wasUpdated ? "MODIFIED" : "ADDED");
  }

  end(): void {
    this.#ended.abort();
  }
}
