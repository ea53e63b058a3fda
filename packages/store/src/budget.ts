import type { Clock, Logger } from "@keelson/client";

/** How often the API server compacts etcd by default, and so the time that a budget is for. */
const periodMs = 300_000;
/** How far a store may run ahead of its share, so that a few small writes in a row need not wait. */
const leewayMs = 1000;
/** Debts are forgotten past this much more than a period's refill. A writer that keeps no budget can run up any. */
const maxDebtBytes = 16 * 1024 * 1024;
const warnEveryMs = 30_000;

/**
 * An eighth of etcd's default quota. Half of it still takes a full store in one go. It sustains 447 kB a second, and
 * keeps etcd's history within 384 MiB, since a version stays for up to two periods.
 */
export const defaultBudgetBytes = 256 * 1024 * 1024;

/** One store of this process. */
interface Share {
  /** When its share will have paid for its writes. */
  paidAt: number;
  /** In order of arrival. */
  readonly waiting: (() => void)[];
  cancelTimer?: () => void;
}

/**
 * Bounds the bytes that all replicas of a database write in any period. Half of the budget can be spent at once, and
 * the other half comes in evenly. Replicas need no agreement, since each sees the others' writes and charges for them
 * too.
 *
 * While nothing is left, each store of each replica may still write at an equal share of the rate, so that none
 * starves. A write is paid for afterwards, so that none is too large.
 *
 * Within the budget, a write goes out at once, and those that reach its bucket meanwhile share the next request. Past
 * it, all that waits for one bucket goes in one version. A set or removal that directly follows another of the same key
 * replaces it, and the two succeed or fail together. Every `update` runs, and counts towards the limit on pending
 * writes.
 *
 * The budget can be overdrawn by closing, by writes that are in flight together, and by one write and one second's
 * share for each store of each replica. Release 0.1 keeps no budget, but later replicas count its writes.
 */
export class Budget {
  readonly bytes: number;
  readonly #database: string;
  readonly #clock: Clock;
  readonly #logger: Logger;
  readonly #msPerByte: number;
  readonly #shares = new Map<string, Share>();
  /** Until when each store of each replica counts as writing. */
  readonly #writers = new Map<string, number>();
  /** When all that was spent will have come in again. Nothing is left while that is over a period away. */
  #fullAt = -Infinity;
  #extraBytes = 0;
  #warnedAt = -Infinity;
  #waited = { ms: 0, since: 0, stores: 0 };

  constructor(options: { database: string; bytes: number; clock: Clock; logger: Logger }) {
    ({ database: this.#database, bytes: this.bytes, clock: this.#clock, logger: this.#logger } = options);
    this.#msPerByte = periodMs / (this.bytes / 2);
  }

  /** For how long, in all, some write has been waiting. */
  get waitedMs(): number {
    const { ms, since, stores } = this.#waited;
    return stores > 0 ? ms + this.#clock.monotonic() - since : ms;
  }

  /** In epoch milliseconds, for a later process to `inherit`. Undefined while under a tenth of what can be is spent. */
  get fullAt(): number | undefined {
    const aheadMs = this.#fullAt - this.#clock.monotonic();
    return aheadMs > periodMs / 10 ? Math.round(this.#clock.now() + aheadMs) : undefined;
  }

  /** Keeps a restart from renewing the budget. However wrong another's clock is, the worst is to start with none. */
  inherit(fullAt: number | undefined): void {
    if (fullAt === undefined) return;
    const aheadMs = Math.min(fullAt - this.#clock.now(), periodMs);
    this.#fullAt = Math.max(this.#fullAt, this.#clock.monotonic() + aheadMs);
  }

  allows(store: string): boolean {
    return this.#waitMs(this.#share(store)) <= 0;
  }

  /** Undefined if there is no need to wait. Those who are woken must ask `allows`, in order, and may have to wait again. */
  wait(store: string): Promise<void> | undefined {
    const share = this.#share(store);
    if (share.waiting.length === 0) {
      if (this.#waitMs(share) <= 0) return undefined;
      this.#countWaiting(1);
      this.#sleep(store, share);
    }
    return new Promise(resolve => share.waiting.push(resolve));
  }

  /** For a write of this process. Returns the way to take the charge back, if the write turns out not to be stored. */
  spend(store: string, bytes: number): () => void {
    const share = this.#share(store);
    const now = this.#clock.monotonic();
    const owed = this.#fullAt - now > periodMs ? Math.max(share.paidAt, now) : now;
    const costMs = this.charge(store, [""], bytes);
    const shareMs = costMs * this.#writers.size;
    share.paidAt = owed + shareMs;
    const extra = Math.min(bytes, this.#extraBytes);
    this.#extraBytes -= extra;
    return () => {
      this.#fullAt -= costMs;
      share.paidAt -= shareMs;
      this.#extraBytes += extra;
    };
  }

  /** For bytes that these writers have stored. Gives the time in which as many come in. */
  charge(store: string, writers: readonly string[], bytes: number): number {
    const now = this.#clock.monotonic();
    const costMs = bytes * this.#msPerByte;
    const latest = now + 2 * periodMs + maxDebtBytes * this.#msPerByte;
    this.#fullAt = Math.min(Math.max(this.#fullAt, now) + costMs, latest);
    for (const [writer, until] of this.#writers) if (until < now) this.#writers.delete(writer);
    // A writer that is waiting for its share still counts.
    const until = Math.min(now + periodMs + costMs * (this.#writers.size + 1), latest);
    for (const writer of writers) this.#writers.set(`${writer}/${store}`, until);
    return costMs;
  }

  /** Lets this many bytes through from now on, whatever is left. They are charged all the same. */
  overdraw(bytes: number): void {
    this.#extraBytes = bytes;
    for (const share of this.#shares.values()) this.#wake(share);
  }

  #share(store: string): Share {
    let share = this.#shares.get(store);
    if (!share) this.#shares.set(store, (share = { paidAt: -Infinity, waiting: [] }));
    return share;
  }

  #waitMs({ paidAt }: Share): number {
    if (this.#extraBytes > 0) return 0;
    return Math.min(this.#fullAt - periodMs, paidAt - leewayMs) - this.#clock.monotonic();
  }

  /** Not so briefly that waking hundreds of buckets adds up, nor so long that a refund or a warning is missed. */
  #sleep(store: string, share: Share): void {
    const check = (): void => (this.#waitMs(share) > 0 ? this.#sleep(store, share) : this.#wake(share));
    share.cancelTimer = this.#clock.setTimeout(check, Math.min(Math.max(this.#waitMs(share), 50), 1000));
    if (this.#clock.monotonic() - this.#warnedAt < warnEveryMs) return;
    this.#warnedAt = this.#clock.monotonic();
    this.#logger.warn(
      { database: this.#database, store, budgetBytes: Math.round(this.bytes) },
      "The store's writes wait and merge, because they have used up their budget for etcd",
    );
  }

  #wake(share: Share): void {
    if (share.waiting.length === 0) return;
    share.cancelTimer?.();
    this.#countWaiting(-1);
    for (const resume of share.waiting.splice(0)) resume();
  }

  #countWaiting(change: number): void {
    this.#waited = { ms: this.waitedMs, since: this.#clock.monotonic(), stores: this.#waited.stores + change };
  }
}
