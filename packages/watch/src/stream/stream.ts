import { backoffMs, sleep, type Clock, type Resource } from "@keelson/client";
import { Latch } from "../latch.js";
import { isBefore } from "../objects.js";
import type { Phase, WatcherEvents } from "../types.js";
import { Audit } from "./audit.js";
import { SilenceError } from "./channel.js";
import type { Health } from "./health.js";
import { StreamError, type Item } from "./item.js";
import { statusOf, type Source } from "./source.js";

/** Both caps leave time to catch up within 10 s of the server's return. */
const backoff = { firstMs: 250, maxMs: 5_000 };
const longestRetryAfterMs = 8_000;
/** A watch that ends sooner than this without an event has failed. */
const provenMs = 1_000;
/** After this many errors inside streams in a row, the next event is taken to be undeliverable, and listed past. */
const brokenStreamLimit = 3;
/** How often a kind is listed while it cannot be watched. */
const pollMs = 10_000;
/** A list passes over the changes meanwhile, so it stands in only for a watch that has failed this long while lists work. */
const unwatchableMs = 30_000;

/** Where a stream's lists and events go. */
export interface Sink {
  /** The version of the last list, event or bookmark. */
  readonly position: string | undefined;
  /** The highest version that is known from anywhere. A server that is behind it has been restored. */
  readonly newest: string | undefined;
  resolved(resource: Resource): void;
  /** `end` swaps the list in, and counts the changes. A list that fails is simply dropped. */
  beginList(): { add(item: Item): void; end(version: string): number };
  apply(type: Phase | "BOOKMARK", item: Item): void;
  /** The version that was last delivered of each object, by key. */
  versions(): Map<string, string>;
  /** What is known may never have happened. A list follows. */
  distrust(): void;
}

export interface StreamOptions {
  source: Source;
  sink: Sink;
  health: Health;
  clock: Clock;
  /** A kind that is not installed is no failure. */
  optional?: boolean;
  report<E extends keyof WatcherEvents>(event: E, ...payload: WatcherEvents[E]): void;
}

/** Turns a selection of objects into ordered changes: list, watch from there, and after any failure try again. */
export class Stream {
  resource: Resource | undefined;
  relists = 0;
  /** The verb that the server has forbidden, until it allows it. */
  forbidden: "list" | "watch" | undefined;
  /** A watch has been accepted, or the kind has turned out to offer none. */
  established = false;
  /** How often the server has said that it has no such kind, since the last list. */
  absences = 0;
  readonly #options: StreamOptions;
  #mustList = true;
  #listedAt = 0;
  /** Since when every watch has failed, and no list has. */
  #unwatchedSince: number | undefined;
  /** Contact was lost, so the server may since have been restored: a quick check comes first, and a full one later. */
  #mustCheckVersion = false;
  #mustAudit = false;
  #audit: Audit | undefined;
  #brokenStreams = 0;
  /** Settles when the kind is next listed or found absent. */
  #looked = new Latch();
  #hasExpired = false;
  #announced = false;
  #stopped = false;
  /** Ends the current request or pause, after which the loop decides afresh. */
  #step = new AbortController();
  /** Monotonic times of the accepted watch, while there is one. */
  #watching: { askedAt: number; heardAt: number } | undefined;
  /** It is pausing for a reason that a caller who has just reached the server knows better than. */
  #pauseIsIdle = false;

  constructor(options: StreamOptions) {
    this.#options = options;
  }

