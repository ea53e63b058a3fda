import { runUpdater, type Change, type Pending } from "./changes.js";

/**
 * What reads see: stored pairs with a queue of unacknowledged changes on top. Changes are folded in when somebody
 * reads. The queue may grow; if it shrinks or the stored pairs change, make a new preview.
 */
export class Preview {
  readonly #store: string;
  readonly #queue: readonly Pending<Change | { type: "import" }>[];
  readonly #superseded: ReadonlySet<unknown> | undefined;
  readonly #overlay = new Map<string, string | null>();
  #stored: ReadonlyMap<string, string> | undefined;
  #folded = 0;
  #folding = false;

  /**
   * While `stored` is unknown, updates are not shown: their functions would be given a wrong value. Nor are
   * the `superseded` changes, which are bound to fail.
   */
  constructor(
    store: string,
    queue: readonly Pending<Change | { type: "import" }>[],
    stored?: ReadonlyMap<string, string>,
    superseded?: ReadonlySet<unknown>,
  ) {
    this.#store = store;
    this.#queue = queue;
    this.#stored = stored;
    this.#superseded = superseded;
  }

  get(key: string): string | null {
    this.#fold();
    return this.#peek(key);
  }

  keys(): string[] {
    this.#fold();
    const keys = [...(this.#stored?.keys() ?? [])].filter(key => !this.#overlay.has(key));
    for (const [key, value] of this.#overlay) if (value !== null) keys.push(key);
    return keys;
  }

  /** Call it when the queue's last change of a key has been replaced by one that sets `value`. */
  replaced(key: string, value: string | null): void {
    this.#overlay.set(key, value);
  }

  #peek(key: string): string | null {
    const pending = this.#overlay.get(key);
    return pending === undefined ? (this.#stored?.get(key) ?? null) : pending;
  }

  #fold(): void {
    // An update's function may itself read the store.
    if (this.#folding) return;
    this.#folding = true;
    for (const end = this.#queue.length; this.#folded < end; this.#folded++) {
      const pending = this.#queue[this.#folded]!;
      if (this.#superseded?.has(pending)) continue;
      const { change } = pending;
      if (change.type === "set") {
        this.#overlay.set(change.key, change.value);
      } else if (change.type === "clear") {
        this.#overlay.clear();
        this.#stored &&= new Map();
      } else if (change.type === "update" && this.#stored) {
        try {
          this.#overlay.set(change.key, runUpdater(this.#store, change.key, change.updater, this.#peek(change.key)));
        } catch {
          // The update's own promise reports this, if it also fails on the server's value.
        }
      }
    }
    this.#folding = false;
  }
}
