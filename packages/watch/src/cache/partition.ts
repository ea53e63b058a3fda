import { isDeepStrictEqual } from "node:util";
import type { Resource } from "@keelson/client";
import { hasReached, isBefore, keyOf, type Metadata } from "../objects.js";
import type { Item } from "../stream/item.js";
import type { Sink } from "../stream/stream.js";
import type { Phase } from "../types.js";
import type { Ahead, EntryChange, KindCache } from "./cache.js";
import type { Entry } from "./entry.js";
import type { OwnWrite } from "./own-writes.js";

/** The part of a cache that one stream fills: one namespace, or all. It folds lists and events into changes. */
export class Partition<T> implements Sink {
  position: string | undefined;
  /** Rises whenever what was known is distrusted. */
  epoch = 0;
  /** Told after every list, event and bookmark. */
  readonly onMoved = new Set<(changes: readonly EntryChange<T>[]) => void>();
  /** Readers have come to want more, so the next list must look at unchanged objects too. */
  refillsAtNextList = false;
  /** How many of this process's writes have an outcome that the cache is waiting for, or has had no word of since a list. */
  readonly outcomes = { pending: 0, untraced: 0 };
  #heardOf: string | undefined;
  /** No deletion has come after this version. */
  #deletedAt: string | undefined;
  #listedInEpoch = 0;
  #listedSoFar = 0;
  /** Writes whose change had not come when the server was distrusted. */
  readonly #doubted: OwnWrite<T>[] = [];
  #resource: Resource | undefined;

  constructor(
    readonly cache: KindCache<T>,
    private readonly namespace: string | undefined,
    private readonly toEntry: (item: Item, resource: Resource) => Entry<T>,
  ) {}

