import { MetricsCollector } from "@keelson/compat";
import { register } from "prom-client";
import { expect, test, vi } from "vitest";

const lines = async collector => (await collector.getMetrics()).split("\n");

test("Pepr's built-in metrics exist from the start, outside the global registry", async () => {
  expect(
    (await lines(new MetricsCollector())).filter(line => line.startsWith("# TYPE")).map(line => line.slice(7)),
  ).toEqual([
    "pepr_errors counter",
    "pepr_alerts counter",
    "pepr_mutate_timeouts counter",
    "pepr_validate_timeouts counter",
    "pepr_mutate summary",
    "pepr_validate summary",
    "pepr_cache_miss gauge",
    "pepr_resync_failure_count gauge",
  ]);
  expect(register.getMetricsAsArray()).toEqual([]);
});

test("names gain the prefix; duplicates and unknown names are ignored; methods survive destructuring", async () => {
  const collector = new MetricsCollector();
  const { addCounter, addGauge, incCounter, incGauge, observe, error, alert, incRetryCount } = collector;
  addCounter("hits", "Hits");
  incCounter("hits");
  addCounter("hits", "Again");
  addGauge("hits", "As another type");
  incCounter("hits");
  addGauge("depth", "Depth", ["queue"]);
  incGauge("depth", { queue: "a" });
  incGauge("depth", { queue: "a" }, 4);
  for (const record of [incCounter, incGauge, name => observe(name, 1)]) record("unknown");
  error();
  alert();
  incRetryCount(2);
  expect(await lines(collector)).toEqual(
    expect.arrayContaining([
      "pepr_hits 2",
      'pepr_depth{queue="a"} 5',
      "pepr_errors 1",
      "pepr_alerts 1",
      'pepr_resync_failure_count{count="2"} 1',
    ]),
  );
  expect(await collector.getMetrics()).not.toContain("unknown");
});

test("summaries hold milliseconds", async () => {
  const collector = new MetricsCollector();
  for (const ms of [10, 20, 30]) collector.observe("validate", ms);
  collector.observeEnd(performance.now() - 5000);
  expect(await lines(collector)).toEqual(
    expect.arrayContaining(['pepr_validate{quantile="0.5"} 20', "pepr_validate_sum 60", "pepr_mutate_count 1"]),
  );
  expect(Number(/pepr_mutate_sum (\S+)/.exec(await collector.getMetrics())[1])).toBeGreaterThanOrEqual(5000);
});

test("only the newest cache-miss windows are kept", async ({ onTestFinished }) => {
  vi.stubEnv("PEPR_MAX_CACHE_MISS_WINDOWS", "2");
  onTestFinished(() => void vi.unstubAllEnvs());
  const collector = new MetricsCollector();
  for (const window of ["a", "b", "b"]) collector.incCacheMiss(window);
  collector.initCacheMissWindow("c");
  expect((await lines(collector)).filter(line => line.startsWith("pepr_cache_miss"))).toEqual([
    'pepr_cache_miss{window="b"} 2',
    'pepr_cache_miss{window="c"} 0',
  ]);
});

test("a gauge's series keep their labels when the caller reuses the object", async () => {
  const collector = new MetricsCollector();
  collector.addGauge("pods", "Pods", ["team"]);
  const labels = { team: "" };
  for (const team of ["a", "b"]) collector.incGauge("pods", Object.assign(labels, { team }));
  expect((await lines(collector)).filter(line => line.startsWith("pepr_pods"))).toEqual([
    'pepr_pods{team="a"} 1',
    'pepr_pods{team="b"} 1',
  ]);
});
