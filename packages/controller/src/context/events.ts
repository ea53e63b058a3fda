import { randomBytes } from "node:crypto";
import { inspect } from "node:util";
import {
  ApiError,
  silentLogger,
  systemClock,
  type Client,
  type Clock,
  type KubernetesObject,
  type Logger,
} from "@keelson/client";
import { microTime } from "../micro-time.js";
import { describe, uidOf } from "./objects.js";
import { truncate } from "./truncate.js";

const EVENT = { group: "events.k8s.io", version: "v1", kind: "Event", plural: "events" };
/** Bounds the events that wait, those remembered for aggregation, and the objects with an allowance. */
const CAPACITY = 1_000;
/** Repeats and retries are collected for this long. */
const FLUSH_MS = 5_000;
const TIMEOUT_MS = 10_000;
const ATTEMPTS = 3;
/** An object gets this many distinct events at once, and then one per REFILL_MS. */
const BURST = 25;
const REFILL_MS = 60_000;
const WARN_EVERY_MS = 60_000;

export interface EventReport {
  /** Default "Normal". */
  type?: "Normal" | "Warning";
  /** A short CamelCase cause, such as "RolledOut". */
  reason: string;
  message: string;
  /** What was being done. Default "Reconcile". */
  action?: string;
}

export interface Reporter {
  /** A qualified name, such as "example.com/sites". */
  controller: string;
  instance: string;
}

/** An Event and its repeats. */
interface Series {
  event: { metadata: { name: string; namespace: string }; [field: string]: unknown };
  count: number;
  lastAt: number;
  created: boolean;
  failures: number;
}

/** Writes Events in the background, one at a time. When it must choose, it drops an event rather than hold up work. */
export class EventRecorder {
  readonly #client: Client;
  readonly #reporter: Reporter;
  readonly #logger: Logger;
  readonly #clock: Clock;
  /** Both in order of last use. */
  readonly #series = new Map<string, Series>();
  readonly #allowances = new Map<string, { left: number; at: number }>();
  readonly #due = new Set<Series>();
  readonly #deferred = new Set<Series>();
  readonly #abandon = new AbortController();
  #cancelFlush: (() => void) | undefined;
  #sending: Promise<void> | undefined;
  #closed = false;
  #dropped = 0;
  #warnedAt = -Infinity;

  constructor(options: { client: Client; reporter: Reporter; logger?: Logger; clock?: Clock }) {
    this.#client = options.client;
    this.#reporter = options.reporter;
    this.#logger = options.logger ?? silentLogger;
    this.#clock = options.clock ?? systemClock;
  }

