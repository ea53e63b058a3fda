import { kindOf, type KindRef } from "@keelson/client";
import type { Queue } from "@keelson/queue";
import { matcherFor, type Feed, type Phase, type WatchPool } from "@keelson/watch";
import { Contexts } from "./context/contexts.js";
import type { Engine, Work } from "./engine.js";
import { nameOf, type Stored } from "./objects.js";
import type { QueueBy, ReconcileRoute, Related } from "./types.js";

export interface Owned {
  kind: KindRef<unknown>;
  feed: Feed<Stored>;
}

/** A route with its feeds: the part of it that outlasts a change of leader. */
export class Declared {
  readonly kind: string;
  /** Without the version, since an object is the same object in all of them. */
  readonly groupKind: string;
  readonly queue: Queue<Work>;
  readonly feed: Feed<Stored>;
  readonly related: readonly { feed: Feed<Stored>; source: Related<Stored> }[];
  /** Whether the object is within the parts of the scope that it can never leave. */
  readonly covers: (object: Stored) => boolean;
  owned: readonly Owned[];
  readonly #inScope: (object: Stored) => boolean;
  #contexts: Contexts<Stored> | undefined;

  constructor(
    readonly action: "watch" | "reconcile",
    readonly route: ReconcileRoute<Stored>,
    /** Unique in its controller. */
    readonly index: number,
    pool: WatchPool,
    private readonly engine: Engine,
  ) {
    const { group, kind } = kindOf(route.kind);
    this.kind = kind;
    this.groupKind = `${kind}.${group}`;
    this.queue = engine.orderedQueue(this.groupKind);
    this.feed = pool.feed(route.kind, route.scope);
    this.#inScope = matcherFor(route.scope ?? {});
    this.covers = matcherFor({ ...route.scope, labels: {} });
    this.owned = this.childFeeds(pool, route.scope?.namespaces);
    this.related = (route.watches ?? []).map(source => ({
      source,
      feed: pool.feed(source.kind as KindRef<Stored>, source.scope),
    }));
  }

  get hasRelations(): boolean {
    return this.owned.length + this.related.length > 0;
  }

  /** Made at the first call, when `owned` is final. */
  get contexts(): Contexts<Stored> {
    if (this.#contexts) return this.#contexts;
    const { client, logger, clock, recorder: events } = this.engine;
    const { id: routeId, kind } = this.route;
    const contexts = new Contexts({ client, routeId, kind, owned: this.owned, events, logger, clock });
    this.feed.subscribe(({ type, object }) => {
      if (type === "DELETED") contexts.forget(object.metadata.uid);
    });
    return (this.#contexts = contexts);
  }

  childFeeds(pool: WatchPool, namespaces?: readonly string[]): Owned[] {
    return (this.route.owns ?? []).map(kind => ({ kind, feed: pool.feed(kind as KindRef<Stored>, { namespaces }) }));
  }

  handles(phase: Phase): boolean {
    return this.route.phases?.includes(phase) ?? true;
  }

  /** Undefined when the filter throws: nothing is delivered, and nothing is concluded either. */
  passes(object: Stored): boolean | undefined {
    try {
      return !this.route.filter || Boolean(this.route.filter(object));
    } catch (err) {
      this.engine.logger.error({ err, ...this.describe(object) }, "A filter threw, so the change is skipped");
      return undefined;
    }
  }

  /** Scope and filter together, for an object from a wider feed. */
  matches(object: Stored): boolean | undefined {
    return this.#inScope(object) && this.passes(object);
  }

  queueKey(object: Stored, by: QueueBy): string {
    switch (by) {
      case "kindNsName":
        return `${this.groupKind}/${nameOf(object)}`;
      case "kindNs":
        return `${this.groupKind}/${object.metadata.namespace ?? ""}`;
      case "kind":
        return this.groupKind;
      case "global":
        return "";
    }
  }

  /** Log fields. They identify the object and hold none of its content. */
  describe({ metadata }: Stored): object {
    return { route: this.route.name, kind: this.kind, namespace: metadata.namespace, name: metadata.name };
  }
}
