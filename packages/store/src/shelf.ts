import type { Logger } from "@keelson/client";
import { HeldWrites, type Backend } from "./backend.js";
import type { Backlog, Write } from "./backlog.js";
import { Bucket, type BucketOwner } from "./bucket.js";
import type { Budget } from "./budget.js";
import { keyOf, type Change } from "./changes.js";
import { StoreError } from "./errors.js";
import { bucketCount, bucketIndex, bucketName, budgetFullAt, parseName, storeSelector } from "./format.js";
import { versionBytes, type Stored } from "./format.js";
import type { Snapshot, Source } from "./imports.js";
import type { Server } from "./server.js";

/** What the stores of one database share. */
export interface ShelfContext {
  database: string;
  writer: string;
  server: Server;
  backlog: Backlog;
  budget: Budget;
  logger: Logger;
  signal: AbortSignal;
  /** The first resolves once the buckets are listed, the second once imports have run too. Both reject on closing. */
  listed: Promise<void>;
  loaded: Promise<void>;
  isListed(): boolean;
  onLost(store: string, bucket: string): void;
  onUnreadable(store: string, bucket: string, problem: string): void;
}

/** One store's buckets. */
export class Shelf implements Backend, BucketOwner {
  /** Buckets are found by `prefix`, so the name is unknown until a Store is attached or a bucket can be read. */
  store: string;
  readonly listeners = new Set<() => void>();
  readonly database: string;
  readonly writer: string;
  readonly server: Server;
  readonly budget: Budget;
  readonly logger: Logger;
  readonly #context: ShelfContext;
  readonly #prefix: string;
  readonly #buckets = new Map<number, Bucket>();
  /** Present until the shelf opens. */
  #held: HeldWrites<Write> | undefined;
  /** The latest snapshot given to this process, split by bucket name. */
  #imported: { source: Source; shares: Map<string, Map<string, string>> } | undefined;
  #listing: Promise<void> = Promise.resolve();
  #nextListing: Promise<void> | undefined;

  constructor(context: ShelfContext, prefix: string) {
    this.#context = context;
    this.#prefix = this.store = prefix;
    this.#held = new HeldWrites(prefix);
    ({ database: this.database, writer: this.writer, server: this.server, logger: this.logger } = context);
    this.budget = context.budget;
  }

  get ready(): boolean {
    return !this.#held;
  }

  get importing(): boolean {
    return this.#imported !== undefined;
  }

