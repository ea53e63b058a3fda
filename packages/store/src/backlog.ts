import type { Clock, Logger } from "@keelson/client";
import { keyOf, type Change, type Pending } from "./changes.js";
import { StoreError } from "./errors.js";
import { checkChange, limits } from "./limits.js";
import { Outstanding } from "./waiting.js";

/** A full backlog can refuse thousands of writes a second. All are counted; so many a second are logged. */
const maxLinesPerSecond = 20;

/** An admitted change. A burst holds up to 100,000 of these, so it does its accounting without closures or promises. */
export class Write implements Pending {
  readonly promise: Promise<string | null>;
  change: Change;
  readonly #backlog: Backlog;
  readonly #end: () => void;
  #bytes: number;
  /** The callers' writes that it stands for. */
  #count = 1;
  #resolve!: Pending["resolve"];
  #reject!: Pending["reject"];

  constructor(backlog: Backlog, change: Change, bytes: number) {
    this.change = change;
    this.#backlog = backlog;
    this.#bytes = bytes;
    this.#end = backlog.outstanding.begin();
    this.promise = new Promise((resolve, reject) => {
      this.#resolve = resolve;
      this.#reject = reject;
    });
    backlog.pendingWrites++;
    backlog.pendingBytes += bytes;
  }

  /** Carries a later change in place of its own. Both callers get that one's outcome. */
  merge(change: Change, bytes: number): void {
    this.#backlog.pendingBytes += bytes - this.#bytes;
    this.change = change;
    this.#bytes = bytes;
    this.#count++;
  }

  resolve(value: string | null): void {
    this.#resolve(value);
    this.#finish("writes");
  }

  reject(error: unknown): void {
    this.#reject(error);
    this.#finish("failedWrites");
  }

  #finish(counter: "writes" | "failedWrites"): void {
    this.#backlog[counter] += this.#count;
    this.#backlog.pendingWrites--;
    this.#backlog.pendingBytes -= this.#bytes;
    this.#end();
  }
}

/** Admits a database's writes within the limits, and accounts for each until it has succeeded or failed. */
export class Backlog {
  pendingWrites = 0;
  pendingBytes = 0;
  writes = 0;
  failedWrites = 0;
  closed = false;
  readonly outstanding = new Outstanding();
  readonly #logger: Logger;
  readonly #clock: Clock;
  #lines = { since: -Infinity, count: 0 };

  constructor(logger: Logger, clock: Clock) {
    this.#logger = logger;
    this.#clock = clock;
  }

  /** Throws if the change is refused. Given an `earlier` write that the change supersedes, it merges into that. */
  admit(store: string, change: Change, earlier?: Write): Write {
    let bytes: number;
    try {
      bytes = this.#check(store, change, earlier ? 0 : 1);
    } catch (error) {
      this.failedWrites++;
      throw error;
    }
    earlier?.merge(change, bytes);
    return earlier ?? new Write(this, change, bytes);
  }

  /** For a failure that no promise reports. */
  log(store: string, error: unknown): void {
    const now = this.#clock.monotonic();
    if (now - this.#lines.since >= 1000) this.#lines = { since: now, count: 0 };
    if (++this.#lines.count > maxLinesPerSecond) return;
    this.#logger.error({ store, err: error, failedWrites: this.failedWrites }, "A store write failed");
  }

  #check(store: string, change: Change, added: number): number {
    if (this.closed) throw new StoreError("Closed", store, keyOf(change), "the store is closed");
    const bytes = checkChange(store, change);
    if (this.pendingWrites + added <= limits.pendingWrites && this.pendingBytes + bytes <= limits.pendingBytes)
      return bytes;
    const problem =
      `${this.pendingWrites} writes of ${this.pendingBytes} bytes are waiting for the API server, ` +
      `and the limit is ${limits.pendingWrites} writes or ${limits.pendingBytes} bytes`;
    throw new StoreError("BacklogFull", store, keyOf(change), problem);
  }
}
