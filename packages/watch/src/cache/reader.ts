import { atOnce } from "@keelson/client";
import { isBefore, type Metadata } from "../objects.js";
import type { Change, Listener } from "../types.js";
import type { EntryChange, KindCache } from "./cache.js";
import type { Entry } from "./entry.js";
import { Index } from "./indexes.js";
import type { OwnWrite } from "./own-writes.js";
import type { Partition } from "./partition.js";

/** The server had no object of a reader's at any version in this range, when it was last asked. */
interface Gap {
  after: string;
  upTo: string;
  epoch: number;
}

/** The objects of a cache that one selection matches, as if it had a watch of its own. */
export class Reader<T> {
  readonly #gaps = new Map<Partition<T>, Gap>();
  /** Made when it is first asked for its size. */
  #selected: Index<T> | undefined;

  constructor(
    protected readonly cache: KindCache<T>,
    readonly selects: (metadata: Metadata) => boolean = () => true,
    protected readonly metadataOnly = false,
  ) {}

  get size(): number {
    if (this.#gaps.size > 0) return [...this.entries()].length;
    if (!this.#selected) {
      const one = [""];
      this.cache.addIndex((this.#selected = new Index(({ metadata }) => (this.selects(metadata) ? one : []))));
    }
    return this.#selected.size;
  }

  /** The newest state that this process knows, its own writes included. */
  get(name: string, namespace?: string): Entry<T> | undefined {
    return this.#visible(this.cache.keyFor(name, namespace));
  }

  /** The state that listeners have been told. */
  streamed(name: string, namespace?: string): Entry<T> | undefined {
    const entry = this.cache.streamed.get(this.cache.keyFor(name, namespace));
    return entry && this.selects(entry.metadata) ? entry : undefined;
  }

  *entries(keys: Iterable<string> = this.cache.keys()): Generator<Entry<T>> {
    for (const key of keys) {
      const entry = this.#visible(key);
      if (entry) yield entry;
    }
  }

  /** The object, for the caller to keep or edit. */
  copy(entry: Entry<T>): T {
    return entry.copy(this.metadataOnly);
  }

  /** This process's answered writes to the object: those that its stream has yet to bring, and those that are held. */
  writesTo({ key, metadata }: Entry<T>): readonly OwnWrite<T>[] {
    return this.cache.writes.to(key).filter(({ result }) => result?.uid === metadata.uid);
  }

  /** Until `releaseWrites`, each author's last writes to the object are kept, with their content, even if it goes. */
  holdWrites(entry: Entry<T>): void {
    this.cache.writes.hold(entry);
  }

  releaseWrites(entry: Entry<T>): void {
    this.cache.writes.release(entry);
  }

  /** Keeps an index from now on, and gives the way to search it. An object for which `keysOf` throws is left out. */
  index(
    name: string,
    keysOf: (entry: Entry<T>) => string | readonly string[] | undefined,
  ): (key: string) => Entry<T>[] {
    const index = new Index<T>(entry => {
      try {
        const keys = (this.selects(entry.metadata) ? atOnce("An index", keysOf(entry)) : undefined) ?? [];
        return typeof keys === "string" ? [keys] : [...keys];
      } catch (error) {
        this.cache.onError(`The index ${JSON.stringify(name)}`, entry.key, error);
        return [];
      }
    });
    this.cache.addIndex(index);
    return key => [...this.entries(index.get(key))];
  }

  /** As `subscribe`, with entries in place of objects, so that nothing is parsed until it is needed. */
  follow(listener: (change: EntryChange<T>) => unknown): () => void {
    return this.cache.listen(change => this.#deliver(change, listener));
  }

  /**
   * Tells of each of this process's writes to the kind that a list has passed over. What others did just before or after it
   * may then show in no change, or in one that looks like the write's own.
   */
  followPassedOver(listener: (write: OwnWrite<T>) => void): () => void {
    this.cache.onPassedOver.add(listener);
    return () => void this.cache.onPassedOver.delete(listener);
  }

  /** Tells of what has been streamed so far, as initial ADDED. */
  replay(listener: (change: EntryChange<T>) => unknown): void {
    for (const object of this.cache.streamed.values())
      this.#deliver({ type: "ADDED", object, initial: true }, listener);
  }

  subscribe(listener: Listener<T>, options?: { replay?: boolean }): () => void {
    const parsing = ({ type, object, previous, initial }: EntryChange<T>): unknown => {
      const change: Change<T> = { type, object: this.shared(object), initial };
      if (previous) change.previous = this.shared(previous);
      return listener(change);
    };
    if (options?.replay) this.replay(parsing);
    return this.follow(parsing);
  }

  /** Keeps objects that came and went before `upTo` from being read, should the stream bring them late. */
  confirm(partition: Partition<T>, after: string, upTo: string): void {
    const known = this.#gaps.get(partition);
    // An earlier list can be the later one to be caught up with.
    if (known?.epoch === partition.epoch && isBefore(upTo, known.upTo)) return;
    if (isBefore(after, upTo)) this.#gaps.set(partition, { after, upTo, epoch: partition.epoch });
  }

  /** The last version at which its objects are known to have been just those among `entries`. Undefined if it hides any. */
  reached(partition: Partition<T>, entries: readonly Entry<T>[]): string | undefined {
    const { position, epoch } = partition;
    const gap = this.#gaps.get(partition);
    if (gap?.epoch !== epoch || !isBefore(position, gap.upTo)) return position;
    return entries.some(({ key, metadata }) => this.selects(metadata) && !this.#visible(key)) ? undefined : gap.upTo;
  }

  protected shared(entry: Entry<T>): T {
    return this.metadataOnly ? this.copy(entry) : entry.shared;
  }

  #visible(key: string): Entry<T> | undefined {
    const entry = this.cache.get(key);
    if (!entry || !this.selects(entry.metadata)) return undefined;
    for (const [partition, { after, upTo, epoch }] of this.#gaps) {
      const version = entry.metadata.resourceVersion;
      if (epoch !== partition.epoch || !isBefore(partition.position, upTo)) this.#gaps.delete(partition);
      else if (isBefore(after, version) && !isBefore(upTo, version) && partition.covers(entry.metadata))
        return undefined;
    }
    return entry;
  }

  #deliver(whole: EntryChange<T>, listener: (change: EntryChange<T>) => unknown): void {
    const change = this.#narrow(whole);
    try {
      const result = change && listener(change);
      if (result instanceof Promise) result.catch(error => this.cache.onError("A listener", whole.object.key, error));
    } catch (error) {
      this.cache.onError("A listener", whole.object.key, error);
    }
  }

  /** As with a selector on the server, entering is ADDED, and leaving is DELETED with the previous content. */
  #narrow(change: EntryChange<T>): EntryChange<T> | undefined {
    const { type, object, previous } = change;
    const selected = this.selects(object.metadata);
    if (previous && this.selects(previous.metadata)) {
      return selected ? change : { ...change, type: "DELETED", object: previous.at(object.metadata.resourceVersion) };
    }
    if (!selected || type === "DELETED") return undefined;
    return previous ? { ...change, type: "ADDED", previous: undefined } : change;
  }
}
