import { retry, silentLogger, systemClock, type Clock, type KubernetesObject, type Logger } from "@keelson/client";
import type { Checkpoints } from "../types.js";

/** All that a ledger saves about an object. */
export interface LedgerEntry {
  readonly uid: string;
  readonly name: string;
  readonly namespace?: string;
  /** The last version handled. Absent until a handler has succeeded. */
  readonly resourceVersion?: string;
  /** The handler asked to be called again later. */
  readonly again?: boolean;
}

export interface LedgerOptions {
  checkpoints: Checkpoints;
  /** How long progress may stay unsaved, and so how much a crash repeats. Default: 1,000. */
  flushMs?: number;
  logger?: Logger;
  clock?: Clock;
}

/** Remembers which version of each object a handler has dealt with, so that a later process can go on from there. */
export class Ledger {
  readonly #checkpoints: Checkpoints;
  readonly #flushMs: number;
  readonly #logger: Logger;
  readonly #clock: Clock;
  readonly #entries = new Map<string, LedgerEntry>();
  /** Uids whose saved entry may differ from `#entries`, and that no running batch carries. */
  #dirty = new Set<string>();
  /** What `flush()` hands out until the next batch starts. */
  #next: Promise<void> | undefined;
  /** Resolves those promises, oldest first. One batch runs at a time, and a failed one puts its waiters back. */
  #waiting: (() => void)[] = [];
  #saving = false;
  #entering: Promise<void> | undefined;
  #failing = false;
  #cancelTimer: (() => void) | undefined;
  #paused = false;
  #closed = false;

  constructor({ checkpoints, flushMs = 1000, logger = silentLogger, clock = systemClock }: LedgerOptions) {
    if (!(flushMs > 0 && flushMs < Infinity)) {
      throw new RangeError(`flushMs must be a finite number above 0; received ${flushMs}`);
    }
    this.#checkpoints = checkpoints;
    this.#flushMs = flushMs;
    this.#logger = logger;
    this.#clock = clock;
  }

