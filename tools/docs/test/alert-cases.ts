/**
 * Series, each with a sample a minute for half an hour, in promtool's notation: "5x30" stays at 5, and "0+60x30" rises
 * by 60 a minute. All get `job="shop"`.
 */
export type Series = Record<string, string>;

export interface Case {
  /** Laid over `healthy`. The alert is firing at the end, and no other has fired. */
  fires: Series;
  /** Those of the alert, beside `job` and `severity`. */
  labels?: Record<string, string>;
  summary: string;
  /** Laid over `healthy`: something like the fault, on which no alert ever fires. */
  quiet: Series;
  /** Laid over `healthy`: a fault that is over. The alert is not firing after 70 minutes, so these series are that long. */
  over?: Series;
}

/** A histogram that takes 60 observations a minute, of which `slow` lie between the two bounds. */
function histogram(name: string, low: string, high: string, slow: number): Series {
  const bucket = (le: string): string => `keelson_${name}_bucket{le="${le}"}`;
  return { [bucket(low)]: `0+${60 - slow}x30`, [bucket(high)]: "0+60x30", [bucket("+Inf")]: "0+60x30" };
}

const pending = 'keelson_store_pending_writes{store="s"}';
const written = 'keelson_store_writes_total{store="s"}';
const reviewed = (outcome: string): string => `keelson_admission_handler_total{binding="b",outcome="${outcome}"}`;
const handled = (outcome: string): string => `keelson_handler_total{binding="b",outcome="${outcome}"}`;
const scheduled = (outcome: string): string => `keelson_schedule_runs_total{schedule="s",outcome="${outcome}"}`;
const shards = (pod: string, state: string): string => `keelson_shards{pod="${pod}",state="${state}"}`;
const oldest = 'keelson_oldest_run_seconds{binding="b",action="reconcile"}';
const rejected = (binding: string): string => `keelson_unhandled_rejections_total{binding="${binding}"}`;
const memory = (of: string, used: string): Series => ({
  [`keelson_memory_used_bytes{of="${of}"}`]: used,
  [`keelson_memory_limit_bytes{of="${of}"}`]: "100x30",
});
const certificate = (daysLeft: number, daysInAll: number): Series => ({
  keelson_certificate_remaining_seconds: `${daysLeft * 86_400}-60x30`,
  keelson_certificate_lifetime_seconds: `${daysInAll * 86_400}x30`,
});
const unreadable = 'keelson_store_unreadable_buckets{store="s"}';
const damaged = { labels: { store: "s" }, summary: "Part of s was deleted or cannot be read." };
const unrenewed = "The certificate of shop is not being renewed. Once it has expired, every review fails.";

/** For an alert on a single count. A pod can make that before its first scrape, and a missed scrape does not repeat it. */
function onOneCount(series: string, alert: Pick<Case, "labels" | "summary">): Case[] {
  return ["0x20 1x9", "_x20 1x10"].map(values => ({
    ...alert,
    fires: { [series]: values },
    quiet: { [series]: "0x30" },
    over: { [series]: "1x9 stale 1x28 stale 1x13 stale 1x14" },
  }));
}

/** A busy module with nothing wrong. */
export const healthy: Series = {
  [pending]: "0x30",
  [written]: "0+60x30",
  [reviewed("allowed")]: "0+60x30",
  [handled("succeeded")]: "0+60x30",
  [scheduled("succeeded")]: "0+1x30",
  [scheduled("failed")]: "0x30",
  keelson_webhooks_registered: "1x30",
  'keelson_leader{pod="a"}': "1x30",
  'keelson_leader{pod="b"}': "0x30",
  'keelson_watch_staleness_seconds{watch="Pod"}': "0x30",
  ...histogram("admission_review_duration_seconds", "0.5", "5", 0),
  ...histogram("queue_wait_seconds", "10", "60", 0),
};

