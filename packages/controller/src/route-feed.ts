import { a } from "@keelson/client";
import type { Entry, EntryChange, FeedOptions, Metadata, PooledFeed, WatchPool } from "@keelson/watch";
import type { Stored } from "./objects.js";
import type { Route } from "./types.js";

type Listener = (change: EntryChange<Stored>) => unknown;

/**
 * A route's objects: the pool's feed, less what only a route's scope can exclude. An object that enters or leaves is
 * ADDED or DELETED as ever, also when it is its namespace that has changed.
 */
export class RouteFeed {
  readonly pooled: PooledFeed<Stored>;
  /** The Namespaces that have the scope's `namespaceLabels`. Undefined if it has none. */
  readonly namespaces: PooledFeed<Stored> | undefined;
  readonly #withoutLabels: readonly string[];

  constructor(pool: WatchPool, { kind, scope = {} }: Route<Stored>, wants: NonNullable<FeedOptions["wants"]>) {
    const { withoutLabels = [], namespaceLabels: labels = {} } = scope;
    this.#withoutLabels = withoutLabels;
    // What is in other namespaces is kept too, since no event would bring it again when its namespace is labelled.
    this.pooled = pool.feed(kind, scope, { wants: metadata => this.#isUnlabelled(metadata) && wants(metadata) });
    if (Object.keys(labels).length > 0) {
      this.namespaces = pool.feed(a.Namespace, { labels }, { metadataOnly: true }) as PooledFeed<Stored>;
    }
  }

  selects(metadata: Metadata): boolean {
    return this.pooled.selects(metadata) && this.#admits(metadata);
  }

  get(name: string, namespace?: string): Entry<Stored> | undefined {
    const entry = this.pooled.get(name, namespace);
    return entry && this.#admits(entry.metadata, "get") ? entry : undefined;
  }

  streamed(name: string, namespace?: string): Entry<Stored> | undefined {
    const entry = this.pooled.streamed(name, namespace);
    return entry && this.#admits(entry.metadata) ? entry : undefined;
  }

  *entries(): Generator<Entry<Stored>> {
    for (const entry of this.pooled.entries()) if (this.#admits(entry.metadata, "get")) yield entry;
  }

  async fresh(signal: AbortSignal): Promise<void> {
    await Promise.all([this.pooled.fresh(signal), this.namespaces?.fresh(signal)]);
  }

  replay(listener: Listener): void {
    this.pooled.replay(change => this.#admits(change.object.metadata) && listener(change));
  }

  follow(listener: Listener): () => void {
    const stops = [
      this.pooled.follow(change => {
        const narrowed = this.#narrow(change);
        return narrowed && listener(narrowed);
      }),
      this.followNamespaces(listener),
    ];
    return () => stops.forEach(stop => stop());
  }

  /** Only the objects that enter or leave with their namespace. Those of the first list come by `replay`. */
  followNamespaces(listener: Listener): () => void {
    const stop = this.namespaces?.follow(({ type, object: { metadata: namespace }, initial }) => {
      if (type === "MODIFIED" || initial) return;
      this.pooled.replay(({ object }) => {
        if (object.metadata.namespace !== namespace.name || !this.#isUnlabelled(object.metadata)) return;
        listener({ type, object, previous: type === "DELETED" ? object : undefined, initial: false });
      });
    });
    return stop ?? (() => {});
  }

  #narrow(change: EntryChange<Stored>): EntryChange<Stored> | undefined {
    const { type, object, previous } = change;
    const isIn = this.#admits(object.metadata);
    if (previous && this.#admits(previous.metadata)) {
      return isIn ? change : { ...change, type: "DELETED", object: previous.at(object.metadata.resourceVersion) };
    }
    if (!isIn || type === "DELETED") return undefined;
    return previous ? { ...change, type: "ADDED", previous: undefined } : change;
  }

  /** `get` goes by the newest that is known of the namespace, such as a run's own write to it. */
  #admits(metadata: Metadata, known: "streamed" | "get" = "streamed"): boolean {
    if (this.namespaces && !(metadata.namespace && this.namespaces[known](metadata.namespace))) return false;
    return this.#isUnlabelled(metadata);
  }

  #isUnlabelled({ labels = {} }: Metadata): boolean {
    return !this.#withoutLabels.some(key => Object.hasOwn(labels, key));
  }
}
