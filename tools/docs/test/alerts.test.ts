import { spawnSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { parse } from "yaml";
import { debianProgram, isDebian, test } from "../../test-support/src/index.js";
import { cases, healthy, type Series } from "./alert-cases.js";
import { root } from "./pages.js";

const file = `${root}docs/monitoring/alerts.yaml`;
const rules = parse(readFileSync(file, "utf8")).groups.flatMap(group => group.rules);
const end = "30m";

/** One of promtool's tests: over these series, exactly these alerts have ever fired. */
function scenario(name: string, series: Series, fired: string[]) {
  return {
    name,
    interval: "1m",
    input_series: Object.entries({ ...healthy, ...series }).map(([selector, values]) => ({
      series: selector.includes("{") ? selector.replace("{", '{job="shop",') : `${selector}{job="shop"}`,
      values,
    })),
    promql_expr_test: [
      {
        expr: 'max by (alertname) (max_over_time(ALERTS{alertstate="firing"}[1h]))',
        eval_time: end,
        exp_samples: fired.map(alert => ({ labels: `{alertname="${alert}"}`, value: 1 })),
      },
    ],
  };
}

/** A test of whether one alert is firing at a time after the usual end. */
function later(series: Series, alert: string, time: string, firing: 0 | 1) {
  const expr = `count(ALERTS{alertname="${alert}",alertstate="firing"}) or vector(0)`;
  const promql_expr_test = [{ expr, eval_time: time, exp_samples: [{ labels: "{}", value: firing }] }];
  return { ...scenario(`at ${time}`, series, []), promql_expr_test };
}

test("every alert has a case, and every case an alert", () => {
  const covered = Object.keys(cases).filter(name => [cases[name]].flat().length > 0);
  expect(covered.sort()).toEqual(rules.map(({ alert }) => alert).sort());
});

test.runIf(isDebian()).for(rules)(
  "$alert fires on its case, alone, and is quiet otherwise",
  async (rule, { directory }) => {
    const { alert, labels: own } = rule;
    const tests = [cases[alert]].flat().flatMap(({ fires, labels, summary, quiet, over }) => {
      const expected = { exp_labels: { job: "shop", ...own, ...labels }, exp_annotations: { summary } };
      const alert_rule_test = [{ alertname: alert, eval_time: end, exp_alerts: [expected] }];
      return [
        { ...scenario("fires", fires, [alert]), alert_rule_test },
        scenario("quiet", quiet, []),
        ...(over ? [later(over, alert, "70m", 0)] : []),
      ];
    });
    await promtool(directory, tests);
  },
);

test.runIf(isDebian())("a healthy module raises no alert", ({ directory }) =>
  promtool(directory, [scenario("healthy", {}, [])]),
);

test.runIf(isDebian())("KeelsonDown lasts while scrapes fail, and no longer", ({ directory }) => {
  const served = 'keelson_store_pending_writes{store="s"}';
  const down = { [served]: "0x20 stale", up: "1x20 0x100" };
  return promtool(directory, [
    later(down, "KeelsonDown", "120m", 1),
    later({ ...down, up: "1x20 stale" }, "KeelsonDown", "120m", 0),
    later({ ...down, [served]: "0x20 stale _x90 0x9" }, "KeelsonDown", "120m", 0),
    // The job's other targets are healthy.
    later({ ...down, up: "1x120" }, "KeelsonDown", "120m", 0),
    // Another program's job.
    later({ ...down, [served]: "_" }, "KeelsonDown", "120m", 0),
  ]);
});

let program: Promise<string> | undefined;

async function promtool(directory: string, tests: object[]): Promise<void> {
  const path = join(directory, "tests.json");
  writeFileSync(path, JSON.stringify({ rule_files: [file], evaluation_interval: "1m", tests }));
  const found = await (program ??= debianProgram("promtool", "prometheus"));
  const { status, stdout, stderr } = spawnSync(found, ["test", "rules", path], { encoding: "utf8" });
  expect(status, stdout + stderr).toBe(0);
}
