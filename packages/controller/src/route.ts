import { atOnce, kindOf, type Client, type Clock, type Logger, type ObjectRef } from "@keelson/client";
import { matcherFor, type Author, type Entry, type EntryChange, type Metadata } from "@keelson/watch";
import type { OwnWrite, Phase, PooledFeed, WatchPool } from "@keelson/watch";
import { Contexts } from "./context/contexts.js";
import type { EventRecorder } from "./context/events.js";
import { hasFailed, type RunAuthor } from "./context/run.js";
import { relativesOf, type Relative } from "./events/relations.js";
import type { Loop, Task } from "./loop/loop.js";
import type { Stored } from "./objects.js";
import type { Ownership } from "./ownership/ownership.js";
import type { Announcer } from "./announcer.js";
import { RouteFeed } from "./route-feed.js";
import type { RouteTask } from "./task.js";
import type { ControllerOptions, QueueBy, ReconcileRoute } from "./types.js";

/** What a controller's routes share. It outlasts a change of leader, so runs never overlap one. */
export interface Surroundings {
  client: Client;
  pool: WatchPool;
  loop: Loop<RouteTask>;
  ownership: Ownership;
  recorder: EventRecorder;
  announcer: Announcer;
  logger: Logger;
  clock: Clock;
  queueBy: QueueBy;
  backlog: number;
  redact: ControllerOptions["redact"];
  holdMs: ControllerOptions["holdMs"];
}

/** An entry, or an object in the same shape. */
export type Candidate = Pick<Entry<Stored>, "metadata" | "copy" | "detail">;

let routesSoFar = 0;

/** A route with its feeds, which stay warm whether or not this replica leads. */
export class DeclaredRoute {
  /** Unique in the process, since controllers can share a pool. */
  readonly serial = String(routesSoFar++);
  readonly group: string;
  readonly kind: string;
  /** Without the version, since an object is the same object in all of them. */
  readonly groupKind: string;
  readonly feed: RouteFeed;
  readonly relatives: readonly Relative[];
  readonly limits: Task["limits"];
  /** Whether the object is within the parts of the scope that it can never leave. */
  readonly covers: (object: Candidate) => boolean;
  /** With a finalizer, the feed that also has the objects that have left the scope. */
  finalizersFeed: PooledFeed<Stored> | undefined;
  #contexts: Contexts<Stored> | undefined;

