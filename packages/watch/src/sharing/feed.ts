import { retry, type Clock, type ObjectRef, type Resource } from "@keelson/client";
import { copiesOf, NotSyncedError } from "../cache/copies.js";
import { Entry, type Detail } from "../cache/entry.js";
import { UnorderedError } from "../cache/freshness.js";
import { Reader } from "../cache/reader.js";
import { isBefore, type Metadata } from "../objects.js";
import { patienceMs } from "../stream/hedge.js";
import type { Cache, FreshOptions, Indexes, Listener } from "../types.js";
import { fillerOf, type Watcher } from "../watcher.js";
import type { SharedKind } from "./shared-kind.js";
import { selectorOf, sharedSelectors, type Scope } from "./scope.js";

/** One scope of one kind, as if it had a watch of its own. */
export interface Feed<T> {
  /** Resolves once all of the scope's namespaces have loaded. Rejects on abort, or if the pool stops first. */
  synced(signal?: AbortSignal): Promise<void>;
  readonly isSynced: boolean;
  /** Where the kind was last found to be served. It is known once the feed has synced. */
  readonly resource: Resource | undefined;
  /**
   * Afterwards a synced feed holds every object that existed throughout the call. It waits out outages, and rejects on
   * abort or if the pool stops. Where versions are not ordered, as in some aggregated APIs, it confirms nothing.
   */
  fresh(signal?: AbortSignal): Promise<void>;
  /**
   * As with a selector on the server, entering the scope is ADDED, and leaving it is DELETED, with the previous content
   * at the new version. For one event, the listeners of all feeds run in the order of their subscription.
   */
  subscribe(listener: Listener<T>, options?: { replay?: boolean }): () => void;
  /** The object as listeners were last told of it. They share it, so never edit it. Until `isSynced`, it may be missing. */
  peek(name: string, namespace?: string): T | undefined;
  peekAll(): Iterable<T>;
}

export interface FeedOptions {
  /** Its objects have only their metadata. If that goes for all feeds of a kind, the server sends no more. */
  metadataOnly?: boolean;
  /** While the kind is not installed, the feed counts as synced, and its watchers wait for nothing. Implies `emptyWhileAbsent`. */
  optional?: boolean;
  /**
   * While the kind answers 404, reads find nothing, rather than what was last known. The objects may yet exist, so
   * listeners hear of no deletion, and `peek` still has them.
   */
  emptyWhileAbsent?: boolean;
  /** Which of the scope's objects it needs the content of. Of the others it may get only their names, labels and owners. */
  wants?(metadata: Metadata): boolean;
}

/** A feed as a module's code gets it. */
export interface View<T> {
  readonly cache: Cache<T>;
  fresh(options?: FreshOptions): Promise<void>;
}

export class PooledFeed<T> extends Reader<T> implements Feed<T> {
  /** Those that cover its scope. None before the pool starts. */
  watchers: readonly Watcher<T>[] = [];
  #loaded = false;
  #absent = false;
  readonly #onListed = new Set<() => void>();
  #selects: (metadata: Metadata) => boolean;

