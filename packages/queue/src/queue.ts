import { RunningCall } from "./call.js";
import { systemClock, type Clock } from "./clock.js";
import { checkNumber, isPermanent, TimeoutError } from "./errors.js";
import { Order, Place } from "./order.js";
import type { AddOptions, CallReport, Job, Outcome, QueueOptions, QueueStats } from "./types.js";

/** Calls started in one turn of the event loop, so that a long queue never starves I/O. */
const startsPerTurn = 256;

class Entry<T> extends Place<Entry<T>> implements Job {
  failures = 0;
  dueAt = 0;
  /** Set on a running job that must get no further call. */
  final = false;
  backoff: Pick<AddOptions, "firstRetryMs" | "maxRetryMs"> | undefined = undefined;

  constructor(
    readonly key: string,
    public item: T,
    public timeoutMs: number | undefined,
    private readonly drop: (entry: Entry<T>) => void,
  ) {
    super();
  }

  cancel(): void {
    this.drop(this);
  }
}

/**
 * Runs work per key: in order and one at a time within a key, concurrently and fairly across keys.
 *
 * Idle keys cost nothing, and adding, starting or cancelling a job takes logarithmic time at most.
 */
export class Queue<T> {
  readonly #options: QueueOptions<T>;
  readonly #clock: Clock;
  readonly #order: Order<Entry<T>>;
  readonly #calls = new Map<RunningCall, Entry<T>>();
  /** Cancels the timer of each job that is delayed or retrying. */
  readonly #timers = new Map<Entry<T>, () => void>();
  readonly #waiters = new Map<() => void, () => boolean>();
  #paused = false;
  #closed = false;
  #turnScheduled = false;

  constructor(options: QueueOptions<T>) {
    if (typeof options?.run !== "function") throw new TypeError(`run must be a function; received ${options?.run}`);
    checkLimits(options, options.concurrency);
    this.#order = new Order(options.concurrency ?? 64);
    this.#options = options;
    this.#clock = options.clock ?? systemClock;
  }

  get stats(): QueueStats {
    return this.#order.stats;
  }