  /** Resolves after `stop()`, and never rejects. */
  async run(): Promise<void> {
    const { source, clock } = this.#options;
    while (!this.#stopped) {
      const { signal } = (this.#step = new AbortController());
      const step = this.#mustList ? "list" : "watch";
      try {
        if (this.#mustList || !this.resource) await this.#list(signal);
        else if (this.#mustCheckVersion) await this.#checkVersion(this.resource, signal);
        else await this.#watch(this.resource, signal);
      } catch (thrown) {
        if (signal.aborted) continue;
        const status = statusOf(thrown);
        const verb = this.#mustCheckVersion ? "list" : step;
        if (status === 403) this.forbidden = verb;
        // A server that asks for less load must not get lists in return.
        if (verb === "list" || status === 429) this.#unwatchedSince = undefined;
        else this.#unwatchedSince ??= clock.monotonic();
        const unwatchable = status === 405 && step === "watch";
        const awaited = status === 404 && this.#options.optional;
        // A server that is starting can refuse a watch this way, and a list would pass over the changes meanwhile.
        if (awaited || (status === 404 && verb === "list")) this.#missed();
        const pauseMs = awaited ? this.#await() : unwatchable ? this.#poll() : this.#recover(thrown as Error, step);
        this.#pauseIsIdle =
          unwatchable || status === undefined || status === 404 || (status === 403 && verb === "watch");
        if (pauseMs > 0) await sleep(pauseMs, { signal, clock }).catch(() => undefined);
        this.#pauseIsIdle = false;
      }
    }
    this.#audit?.cancel();
    this.#looked.settle();
    await source.close();
  }

  stop(): void {
    this.#stopped = true;
    this.#step.abort();
  }

  relist(): void {
    if (this.#mustList) return;
    this.#mustList = true;
    this.#step.abort();
  }

  /** Starts a list that is under way again, since what it has read so far no longer serves. */
  restartList(): void {
    if (this.#mustList) this.#step.abort();
  }

  /** If the kind was absent, asks for it anew, and resolves once it has been listed or is still absent. */
  async lookAgain(signal?: AbortSignal): Promise<void> {
    if (this.absences === 0) return;
    this.restartList();
    await this.#looked.wait(signal);
  }

  /** The server is at an older version than the sink, so watching on would stay silent or skip changes. */
  rewind(): void {
    this.#options.sink.distrust();
    this.#options.health.fellBehind();
    this.relist();
  }

  /**
   * The server was reachable at `since` and had changes that have not arrived: reconnects now. A watch that was opened
   * after that, or is still delivering, is left alone, so that steady callers cannot starve a slow link.
   */
  hurry(since: number, quietMs: number): void {
    if (this.forbidden === "watch" && !this.#watching) this.relist();
    const stream = this.#watching;
    const stalled = stream && stream.askedAt < since && this.#options.clock.monotonic() - stream.heardAt >= quietMs;
    if (stalled || this.#pauseIsIdle) this.#step.abort();
  }

  async #list(signal: AbortSignal): Promise<void> {
    const { source, sink, health, clock, report } = this.#options;
    const call = { signal, onSlow: health.slow };
    const resource = await source.resolve(call);
    const first = !this.resource;
    this.resource = resource;
    sink.resolved(resource);
    if (first) report("resolved", resource);

    const before = sink.newest;
    const list = sink.beginList();
    const resourceVersion = await source.list(resource, call, list.add);
    signal.throwIfAborted();
    if (isBefore(resourceVersion, before)) sink.distrust();
    const again = sink.position !== undefined;
    if (again) this.relists++;
    this.#audit?.cancel();
    this.#audit = undefined;
    this.#mustList = this.#mustCheckVersion = this.#mustAudit = false;
    this.#brokenStreams = this.absences = 0;
    this.#listedAt = clock.monotonic();
    this.#allowed("list");
    health.listed();
    const changes = list.end(resourceVersion);
    report("listed", { resourceVersion, missed: again ? changes : 0 });
    this.#haveLooked();
  }

  /** A watch from a version that the server has not reached is accepted and stays silent, so this has to be asked. */
  async #checkVersion(resource: Resource, signal: AbortSignal): Promise<void> {
    const { source, sink, health, report } = this.#options;
    const before = sink.newest;
    const latest = await source.latestVersion(resource, { signal, onSlow: health.slow });
    this.#mustCheckVersion = false;
    this.#mustAudit = true;
    this.#allowed("list");
    if (!isBefore(latest, before)) return;
    report("expired", before ?? "");
    this.rewind();
  }

  async #watch(resource: Resource, signal: AbortSignal): Promise<void> {
    const { source, sink, health, clock, report } = this.#options;
    const stream = { askedAt: clock.monotonic(), heardAt: 0 };
    const from = sink.position ?? "";
    let cancelProof: (() => void) | undefined;
    let proven = false;
    const prove = (): void => {
      proven = true;
      this.#brokenStreams = 0;
      this.#hasExpired = false;
      this.#unwatchedSince = undefined;
      health.following();
    };
    const onSlow = (error: Error, waitedMs: number): void => {
      this.#mustCheckVersion = true;
      health.slow(error, waitedMs);
    };
    const onOpen = (): void => {
      stream.heardAt = clock.monotonic();
      this.#watching = stream;
      this.established = true;
      this.#allowed("watch");
      // An accepted watch may yet be refused by its first event, so it clears no failure until it has lasted.
      cancelProof = clock.setTimeout(health.troubled ? prove : () => (proven = true), provenMs);
      if (!this.#announced) report("connected", source.path(resource));
      this.#announced = true;
    };
    const onEvent = (type: Phase | "BOOKMARK", item: Item): void => {
      stream.heardAt = clock.monotonic();
      const { resourceVersion = from } = item.metadata;
      if (resourceVersion !== from && !isBefore(resourceVersion, from)) prove();
      this.#audit?.saw(item.metadata);
      sink.apply(type, item);
    };
    const audit = this.#audit?.isListed ? this.#audit : undefined;
    try {
      await source.watch(resource, from, { signal, onSlow, onOpen }, onEvent);
    } finally {
      cancelProof?.();
      this.#watching = undefined;
    }
    if (!proven) throw new Error("The API server ended the watch at once");
    prove();
    if (audit && !audit.agreesWith(sink.versions())) return this.rewind();
    if (audit) this.#audit = undefined;
    if (!this.#mustAudit || this.#audit) return;
    this.#mustAudit = false;
    this.#audit = new Audit(source.forMetadata(), resource, () => ([this.#audit, this.#mustAudit] = [undefined, true]));
  }

  #allowed(verb: "list" | "watch"): void {
    if (this.forbidden === verb) this.forbidden = undefined;
  }

  #missed(): void {
    this.#mustList = true;
    if (this.absences++ === 0) this.#options.report("absent");
    this.#haveLooked();
  }

  #haveLooked(): void {
    this.#looked.settle();
    this.#looked = new Latch();
  }

  /** For an optional kind that is not installed. Gives the pause before it is looked for again. */
  #await(): number {
    this.forbidden = undefined;
    this.#options.health.following();
    return backoffMs(this.absences, backoff);
  }

  /** For a kind that cannot be watched, such as one of the metrics API. Gives the pause before its next list. */
  #poll(): number {
    this.#mustList = this.established = true;
    this.forbidden = undefined;
    this.#options.health.following();
    return pollMs;
  }

  /** Decides what follows a failure, and gives the pause before it. */
  #recover(error: Error, step: "list" | "watch"): number {
    const { sink, health, clock, report } = this.#options;
    const status = statusOf(error);
    const expired = status === 410 || (status === 504 && /too large resource version/i.test(error.message));
    if (error instanceof StreamError && status !== 429) this.#brokenStreams++;
    const now = clock.monotonic();
    const isUnwatchable = status === 403 || now - (this.#unwatchedSince ?? now) >= unwatchableMs;
    const pollIsDue = isUnwatchable && now - this.#listedAt >= pollMs;
    if (expired || pollIsDue || this.#brokenStreams >= brokenStreamLimit) this.#mustList = true;
    this.#mustCheckVersion = true;
    if (expired && step === "watch") report("expired", sink.position ?? "");

    // One 410 is the server's ordinary housekeeping. Another before any watch has worked is a fault.
    const routine = expired && !this.#hasExpired;
    this.#hasExpired ||= expired;
    this.#announced = false;
    health.failed(error, { routine });
    report("failed", { error, step, failures: health.failures });
    if (routine) return 0;
    // The silence was pause enough, and a full backoff after it would overrun the 15 s that a replacement may take.
    if (error instanceof SilenceError) return backoffMs(1, backoff);
    const { retryAfterMs = 0 } = error as { retryAfterMs?: number };
    return Math.max(backoffMs(health.failures, backoff), Math.min(retryAfterMs, longestRetryAfterMs));
  }
}
