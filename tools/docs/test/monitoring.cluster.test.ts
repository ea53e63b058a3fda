import { readFileSync } from "node:fs";
import { expect } from "vitest";
import { parse } from "yaml";
import { spawnModule, test } from "../../test-support/src/index.js";
import { root } from "./pages.js";

const read = path => readFileSync(`${root}docs/${path}`, "utf8");

/** The metrics that a page's table lists, each with its type and labels. */
function documented(page) {
  const rows = page.split("\n").filter(line => line.startsWith("| `keelson_"));
  return rows.flatMap(row => {
    const [, names, type, labels] = row.split("|");
    return names.match(/keelson_\w+/g).map(name => ({ name, type: type.trim(), labels: labels.match(/\w+/g) ?? [] }));
  });
}

test("the docs, alerts and dashboard use exactly the metrics and labels that a module has", async ({
  cluster,
  namespace,
  api,
  onTestFinished,
}) => {
  const source = `
    import { a, Capability, Module } from "keelson";
    const all = new Capability({ name: "all", namespaces: ["${namespace}"] });
    all.When(a.ConfigMap).IsCreated().Validate(map => map.Approve()).Reconcile(() => {});
    all.OnSchedule({ name: "job", every: 10, unit: "seconds", run() {} });
    new Module({ keelson: { uuid: "metrics", onError: "reject", sharding: true } }, [all]);`;
  const module = await spawnModule({ cluster, onTestFinished }, source, {
    KEELSON_NAMESPACE: namespace,
    PEPR_MODE: "dev",
  });
  await module.ready();
  const object = await api("POST", `/api/v1/namespaces/${namespace}/configmaps`, { metadata: { name: "a" } });
  const request = { uid: "1", operation: "CREATE", kind: { group: "", version: "v1", kind: "ConfigMap" }, object };
  for (const path of ["path", "wrong"]) await module.fetch(`/validate/${path}`, { request });
  const scrape = async () => (await module.fetch("/metrics")).text;
  await expect.poll(scrape).toContain("keelson_schedule_runs_total{");

  const text = await scrape();
  const served = [...text.matchAll(/^# TYPE (keelson_\w+) (\w+)$/gm)].map(([, name, type]) => {
    const sample = new RegExp(`^${name}(?:_count)?(\\{.*\\})? `, "m").exec(text);
    // A counter of overflows has no series before its first one.
    const labels = sample ? (sample[1]?.match(/(?<=[{,])\w+(?==")/g) ?? []) : expect.any(Array);
    return { name, type, labels };
  });
  const table = documented(read("metrics.md"));
  const byName = (x, y) => x.name.localeCompare(y.name);
  expect(table.toSorted(byName)).toEqual(served.toSorted(byName));

  const expressions = [
    ...parse(read("monitoring/alerts.yaml")).groups.flatMap(({ rules }) => rules.map(({ expr }) => expr)),
    ...JSON.parse(read("monitoring/dashboard.json")).panels.flatMap(({ targets }) => targets.map(({ expr }) => expr)),
  ];
  expect(expressions.length).toBeGreaterThan(0);
  for (const expression of expressions) {
    const grouped = [...expression.matchAll(/by \((.*?)\)/g)].flatMap(([, list]) => list.split(", "));
    const used = [...grouped, ...(expression.match(/\w+(?=(=~?|!=)")/g) ?? [])];
    for (const name of expression.match(/keelson_\w+/g)) {
      const metric = table.find(
        each => each.name === (each.type === "histogram" ? name.replace(/_(bucket|count)$/, "") : name),
      );
      expect(metric, name).toBeDefined();
      expect(["job", "le", "alertname", ...metric.labels], expression).toEqual(expect.arrayContaining(used));
    }
  }
});
