import { Counter, Gauge, Registry, Summary } from "./prom-client.js";
import { readVariable } from "./variables.js";

const PREFIX = "pepr_";

/** Pepr's collector, on a registry of its own. Names gain `pepr_`; duplicate and unknown names are ignored. */
export class MetricsCollector {
  readonly registry = new Registry();
  readonly #counters = new Map<string, Counter>();
  readonly #gauges = new Map<string, Gauge>();
  readonly #summaries = new Map<string, Summary>();
  /** Oldest first. */
  readonly #cacheMissWindows = new Set<string>();

  constructor() {
    this.addCounter("errors", "Reviews that failed with an internal error");
    this.addCounter("alerts", "Requests refused for a wrong webhook path");
    this.addCounter("mutate_timeouts", "Mutating reviews that ran out of time");
    this.addCounter("validate_timeouts", "Validating reviews that ran out of time");
    this.addSummary("mutate", "Duration of mutating reviews, in milliseconds");
    this.addSummary("validate", "Duration of validating reviews, in milliseconds");
    this.addGauge("cache_miss", "Changes that only a relist revealed, by window", ["window"]);
    this.addGauge("resync_failure_count", "Failed attempts to resume a watch, by their number in a row", ["count"]);
  }

  addCounter = (name: string, help: string): void =>
    this.#add(this.#counters, name, help, config => new Counter(config));

  addSummary = (name: string, help: string): void =>
    this.#add(this.#summaries, name, help, config => new Summary(config));

  addGauge = (name: string, help: string, labelNames: string[] = []): void =>
    this.#add(this.#gauges, name, help, config => new Gauge({ ...config, labelNames }));

  incCounter = (name: string): void => this.#counters.get(name)?.inc();

  /** The labels are copied, since prom-client keeps the first object of each series. */
  incGauge = (name: string, labels: Record<string, string> = {}, value = 1): void =>
    this.#gauges.get(name)?.inc({ ...labels }, value);

  /** Records a duration in a summary. */
  observe = (name: string, ms: number): void => this.#summaries.get(name)?.observe(ms);

  /** Records the time since `start`, a value of `performance.now()`. */
  observeEnd = (start: number, name = "mutate"): void => this.observe(name, performance.now() - start);

  error = (): void => this.incCounter("errors");

  alert = (): void => this.incCounter("alerts");

  incCacheMiss = (window: string): void => {
    this.initCacheMissWindow(window);
    this.incGauge("cache_miss", { window });
  };

  /** Starts a window at 0, and drops the oldest beyond PEPR_MAX_CACHE_MISS_WINDOWS. */
  initCacheMissWindow = (window: string): void => {
    this.#cacheMissWindows.add(window);
    this.incGauge("cache_miss", { window }, 0);
    const limit = Number(readVariable(process.env, "PEPR_MAX_CACHE_MISS_WINDOWS")?.value);
    for (const oldest of this.#cacheMissWindows) {
      if (!(limit > 0 && this.#cacheMissWindows.size > limit)) return;
      this.#cacheMissWindows.delete(oldest);
      this.#gauges.get("cache_miss")?.remove({ window: oldest });
    }
  };

  incRetryCount = (count: string | number): void => this.incGauge("resync_failure_count", { count: String(count) });

  /** Everything, in Prometheus's text format. */
  getMetrics = (): Promise<string> => this.registry.metrics();

  #add<M>(
    metrics: Map<string, M>,
    name: string,
    help: string,
    create: (config: { name: string; help: string; registers: Registry[] }) => M,
  ): void {
    if (this.registry.getSingleMetric(PREFIX + name)) return;
    metrics.set(name, create({ name: PREFIX + name, help, registers: [this.registry] }));
  }
}

export const metricsCollector = new MetricsCollector();