  get newest(): string | undefined {
    return isBefore(this.position, this.#heardOf) ? this.#heardOf : this.position;
  }

  /** It has been listed, and not distrusted since. */
  get isTrusted(): boolean {
    return this.#listedInEpoch === this.epoch && this.position !== undefined;
  }

  get held(): number {
    if (this.position === undefined) return this.#listedSoFar;
    let count = 0;
    for (const { metadata } of this.cache.streamed.values()) if (this.covers(metadata)) count++;
    return count;
  }

  covers({ namespace }: { namespace?: string }): boolean {
    return !this.namespace || !this.cache.namespaced || namespace === this.namespace;
  }

  /** The server has been at this version. */
  heardOf(version: string): void {
    if (isBefore(this.newest, version)) this.#heardOf = version;
  }

  /** Whether a read that began with the stream at `position` has found a state which the stream should have had by then. */
  contradicts(read: Metadata, position: string | undefined): boolean {
    const had = this.cache.streamed.get(keyOf(read))?.metadata.resourceVersion;
    if (had === read.resourceVersion) return false;
    // What the stream has changed or deleted since the read began may rightly differ.
    return hasReached(position, had ?? this.#deletedAt) && hasReached(position, read.resourceVersion);
  }

  /** Whether the stream holds an object that it should have deleted by now, if a list at `version` lacked it. */
  hasKept(key: string, version: string): boolean {
    const had = this.cache.streamed.get(key)?.metadata.resourceVersion;
    return hasReached(version, had) && hasReached(this.position, version);
  }

  learn(key: string, news: Ahead<T>): void {
    this.heardOf(news.version);
    this.cache.learn(key, news, this.position);
  }

  *streamed(): Generator<Entry<T>> {
    for (const entry of this.cache.streamed.values()) if (this.covers(entry.metadata)) yield entry;
  }

  /** The newest state of each object. Undefined if those leave out news: a write's outcome, or a deletion yet to be streamed. */
  known(): Entry<T>[] | undefined {
    if (this.outcomes.pending + this.outcomes.untraced > 0) return undefined;
    const entries = this.#own(this.cache.keys()).map(key => this.cache.get(key));
    return entries.every(entry => entry !== undefined) ? entries : undefined;
  }

  versions(): Map<string, string> {
    return new Map(Array.from(this.streamed(), ({ key, metadata }) => [key, metadata.resourceVersion]));
  }

  distrust(): void {
    this.epoch++;
    for (const write of this.#awaitedWrites()) this.#doubted.push(write);
    this.#heardOf = undefined;
    for (const key of this.#own(this.cache.ahead.keys())) this.cache.unlearn(key);
    for (const key of this.#own(this.cache.writes.keys)) this.cache.writes.keep(key, write => !write.result);
  }

  apply(type: Phase | "BOOKMARK", item: Item): void {
    const { resourceVersion = this.position, uid } = item.metadata;
    if (type === "BOOKMARK") {
      if (isBefore(resourceVersion, this.position)) return;
      this.#move([], resourceVersion);
      return this.#settleAll();
    }
    const previous = this.cache.streamed.get(keyOf(item.metadata));
    const entry = (): Entry<T> => this.toEntry(item, this.#resource!);
    if (type !== "DELETED") this.#move(step(previous, entry()), resourceVersion);
    else if (previous && previous.metadata.uid === uid)
      this.#move([changeOf(type, entry(), previous)], resourceVersion);
    else this.#move(step(previous, undefined), resourceVersion);
  }

  /** Keeps as much of a listed object as is wanted now. Any other version of it is the stream's to bring, and gives no entry. */
  refill(item: Item): Entry<T> | undefined {
    const cached = this.cache.streamed.get(keyOf(item.metadata));
    if (!cached || !sameVersion(cached.metadata, item.metadata)) return undefined;
    if (cached.detail !== "whole" && cached.fill(this.toEntry(item, this.#resource!))) this.cache.refit(cached);
    return cached;
  }

  resolved(resource: Resource): void {
    this.#resource = resource;
    this.cache.namespaced = resource.namespaced;
  }

  beginList(): ReturnType<Sink["beginList"]> {
    const { cache, isTrusted } = this;
    const { untraced } = this.outcomes;
    const listed = new Map<string, Entry<T>>();
    const earlier = this.#own(cache.ahead.keys()).map(key => [key, cache.ahead.get(key)] as const);

    // An unchanged object's twin is dropped at once, to save memory.
    const add = (item: Item): void => {
      if (this.refillsAtNextList) this.refill(item);
      const cached = cache.streamed.get(keyOf(item.metadata));
      const twin = cached && sameVersion(cached.metadata, item.metadata) ? cached : undefined;
      const entry = twin && isTrusted && item.metadata.resourceVersion ? twin : this.toEntry(item, this.#resource!);
      // A restored server can give one version to two states, and some kinds have no versions.
      listed.set(entry.key, twin && twin !== entry && isDeepStrictEqual(twin.copy(), entry.copy()) ? twin : entry);
      this.#listedSoFar = listed.size;
    };

    const end = (version: string): number => {
      const cached = [...this.streamed()];
      const initial = this.position === undefined && cached.length === 0;
      // A restore that raised the server's version shows only in objects that have gone back.
      const wentBack = (known: Entry<T> | undefined): boolean => {
        const { uid, resourceVersion } = (known && listed.get(known.key)?.metadata) ?? {};
        return uid === known?.metadata.uid && isBefore(resourceVersion, known?.metadata.resourceVersion);
      };
      if (cached.some(wentBack) || earlier.some(([, news]) => wentBack(news?.entry))) this.distrust();
      const awaited = new Set([...this.#doubted.splice(0), ...(initial ? [] : this.#awaitedWrites())]);
      const changes = this.#changesBetween(cached, listed, version, initial);
      listed.clear();
      this.refillsAtNextList = false;
      this.#listedInEpoch = this.epoch;
      this.outcomes.untraced -= untraced;
      // A listener may queue work on a state that a later write has replaced.
      const written = changes.flatMap(({ object }) => (cache.writes.to(object.key).length > 0 ? object : []));
      for (const entry of written) cache.writes.hold(entry);
      // The list holds whatever was answered before it began, however the versions compare.
      this.#move(changes, version, () => {
        for (const [key, news] of earlier) if (cache.ahead.get(key) === news) cache.unlearn(key);
        this.#settleAll();
      });
      for (const entry of written) cache.writes.release(entry);
      for (const write of awaited) for (const listener of cache.onPassedOver) listener(write);
      return changes.length;
    };
    return { add, end };
  }

  /** What has gone comes first. */
  #changesBetween(
    cached: readonly Entry<T>[],
    listed: ReadonlyMap<string, Entry<T>>,
    version: string,
    initial: boolean,
  ): EntryChange<T>[] {
    const { cache } = this;
    const statesOf = (key: string): (Entry<T> | undefined)[] =>
      this.#statesUpTo(listed.get(key), cache.ahead.get(key), version);
    const gone = new Set(cached.filter(({ key, metadata }) => statesOf(key)[0]?.metadata.uid !== metadata.uid));
    const changes = [...gone].flatMap(entry => step(entry, undefined));
    for (const key of [...this.#own(cache.ahead.keys()).filter(key => !listed.has(key)), ...listed.keys()]) {
      let last = cache.streamed.get(key);
      if (last && gone.has(last)) last = undefined;
      for (const next of statesOf(key)) {
        changes.push(...step(last, next, initial));
        last = next;
      }
    }
    return changes;
  }

  /** A reader may have acted on a state that only a reply brought, so a list does not pass over that. */
  #statesUpTo(listed: Entry<T> | undefined, news: Ahead<T> | undefined, version: string): (Entry<T> | undefined)[] {
    if (!news) return [listed];
    const isBetween = (at: string | undefined): boolean =>
      isBefore(this.position, at) && hasReached(version, at) && at !== listed?.metadata.resourceVersion;
    const replies = [...(news.displaced ?? []), news].filter(reply => isBetween(reply.version) && !reply.deleted);
    return [...replies.map(({ entry }) => entry), listed];
  }

  /** Those whose change the stream has yet to bring. */
  #awaitedWrites(): OwnWrite<T>[] {
    const { writes } = this.cache;
    return this.#own(writes.keys)
      .flatMap(key => writes.to(key))
      .filter(write => !write.hasCome);
  }

  #move(changes: EntryChange<T>[], position: string | undefined, beforeTelling?: () => void): void {
    const startsOver = !hasReached(position, this.position);
    if (startsOver || changes.some(({ type }) => type === "DELETED")) this.#deletedAt = position;
    this.position = position;
    this.cache.take(changes, position);
    beforeTelling?.();
    this.cache.publish(changes);
    for (const listener of this.onMoved) listener(changes);
  }

  #settleAll(): void {
    for (const key of this.#own(this.cache.ahead.keys())) this.cache.settle(key, this.position);
  }

  #own(keys: Iterable<string>): string[] {
    return [...keys].filter(key => this.covers({ namespace: key.slice(0, key.indexOf("/")) }));
  }
}

function sameVersion(a: Metadata, b: Metadata): boolean {
  return a.uid === b.uid && a.resourceVersion === b.resourceVersion;
}

/** From one state of a name to the next. Undefined is no object. */
function step<T>(last: Entry<T> | undefined, next: Entry<T> | undefined, initial = false): EntryChange<T>[] {
  if (next === last) return [];
  if (!last) return [changeOf("ADDED", next!, undefined, initial)];
  if (next && next.metadata.uid === last.metadata.uid) return [changeOf("MODIFIED", next, last, initial)];
  return [{ ...changeOf("DELETED", last, last), inferred: true }, ...step(undefined, next, initial)];
}

function changeOf<T>(type: Phase, object: Entry<T>, previous: Entry<T> | undefined, initial = false): EntryChange<T> {
  return { type, object, previous, initial, writes: undefined, inferred: false };
}
