/** Each half of the memory. */
interface Generation<T> {
  readonly byKey: Map<string, T[]>;
  count: number;
  bytes: number;
}

export interface Limits {
  perKey: number;
  count: number;
  bytes: number;
}

/**
 * The last entries of each key, within limits on all of them. When the newer half is full the older one is dropped whole,
 * so adding costs the same however much there is. A busy key displaces only its own entries.
 */
export class Recent<T> {
  #newer = generation<T>();
  #older = generation<T>();

  constructor(
    private readonly limits: Limits,
    private readonly bytesOf: (entry: T) => number,
  ) {}

  add(key: string, entry: T): void {
    const { perKey, count, bytes } = this.limits;
    const size = this.bytesOf(entry) + key.length;
    if (size > bytes / 2) return;
    if (this.#newer.count >= count / 2 || this.#newer.bytes + size > bytes / 2) {
      this.#older = this.#newer;
      this.#newer = generation();
    }
    const newer = this.#newer;
    const entries = newer.byKey.get(key);
    newer.bytes += size;
    if (!entries) newer.byKey.set(key, [entry]);
    else if (entries.push(entry) > perKey) return void (newer.bytes -= this.bytesOf(entries.shift()!) + key.length);
    newer.count++;
  }

  last(key: string): T | undefined {
    return (this.#newer.byKey.get(key) ?? this.#older.byKey.get(key))?.at(-1);
  }

  /** Oldest first. */
  get(key: string): T[] {
    return [this.#older, this.#newer].flatMap(({ byKey }) => byKey.get(key) ?? []).slice(-this.limits.perKey);
  }
}

function generation<T>(): Generation<T> {
  return { byKey: new Map(), count: 0, bytes: 0 };
}
