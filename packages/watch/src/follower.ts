import { backoffMs, sleep, type Clock, type Resource } from "@keelson/client";
import { SilenceError } from "./channel.js";
import type { Health } from "./health.js";
import type { Mirror } from "./mirror.js";
import { isBefore } from "./objects.js";
import { statusOf, StreamError, type Source } from "./source.js";
import type { Change, Phase, WatcherEvents } from "./types.js";

/** Both caps leave time to catch up within 10 s of the server's return. */
const backoff = { firstMs: 250, maxMs: 5_000 };
const longestRetryAfterMs = 8_000;
/** A watch that ends sooner than this without an event has failed. */
const provenMs = 1_000;
/** After this many errors inside streams in a row, the next event is taken to be undeliverable, and listed past. */
const brokenStreamLimit = 3;

export interface FollowerOptions<T> {
  source: Source<T>;
  mirror: Mirror<T>;
  health: Health;
  clock: Clock;
  /** Called after every list, event and bookmark. */
  publish(changes: Change<T>[]): void;
  report<E extends keyof WatcherEvents>(event: E, ...payload: WatcherEvents[E]): void;
}

/** The loop that keeps a mirror current: list, watch from there, and after any failure try again. */
export class Follower<T> {
  resource: Resource | undefined;
  relists = 0;
  readonly #options: FollowerOptions<T>;
  #mustList = true;
  /** Contact was lost, so the server may since have been restored from a backup. */
  #mustCheckVersion = false;
  #brokenStreams = 0;
  #hasExpired = false;
  #announced = false;
  #stopped = false;
  /** Ends the current request or pause, after which the loop decides afresh. */
  #step = new AbortController();
  /** Monotonic times of the accepted watch, while there is one. */
  #stream: { askedAt: number; heardAt: number } | undefined;
  #waitingForNetwork = false;

  constructor(options: FollowerOptions<T>) {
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
        const pauseMs = this.#recover(thrown instanceof Error ? thrown : new Error(String(thrown)), step);
        this.#waitingForNetwork = statusOf(thrown) === undefined;
        if (pauseMs > 0) await sleep(pauseMs, { signal, clock }).catch(() => undefined);
        this.#waitingForNetwork = false;
      }
    }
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

  /** The server is at an older version than the mirror, so watching on would stay silent or skip changes. */
  rewind(): void {
    this.#options.mirror.forgetConfirmation();
    this.#options.health.fellBehind();
    this.relist();
  }

  /**
   * The server was reachable at `since` and had changes that have not arrived: reconnects now. A watch that was opened
   * after that, or is still delivering, is left alone, so that steady callers cannot starve a slow link.
   */
  hurry(since: number, quietMs: number): void {
    const stream = this.#stream;
    const stalled = stream && stream.askedAt < since && this.#options.clock.monotonic() - stream.heardAt >= quietMs;
    if (stalled || this.#waitingForNetwork) this.#step.abort();
  }

  async #list(signal: AbortSignal): Promise<void> {
    const { source, mirror, health, publish, report } = this.#options;
    const call = { signal, onSlow: health.slow };
    const resource = await source.resolve(call);
    const first = !this.resource;
    this.resource = resource;
    if (first) report("resolved", resource);

    const snapshot = new Map<string, T>();
    const before = mirror.readersAt;
    const resourceVersion = await source.list(resource, call, object => mirror.stage(snapshot, object));
    signal.throwIfAborted();
    if (isBefore(resourceVersion, before)) mirror.forgetConfirmation();
    const again = mirror.position !== undefined;
    const changes = mirror.replace(snapshot, resourceVersion);
    if (again) this.relists++;
    this.#mustList = this.#mustCheckVersion = false;
    this.#brokenStreams = 0;
    health.listed();
    publish(changes);
    report("listed", { resourceVersion, missed: again ? changes.length : 0 });
  }

  /** A watch from a version that the server has not reached is accepted and stays silent, so this has to be asked. */
  async #checkVersion(resource: Resource, signal: AbortSignal): Promise<void> {
    const { source, mirror, health, report } = this.#options;
    const before = mirror.readersAt;
    const latest = await source.latestVersion(resource, { signal, onSlow: health.slow });
    this.#mustCheckVersion = false;
    if (!isBefore(latest, before)) return;
    report("expired", before ?? "");
    this.rewind();
  }

  async #watch(resource: Resource, signal: AbortSignal): Promise<void> {
    const { source, mirror, health, clock, publish, report } = this.#options;
    const stream = { askedAt: clock.monotonic(), heardAt: 0 };
    const from = mirror.position ?? "";
    let cancelProof: (() => void) | undefined;
    let proven = false;
    const prove = (): void => {
      proven = true;
      this.#brokenStreams = 0;
      this.#hasExpired = false;
      health.following();
    };
    const onSlow = (error: Error, waitedMs: number): void => {
      this.#mustCheckVersion = true;
      health.slow(error, waitedMs);
    };
    const onOpen = (): void => {
      stream.heardAt = clock.monotonic();
      this.#stream = stream;
      // An accepted watch may yet be refused by its first event, so it clears no failure until it has lasted.
      cancelProof = clock.setTimeout(health.troubled ? prove : () => (proven = true), provenMs);
      if (!this.#announced) report("connected", source.path(resource));
      this.#announced = true;
    };
    const onEvent = (type: Phase | "BOOKMARK", object: T): void => {
      stream.heardAt = clock.monotonic();
      const changes = mirror.apply(type, object);
      if (mirror.position !== from) prove();
      publish(changes);
    };
    try {
      await source.watch(resource, from, { signal, onSlow, onOpen }, onEvent);
    } finally {
      cancelProof?.();
      this.#stream = undefined;
    }
    if (!proven) throw new Error("The API server ended the watch at once");
    prove();
  }

  /** Decides what follows a failure, and gives the pause before it. */
  #recover(error: Error, step: "list" | "watch"): number {
    const { mirror, health, report } = this.#options;
    const status = statusOf(error);
    const expired = status === 410 || (status === 504 && /too large resource version/i.test(error.message));
    if (error instanceof StreamError && status !== 429) this.#brokenStreams++;
    if (expired || this.#brokenStreams >= brokenStreamLimit) this.#mustList = true;
    this.#mustCheckVersion = true;
    if (expired && step === "watch") report("expired", mirror.position ?? "");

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
