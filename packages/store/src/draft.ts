import { runUpdater, type Change } from "./changes.js";
import { StoreError } from "./errors.js";
import { keyDigest, type Content } from "./format.js";
import { maxRemoved, supersedes, type Provenance, type Snapshot } from "./imports.js";
import { limits, sizeOf } from "./limits.js";

export type BucketChange =
  | Exclude<Change, { type: "clear" }>
  /** Waits until `listed`: only then has this replica seen every bucket that it must empty. */
  | { type: "clear"; listed: boolean }
  /** One bucket's share of a snapshot. With `mark`, its version is recorded even if no pair differs. */
  | ({ type: "import"; mark: boolean } & Snapshot);

export type Outcome = { value: string | null } | { error: unknown };

/** `["","",1],` */
const entryOverhead = 10;

function entrySize(key: string, value: string | null): number {
  return value === null ? 0 : sizeOf(key) + sizeOf(value) + entryOverhead;
}

/** A bucket's next content. A change that fails leaves it as it was. */
export class Draft {
  readonly pairs: Map<string, string>;
  provenance: Provenance | undefined;
  changed = false;
  /** Imported pairs that did not fit. */
  readonly skipped: unknown[] = [];
  readonly #store: string;
  readonly #elsewhereBytes: number;
  #bytes: number;

  /** `elsewhereBytes` is what the store's other buckets take; `importing`, whether this process imports into it. */
  constructor(store: string, base: Content | undefined, context: { elsewhereBytes: number; importing: boolean }) {
    this.#store = store;
    this.#elsewhereBytes = context.elsewhereBytes;
    this.#bytes = base?.bytes ?? sizeOf(store);
    this.pairs = new Map(base?.pairs);
    this.provenance = structuredClone(base?.provenance);
    if (context.importing) this.provenance ??= { source: undefined, following: new Set(), removed: new Set() };
  }

  apply(change: BucketChange): Outcome {
    try {
      switch (change.type) {
        case "set":
          return { value: this.#write(change.key, change.value) };
        case "update": {
          const current = this.pairs.get(change.key) ?? null;
          return { value: this.#write(change.key, runUpdater(this.#store, change.key, change.updater, current)) };
        }
        case "clear":
          for (const key of this.pairs.keys()) this.#write(key, null);
          return { value: null };
        case "import":
          this.#import(change);
          return { value: null };
      }
    } catch (error) {
      return { error };
    }
  }

  /** A user's write, which takes the key away from imports for good. */
  #write(key: string, value: string | null): string | null {
    this.#put(key, value);
    const { provenance } = this;
    if (!provenance) return value;
    if (provenance.following.delete(key)) this.changed = true;
    if (provenance.removed === "all") return value;
    const digest = keyDigest(key);
    if (value !== null) {
      provenance.removed.delete(digest);
    } else if (!provenance.removed.has(digest)) {
      this.changed = true;
      if (provenance.removed.add(digest).size > maxRemoved) provenance.removed = "all";
    }
    return value;
  }

  #import({ source, pairs, mark }: Snapshot & { mark: boolean }): void {
    const provenance = this.provenance!;
    const { following, removed } = provenance;
    if (!supersedes(source, provenance.source)) return;
    for (const key of following) {
      if (pairs.has(key)) continue;
      // A source that was deleted and made anew starts empty, which is nobody's wish to remove these keys.
      if (source.id === provenance.source?.id) this.#put(key, null);
      following.delete(key);
      this.changed = true;
    }
    for (const [key, value] of pairs) {
      const taken = this.pairs.has(key) || removed === "all" || removed.has(keyDigest(key));
      if (taken && !following.has(key)) continue;
      try {
        this.#put(key, value);
        following.add(key);
      } catch (error) {
        this.skipped.push(error);
      }
    }
    provenance.source = source;
    if (mark) this.changed = true;
  }

  #put(key: string, value: string | null): void {
    const current = this.pairs.get(key) ?? null;
    if (value === current) return;
    const bytes = this.#bytes + entrySize(key, value) - entrySize(key, current);
    if (bytes > this.#bytes) this.#checkRoom(key, bytes);
    if (value === null) this.pairs.delete(key);
    else this.pairs.set(key, value);
    this.#bytes = bytes;
    this.changed = true;
  }

  #checkRoom(key: string, bytes: number): void {
    const total = bytes + this.#elsewhereBytes;
    if (bytes > limits.bucketBytes) {
      const problem = `the keys that share its bucket may take ${limits.bucketBytes} bytes; this write needs ${bytes}`;
      throw new StoreError("TooLarge", this.#store, key, problem);
    }
    if (total > limits.storeBytes) {
      const problem = `a store may take ${limits.storeBytes} bytes; this write needs ${total}`;
      throw new StoreError("TooLarge", this.#store, key, problem);
    }
  }
}