  get bytes(): number {
    let bytes = 0;
    for (const bucket of this.#buckets.values()) bytes += bucket.bytes;
    return bytes;
  }

  get buckets(): Bucket[] {
    return [...this.#buckets.values()];
  }

  bucket(index: number): Bucket {
    let bucket = this.#buckets.get(index);
    if (!bucket) this.#buckets.set(index, (bucket = new Bucket(this, bucketName(this.#prefix, index))));
    return bucket;
  }

  /** Sends the writes that were waiting for the load. */
  open(): void {
    const held = this.#held;
    this.#held = undefined;
    for (const write of held?.queue ?? []) this.#route(write);
  }

  notify(): void {
    for (const listener of [...this.listeners]) listener();
  }

  abandon(): void {
    const problem = "closed before the store had loaded";
    for (const write of this.#held?.queue ?? []) {
      write.reject(new StoreError("Closed", this.store, keyOf(write.change), problem));
    }
    this.#held &&= new HeldWrites(this.store);
    for (const bucket of this.#buckets.values()) bucket.abandon();
  }

  get(key: string): string | null {
    return (this.#held ?? this.#buckets.get(bucketIndex(key)))?.preview.get(key) ?? null;
  }

  keys(): string[] {
    return this.#held?.preview.keys() ?? this.buckets.flatMap(bucket => bucket.preview.keys());
  }

  *acknowledged(): Iterable<[string, string]> {
    for (const bucket of this.#buckets.values()) yield* bucket.content?.pairs ?? [];
  }

  write(change: Change): Promise<string | null> {
    const index = change.type === "clear" ? undefined : bucketIndex(change.key);
    let write: Write;
    try {
      const earlier = index === undefined ? undefined : this.#buckets.get(index)?.supersededBy(change);
      write = this.#context.backlog.admit(this.store, change, earlier);
    } catch (error) {
      return Promise.reject(error);
    }
    if (this.#held) this.#held.queue.push(write);
    else this.#route(write, index);
    return write.promise;
  }

  report(error: unknown): void {
    this.#context.backlog.log(this.store, error);
  }

  skipped(error: unknown): void {
    this.#context.backlog.failedWrites++;
    this.report(error);
  }

  async fresh(): Promise<void> {
    await this.#context.loaded;
    // A list that is already under way may have been answered before this call, so callers share the next one.
    return (this.#nextListing ??= this.#listing.then(() => {
      this.#nextListing = undefined;
      const listing = this.server.persist(() => this.#catchUp());
      this.#listing = listing.catch(() => {});
      return listing;
    }));
  }

  async import({ source, pairs }: Snapshot): Promise<void> {
    await this.#context.listed;
    const previous = this.#imported?.source;
    // After versions that this process never saw, a lagging replica may be about to import one of them.
    const mark = previous?.id !== source.id || source.version > previous.version + 1;
    const shares = new Map<string, Map<string, string>>();
    for (const [key, value] of pairs) {
      const { name } = this.bucket(bucketIndex(key)).mirror;
      shares.set(name, (shares.get(name) ?? new Map<string, string>()).set(key, value));
    }
    this.#imported = { source: { id: source.id, createdAt: source.createdAt, version: source.version }, shares };
    const affected = this.buckets.filter(
      bucket => shares.has(bucket.mirror.name) || bucket.content?.provenance?.source,
    );
    await Promise.all(affected.map(bucket => this.#importInto(bucket, mark)));
    this.#context.signal.throwIfAborted();
  }

  changed(bucket: Bucket, previous: Stored | undefined): void {
    const { stored, name } = bucket.mirror;
    if (stored?.content) this.store = stored.content.store;
    if (previous && previous.metadata.uid !== stored?.metadata.uid) this.#context.onLost(this.store, name);
    if (stored?.problem && stored.problem !== previous?.problem) {
      this.#context.onUnreadable(this.store, name, stored.problem);
    }

    this.#chargeOthers(stored, previous);

    // A lagging replica has imported an older snapshot, and may die before it reaches this process's.
    const theirs = stored?.content?.provenance?.source;
    const ours = this.#imported?.source;
    const moved = theirs?.version !== previous?.content?.provenance?.source?.version;
    if (moved && theirs && theirs.id === ours?.id && theirs.version < ours.version)
      void this.#importInto(bucket, false);

    if (!samePairs(previous?.content?.pairs, stored?.content?.pairs)) this.notify();
  }

  async #importInto(bucket: Bucket, mark: boolean): Promise<void> {
    const { signal } = this.#context;
    if (signal.aborted) return;
    const { source, shares } = this.#imported!;
    const pairs = shares.get(bucket.mirror.name) ?? new Map<string, string>();
    try {
      await bucket.write({ type: "import", source, pairs, mark });
    } catch (error) {
      // An import that closing cut short is not lost: the next start repeats it.
      if (!signal.aborted) this.skipped(error);
    }
  }

  /** Other processes' writes count against the budget too, with those that this one skipped over. */
  #chargeOthers(stored: Stored | undefined, previous: Stored | undefined): void {
    if (!stored?.content) return;
    if (!this.#context.isListed()) return this.budget.inherit(budgetFullAt(stored.metadata));
    const { commit, receipts } = stored.content;
    const known = previous?.content?.commit ?? commit - 1;
    const writers = receipts.filter(receipt => receipt.commit > known).map(({ writer }) => writer);
    const others = writers.filter(writer => writer !== this.writer);
    const versions = commit - known - (writers.length - others.length);
    if (versions > 0) this.budget.charge(this.store, others, versions * versionBytes(stored.content));
  }

  #route(write: Write, index?: number): void {
    const { change } = write;
    if (change.type !== "clear") return this.bucket(index ?? bucketIndex(change.key)).add(write);
    this.#clear().then(
      () => write.resolve(null),
      (error: unknown) => write.reject(error),
    );
  }

  /** Takes its place in every bucket's queue now, so that it keeps its order among this process's writes. */
  async #clear(): Promise<void> {
    const change = { type: "clear" as const, listed: false };
    const cleared = Promise.allSettled(Array.from({ length: bucketCount }, (_, at) => this.bucket(at).write(change)));
    await this.fresh();
    change.listed = true;
    for (const bucket of this.#buckets.values()) bucket.wake();
    for (const result of await cleared) if (result.status === "rejected") throw result.reason;
  }

  /** Reads the buckets that differ from a consistent list. It does not rely on the watch, which may be what lags. */
  async #catchUp(): Promise<void> {
    const { server } = this;
    const known = new Map(this.buckets.map(({ mirror }) => [mirror, mirror.version]));
    const { buckets: versions, current } = await server.versions(storeSelector(this.database, this.store));
    for (const name of versions.keys()) {
      const place = parseName(name);
      if (place?.prefix === this.#prefix) this.bucket(place.index);
    }
    const refresh = async ({ mirror }: Bucket): Promise<void> => {
      const rewound = mirror.rewind(known.get(mirror), current);
      const isBehind = (): boolean => rewound || mirror.stored?.metadata.resourceVersion !== versions.get(mirror.name);
      if (isBehind()) await server.inTurn(async () => (isBehind() ? mirror.refresh() : undefined));
    };
    const results = await Promise.allSettled(this.buckets.map(refresh));
    for (const result of results) if (result.status === "rejected") throw result.reason;
  }
}

function samePairs(a: ReadonlyMap<string, string> = new Map(), b: ReadonlyMap<string, string> = new Map()): boolean {
  if (a.size !== b.size) return false;
  for (const [key, value] of a) if (b.get(key) !== value) return false;
  return true;
}
