import type { HandlerReport, ReviewReport, Validity } from "@keelson/admission";
import { feedWatchGauges, metricsCollector, MetricsRegistry } from "@keelson/compat";
import type { Database, DatabaseStats } from "@keelson/store";
import type { WatchState } from "@keelson/watch";
import { memoryUse } from "./memory.js";
import { Counter, Durations, type Line } from "./series.js";
import type { Worker } from "./worker.js";

/** Turns the events and counters of a module's parts into Prometheus metrics. No label ever holds an object's data. */
export class Metrics {
  readonly #registry: MetricsRegistry = new MetricsRegistry();

  /** Keelson's metrics, then Pepr's and the module's own. */
  async text(): Promise<string> {
    return `${await this.#registry.metrics()}\n${await metricsCollector.getMetrics()}`;
  }

  admission(): { onHandled(report: HandlerReport): void; onReviewed(report: ReviewReport): void } {
    const labels = ["binding", "phase"];
    const durations = this.#histogram("admission_handler_duration_seconds", "Time in a Mutate or Validate", labels);
    const outcomes = this.#counter("admission_handler_total", "Mutate and Validate calls", [...labels, "outcome"]);
    const reviews = this.#histogram("admission_review_duration_seconds", "Time to answer", ["phase", "allowed"]);
    return {
      onHandled({ name: binding, phase, outcome, durationMs }) {
        durations.observe([binding, phase], durationMs);
        outcomes.inc([binding, phase, outcome]);
      },
      onReviewed({ phase, allowed, timedOut, durationMs }) {
        reviews.observe([phase, String(allowed)], durationMs);
        metricsCollector.observe(phase, durationMs);
        if (timedOut) metricsCollector.incCounter(`${phase}_timeouts`);
      },
    };
  }

  refusals(): (status: number) => void {
    const refused = this.#counter("admission_refused_total", "Reviews that got no verdict", ["status"]);
    // A series that is born at 1 hides its first refusal from `increase()`.
    for (const status of ["408", "413", "503"]) refused.inc([status], 0);
    return status => {
      refused.inc([String(status)]);
      if (status === 401) metricsCollector.alert();
      if (status === 500) metricsCollector.error();
    };
  }

  load(waiting: () => number): { onDropped(): void } {
    this.#sampled("admission_waiting_reviews", "Reviews that wait to be read or to start", [], () => [[[], waiting()]]);
    const dropped = this.#counter("admission_dropped_total", "Reviews whose caller left before the answer", []);
    dropped.inc([], 0);
    return { onDropped: () => dropped.inc([]) };
  }

  certificate(served: () => Validity | undefined): void {
    const stat = (name: string, help: string, read: (validity: Validity) => number): void =>
      this.#sampled(name, help, [], () => (served() ? [[[], read(served()!) / 1000]] : []));
    stat("certificate_remaining_seconds", "Until the certificate that is served expires", ({ to }) => to - Date.now());
    stat("certificate_lifetime_seconds", "For how long that certificate was issued", ({ from, to }) => to - from);
  }

