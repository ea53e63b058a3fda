import { backoffMs, compareResourceVersions, sleep, type Clock } from "@keelson/client";
import type { Follower } from "./follower.js";
import type { Mirror } from "./mirror.js";
import { hasReached, isBefore, metadataOf } from "./objects.js";
import { statusOf, type Source } from "./source.js";

/** How long the watch may lag behind a census before it is reconnected. */
const lagMs = 300;
const refusals = [400, 403, 404];

/** What a consistent list of the watcher's objects found. */
interface Census {
  version: string;
  /** The highest version of any object. */
  newest: string | undefined;
  count: number;
  takenAt: number;
}

interface Caller {
  /** From a list that began after the call. An earlier one could miss a write that the caller knows of. */
  census?: Census;
  settle(error?: unknown): void;
}

export interface FreshnessOptions<T> {
  /** The watcher's selection, as metadata only. */
  source: Source<unknown>;
  mirror: Mirror<T>;
  follower: Follower<T>;
  clock: Clock;
  name(): string;
  lastError(): Error | undefined;
}

/** Tells callers when a mirror holds every write that the server had acknowledged when they asked. */
export class Freshness<T> {
  readonly #options: FreshnessOptions<T>;
  readonly #callers = new Set<Caller>();
  /** The callers waiting on each census, so that an event costs the same however many they are. */
  readonly #waiting = new Map<Census, Set<Caller>>();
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
        caller.settle(this.#failure(` within ${timeoutMs} ms: ${why}`, cause));
      }, timeoutMs);
      signal?.addEventListener("abort", onAbort);
      this.#callers.add(caller);
      this.#startListing();
    });
  }

  /** Releases the callers whose census the mirror has caught up with. */
  check(): void {
    const { mirror } = this.#options;
    for (const [{ version, newest, count }, callers] of this.#waiting) {
      const at = mirror.readersAt;
      if (at === undefined) return;
      // A quiet watch never reaches the list's version. But once it has every listed object at its listed version,
      // it can only differ by holding objects that have since gone, and then the counts differ.
      const same = (newest === undefined || hasReached(at, newest)) && mirror.size === count;
      if (!same && !hasReached(at, version)) continue;
      mirror.confirm(version);
      for (const caller of callers) caller.settle();
    }
  }

  async close(): Promise<void> {
    const listing = this.#listing;
    for (const caller of this.#callers) caller.settle(this.#failure(": its watcher was stopped"));
    await listing?.done;
    await this.#options.source.close();
  }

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
    for (let failures = 1; !signal.aborted; failures++) {
      const callers = (this.#served = new Set(this.#unserved()));
      try {
        const census = await this.#takeCensus(signal);
        this.#listError = undefined;
        return this.#assign(census, callers);
      } catch (thrown) {
        if (signal.aborted) return;
        const error = (this.#listError = thrown as Error & { retryAfterMs?: number });
        if (error instanceof UnorderedError || refusals.includes(statusOf(error) ?? 0)) {
          for (const caller of callers) caller.settle(this.#failure(`: ${error.message}`, error));
          return;
        }
        const pauseMs = Math.max(backoffMs(failures, { firstMs: 50, maxMs: 1_000 }), error.retryAfterMs ?? 0);
        await sleep(pauseMs, { signal, clock: this.#options.clock }).catch(() => undefined);
      }
    }
  }

  async #takeCensus(signal: AbortSignal): Promise<Census> {
    const { source, mirror, follower, clock } = this.#options;
    const before = mirror.readersAt;
    let newest: string | undefined;
    let count = 0;
    const resource = follower.resource ?? (await source.resolve({ signal }));
    const version = await source.list(resource, { signal }, object => {
      const { resourceVersion = "" } = metadataOf(object);
      if (!hasReached(newest, resourceVersion)) newest = resourceVersion;
      count++;
    });
    if (compareResourceVersions(version, "1") === undefined) {
      throw new UnorderedError(`the versions of ${resource.kind} objects are not ordered`);
    }
    if (isBefore(version, before)) {
      follower.rewind();
      throw new Error("the API server has gone back to an older version");
    }
    return { version, newest, count, takenAt: clock.monotonic() };
  }

  #assign(census: Census, callers: Set<Caller>): void {
    if (callers.size === 0) return;
    for (const caller of callers) caller.census = census;
    this.#waiting.set(census, new Set(callers));
    this.check();
    if (this.#waiting.size > 0 && !this.#cancelHurry) this.#hurryLater();
  }

  #hurryLater(): void {
    const { clock, follower } = this.#options;
    this.#cancelHurry = clock.setTimeout(() => {
      const overdue = [...this.#waiting.keys()].findLast(({ takenAt }) => clock.monotonic() - takenAt >= lagMs - 1);
      if (overdue) follower.hurry(overdue.takenAt, lagMs);
      this.#hurryLater();
    }, lagMs);
  }

  #forget(caller: Caller): void {
    this.#callers.delete(caller);
    const peers = caller.census && this.#waiting.get(caller.census);
    if (caller.census && peers?.delete(caller) && peers.size === 0) this.#waiting.delete(caller.census);
    if (this.#served.delete(caller) && this.#served.size === 0) this.#listing?.abort.abort();
    if (this.#waiting.size > 0) return;
    this.#cancelHurry?.();
    this.#cancelHurry = undefined;
  }

  #unserved(): Caller[] {
    return [...this.#callers].filter(caller => !caller.census);
  }

  #failure(detail: string, cause?: Error): Error {
    return new Error(`Could not confirm that the cache of ${this.#options.name()} is fresh${detail}`, { cause });
  }
}

export class UnorderedError extends Error {}
