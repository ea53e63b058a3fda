import { isDeepStrictEqual } from "node:util";
import type { Change } from "../types.js";
import { hasReached, isBefore, keyOf } from "../objects.js";
import type { Entry } from "./entry.js";
import type { Index } from "./indexes.js";
import { OwnWrites, type OwnWrite } from "./own-writes.js";

export interface EntryChange<T = unknown> extends Change<Entry<T>> {
  /** This process's writes that made the change, or may turn out to have. */
  writes?: readonly OwnWrite<T>[];
  /** No event told of this deletion, so `object` is the last state that was known, and may not have been the last. */
  inferred?: boolean;
}

/** What a reply has said about an object, and its stream has yet to. */
export interface Ahead<T> {
  /** Undefined: there is no such object. */
  entry: Entry<T> | undefined;
  version: string;
  /** A deletion's reply has no version. Then `version` is the object's last known one, and this is its uid. */
  deleted?: string;
  /** Earlier replies that the stream has yet to reach, if the next one showed another object or other labels. Oldest first. */
  displaced?: readonly Omit<Ahead<T>, "displaced">[];
}

/** Past this, the notes that an object is absent are dropped, where the stream agrees anyway. */
const aheadLimit = 10_000;
/** For one name. Past this the oldest are dropped, so that a stalled stream costs bounded memory. */
const displacedLimit = 100;

/**
 * Each object of one kind, once. Streams bring every change in order, and replies can bring a state sooner. Readers
 * get the newest state, and listeners get the streams' changes, always after the cache has them. It does no I/O.
 */
export class KindCache<T> {
  /** What listeners have been told. */
  readonly streamed = new Map<string, Entry<T>>();
  readonly ahead = new Map<string, Ahead<T>>();
  readonly writes = new OwnWrites<T>();
  readonly onPassedOver = new Set<(write: OwnWrite<T>) => void>();
  /** Discovery says, before anything is cached. */
  namespaced = true;
  /** Twice what the last sweep had to keep, if that is more, or each reply would look through all of those again. */
  #sweepAbove = aheadLimit;
  readonly #indexes: Index<T>[] = [];
  readonly #listeners = new Set<(change: EntryChange<T>) => void>();

  constructor(
    /** A function of the user's threw for this object. */
    readonly onError: (what: string, key: string | undefined, error: unknown) => void,
  ) {}

  keyFor(name: string, namespace: string | undefined): string {
    return keyOf({ name, namespace: this.namespaced ? namespace : undefined });
  }

  get(key: string): Entry<T> | undefined {
    const ahead = this.ahead.get(key);
    return ahead ? ahead.entry : this.streamed.get(key);
  }

  *keys(): Generator<string> {
    yield* this.streamed.keys();
    for (const key of this.ahead.keys()) if (!this.streamed.has(key)) yield key;
  }

  addIndex(index: Index<T>): void {
    this.#indexes.push(index);
    for (const key of this.keys()) index.update(key, this.get(key));
  }

  listen(listener: (change: EntryChange<T>) => void): () => void {
    this.#listeners.add(listener);
    return () => void this.#listeners.delete(listener);
  }

  /** Takes an event's or a list's changes from a stream that is now at `position`. `publish` must follow. */
  take(changes: readonly EntryChange<T>[], position: string | undefined): void {
    // A list can hold several changes of one object, and taking the first drops the writes behind the others.
    for (const change of changes) change.writes = this.writes.behind(change);
    for (const { type, object } of changes) {
      const { key } = object;
      const before = this.get(key);
      if (type === "DELETED") this.streamed.delete(key);
      else this.streamed.set(key, object);
      this.#settle(key, position, before);
    }
  }

  publish(changes: readonly EntryChange<T>[]): void {
    // Whoever starts to listen during these changes finds all of them in the cache already.
    const listeners = [...this.#listeners];
    for (const change of changes) for (const listener of listeners) if (this.#listeners.has(listener)) listener(change);
  }

  /** Takes what a reply says, unless something later is known. */
  learn(key: string, news: Ahead<T>, position: string | undefined): void {
    const before = this.get(key);
    const known = this.ahead.get(key);
    const revives = known?.deleted !== undefined && known.deleted === news.entry?.metadata.uid;
    if (news.deleted || (isBefore(known?.version ?? position ?? "1", news.version) && !revives)) {
      if (known) news.displaced = displacedBy(news, known, position);
      this.ahead.set(key, news);
    }
    this.#settle(key, position, before);
    if (this.ahead.size <= this.#sweepAbove || news.entry) return;
    for (const [key, { entry, deleted, displaced }] of this.ahead) {
      if (!entry && !deleted && !displaced?.length && !this.streamed.has(key)) this.ahead.delete(key);
    }
    this.#sweepAbove = Math.max(aheadLimit, 2 * this.ahead.size);
  }

  /** Keeps more or less of the version that was streamed. That is no change, so no listener is told. */
  refit(entry: Entry<T>): void {
    const { key } = entry;
    this.streamed.set(key, entry);
    for (const index of this.#indexes) index.update(key, this.get(key));
  }

  /** Drops what replies have said about an object, which leaves what its stream has said. */
  unlearn(key: string): void {
    const before = this.get(key);
    this.ahead.delete(key);
    this.#settle(key, undefined, before);
  }

  /** Drops what the stream has caught up with, and brings the indexes up to date. */
  settle(key: string, position: string | undefined): void {
    this.#settle(key, position, this.get(key));
  }

  #settle(key: string, position: string | undefined, before: Entry<T> | undefined): void {
    const ahead = this.ahead.get(key);
    const undeleted = ahead?.deleted !== undefined && ahead.deleted === this.streamed.get(key)?.metadata.uid;
    if (ahead && hasReached(position, ahead.version) && !undeleted) this.ahead.delete(key);
    const current = this.get(key);
    for (const write of this.writes.to(key)) {
      if (write.result) write.hasCome ||= !this.ahead.has(key) || hasReached(position, write.version);
    }
    this.writes.tidy(key);
    if (current !== before) for (const index of this.#indexes) index.update(key, current);
  }
}

/** Only uid and labels can take an object out of a scope, and keeping every reply would hold each version in memory. */
function displacedBy<T>(
  news: Ahead<T>,
  { displaced = [], ...known }: Ahead<T>,
  position: string | undefined,
): Ahead<T>["displaced"] {
  const [was, is] = [known.entry?.metadata, news.entry?.metadata];
  const isAlike = was?.uid === is?.uid && isDeepStrictEqual(was?.labels, is?.labels);
  const replies = isAlike ? displaced : [...displaced, known];
  return replies.filter(({ version }) => isBefore(position, version)).slice(-displacedLimit);
}