  webhooks(registered: (() => boolean) | undefined): void {
    this.#sampled("webhooks_registered", "1 while the API server calls this module's webhooks", [], () =>
      registered ? [[[], Number(registered())]] : [],
    );
  }

  worker(worker: Worker): void {
    const { controller, loops, scheduler, longRuns, sharding, reporter } = worker;
    const labels = ["binding", "action"];
    const durations = this.#histogram("handler_duration_seconds", "Time in a Watch, Reconcile or Finalize", labels);
    const waits = this.#histogram("queue_wait_seconds", "Time from being due to being started", labels);
    const outcomes = this.#counter("handler_total", "Watch, Reconcile and Finalize calls", [...labels, "outcome"]);
    const retries = this.#counter("queue_retries_total", "Calls that repeated a failed one", labels);
    controller.on("handled", ({ name: binding, action, outcome, attempt, waitMs, durationMs }) => {
      durations.observe([binding, action], durationMs);
      waits.observe([binding, action], waitMs);
      outcomes.inc([binding, action, outcome]);
      retries.inc([binding, action], attempt > 1 ? 1 : 0);
    });
    const slowed = this.#counter("loop_slowed_total", "Reconciles that were slowed down in a loop", ["binding"]);
    loops.on("slowed", binding => slowed.inc([binding]));
    const overflows = this.#counter("queue_overflows_total", "Backlogs that became a net difference", ["binding"]);
    controller.on("overflow", ({ name }) => overflows.inc([name]));
    const runs = this.#counter("schedule_runs_total", "Runs of scheduled jobs", ["schedule", "outcome"]);
    // A series that is born at 1 hides its first failure from `increase()`.
    for (const name of scheduler.names) for (const outcome of ["succeeded", "failed"]) runs.inc([name, outcome], 0);
    scheduler.on("ran", ({ name, outcome }) => runs.inc([name, outcome]));

    this.#sampled("queue_depth", "Events that wait for a handler", [], () => [[[], controller.stats.depth]]);
    this.#sampled("queue_running", "Handlers that are running", [], () => [[[], controller.stats.running]]);
    this.#sampled("oldest_run_seconds", "How long the oldest run has been under way", labels, () =>
      longRuns.oldest().map(({ binding, action, durationMs }) => [[binding, action], durationMs / 1000]),
    );
    this.#sampled("leader", "1 while this replica leads", [], () => [[[], Number(worker.leading)]]);
    this.#sampled("shards", "How many of the 256 shards are on this replica", ["state"], () =>
      sharding ? (["working", "moving"] as const).map(state => [[state], sharding.stats[state]]) : [],
    );
    this.#sampled("shard_members", "Replicas that share the work", [], () =>
      sharding ? [[[], sharding.stats.members]] : [],
    );
    this.#sampled("policy_violations", "Existing objects that break a rule", ["rule", "namespace"], () =>
      (reporter?.violations() ?? []).map(({ rule, namespace, count }) => [[rule, namespace], count]),
    );
    this.#sampled("reports_pending", "Objects to judge and reports to write", [], () =>
      reporter ? [[[], reporter.pending]] : [],
    );
  }

  process(): { onRejection(binding: string): void } {
    const stat = (name: string, help: string, key: "usedBytes" | "limitBytes"): void =>
      this.#sampled(name, help, ["of"], () => memoryUse().map(use => [[use.of], use[key]]));
    stat("memory_used_bytes", "Memory in use, of the heap and of the container", "usedBytes");
    stat("memory_limit_bytes", "The use at which the process is ended", "limitBytes");
    const rejections = this.#counter("unhandled_rejections_total", "Rejections that nothing awaited", ["binding"]);
    rejections.inc([""], 0);
    return { onRejection: binding => rejections.inc([binding]) };
  }

  stores(databases: readonly Database[]): void {
    const stat = (name: string, help: string, key: keyof DatabaseStats): void =>
      this.#sampled(name, help, ["store"], () => databases.map(({ name, stats }) => [[name], stats[key]]));
    stat("store_pending_writes", "Writes that the server has not acknowledged yet", "pendingWrites");
    stat("store_writes_total", "Acknowledged writes", "writes");
    stat("store_failed_writes_total", "Writes that were refused or given up", "failedWrites");
    stat("store_retries_total", "Store requests that were repeated", "retries");
    stat("store_lost_buckets_total", "Buckets that someone deleted", "lostBuckets");
    stat("store_unreadable_buckets", "Buckets that cannot be read, and are left alone", "unreadable");
    stat("store_written_bytes_total", "What this replica's writes added to etcd's history", "writtenBytes");
    stat("store_budget_bytes", "What all replicas may write in 5 minutes", "budgetBytes");
    stat("store_budget_wait_seconds_total", "Time during which writes waited for the budget", "budgetWaitSeconds");
  }

  watches(all: () => readonly { name: string; state: WatchState }[]): void {
    const stat = (name: string, help: string, read: (state: WatchState) => number): void =>
      this.#sampled(name, help, ["watch"], () => all().map(({ name, state }) => [[name], read(state)]));
    stat("watch_restarts_total", "Watch attempts that failed or went silent", ({ restarts }) => restarts);
    stat("watch_relists_total", "Lists after the first, as when history was lost", ({ relists }) => relists);
    this.#sampled(
      "watch_staleness_seconds",
      "How long a watch has been behind; 0 while it is current",
      ["watch"],
      () => {
        // Kinds of different groups can share a name. Their counts add up, but their ages do not.
        const [longest, now] = [new Map<string, number>(), Date.now()];
        for (const { name, state } of all())
          longest.set(name, Math.max(longest.get(name) ?? 0, now - (state.behindSince ?? now)));
        return [...longest].map(([name, ms]) => [[name], ms / 1000]);
      },
    );
  }

  /** Call it once the controller has started. */
  peprWatches(controller: Worker["controller"]): void {
    feedWatchGauges(() => controller.watchers);
  }

  #counter(name: string, help: string, labelNames: string[]): Counter {
    const counter = new Counter(labelNames);
    this.#register(name, help, "counter", () => counter.lines());
    return counter;
  }

  #histogram(name: string, help: string, labelNames: string[]): Durations {
    const durations = new Durations(labelNames);
    this.#register(name, help, "histogram", fullName => durations.lines(fullName));
    return durations;
  }

  /** A metric whose values are read at each scrape. A name that ends in `_total` makes it a counter. */
  #sampled(name: string, help: string, labelNames: string[], read: () => [string[], number][]): void {
    this.#register(name, help, name.endsWith("_total") ? "counter" : "gauge", () => {
      const sums = new Counter(labelNames);
      for (const [labelValues, value] of read()) sums.inc(labelValues, value);
      return sums.lines();
    });
  }

  #register(shortName: string, help: string, type: string, lines: (name: string) => Line[]): void {
    const name = `keelson_${shortName}`;
    const metric = { name, get: () => ({ name, help, type, values: lines(name) }) };
    this.#registry.registerMetric(metric as unknown as Parameters<MetricsRegistry["registerMetric"]>[0]);
  }
}
