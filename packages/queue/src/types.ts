import type { Clock } from "./clock.js";

export interface QueueOptions<T> {
  /** Does the work. A throw or a rejection is retried, unless it is a `PermanentError`. */
  run(item: T, call: QueuedCall): unknown;
  /** How many calls may run at once, across keys. Default: 64. */
  concurrency?: number;
  /** Aborts a call's signal this long after the call starts, and counts the call as failed. Default: none. */
  timeoutMs?: number;
  /** The longest wait before a first retry. It doubles with each failure, less up to half as jitter. Default: 500. */
  firstRetryMs?: number;
  /** The longest wait before any retry. Default: 60,000. */
  maxRetryMs?: number;
  /** Asked when a job's turn comes. Above 0, the job waits that long as a retry would, and is asked again. It must not throw. */
  holdMs?(item: T): number;
  /** Called when a call has returned, before its key's next call starts. It must not throw. */
  onSettled?(report: CallReport<T> & { outcome: Outcome }): void;
  /** Called the moment a call times out, since the call may never return. It must not throw. */
  onTimeout?(report: CallReport<T>): void;
  clock?: Clock;
}

export interface AddOptions {
  /** Lanes share their key's order, but a job that waits for a retry holds up only its own lane. Default: "". */
  lane?: string;
  /**
   * Supersedes the job last added to the lane. If that one is waiting, it takes this item and forgets its failures, and
   * the earlier of the two times wins. If it is running, it is not retried, and this one follows it.
   */
  coalesce?: boolean;
  /** The job joins its key's order only after this long. Default: 0. */
  delayMs?: number;
  /**
   * Lets other keys overtake: while both kinds wait, background work gets one start in four.
   *
   * A fresh job takes its key's background jobs along.
   */
  background?: boolean;
  /** Overrides the queue's timeout for this job. */
  timeoutMs?: number;
  /** These two override the queue's backoff for this job. */
  firstRetryMs?: number;
  maxRetryMs?: number;
  /** Jobs that give the same name run on workers of their own, as many as the first asked for. Keys keep their order. */
  workers?: { name: string; concurrency: number };
}

export interface Call {
  /** Empty for a job from `start`. */
  readonly key: string;
  /** From 1. */
  readonly attempt: number;
  /** Aborted by a timeout, by `interrupt()` and by `close()`. */
  readonly signal: AbortSignal;
}

/** A call as a queue makes it. */
export interface QueuedCall extends Call {
  /** By the monotonic clock. */
  readonly startedAt: number;
  /** True during `startAfter`. */
  readonly waiting: boolean;
  /** Awaits what must precede the work. That counts as waiting: the call's timeout and duration start anew after it. */
  startAfter(before: Promise<unknown>): Promise<void>;
}

/** "failed" is final: the error was permanent, or the job was cancelled or superseded. */
export type Outcome = "succeeded" | "retrying" | "failed" | "interrupted";

export interface CallReport<T> {
  key: string;
  item: T;
  attempt: number;
  /** From when the job was due until the call started. */
  waitMs: number;
  durationMs: number;
  error: unknown;
  timedOut: boolean;
}

export type JobState = "delayed" | "ready" | "running" | "retrying" | "done";

export interface Job {
  readonly state: JobState;
  /** The job gets no further call. One that is running is left to finish. */
  cancel(): void;
}

/** Jobs by state, and the keys that have any. */
export type QueueStats = Record<Exclude<JobState, "done"> | "keys", number>;