  /** Adds a job behind its key's others. The handler is never called before `add` has returned. */
  add(key: string, item: T, options: AddOptions = {}): Job {
    const { lane = "", delayMs = 0, background = false, timeoutMs = this.#options.timeoutMs } = options;
    if (this.#closed) throw new Error(`cannot add work for ${JSON.stringify(key)}: the queue is closed`);
    checkNumber("delayMs", delayMs, "a finite number of at least 0", n => n >= 0 && n < Infinity);
    checkLimits(options, options.workers?.concurrency);

    const dueAt = this.#clock.monotonic() + delayMs;
    const newest = options.coalesce ? this.#order.newest(key, lane) : undefined;
    if (newest && newest.state !== "running") {
      Object.assign(newest, { item, timeoutMs, backoff: options, failures: 0 });
      const stillBackground = background && newest.background;
      if (newest.state === "ready" || newest.dueAt < dueAt) this.#order.move(newest, newest.state, stillBackground);
      else this.#schedule(newest, delayMs, newest.state, stillBackground);
      return newest;
    }
    newest?.cancel();
    const entry = new Entry(key, item, timeoutMs, this.#drop);
    entry.backoff = options;
    this.#order.enter(entry, key, lane, options.workers);
    this.#schedule(entry, delayMs, "delayed", background);
    return entry;
  }

  /**
   * Adds a job that has no key, and so waits for no other. Unless the queue is paused, full or has jobs ready, the
   * handler is called before `start` returns, which costs much less than `add`.
   */
  start(item: T): Job {
    if (this.#closed) throw new Error("cannot start work: the queue is closed");
    const entry = new Entry("", item, this.#options.timeoutMs, this.#drop);
    if (!this.#paused && this.#order.canStartAlone) {
      this.#order.startAlone(entry);
      entry.dueAt = this.#clock.monotonic();
      void this.#call(entry);
    } else {
      this.#order.enter(entry, Symbol(), "");
      this.#schedule(entry, 0, "ready");
    }
    return entry;
  }

  /** Starts no call until `resume()`. Resolves when none is running. */
  pause(): Promise<void> {
    this.#paused = true;
    return this.#until(() => this.#calls.size === 0);
  }

  resume(): void {
    this.#paused = false;
    this.#changed();
  }

  /**
   * Aborts the signals of the running calls, or of those that `only` picks. However those calls end, their jobs run
   * again, with no failure counted.
   */
  interrupt(
    reason: unknown = new DOMException("the queue was interrupted", "AbortError"),
    only?: (item: T) => boolean,
  ): void {
    for (const [call, { item }] of this.#calls) if (!only || only(item)) call.abort("interrupt", reason);
  }

  /** Resolves when no job is ready, running or waiting for a retry. Delayed jobs count only once they are due. */
  drain(): Promise<void> {
    return this.#until(() => {
      const { ready, running, retrying } = this.stats;
      return ready + running + retrying === 0;
    });
  }

  /** Cancels every job. */
  clear(): void {
    for (const entry of [...this.#timers.keys(), ...this.#order.listed(), ...this.#calls.values()]) entry.cancel();
  }

  /** Cancels every job, aborts the running calls and refuses more work. Resolves when those calls have returned. */
  close(): Promise<void> {
    this.#closed = true;
    this.clear();
    this.interrupt();
    return this.pause();
  }

  readonly #drop = (entry: Entry<T>): void => {
    entry.final = true;
    if (entry.state === "running" || entry.state === "done") return;
    this.#stopTimer(entry);
    this.#order.move(entry, "done");
    this.#changed();
  };

  #stopTimer(entry: Entry<T>): void {
    this.#timers.get(entry)?.();
    this.#timers.delete(entry);
  }

  /** Makes the job ready after `delayMs`, holding it in the state `meanwhile` until then. */
  #schedule(entry: Entry<T>, delayMs: number, meanwhile: Job["state"], background = entry.background): void {
    this.#stopTimer(entry);
    entry.dueAt = this.#clock.monotonic() + delayMs;
    this.#order.move(entry, delayMs > 0 ? meanwhile : "ready", background);
    if (delayMs > 0) {
      const cancel = this.#clock.setTimeout(() => this.#schedule(entry, 0, "ready"), delayMs);
      this.#timers.set(entry, cancel);
    }
    this.#changed();
  }

  #until(condition: () => boolean): Promise<void> {
    return condition() ? Promise.resolve() : new Promise(resolve => this.#waiters.set(resolve, condition));
  }

  #canStart(): boolean {
    return !this.#paused && this.#order.canStart;
  }

  #releaseWaiters(): void {
    for (const [resolve, condition] of this.#waiters) {
      if (!condition()) continue;
      this.#waiters.delete(resolve);
      resolve();
    }
  }

  #changed(): void {
    if (this.#waiters.size > 0) this.#releaseWaiters();
    if (this.#turnScheduled || !this.#canStart()) return;
    this.#turnScheduled = true;
    setImmediate(() => {
      for (let n = 0; n < startsPerTurn && this.#canStart(); n++) void this.#call(this.#order.start());
      this.#turnScheduled = false;
      this.#changed();
    });
  }

  async #call(entry: Entry<T>): Promise<void> {
    const { item, timeoutMs } = entry;
    const holdMs = this.#options.holdMs?.(item) ?? 0;
    if (holdMs > 0) return this.#schedule(entry, holdMs, "retrying");
    const limit = timeoutMs === undefined ? undefined : (call: RunningCall) => this.#limit(call, item, timeoutMs);
    const call = new RunningCall(entry.key, entry.failures + 1, entry.dueAt, this.#clock, limit);
    call.start();

    this.#calls.set(call, entry);
    let thrown: { reason: unknown } | undefined;
    try {
      await this.#options.run(item, call);
    } catch (reason) {
      thrown = { reason };
    }
    call.stop();
    this.#calls.delete(call);

    // A handler may answer an abort by returning early, so an aborted call never counts as a success.
    const failure = call.aborted ?? thrown;
    let outcome: Outcome = "succeeded";
    if (call.aborted?.by === "interrupt") outcome = "interrupted";
    else if (failure) outcome = entry.final || isPermanent(thrown?.reason) ? "failed" : "retrying";

    if (outcome === "retrying") this.#schedule(entry, this.#backoffMs(++entry.failures, entry), "retrying");
    else if (outcome === "interrupted" && !entry.final) this.#schedule(entry, 0, "ready");
    else this.#order.move(entry, "done");
    try {
      this.#options.onSettled?.(this.#report(call, item, failure?.reason, outcome));
    } finally {
      this.#changed();
    }
  }

  /** Returns the way to lift the limit. */
  #limit(call: RunningCall, item: T, timeoutMs: number): () => void {
    return this.#clock.setTimeout(() => {
      if (call.aborted) return;
      const error = new TimeoutError(timeoutMs);
      call.abort("timeout", error);
      this.#options.onTimeout?.(this.#report(call, item, error, undefined));
    }, timeoutMs);
  }

  #report<O>(call: RunningCall, item: T, error: unknown, outcome: O): CallReport<T> & { outcome: O } {
    const { key, attempt, dueAt, startedAt } = call;
    const durationMs = this.#clock.monotonic() - startedAt;
    const timedOut = call.aborted?.by === "timeout";
    return { key, item, attempt, waitMs: startedAt - dueAt, durationMs, error, timedOut, outcome };
  }

  #backoffMs(failures: number, { backoff }: Entry<T>): number {
    const firstRetryMs = backoff?.firstRetryMs ?? this.#options.firstRetryMs ?? 500;
    const maxRetryMs = backoff?.maxRetryMs ?? this.#options.maxRetryMs ?? 60_000;
    return Math.min(maxRetryMs, firstRetryMs * 2 ** (failures - 1)) * (1 - Math.random() / 2);
  }
}

const durations = ["timeoutMs", "firstRetryMs", "maxRetryMs"] as const;
const isCount = (n: number): boolean => n >= 1 && Math.floor(n) === n;
const isDuration = (n: number): boolean => n > 0 && n < Infinity;

function checkLimits(options: Pick<AddOptions, (typeof durations)[number]>, concurrency: number | undefined): void {
  checkNumber("concurrency", concurrency, "a whole number of at least 1, or Infinity", isCount);
  for (const name of durations) checkNumber(name, options[name], "a finite number above 0", isDuration);
}
