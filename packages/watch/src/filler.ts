import { inspect } from "node:util";
import { retry, selectorsOf, stringifyJson, unlessAborted, withWriteScope } from "@keelson/client";
import type { Client, Clock, ObjectRef, Resource } from "@keelson/client";
import type { KindCache } from "./cache/cache.js";
import { Entry } from "./cache/entry.js";
import { checkListed, Freshness, isRefusal, wentBack } from "./cache/freshness.js";
import { Partition } from "./cache/partition.js";
import type { Reader } from "./cache/reader.js";
import { Latch } from "./latch.js";
import type { Metadata } from "./objects.js";
import { itemOf, type Item } from "./stream/item.js";
import { Source, type Selection } from "./stream/source.js";
import { Stream, type StreamOptions } from "./stream/stream.js";
import type { FreshOptions } from "./types.js";

export interface FillerOptions<T> extends Pick<StreamOptions, "health" | "report" | "optional"> {
  client: Client;
  clock: Clock;
  selection: Selection;
  cache: KindCache<T>;
  toEntry(item: Item, resource: Resource): Entry<T>;
  /** Whether any reader selects the object. Where readers do their own selecting, a read by name needs no label selector. */
  isSelected?(metadata: Metadata): boolean;
  name(): string;
}

/** What a read by name has found. */
export interface Found<T> {
  entry: Entry<T> | undefined;
}

/** Joins one stream to the part of a cache that it fills, and makes that part fresh on demand. */
export class Filler<T> {
  readonly partition: Partition<T>;
  readonly stream: Stream;
  readonly synced = new Latch();
  readonly #options: FillerOptions<T>;
  readonly #source: Source;
  readonly #freshness = new Map<Reader<T>, { freshness: Freshness<T>; source: Source }>();
  #running: Promise<void> | undefined;
  #stopping: Promise<void> | undefined;

