import { hasReached, isBefore, keyOf, metadataOf } from "./objects.js";
import type { Change, Indexes, Phase } from "./types.js";

interface Index<T> {
  keysOf: Indexes<T>[string];
  /** Index key to object keys. */
  members: Map<string, Set<string>>;
  /** Object key to index keys, so that removal never depends on the user's function answering alike twice. */
  filed: Map<string, readonly string[]>;
}

export interface MirrorOptions<T> {
  transform?: (object: T) => T;
  indexes?: Indexes<T>;
  /** A function of the user's threw for this object. */
  onError(what: string, key: string, error: unknown): void;
}

/** Folds lists and events into the server's objects as of one version, and says what changed. It does no I/O. */
export class Mirror<T> {
  /** The state at `position`, which is what listeners have been told. */
  readonly objects = new Map<string, T>();
  /** The version of the last list, event or bookmark. Undefined until the first list is whole. */
  position: string | undefined;
  /** A version, possibly beyond `position`, whose state readers are known to see. */
  #confirmed: string | undefined;
  /** Objects that came and went before `#confirmed`. Listeners hear of them late; readers must not see them. */
  readonly #hidden = new Set<string>();
  readonly #indexes = new Map<string, Index<T>>();
  readonly #options: MirrorOptions<T>;

  constructor(options: MirrorOptions<T>) {
    this.#options = options;
    for (const [name, keysOf] of Object.entries(options.indexes ?? {})) {
      this.#indexes.set(name, { keysOf, members: new Map(), filed: new Map() });
    }
  }

  /** The version whose state readers see. */
  get readersAt(): string | undefined {
    return isBefore(this.position, this.#confirmed) ? this.#confirmed : this.position;
  }

  get size(): number {
    return this.objects.size - this.#hidden.size;
  }

  get(key: string): T | undefined {
    return this.#hidden.has(key) ? undefined : this.objects.get(key);
  }

  *visible(keys: Iterable<string> = this.objects.keys()): Generator<T> {
    for (const key of keys) {
      const object = this.get(key);
      if (object) yield object;
    }
  }

  indexed(name: string, key: string): Iterable<T> {
    const index = this.#indexes.get(name);
    if (index) return this.visible(index.members.get(key) ?? []);
    const known = [...this.#indexes.keys()].join(", ") || "none";
    throw new RangeError(`There is no index named ${JSON.stringify(name)}; the indexes are: ${known}`);
  }

  /** Records that what readers see now is also the server's state at this version. */
  confirm(version: string): void {
    if (isBefore(this.readersAt, version)) this.#confirmed = version;
  }

  /** For when the server has gone back in time, and what was confirmed no longer happened. */
  forgetConfirmation(): void {
    this.#confirmed = undefined;
  }

  apply(type: Phase | "BOOKMARK", received: T): Change<T>[] {
    const { resourceVersion } = metadataOf(received);
    const changes: Change<T>[] = [];
    if (type === "BOOKMARK" && isBefore(resourceVersion, this.position)) return changes;
    this.position = resourceVersion ?? this.position;
    if (type === "BOOKMARK") return changes;

    const key = keyOf(received);
    const previous = this.objects.get(key);
    const same = previous && metadataOf(previous).uid === metadataOf(received).uid;
    if (type !== "DELETED") {
      if (previous && !same) changes.push(this.#remove(key, previous, previous));
      changes.push(this.#put(key, this.#transformed(key, received), false));
    } else if (previous) {
      changes.push(this.#remove(key, same ? this.#transformed(key, received) : previous, previous));
    }
    return changes;
  }

  /** Adds a listed object to a snapshot for `replace`. An unchanged object's twin is dropped at once, to save memory. */
  stage(snapshot: Map<string, T>, received: T): void {
    const key = keyOf(received);
    const cached = this.objects.get(key);
    const { uid, resourceVersion } = metadataOf(received);
    const unchanged =
      cached && metadataOf(cached).uid === uid && metadataOf(cached).resourceVersion === resourceVersion;
    snapshot.set(key, unchanged ? cached : this.#transformed(key, received));
  }

  /** Swaps a whole snapshot in, and gives the net difference, deletions first. */
  replace(snapshot: Map<string, T>, version: string): Change<T>[] {
    const initial = this.position === undefined;
    const changes: Change<T>[] = [];
    for (const [key, cached] of this.objects) {
      const listed = snapshot.get(key);
      if (!listed || metadataOf(listed).uid !== metadataOf(cached).uid) changes.push(this.#remove(key, cached, cached));
    }
    for (const [key, listed] of snapshot) {
      if (this.objects.get(key) !== listed) changes.push(this.#put(key, listed, initial));
    }
    this.position = version;
    if (!isBefore(version, this.#confirmed)) this.#hidden.clear();
    return changes;
  }

  #put(key: string, object: T, initial: boolean): Change<T> {
    const previous = this.objects.get(key);
    // Readers already have every object that was alive at the confirmed version, so an older one is gone by then.
    if (!this.get(key) && hasReached(this.#confirmed, metadataOf(object).resourceVersion)) this.#hidden.add(key);
    else this.#hidden.delete(key);
    this.objects.set(key, object);
    this.#unfile(key);
    this.#file(key, object);
    return previous ? { type: "MODIFIED", object, previous, initial } : { type: "ADDED", object, initial };
  }

  #remove(key: string, object: T, previous: T): Change<T> {
    this.objects.delete(key);
    this.#hidden.delete(key);
    this.#unfile(key);
    return { type: "DELETED", object, previous, initial: false };
  }

  #transformed(key: string, received: T): T {
    const { transform, onError } = this.#options;
    if (!transform) return received;
    const { name, namespace, uid, resourceVersion } = metadataOf(received);
    let result = received;
    try {
      const returned = transform(received);
      if (typeof returned !== "object" || returned === null || returned instanceof Promise) {
        throw new TypeError("transform must return the object to cache, synchronously");
      }
      result = returned;
    } catch (error) {
      onError("The transform", key, error);
    }
    const metadata = { ...metadataOf(result), name, ...(namespace && { namespace }), uid, resourceVersion };
    return { ...result, metadata };
  }

  #file(key: string, object: T): void {
    for (const [name, { keysOf, members, filed }] of this.#indexes) {
      try {
        const given = keysOf(object) ?? [];
        const indexKeys = typeof given === "string" ? [given] : [...given];
        if (indexKeys.length > 0) filed.set(key, indexKeys);
        for (const indexKey of indexKeys) members.set(indexKey, (members.get(indexKey) ?? new Set<string>()).add(key));
      } catch (error) {
        this.#options.onError(`The index ${JSON.stringify(name)}`, key, error);
      }
    }
  }

  #unfile(key: string): void {
    for (const { members, filed } of this.#indexes.values()) {
      for (const indexKey of filed.get(key) ?? []) {
        const keys = members.get(indexKey);
        if (keys?.delete(key) && keys.size === 0) members.delete(indexKey);
      }
      filed.delete(key);
    }
  }
}
