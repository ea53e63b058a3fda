import { compareResourceVersions, retry, type Clock } from "@keelson/client";
import { hasReached, isBefore, keyOf } from "../objects.js";
import type { Item } from "../stream/item.js";
import { statusOf } from "../stream/source.js";
import type { EntryChange } from "./cache.js";
import type { Entry } from "./entry.js";
import type { Partition } from "./partition.js";
import type { Reader } from "./reader.js";

/** How long the watch may lag behind a census before it is reconnected. */
const lagMs = 300;

export class UnorderedError extends Error {}

/** Asking again would not help. */
export function isRefusal(error: unknown): boolean {
  return error instanceof UnorderedError || [400, 403, 404].includes(statusOf(error) ?? 0);
}

/** What a consistent list of the reader's objects found. */
interface Census {
  version: string;
  /** The highest version of any object. */
  newest: string | undefined;
  count: number;
  /** The keys of the reader's objects that the list lacked, and that the stream has yet to delete or replace. */
  gone: Set<string>;
  takenAt: number;
}

interface Taken {
  census: Census;
  /** The keys of the reader's objects in the list. */
  listed: ReadonlySet<string>;
}

interface Caller {
  /** From a list that began after the call. An earlier one could miss a write that the caller knows of. */
  census?: Census;
  settle(error?: unknown): void;
}

export interface FreshnessOptions<T> {
  reader: Reader<T>;
  partition: Partition<T>;
  /** Lists the metadata of the reader's objects, and perhaps of others, and gives the list's version, also between its pages. */
  list(signal: AbortSignal, onItem: (item: Item) => void, onMore: (version: string) => void): Promise<string>;
  stream: { readonly absences: number; rewind(): void; hurry(since: number, quietMs: number): void };
  clock: Clock;
  /** Completes "Could not confirm that … is fresh". */
  failure(detail: string, cause?: Error): Error;
  lastError(): Error | undefined;
}

/** Throws unless a list at `version`, which began when the server was known to have reached `before`, can be relied on. */
export function checkListed(version: string, before: string | undefined, stream: { rewind(): void }): void {
  if (compareResourceVersions(version, "1") === undefined) throw new UnorderedError("its versions are not ordered");
  if (isBefore(version, before)) wentBack(stream);
}

export function wentBack(stream: { rewind(): void }): never {
  stream.rewind();
  throw new Error("the API server has gone back to an older version");
}

/** Tells callers when a reader holds every write that the server had acknowledged when they asked. */
export class Freshness<T> {
  readonly #options: FreshnessOptions<T>;
  readonly #callers = new Set<Caller>();
  /** The callers waiting on each census, so that an event costs the same however many they are. */
  readonly #waiting = new Map<Census, Set<Caller>>();
  /** How many of the reader's objects the stream has brought. It is kept only while a census waits. */
  #count = 0;
  /** The callers that the list under way will serve. It is abandoned once they have all left, in case it hangs. */
  #served = new Set<Caller>();
  #listing: { abort: AbortController; done: Promise<void> } | undefined;
  #listError: Error | undefined;
  #cancelHurry: (() => void) | undefined;

  constructor(options: FreshnessOptions<T>) {
    this.#options = options;
  }

