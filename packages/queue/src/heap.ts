export interface Ranked {
  /** Lowest first. It must not change while the entry is in a heap. */
  rank: number;
  /** Where the entry is in its heap, or -1. An entry is in one heap at most. */
  slot: number;
}

/** A binary min-heap that can remove any entry in logarithmic time. */
export class Heap<T extends Ranked> {
  #entries: T[] = [];

  get first(): T | undefined {
    return this.#entries[0];
  }

  add(entry: T): void {
    // Most heaps only ever hold one entry, and growing an empty array reserves room for seventeen.
    if (this.#entries.length === 0) this.#entries = [entry];
    else this.#entries.push(entry);
    this.#settle(entry, this.#entries.length - 1);
  }

  remove(entry: T): void {
    const last = this.#entries.pop()!;
    if (last !== entry) this.#settle(last, entry.slot);
    entry.slot = -1;
  }

  #settle(entry: T, slot: number): void {
    const entries = this.#entries;
    while (slot > 0) {
      const above = (slot - 1) >> 1;
      if (entries[above]!.rank <= entry.rank) break;
      this.#put(entries[above]!, slot);
      slot = above;
    }
    for (let below = 2 * slot + 1; below < entries.length; below = 2 * slot + 1) {
      if (below + 1 < entries.length && entries[below + 1]!.rank < entries[below]!.rank) below++;
      if (entry.rank <= entries[below]!.rank) break;
      this.#put(entries[below]!, slot);
      slot = below;
    }
    this.#put(entry, slot);
  }

  #put(entry: T, slot: number): void {
    this.#entries[slot] = entry;
    entry.slot = slot;
  }
}