/** By the name of the alert. */
export const cases: Record<string, Case | Case[]> = {
  KeelsonDown: {
    fires: { [pending]: "0x20 stale" },
    summary: "No replica of shop answers.",
    quiet: { [pending]: "0x20 stale 0x8" },
  },
  KeelsonCertificateExpiring: [
    // Of a year, a fifth is too early. Of a day, two weeks are.
    { fires: certificate(13, 365), summary: unrenewed, quiet: certificate(15, 365) },
    { fires: certificate(1 / 8, 1), summary: unrenewed, quiet: certificate(1 / 3, 1) },
    { fires: certificate(-1, 90), summary: unrenewed, quiet: certificate(30, 90) },
  ],
  KeelsonWebhooksMissing: {
    fires: { keelson_webhooks_registered: "1x20 0x9" },
    summary: "The webhooks of shop are not registered, so its rules are not enforced.",
    quiet: { keelson_webhooks_registered: "0 1x29" },
  },
  KeelsonAdmissionErrors: ["error", "timeout"].map(outcome => ({
    fires: { [reviewed(outcome)]: "0+1x30" },
    labels: { binding: "b" },
    summary: "b in shop throws or hangs, which may refuse writes.",
    quiet: { [reviewed(outcome)]: "0x10 1x19", [reviewed("denied")]: "0+60x30" },
  })),
  KeelsonReviewsRefused: ["408", "413", "503"].map(status => ({
    fires: { [`keelson_admission_refused_total{status="${status}"}`]: "0+1x30" },
    labels: { status },
    summary: `shop answers reviews with ${status}.`,
    quiet: { 'keelson_admission_refused_total{status="401"}': "0+1x30" },
  })),
  KeelsonReviewsDropped: {
    fires: { keelson_admission_dropped_total: "0+30x30" },
    summary: "Callers leave before shop answers, so rules that fail open are skipped.",
    quiet: { keelson_admission_dropped_total: "0+2x30" },
  },
  KeelsonAdmissionSlow: {
    fires: histogram("admission_review_duration_seconds", "0.5", "5", 3),
    summary: "shop takes over a second for some reviews.",
    quiet: histogram("admission_review_duration_seconds", "0.5", "5", 0.5),
  },
  KeelsonWatchStale: {
    fires: { 'keelson_watch_staleness_seconds{watch="Pod"}': "0x20 60+60x9" },
    labels: { watch: "Pod" },
    summary: "The watch of Pod in shop is behind.",
    quiet: { 'keelson_watch_staleness_seconds{watch="Pod"}': "0x20 60 120 0x7" },
  },
  KeelsonNoLeader: {
    fires: { 'keelson_leader{pod="a"}': "1x20 0x9" },
    summary: "No replica of shop runs handlers.",
    quiet: { 'keelson_leader{pod="a"}': "1x20 0x9", 'keelson_leader{pod="b"}': "0x21 1x8" },
  },
  KeelsonShardsIdle: {
    fires: {
      [shards("a", "working")]: "128x30",
      [shards("b", "working")]: "128x20 127x9",
      [shards("b", "moving")]: "0x20 1x9",
    },
    summary: "Some shards of shop have no replica at work.",
    quiet: { [shards("a", "working")]: "128x21 256x8", [shards("b", "working")]: "128x20 0x9" },
  },
  KeelsonHandlerFailing: ["retrying", "failed", "timeout"].map(outcome => ({
    fires: { [handled(outcome)]: "0+1x30" },
    labels: { binding: "b" },
    summary: "b in shop keeps failing.",
    quiet: { [handled(outcome)]: "0+1x5 5x24" },
  })),
  KeelsonQueueSlow: {
    fires: histogram("queue_wait_seconds", "10", "60", 30),
    summary: "Events in shop wait over 30 seconds for a handler.",
    quiet: histogram("queue_wait_seconds", "10", "60", 3),
  },
  KeelsonScheduleFailing: onOneCount(scheduled("failed"), {
    labels: { schedule: "s" },
    summary: "The schedule s in shop failed.",
  }),
  KeelsonRunStuck: {
    fires: { [oldest]: "0+60x30" },
    labels: { binding: "b", action: "reconcile" },
    summary: "A run of b in shop has not returned for 15 minutes.",
    quiet: { [oldest]: "0+60x14 0+60x14 0" },
  },
  KeelsonUnhandledRejections: onOneCount(rejected("b"), {
    labels: { binding: "b" },
    summary: "A call that nothing awaited has failed in shop.",
  }),
  KeelsonMemoryLow: ["heap", "container"].map(of => ({
    fires: memory(of, "50x20 85x9"),
    labels: { of },
    summary: `A replica of shop uses over 80% of its ${of}'s memory.`,
    quiet: memory(of, "50x20 85 85 50x7"),
  })),
  KeelsonStoreStuck: {
    fires: { [pending]: "0x10 4x19", [written]: "0+60x10 600x19" },
    labels: { store: "s" },
    summary: "s cannot be written.",
    quiet: { [pending]: "4x30" },
  },
  KeelsonStoreOverBudget: {
    fires: { 'keelson_store_budget_wait_seconds_total{store="s"}': "0x10 55+55x19", [pending]: "0x10 4x19" },
    labels: { store: "s" },
    summary: "Writes to s wait, because they have used up their budget for etcd.",
    quiet: { 'keelson_store_budget_wait_seconds_total{store="s"}': "0x15 60 120x13" },
  },
  KeelsonStoreWritesFailed: onOneCount('keelson_store_failed_writes_total{store="s"}', {
    labels: { store: "s" },
    summary: "Writes to s were refused.",
  }),
  KeelsonStoreDamaged: [
    ...onOneCount('keelson_store_lost_buckets_total{store="s"}', damaged),
    { ...damaged, fires: { [unreadable]: "0x20 1x9" }, quiet: { [unreadable]: "0x30" } },
  ],
};
