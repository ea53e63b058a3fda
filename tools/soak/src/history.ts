import type { Description } from "@keelson/module";

export type Phase = "ADDED" | "MODIFIED" | "DELETED";
export type Outcome = "succeeded" | "failed" | "permanent" | "aborted";

/** The module's handlers. The first three follow the same notes. */
export type Route = "watch" | "reconcile" | "resume" | "site" | "cleanUp";

/** `unanswered` is the server's refusal for want of a verdict, and `unknown` any other failure. */
export type Ruling = "admitted" | "denied" | "unanswered" | "unknown";

export interface Call {
  route: Route;
  name: string;
  uid: string;
  phase: Phase;
  /** The number of the note's last change. A deletion carries the last one known, or 0. */
  seq: number;
}

/** What a replica reports of itself. */
interface ReplicaFacts {
  /** A timer of this process has just fired this late. The campaign reports its own too. */
  stall: { ms: number };
  /** What the webhooks are planned from. */
  described: { description: Description };
  /** With `shards`, these two are about those alone. `gave` marks a handing over. */
  leading: { continued: boolean; shards?: readonly number[] };
  paused: { shards?: readonly number[]; gave?: boolean };
  call: Call;
  return: Call & { outcome: Outcome };
  /** The tally's versions: as a run was given it and found it in the view, and as the server answered its write. */
  shown: { version: number; viewed: number };
  wrote: { version: number };
  /** The notice's version as a binding heard of it, and as the view held it then. */
  woken: { version: number; viewed: number };
  scheduled: { due: string };
  /** The first read of the view that did not throw. */
  firstRead: { whole: boolean };
  /** This process's `n`th write to `key` begins. */
  write: { key: string; n: number };
  /** For a counter, `counts` is what `update` resolved with. */
  acknowledged: { key: string; n: number; counts?: Record<string, number> };
  writeFailed: { key: string; n: number; code: string };
  ownRead: { key: string; n: number; found: number };
  /** A write was acknowledged after the series had ended in a failure. */
  wroteAgain: object;
  /** A write that cannot succeed went out beside the others. */
  doomedWrite: { rejected: boolean };
  /** A confidential value was put where Keelson has to keep it out of its output. */
  bait: { kind: "secret" | "store" };
}

/** What the campaign does and sees. */
interface CampaignFacts {
  fault: { sort: string; target: string };
  /** Notes could not be watched from `at` to `until`, and a watch from before that may get 410. */
  historyLost: { until: number };
  /** An acknowledged change, first sent at `at`. Notes are written one at a time, so `seq` is the server's order. */
  note: { seq: number; name: string; uid: string; phase: Phase };
  /** A watch's connection was frozen at `at`, and observed until it was replaced or the wait ran out. */
  silence: { process: string; path: string; until: number; replaced: boolean };
  /** What a loaded replica said while it could not reach the server. */
  outage: { process: string; behind: boolean; healthy: boolean; ready: boolean; admission: boolean };
  /**
   * A replica was sent more large reviews than it can hold. `statuses` counts the answers of those whose callers stayed,
   * with 0 for none. `healthz` and `small` are the statuses of a probe and of a small review meanwhile.
   */
  overload: {
    process: string;
    statuses: Record<number, number>;
    healthz: number;
    small: number;
    /** Whether the flood was still on when those two were sent. */
    wasBusy: boolean;
    dropped: number;
    peakMB: number;
  };
  crash: { process: string; status: string };
  /** After SIGTERM, a process failed, or had to be killed. */
  badStop: { process: string; status: string };
  /** A starting replica's `/readyz`, and then its answer to a review. */
  probe: { process: string; ready: boolean; verdict: "none" | "whole" | "partial" };
  /** The grants that the server had acknowledged before a review, and those in the view after `fresh()`. */
  freshRead: { expected: string; found: string };
  /** The paths at which an admitted object differs from what was sent plus the handler's edits. */
  admitted: { kind: "Ticket" | "Secret"; differences: string[] };
  /** Requests that were sent together: one that a rule denies, and by name some that no enforcing rule is about. */
  ruled: { guarded: Ruling; bystanders: Record<string, Ruling> };
  /** A look at sites that were created with the later release's field. `lost` names those that lack it. */
  sitesRead: { count: number; lost: string[] };
  /** `held` says that the deletion found a finalizer. */
  siteDeleted: { uid: string; name: string; held: boolean };
  siteGone: { uid: string; name: string };
  scanned: { source: "log" | "metrics" | "error"; count: number };
  leak: { source: string; process: string; text: string };
  /** The state once faults and workload have ended, read between `at` and `until`. Only the latest counts. */
  ending: { until: number; store: Record<string, string>; staleSites: string[]; laggards: string[] };
  /** etcd is about to be put back. The checks of the guarantees end with the first of these. */
  restoring: object;
  /** What the module still owed after a restore that was complete at `since`. */
  restored: { since: number; problems: string[] };
  /** A violation ended the faults before their time. */
  stoppedEarly: { cause: string };
  /** What is still outstanding now never happened. */
  outOfPatience: object;
}

type Facts = ReplicaFacts & CampaignFacts;
export type FactType = keyof Facts;

/** `at` is in milliseconds on the machine's monotonic clock, which all processes share. */
export type Fact<T extends FactType = FactType> = {
  [K in T]: { type: K; at: number; by: string } & Facts[K];
}[T];

/** The facts of one process are in the order in which they happened. */
export type History = readonly Fact[];

export type Recorder = <T extends FactType>(type: T, fields: Facts[T] & { at?: number }) => void;

export const campaignName = "campaign";

export function now(): number {
  return Number(process.hrtime.bigint() / 1000n) / 1000;
}

export function recorder(by: string, keep: (fact: Fact) => void): Recorder {
  return (type, fields) => keep({ type, at: now(), by, ...fields } as unknown as Fact);
}

export function factsOf<T extends FactType>(history: History, ...types: T[]): Fact<T>[] {
  return history.filter(fact => (types as FactType[]).includes(fact.type)) as Fact<T>[];
}