  constructor(options: FillerOptions<T>) {
    const { client, clock, selection, cache, toEntry } = (this.#options = options);
    this.partition = new Partition(cache, selection.namespace, toEntry);
    this.partition.onMoved.add(() => this.synced.settle());
    this.#source = new Source(client, clock, selection);
    this.stream = new Stream({ ...options, source: this.#source, sink: this.partition });
  }

  get kind(): Selection["kind"] {
    return this.#options.selection.kind;
  }

  get stopped(): boolean {
    return this.#stopping !== undefined;
  }

  start(): void {
    // A handler may start a watch, whose listeners outlive that run's deadline and are no part of its dry run.
    if (!this.#stopping) this.#running ??= withWriteScope(undefined, () => this.stream.run());
  }

  stop(): Promise<void> {
    if (this.#stopping) return this.#stopping;
    this.stream.stop();
    this.#options.health.fellBehind();
    this.synced.settle(new Error(`The watch of ${this.#options.name()} was stopped before it had synced`));
    const closing = [...this.#freshness.values()].map(({ freshness, source }) =>
      freshness.close().then(() => source.close()),
    );
    return (this.#stopping = Promise.all([this.#running, ...closing]).then(() => undefined));
  }

  /** For an object that came in a reply. Undefined before discovery has answered, and so before any list. */
  entryOf(object: unknown): Entry<T> | undefined {
    const { resource } = this.stream;
    const { cache, toEntry } = this.#options;
    const item = itemOf(Buffer.from(stringifyJson(object)));
    return (
      resource && (cache.writes.isHeld(item.metadata.uid) ? Entry.of(item, resource, "whole") : toEntry(item, resource))
    );
  }

  /** `narrowed` asks the server for less than the stream does, where the reader selects less. */
  async fresh(reader: Reader<T>, options: FreshOptions, narrowed?: Partial<Selection>): Promise<void> {
    const { timeoutMs = 5_000, signal, name, namespace = this.#options.selection.namespace } = options;
    if (!(timeoutMs > 0)) throw new RangeError(`timeoutMs must be above 0; received ${timeoutMs}`);
    if (!this.#running || this.#stopping) {
      throw new Error(`The cache of ${this.#options.name()} cannot be made fresh, because its watcher is not running`);
    }
    if (!("name" in options)) return this.#freshnessOf(reader, narrowed).wait(timeoutMs, signal);
    if (typeof name !== "string" || !name)
      throw new TypeError(`The name given to fresh() must be a non-empty string; received ${inspect(name)}`);

    await this.freshOne({ name, namespace }, timeoutMs, signal);
  }

  /**
   * For readers that have come to want more. It lists beside the watch, which therefore misses no change. Once the stream
   * has caught up with the call, every object has the content that is wanted. True if that is so already. It waits out outages.
   */
  async refill(signal: AbortSignal, onRetry: (error: unknown) => void): Promise<boolean> {
    const { client, clock, selection, optional } = this.#options;
    const { partition, stream } = this;
    partition.refillsAtNextList = true;
    stream.restartList();
    const source = new Source(client, clock, selection);
    const attempt = async (): Promise<boolean> => {
      const isWhole = [...partition.streamed()].every(({ detail }) => detail === "whole");
      // An optional kind that is away gets its content from the list with which it returns.
      if (isWhole || (optional && stream.absences > 0)) return true;
      const filled = new Set<Entry<T> | undefined>();
      await source.list(stream.resource!, { signal }, item => filled.add(partition.refill(item)));
      return [...partition.streamed()].every(entry => entry.detail === "whole" || filled.has(entry));
    };
    const pace = { firstMs: 250, maxMs: 5000, when: () => !this.stopped, onRetry, signal, clock };
    return retry(attempt, pace).finally(() => source.close());
  }

  async freshOne(at: ObjectRef, timeoutMs: number, signal?: AbortSignal): Promise<Found<T>> {
    const deadline = new AbortController();
    let lastError: Error | undefined;
    const cancel = this.#options.clock.setTimeout(() => {
      const why = lastError?.message ?? "the API server has not answered";
      deadline.abort(this.#failure(` within ${timeoutMs} ms: ${why}`, lastError));
    }, timeoutMs);
    try {
      const when = (error: unknown): boolean =>
        !isRefusal((lastError = error as Error)) && !(error instanceof TypeError) && !this.stopped;
      const pace = { firstMs: 50, maxMs: 1_000, when, signal: deadline.signal, clock: this.#options.clock };
      return await unlessAborted(
        retry(() => this.read(at, deadline.signal), pace),
        signal,
      );
    } catch (error) {
      throw isRefusal(error) ? this.#failure(`: ${(error as Error).message}`, error as Error) : error;
    } finally {
      cancel();
      deadline.abort();
    }
  }

  /** As a list by name: it needs no permission that the watch lacks, and has a version even if the object is absent. */
  async read({ name, namespace }: ObjectRef, signal?: AbortSignal): Promise<Found<T>> {
    const { client, selection, cache, isSelected } = this.#options;
    await this.synced.wait(signal);
    if (cache.namespaced && !namespace) throw new TypeError(`fresh({ name }) needs the namespace of ${name}`);
    if (!this.partition.covers({ namespace })) return { entry: undefined };
    const byName = selectorsOf({ fields: { "metadata.name": name } }).fieldSelector;
    const fieldSelector = [byName, selection.fieldSelector].filter(Boolean).join();
    const { kind, metadataOnly } = selection;
    const labelSelector = isSelected ? undefined : selection.labelSelector;
    const { newest: before, position } = this.partition;
    const list = await client.list(kind, { namespace, labelSelector, fieldSelector, metadataOnly, signal });
    checkListed(list.resourceVersion, before, this.stream);
    const entry = list.items[0] ? this.entryOf(list.items[0]) : undefined;
    const key = cache.keyFor(name, namespace);
    const isContradicted = entry
      ? (isSelected?.(entry.metadata) !== false || cache.streamed.has(key)) &&
        this.partition.contradicts(entry.metadata, position)
      : this.partition.hasKept(key, list.resourceVersion);
    if (isContradicted) wentBack(this.stream);
    const version = entry?.metadata.resourceVersion ?? list.resourceVersion;
    this.partition.learn(key, { entry, version });
    return { entry };
  }

  #freshnessOf(reader: Reader<T>, narrowed: Partial<Selection> | undefined): Freshness<T> {
    const known = this.#freshness.get(reader);
    if (known) return known.freshness;
    const { partition, stream } = this;
    const { clock, health } = this.#options;
    const source = this.#source.forMetadata(narrowed);
    const freshness = new Freshness({
      ...{ reader, partition, stream, clock, failure: this.#failure, lastError: () => health.lastError },
      list: async (signal, onItem, onMore) =>
        source.list(stream.resource ?? (await source.resolve({ signal })), { signal }, onItem, onMore),
    });
    this.#freshness.set(reader, { freshness, source });
    return freshness;
  }

  readonly #failure = (detail: string, cause?: Error): Error =>
    new Error(`Could not confirm that the cache of ${this.#options.name()} is fresh${detail}`, { cause });
}