  wait(timeoutMs: number, signal: AbortSignal | undefined): Promise<void> {
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      const caller: Caller = {
        settle: error => {
          cancelTimer();
          signal?.removeEventListener("abort", onAbort);
          this.#forget(caller);
          if (error === undefined) resolve();
          else reject(error);
        },
      };
      const onAbort = (): void => caller.settle(signal?.reason);
      const cancelTimer = this.#options.clock.setTimeout(() => {
        const cause = (caller.census ? undefined : this.#listError) ?? this.#options.lastError();
        const why = cause?.message ?? (caller.census ? "the watch is lagging" : "the API server has not answered");
        caller.settle(this.#options.failure(` within ${timeoutMs} ms: ${why}`, cause));
      }, timeoutMs);
      signal?.addEventListener("abort", onAbort);
      this.#callers.add(caller);
      this.#startListing();
    });
  }

  async close(): Promise<void> {
    const listing = this.#listing;
    for (const caller of this.#callers) caller.settle(this.#options.failure(": its watcher was stopped"));
    await listing?.done;
  }

  #counts(entry: Entry<T> | undefined): number {
    return Number(entry !== undefined && this.#options.reader.selects(entry.metadata));
  }

  /** Releases the callers whose census the stream has caught up with. */
  readonly #check = (changes: readonly EntryChange<T>[]): void => {
    const { reader, partition, stream } = this.#options;
    const { position } = partition;
    for (const { type, object, previous } of changes) {
      this.#count += (type === "DELETED" ? 0 : this.#counts(object)) - this.#counts(previous);
    }
    // After a 404 for the kind, a feed may read as empty until the next list.
    if (position === undefined || stream.absences > 0) return;
    for (const [{ version, newest, count, gone }, callers] of this.#waiting) {
      for (const { object } of changes) gone.delete(object.key);
      if (gone.size > 0) {
        // No event will tell of what a restore has taken away.
        if (hasReached(position, version)) stream.rewind();
        continue;
      }
      // A quiet watch never reaches the list's version. But once it has every listed object at its listed version,
      // it can only differ by holding objects that have since gone, and then the counts differ.
      const same = (newest === undefined || hasReached(position, newest)) && this.#count === count;
      if (!same && !hasReached(position, version)) continue;
      reader.confirm(partition, position, version);
      for (const caller of callers) caller.settle();
    }
  };

  #startListing(): void {
    if (this.#listing || this.#unserved().length === 0) return;
    const abort = new AbortController();
    const done = this.#serve(abort.signal).finally(() => {
      this.#listing = undefined;
      this.#startListing();
    });
    this.#listing = { abort, done };
  }

  /** Lists until that works for the callers so far, or until none is left. */
  async #serve(signal: AbortSignal): Promise<void> {
    const { clock, failure } = this.#options;
    const when = (error: unknown): boolean => !isRefusal((this.#listError = error as Error));
    try {
      this.#assign(await retry(() => this.#takeCensus(signal), { firstMs: 50, maxMs: 1_000, when, signal, clock }));
    } catch (error) {
      for (const caller of this.#served) caller.settle(failure(`: ${(error as Error).message}`, error as Error));
    }
  }

  async #takeCensus(signal: AbortSignal): Promise<Taken> {
    const { list, reader, partition, stream, clock } = this.#options;
    this.#served = new Set(this.#unserved());
    const { newest: before, position } = partition;
    let newest: string | undefined;
    const listed = new Set<string>();
    const onItem = ({ metadata }: Item): void => {
      if (partition.contradicts(metadata, position)) wentBack(stream);
      if (!reader.selects(metadata)) return;
      if (!hasReached(newest, metadata.resourceVersion)) newest = metadata.resourceVersion;
      listed.add(keyOf(metadata));
    };
    // The watch of a busy kind soon passes the list's version, and then the other pages can prove nothing more.
    const onMore = (version: string): void => {
      checkListed(version, before, stream);
      this.#listError = undefined;
      if (stream.absences > 0 || !hasReached(partition.position, version)) return;
      for (const caller of this.#served) caller.settle();
    };
    const version = await list(signal, onItem, onMore);
    checkListed(version, before, stream);
    partition.heardOf(version);
    this.#listError = undefined;
    return { census: { version, newest, count: listed.size, gone: new Set(), takenAt: clock.monotonic() }, listed };
  }

  #assign({ census, listed }: Taken): void {
    const { partition } = this.#options;
    if (this.#served.size === 0) return;
    for (const caller of this.#served) caller.census = census;
    this.#waiting.set(census, new Set(this.#served));
    const held = [...partition.streamed()].filter(entry => this.#counts(entry));
    this.#count = held.length;
    for (const { key, metadata } of held) {
      if (!listed.has(key) && hasReached(census.version, metadata.resourceVersion)) census.gone.add(key);
    }
    partition.onMoved.add(this.#check);
    this.#check([]);
    if (this.#waiting.size > 0 && !this.#cancelHurry) this.#hurryLater();
  }

  #hurryLater(): void {
    const { clock, stream } = this.#options;
    this.#cancelHurry = clock.setTimeout(() => {
      const overdue = [...this.#waiting.keys()].findLast(({ takenAt }) => clock.monotonic() - takenAt >= lagMs - 1);
      if (overdue) stream.hurry(overdue.takenAt, lagMs);
      this.#hurryLater();
    }, lagMs);
  }

  #forget(caller: Caller): void {
    this.#callers.delete(caller);
    const peers = caller.census && this.#waiting.get(caller.census);
    if (caller.census && peers?.delete(caller) && peers.size === 0) this.#waiting.delete(caller.census);
    if (this.#served.delete(caller) && this.#served.size === 0) this.#listing?.abort.abort();
    if (this.#waiting.size > 0) return;
    this.#options.partition.onMoved.delete(this.#check);
    this.#cancelHurry?.();
    this.#cancelHurry = undefined;
  }

  #unserved(): Caller[] {
    return [...this.#callers].filter(caller => !caller.census);
  }
}
