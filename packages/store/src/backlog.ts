import type { Clock, Logger } from "@keelson/client";
import { keyOf, type Change } from "./changes.js";
import { StoreError } from "./errors.js";
import { checkChange, limits } from "./limits.js";

/** A full backlog can refuse thousands of writes a second. All are counted; so many a second are logged. */
const maxLinesPerSecond = 20;

/** Admits a database's writes within the limits, and accounts for each until it has succeeded or failed. */
export class Backlog {
  pendingWrites = 0;
  writes = 0;
  failedWrites = 0;
  closed = false;
  /** Resolves when every write so far has succeeded or failed. */
  settled: Promise<void> = Promise.resolve();
  readonly #logger: Logger;
  readonly #clock: Clock;
  #pendingBytes = 0;
  #lines = { since: -Infinity, count: 0 };

  constructor(logger: Logger, clock: Clock) {
    this.#logger = logger;
    this.#clock = clock;
  }

  /** Calls `send` at once, unless the change is refused. */
  async track(store: string, change: Change, send: () => Promise<string | null>): Promise<string | null> {
    let bytes: number;
    try {
      bytes = this.#admit(store, change);
    } catch (error) {
      this.failedWrites++;
      throw error;
    }
    this.pendingWrites++;
    this.#pendingBytes += bytes;
    const finish = (counter: "writes" | "failedWrites"): void => {
      this[counter]++;
      this.pendingWrites--;
      this.#pendingBytes -= bytes;
    };
    const written = send();
    const finished = written.then(
      () => finish("writes"),
      () => finish("failedWrites"),
    );
    this.settled = this.settled.then(() => finished);
    return written;
  }

  /** For a failure that no promise reports. */
  log(store: string, error: unknown): void {
    const now = this.#clock.monotonic();
    if (now - this.#lines.since >= 1000) this.#lines = { since: now, count: 0 };
    if (++this.#lines.count > maxLinesPerSecond) return;
    this.#logger.error({ store, err: error, failedWrites: this.failedWrites }, "A store write failed");
  }

  #admit(store: string, change: Change): number {
    if (this.closed) throw new StoreError("Closed", store, keyOf(change), "the store is closed");
    const bytes = checkChange(store, change);
    if (this.pendingWrites < limits.pendingWrites && this.#pendingBytes + bytes <= limits.pendingBytes) return bytes;
    const problem =
      `${this.pendingWrites} writes of ${this.#pendingBytes} bytes are waiting for the API server, ` +
      `and the limit is ${limits.pendingWrites} writes or ${limits.pendingBytes} bytes`;
    throw new StoreError("BacklogFull", store, keyOf(change), problem);
  }
}