  /** Reads the saved progress, retrying until it can. Call it before anything else about the objects that `only` picks. */
  async load(signal?: AbortSignal, only: (entry: LedgerEntry) => boolean = () => true): Promise<void> {
    const onRetry = (err: unknown): void => this.#logger.warn({ err }, "Could not read saved progress; retrying");
    await retry(() => this.#checkpoints.fresh(), { firstMs: 250, maxMs: 5000, onRetry, signal, clock: this.#clock });
    signal?.throwIfAborted();
    this.forget(only);
    for (const uid of this.#checkpoints.keys()) {
      const entry = parse(uid, this.#checkpoints.getItem(uid));
      if (!entry) this.#logger.warn({ uid }, "Saved progress is unreadable; the object counts as new");
      else if (only(entry)) this.#entries.set(uid, entry);
    }
  }

  /** Leaves these objects to another process. What is saved of them stays, so flush first. */
  forget(only: (entry: LedgerEntry) => boolean): void {
    for (const entry of this.#entries.values()) {
      if (only(entry) && this.#entries.delete(entry.uid)) this.#dirty.delete(entry.uid);
    }
  }

  get(uid: string): LedgerEntry | undefined {
    return this.#entries.get(uid);
  }

  /** What a handler has missed of an object that exists now. */
  missed({ metadata }: KubernetesObject): "ADDED" | "MODIFIED" | undefined {
    const handled = this.#entries.get(metadata!.uid!)?.resourceVersion;
    if (handled === undefined) return "ADDED";
    return handled === metadata!.resourceVersion ? undefined : "MODIFIED";
  }

  /** The entries whose object is gone, or has been replaced by a namesake. */
  vanished(find: (name: string, namespace?: string) => KubernetesObject | undefined): LedgerEntry[] {
    return [...this.#entries.values()].filter(
      ({ uid, name, namespace }) => find(name, namespace)?.metadata?.uid !== uid,
    );
  }

  /**
   * Gives the object an entry, unless it has one. Await the result before calling a handler: a crash after that cannot
   * hide the object's deletion. Results resolve in the order of the calls, and are undefined with nothing to wait for.
   */
  enter({ metadata }: KubernetesObject, handledVersion?: string): Promise<void> | undefined {
    const { uid, name, namespace } = metadata as { uid: string; name: string; namespace?: string };
    if (this.#entries.has(uid)) return this.#entering;
    this.#entries.set(uid, { uid, name, namespace, resourceVersion: handledVersion });
    this.#dirty.add(uid);
    const saved = this.flush();
    if (this.#entering !== saved) {
      this.#entering = saved;
      void saved.then(() => {
        if (this.#entering === saved) this.#entering = undefined;
      });
    }
    return saved;
  }

  /** Records the version that was handled, within `flushMs`. An object that was never entered is ignored. */
  advance(uid: string, resourceVersion: string | undefined, { again = false }: { again?: boolean } = {}): void {
    const entry = this.#entries.get(uid);
    if (!entry || (entry.resourceVersion === resourceVersion && Boolean(entry.again) === again)) return;
    this.#entries.set(uid, { ...entry, resourceVersion, again });
    this.#dirty.add(uid);
    this.#saveLater();
  }

  /** Forgets the object, within `flushMs`. */
  remove(uid: string): void {
    if (!this.#entries.delete(uid)) return;
    this.#dirty.add(uid);
    this.#saveLater();
  }

  /** Resolves once everything recorded so far is saved. Failed writes are retried until `close()`. */
  flush(): Promise<void> {
    if (this.#dirty.size === 0 && !this.#saving) return Promise.resolve();
    if (!this.#next) {
      this.#next = new Promise(resolve => this.#waiting.push(resolve));
      if (!this.#failing) queueMicrotask(() => void this.#save());
    }
    return this.#next;
  }

  /** While paused it records but starts no write, since the checkpoints may be another process's by now. */
  set paused(paused: boolean) {
    this.#paused = paused;
    if (this.#next || this.#dirty.size > 0) void this.#save();
  }

  /** Writes nothing more. Whatever is unsaved stays so, and promises that wait for it never resolve. */
  close(): void {
    this.#closed = true;
    this.#cancelTimer?.();
  }

  #saveLater(): void {
    if (this.#closed) return;
    this.#cancelTimer ??= this.#clock.setTimeout(() => {
      this.#cancelTimer = undefined;
      void this.#save();
    }, this.#flushMs);
  }

  async #save(): Promise<void> {
    if (this.#closed || this.#paused || this.#saving) return;
    const batch = [...this.#dirty];
    const waiting = this.#waiting;
    this.#dirty = new Set();
    this.#waiting = [];
    this.#next = undefined;

    this.#saving = true;
    const results = await Promise.allSettled(batch.map(uid => this.#write(uid)));
    this.#saving = false;

    const failure = results.find(result => result.status === "rejected");
    this.#failing = failure !== undefined;
    if (failure) {
      this.#logger.warn({ err: failure.reason }, "Could not save progress; retrying");
      for (const [index, uid] of batch.entries()) if (results[index]!.status === "rejected") this.#dirty.add(uid);
      // The earlier ones grow with each failure, too many to copy or spread. At most one has come since.
      waiting.push(...this.#waiting);
      this.#waiting = waiting;
    } else for (const resolve of waiting) resolve();

    if (this.#next && !failure) void this.#save();
    else if (this.#dirty.size > 0) this.#saveLater();
  }

  async #write(uid: string): Promise<unknown> {
    const entry = this.#entries.get(uid);
    if (!entry) return this.#checkpoints.removeItemAndWait(uid);
    const { name, namespace = "", resourceVersion = "", again } = entry;
    return this.#checkpoints.setItemAndWait(uid, JSON.stringify([namespace, name, resourceVersion, again ? 1 : 0]));
  }
}

function parse(uid: string, text: string | null): LedgerEntry | undefined {
  try {
    const [namespace, name, resourceVersion, again] = JSON.parse(text ?? "") as [string, string, string, number];
    if (![namespace, name, resourceVersion].every(field => typeof field === "string")) return undefined;
    return {
      uid,
      name,
      namespace: namespace || undefined,
      resourceVersion: resourceVersion || undefined,
      again: again === 1,
    };
  } catch {
    return undefined;
  }
}