  constructor(
    private readonly kind: SharedKind<T>,
    public scope: Scope,
    readonly options: FeedOptions,
    private readonly clock: Clock | undefined,
  ) {
    super(kind.cache, metadata => this.#selects(metadata), options.metadataOnly);
    this.#selects = selectorOf(scope);
  }

  /** Once true, it stays so while its watchers are replaced, since the cache stays. */
  get isSynced(): boolean {
    return (this.#loaded ||= (this.#absent && this.options.optional) || this.#isListed);
  }

  /** It reads as empty, because its kind has answered 404 and has not been listed since. See `emptyWhileAbsent`. */
  get isAbsent(): boolean {
    return this.#absent;
  }

  /** The cache keeps the objects of a kind that went while the watch was down, and an absent feed must not show them. */
  override get(name: string, namespace?: string): Entry<T> | undefined {
    return this.#absent ? undefined : super.get(name, namespace);
  }

  /** Indexes read through this too. */
  override entries(keys?: Iterable<string>): Generator<Entry<T>> {
    return super.entries(this.#absent ? [] : keys);
  }

  override get size(): number {
    return this.#absent ? 0 : super.size;
  }

  /** Tells a listener whenever one of its watchers has listed, or has found the kind absent. Returns the way to stop. */
  followLists(listener: () => void): () => void {
    this.#onListed.add(listener);
    return () => void this.#onListed.delete(listener);
  }

  /** Tells a listener whenever `isAbsent` changes. Returns the way to stop. */
  followInstallation(listener: () => void): () => void {
    let was = this.#absent;
    return this.followLists(() => {
      if (was === this.#absent) return;
      was = this.#absent;
      listener();
    });
  }

  /** For its pool, when one of its watchers has listed, or has found the kind absent. */
  review(): void {
    const missed = this.watchers.some(watcher => watcher[fillerOf].stream.absences > 0);
    const { optional, emptyWhileAbsent } = this.options;
    this.#absent = Boolean(optional || emptyWhileAbsent) && (missed || (this.#absent && !this.#isListed));
    this.#loaded = this.isSynced;
    for (const listener of this.#onListed) listener();
  }

  get resource(): Resource | undefined {
    return this.kind.resource;
  }

  async synced(signal?: AbortSignal): Promise<void> {
    while (!this.isSynced) await this.kind.moved(signal);
  }

  /** Drops the scope's namespaces. The feed has to sync again. */
  widen(): void {
    if (!this.scope.namespaces?.length) return;
    this.#selects = selectorOf((this.scope = { ...this.scope, namespaces: undefined }));
    this.kind.open();
    this.#loaded = false;
  }

  /** Stands for an object of which nothing else is known. The feed must have synced. */
  identityOf({ uid, name, namespace }: ObjectRef & { uid: string }): Entry<T> {
    return new Entry({ uid, name, namespace } as Metadata, this.resource!);
  }

  detailOf(metadata: Metadata): Detail {
    if (!this.selects(metadata) || this.options.wants?.(metadata) === false) return "identity";
    return this.metadataOnly ? "metadata" : "whole";
  }

  peek(name: string, namespace?: string): T | undefined {
    const entry = this.streamed(name, namespace);
    return entry && this.shared(entry);
  }

  *peekAll(): Generator<T> {
    for (const entry of this.cache.streamed.values()) if (this.selects(entry.metadata)) yield this.shared(entry);
  }

  async fresh(signal?: AbortSignal): Promise<void> {
    const attempt = async (): Promise<void> => {
      if (this.#absent) await Promise.all(this.watchers.map(each => each[fillerOf].stream.lookAgain(signal)));
      if (this.#absent) return;
      await this.#confirm({ signal, timeoutMs: patienceMs }).catch((error: Error) => {
        if (!(error?.cause instanceof UnorderedError)) throw error;
      });
    };
    await retry(attempt, { firstMs: 250, maxMs: 5000, when: () => !this.kind.stopped, signal, clock: this.clock });
  }

  /** Gives a test for the states that a late watch has yet to bring, and that are known by now to have come and gone. */
  bygones(): (state: Metadata) => boolean {
    const tests = this.watchers.map(({ [fillerOf]: { partition } }) => {
      const { position, epoch } = partition;
      const upTo = this.reached(partition, []);
      return (state: Metadata): boolean =>
        epoch === partition.epoch &&
        partition.covers(state) &&
        isBefore(position, state.resourceVersion) &&
        !isBefore(upTo, state.resourceVersion);
    });
    return state => tests.some(test => test(state));
  }

  /** Waits for the feeds of the kind's other versions, which have watches of their own, to have this change too. */
  elsewhere({ name, namespace, resourceVersion }: Metadata): Promise<unknown> | undefined {
    if (this.kind.otherVersions.length === 0) return undefined;
    const waits = this.kind.otherVersions.flatMap(other => other.catchUp({ name, namespace }, resourceVersion) ?? []);
    return waits.length > 0 ? Promise.all(waits) : undefined;
  }

  view(indexes?: Indexes<T>): View<T> {
    const [namespace] = this.scope.namespaces ?? [];
    const checkLoaded = (): void => {
      if (this.isSynced) return;
      const cause = this.watchers.map(({ state }) => state.lastError).find(Boolean);
      throw new NotSyncedError(
        `The cache of ${this.kind.name} has not loaded yet${cause ? `: ${cause.message}` : ""}`,
        { cause },
      );
    };
    return {
      cache: copiesOf(this, { namespace, indexes }, checkLoaded),
      fresh: given => {
        const options = { ...given, namespace: given?.namespace ?? namespace };
        // Only a whole list ends an absence, and until then the object would read as missing.
        if (this.#absent) delete options.name;
        return this.#confirm(options);
      },
    };
  }

  get #isListed(): boolean {
    return this.watchers.length > 0 && this.watchers.every(({ state }) => state.synced);
  }

  /** It lists the feed's own scope, however much more its watchers follow. */
  async #confirm(options: FreshOptions): Promise<void> {
    const { watchers, scope } = this;
    if (watchers.length === 0)
      throw new Error(`The cache of ${this.kind.name} cannot be made fresh, because its watcher is not running`);
    const narrowed = {
      ...sharedSelectors([scope]),
      ...(scope.namespaces?.length === 1 && { namespace: scope.namespaces[0] }),
    };
    try {
      await Promise.all(watchers.map(watcher => watcher[fillerOf].fresh(this, options, narrowed)));
    } catch (error) {
      if (watchers === this.watchers) throw error;
      await this.#confirm(options);
    }
  }
}