  constructor(
    readonly action: "watch" | "reconcile",
    readonly options: ReconcileRoute<Stored>,
    readonly surroundings: Surroundings,
  ) {
    const { pool } = surroundings;
    const { scope } = options;
    const { group, kind } = kindOf(options.kind);
    this.group = group ?? "";
    this.kind = kind;
    this.groupKind = `${kind}.${group}`;
    this.covers = matcherFor({ ...scope, labels: {} });
    this.feed = new RouteFeed(pool, options, metadata => this.keeps(metadata) && this.#filter(metadata) !== false);
    this.relatives = relativesOf(this);
    const { timeoutMs, backoff: { firstMs, maxMs = Math.max(firstMs ?? 0, 60_000) } = {}, concurrency } = options;
    const workers = concurrency === undefined ? undefined : { name: this.serial, concurrency };
    this.limits = { timeoutMs, firstRetryMs: firstMs, maxRetryMs: maxMs, workers };
  }

  get hasRelations(): boolean {
    return this.relatives.length > 0;
  }

  /** Whether it notes changes while a shard moves. Otherwise the objects' states show all that it would miss. */
  get takesNotes(): boolean {
    const { stages } = this.surroundings.ownership;
    return Boolean(stages) && (this.handles("DELETED") || !this.handles("ADDED"));
  }

  get feeds(): PooledFeed<Stored>[] {
    const { pooled, namespaces } = this.feed;
    return [pooled, ...(namespaces ? [namespaces] : []), ...this.relatives.map(({ feed }) => feed)];
  }

  /** Made at first use, since most routes never need them. */
  get contexts(): Contexts<Stored> {
    if (this.#contexts) return this.#contexts;
    const { client, logger, clock, recorder: events } = this.surroundings;
    const { id: routeId, kind, adopt } = this.options;
    const contexts = new Contexts({
      client,
      routeId,
      kind,
      owned: this.relatives.filter(({ role }) => role === "child"),
      related: this.relatives.filter(({ role }) => role !== "child"),
      parents: this.feed.pooled,
      adopt,
      events,
      logger,
      clock,
    });
    this.feed.follow(({ type, object }) => type === "DELETED" && contexts.forget(object.metadata.uid));
    return (this.#contexts = contexts);
  }

  async loaded(signal?: AbortSignal): Promise<void> {
    await this.feed.pooled.synced(signal);
    // Only discovery tells that a parent is cluster-scoped, and may have relatives in any namespace.
    const { namespaced } = this.feed.pooled.resource!;
    for (const { feed, nearParent } of this.relatives) if (nearParent && !namespaced) feed.widen();
    await Promise.all(this.feeds.map(feed => feed.synced(signal)));
  }

  shardOf(object: ObjectRef): number {
    return this.surroundings.ownership.shardOf(this.groupKind, object);
  }

  /** Whether the cache should have the content of this object of its kind, and of the object's children. */
  keeps(object: ObjectRef): boolean {
    return this.surroundings.ownership.keeps(this.groupKind, object);
  }

  /** Frees what its contexts remember of parents that are no longer kept. */
  shed(): void {
    if (!this.#contexts) return;
    for (const { metadata } of this.feed.pooled.entries())
      if (!this.keeps(metadata)) this.#contexts.forget(metadata.uid);
  }

  /** The newest state of this very object: a namesake does not count. */
  current({ metadata }: { metadata: Metadata }): Entry<Stored> | undefined {
    const found = this.feed.get(metadata.name, metadata.namespace);
    return found?.metadata.uid === metadata.uid ? found : undefined;
  }

  /** An object that a relative can wake: one in the scope, or one that has left it and may be owed a clean-up. */
  parent(name: string, namespace: string | undefined): Entry<Stored> | undefined {
    return this.feed.streamed(name, namespace) ?? this.finalizersFeed?.streamed(name, namespace);
  }

  /** The parent for which one of this route's runs made the write, if one did. */
  parentBehind({ author }: OwnWrite): Entry<Stored> | undefined {
    if (author.id !== this.serial) return undefined;
    const { name, namespace, subject } = author as RunAuthor;
    const parent = this.parent(name, namespace);
    return parent?.metadata.uid === subject ? parent : undefined;
  }

  handles(phase: Phase): boolean {
    return this.options.phases?.includes(phase) ?? true;
  }

  /** Undefined when a filter throws: nothing is delivered, and nothing is concluded either. */
  passes(object: Candidate): boolean | undefined {
    // The cache keeps no more of an object that the route has turned down already.
    return object.detail === "whole" && this.#filter(object.metadata, object);
  }

  /** Scope and filters together, for an object from a wider feed. */
  matches(object: Candidate): boolean | undefined {
    return this.feed.selects(object.metadata) && this.passes(object);
  }

  /** Whether the author is one of this route's runs for that parent. */
  wrote({ id, subject }: Author, parentUid: string): boolean {
    return id === this.serial && subject === parentUid;
  }

  /**
   * Whether the change is a write that gives this route no reason to run for that parent: one of its own, or one of a failed
   * run that it `failsWith`.
   */
  isSpared(change: EntryChange, parentUid: string, failsWith: (author: RunAuthor) => boolean): boolean {
    const { coalesce, wakeOnStatus } = this.options;
    return (change.writes ?? []).some(write => {
      const author = write.author as RunAuthor;
      const { viaContext, run } = author;
      if (!this.wrote(author, parentUid)) return hasFailed(run) && failsWith(author) && write.made(change);
      const expected =
        change.object.metadata.uid === parentUid
          ? write.part === "status" && (viaContext || coalesce) && (run.finalizing || !wakeOnStatus)
          : // That a child has gone is news, unless a reconcile pruned it. A clean-up may be waiting to hear just that.
            viaContext && (write.part === "deletion" ? !run.finalizing : change.type !== "DELETED");
      // A failed run's writes must not end its backoff.
      return (expected || hasFailed(run)) && write.made(change);
    });
  }

  turnOf({ key, metadata }: Entry): Task["turn"] {
    const { queueBy } = this.surroundings;
    const keys = { kindNsName: key, kindNs: metadata.namespace ?? "", kind: "", global: "" };
    return { workers: queueBy === "global" ? "" : this.groupKind, key: keys[queueBy] };
  }

  laneOf({ key }: Entry): string {
    return this.action === "watch" || this.surroundings.queueBy === "kindNsName"
      ? this.serial
      : `${this.serial}/${key}`;
  }

  /** Log fields. They identify the object and hold none of its content. */
  describe({ name, namespace }: Metadata): object {
    return { route: this.options.name, kind: this.kind, namespace, name };
  }

  #filter(metadata: Metadata, object?: Candidate): boolean | undefined {
    const { options } = this;
    try {
      if (options.filterMetadata && !this.#holds(options.filterMetadata(metadata), metadata)) return false;
      return !object || !options.filter || this.#holds(options.filter(object.copy()), metadata);
    } catch (err) {
      const fields = { err, ...this.describe(metadata) };
      if (object) this.surroundings.logger.error(fields, "A filter threw, so the change is skipped");
      return undefined;
    }
  }

  /** A promise passes, since the route would otherwise lose the objects that it is meant for as well. */
  #holds(verdict: unknown, metadata: Metadata): boolean {
    try {
      return Boolean(atOnce("A filter", verdict));
    } catch (err) {
      this.surroundings.logger.error({ err, ...this.describe(metadata) }, "A filter is ignored");
      return true;
    }
  }
}