  /** Never throws: an event that cannot be recorded is logged. */
  record(about: KubernetesObject, report: EventReport): void {
    if (this.#closed) return;
    try {
      const content = contentOf(report);
      const key = JSON.stringify([uidOf(about), content]);
      const known = this.#series.get(key);
      const series = known ?? this.#begin(about, content);
      series.count++;
      series.lastAt = this.#clock.now();
      const waiting = this.#due.has(series) || this.#deferred.has(series);
      if (!waiting && this.#due.size + this.#deferred.size >= CAPACITY) {
        throw new Error(`${CAPACITY} events are already waiting to be written`);
      }
      touch(this.#series, key, series);
      if (waiting) return;
      if (known) return this.#defer(series);
      this.#due.add(series);
      this.#sending ??= this.#send();
    } catch (error) {
      this.#drop(error);
    }
  }

  /** Writes what is waiting, until a write fails or `signal` aborts. Later events are ignored. */
  async close({ signal }: { signal?: AbortSignal } = {}): Promise<void> {
    const abandon = (): void => this.#abandon.abort();
    this.#closed = true;
    if (signal?.aborted) abandon();
    signal?.addEventListener("abort", abandon);
    this.#flush();
    await this.#sending;
    signal?.removeEventListener("abort", abandon);
  }

  #begin(about: KubernetesObject, content: object): Series {
    const now = this.#clock.monotonic();
    const allowance = this.#allowances.get(uidOf(about));
    const left = allowance ? Math.min(BURST, allowance.left + (now - allowance.at) / REFILL_MS) : BURST;
    if (left < 1) throw new Error(`${describe(about)} has had more than ${BURST} different events in a short time`);
    touch(this.#allowances, uidOf(about), { left: left - 1, at: now });

    const { name = "", namespace, uid } = about.metadata ?? {};
    // Some kinds allow names, such as "system:viewer", that an Event cannot have.
    const stem =
      name
        .toLowerCase()
        .slice(0, 200)
        .match(/[a-z0-9]+/g)
        ?.join("-") ?? "event";
    const event = {
      metadata: { name: `${stem}.${randomBytes(8).toString("hex")}`, namespace: namespace ?? "default" },
      eventTime: microTime(this.#clock.now()),
      regarding: { apiVersion: about.apiVersion, kind: about.kind, name, namespace, uid },
      reportingController: this.#reporter.controller,
      reportingInstance: truncate(this.#reporter.instance, 128),
      ...content,
    };
    return { event, count: 0, lastAt: 0, created: false, failures: 0 };
  }

  #defer(series: Series): void {
    this.#deferred.add(series);
    this.#cancelFlush ??= this.#clock.setTimeout(() => this.#flush(), FLUSH_MS);
  }

  #flush(): void {
    this.#cancelFlush?.();
    this.#cancelFlush = undefined;
    for (const series of this.#deferred) this.#due.add(series);
    this.#deferred.clear();
    if (this.#due.size > 0) this.#sending ??= this.#send();
  }

  async #send(): Promise<void> {
    for (const series of this.#due) {
      this.#due.delete(series);
      try {
        await this.#write(series);
        series.failures = 0;
      } catch (error) {
        const passing = error instanceof ApiError && (!error.answered || error.status === 429 || error.status >= 500);
        if (passing && !this.#closed && ++series.failures < ATTEMPTS) this.#defer(series);
        else this.#drop(error);
        if (this.#closed && (passing || this.#abandon.signal.aborted)) this.#due.clear();
      }
    }
    this.#sending = undefined;
  }

  async #write(entry: Series): Promise<void> {
    const options = { signal: this.#abandon.signal, timeoutMs: TIMEOUT_MS, retry: false };
    const series = entry.count > 1 ? { count: entry.count, lastObservedTime: microTime(entry.lastAt) } : undefined;
    const patch = (): Promise<unknown> => this.#client.patch(EVENT, entry.event.metadata, { series }, options);
    const create = (): Promise<unknown> => this.#client.create<object>(EVENT, { ...entry.event, series }, options);
    // An Event expires after an hour, and a create whose reply was lost may have been stored.
    const [first, status, second] = entry.created ? [patch, 404, create] : [create, 409, patch];
    try {
      await first();
    } catch (error) {
      if (!(error instanceof ApiError && error.status === status)) throw error;
      await second();
    }
    entry.created = true;
  }

  #drop(error: unknown): void {
    this.#dropped++;
    const now = this.#clock.monotonic();
    if (now - this.#warnedAt < WARN_EVERY_MS) return;
    this.#warnedAt = now;
    this.#logger.warn({ err: error, dropped: this.#dropped }, "An Event was dropped");
  }
}

function contentOf({ type = "Normal", reason, message, action }: EventReport): object {
  if (type !== "Normal" && type !== "Warning") {
    throw new TypeError(`An event's type must be "Normal" or "Warning"; received ${inspect(type)}`);
  }
  if (typeof reason !== "string" || reason === "") {
    throw new TypeError(`An event's reason must be a non-empty string; received ${inspect(reason)}`);
  }
  return {
    type,
    reason: truncate(reason, 128),
    action: truncate(action || "Reconcile", 128),
    note: truncate(String(message ?? ""), 1_024),
  };
}

/** Sets an entry as the most recently used, and evicts the least recently used one beyond the capacity. */
function touch<V>(map: Map<string, V>, key: string, value: V): void {
  map.delete(key);
  map.set(key, value);
  if (map.size > CAPACITY) map.delete(map.keys().next().value as string);
}
