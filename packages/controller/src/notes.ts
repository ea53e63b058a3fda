import type { Entry, EntryChange, Ledger } from "@keelson/watch";
import { isTurnedDown } from "./events/when.js";
import type { Stored } from "./objects.js";
import type { DeclaredRoute } from "./route.js";

/**
 * What happens to one route's objects while their shard moves, as far as their states will not show it afterwards. The
 * old holder may have handled some of it too.
 */
export class Notes {
  /** All by uid. */
  readonly #deleted = new Map<string, Entry<Stored>>();
  readonly #updated = new Set<string>();
  readonly #born = new Set<string>();

  constructor(
    private readonly route: DeclaredRoute,
    private readonly ledger: Ledger | undefined,
  ) {}

  add(change: EntryChange<Stored>): void {
    const { type, object, previous } = change;
    const { route } = this;
    const { uid } = object.metadata;
    if (!route.passes(object)) return;
    if (type === "MODIFIED" && route.handles(type) && !route.handles("ADDED") && !isTurnedDown(route, change))
      this.#updated.add(uid);
    // A ledger knows what became of the objects that matched before, so only newcomers' deletions need a note.
    const isNew = type === "ADDED" || (type === "MODIFIED" && previous && !route.passes(previous));
    if (isNew && this.ledger) this.#born.add(uid);
    if (type === "DELETED" && route.handles(type) && (!this.ledger || this.#born.has(uid)))
      this.#deleted.set(uid, object);
  }

  /** Those that the ledger will not find by itself. */
  deletions(): Entry<Stored>[] {
    return [...this.#deleted.values()].filter(({ metadata }) => !this.ledger?.get(metadata.uid));
  }

  wasUpdated(uid: string): boolean {
    return this.#updated.has(uid);
  }
}
