import { a } from "@keelson/client";
import { ensureCrds } from "@keelson/kinds";
import { planOf, describeModule, Module } from "@keelson/module";
import { expect, vi } from "vitest";
import { serviceAccount, test, until } from "../../../tools/test-support/src/index.js";
import { clientFor, firstSite, liveCrd, secondSite, serve } from "../../kinds/test/support.js";
import { capability, define, manifest, run } from "./support.js";

const working = ({ runtime }) => runtime.worker.sharding.stats.working;

test("a sharded module keeps its store, progress and schedule through a join and a stop", async ({
  cluster,
  namespace,
  api,
  onTestFinished,
}) => {
  const context = { cluster, namespace, onTestFinished };
  const names = Array.from({ length: 24 }, (_, at) => `map-${at}`);
  const path = `/api/v1/namespaces/${namespace}/configmaps`;
  const runs = [];
  const ticks = [];
  function moduleOf(by: string) {
    const counter = capability({ namespaces: [namespace] });
    const { When, Store, OnSchedule } = counter;
    // Not atomic, and not awaited: it counts right only if each holder has its predecessor's last writes.
    const count = ({ metadata: { name }, data }) => {
      Store.setItem(name, String(Number(Store.getItem(name)) + 1));
      runs.push({ by, name, v: data.v });
    };
    When(a.ConfigMap).IsCreatedOrUpdated().WithLabel("counted").Alias("count").Reconcile(count, { resume: true });
    OnSchedule({
      name: "once",
      every: 10,
      unit: "seconds",
      startTime: new Date(0),
      completions: 1,
      run: () => void ticks.push(by),
    });
    return { Store, definition: define(counter, { sharding: true }) };
  }
  const [first, second] = ["one", "two"].map(moduleOf);
  const one = await run(context, first.definition);
  await Promise.all(
    names.map(name => api("POST", path, { metadata: { name, labels: { counted: "" } }, data: { v: "0" } })),
  );
  async function edit(v: string) {
    await Promise.all(names.map(name => api("PATCH", `${path}/${name}`, { data: { v } })));
    await until(() => runs.filter(run => run.v === v).length >= names.length);
    return new Set(runs.filter(run => run.v === v).map(({ by }) => by));
  }
  await until(() => runs.length === names.length);

  // Sharding needs no permission beyond the plan's.
  const { own } = planOf(describeModule(second.definition), { namespace }).permissions;
  const reading = { apiGroups: [""], resources: ["configmaps"], verbs: ["list", "watch"] };
  const { kubeconfig } = await serviceAccount(cluster, namespace, "module", { rules: [...own.store, reading] });
  const two = await run(context, second.definition, { kubeconfig });
  await until(() => working(one) === 128 && working(two) === 128);
  expect(await edit("1")).toEqual(new Set(["one", "two"]));
  const metrics = await Promise.all([one, two].map(({ runtime }) => runtime.metrics.text()));
  for (const text of metrics)
    expect(text).toMatch(/^keelson_shards\{state="working"\} 128$.*^keelson_shard_members 2$/ms);
  expect(metrics.map(text => /^keelson_leader (\d)/m.exec(text)[1])).toEqual(["1", "0"]);

  await until(() => ticks.length > 0);
  await one.runtime.stop();
  await until(() => working(two) === 256 && two.runtime.worker.leading);
  expect(await edit("2")).toEqual(new Set(["two"]));
  expect(names.map(name => second.Store.getItem(name))).toEqual(names.map(() => "3"));
  expect(ticks).toEqual(["one"]);
});

test("one replica reports on the objects of all shards, and the next goes on when it stops", async ({
  cluster,
  namespace,
  api,
  onTestFinished,
}) => {
  for (let at = 0; at < 12; at++)
    await api("POST", `/api/v1/namespaces/${namespace}/configmaps`, {
      metadata: { name: `map-${at}`, labels: { judged: "" } },
    });
  const judges = new Set();
  function start(by: string) {
    const rules = capability({ namespaces: [namespace] });
    const maps = () => rules.When(a.ConfigMap).IsCreatedOrUpdated().WithLabel("judged");
    maps()
      .Alias("never")
      .Validate(map => (judges.add(by), map.Deny("no")));
    maps().Reconcile(() => {});
    const definition = define(rules, { uuid: namespace, sharding: true, reports: true });
    // A module's own namespace is exempt.
    return run({ cluster, namespace: "default", onTestFinished }, definition, { role: "watcher" });
  }
  const violations = ({ runtime }) => runtime.worker.reporter.violations().map(({ count }) => count);
  const one = await start("one");
  await until(() => working(one) === 256);
  const two = await start("two");
  await until(() => working(one) === 128 && working(two) === 128);
  await expect.poll(() => violations(one)).toEqual([12]);
  expect([violations(two), [...judges]]).toEqual([[], ["one"]]);

  await one.runtime.stop();
  await expect.poll(() => violations(two)).toEqual([12]);
});

test("one replica migrates the objects of all shards", async ({ cluster, namespace, onTestFinished }) => {
  const context = { cluster, namespace, onTestFinished };
  const client = clientFor(context);
  const [First, Second] = [firstSite, secondSite].map(kind => kind(`${namespace}.example.com`));
  await ensureCrds({ client, crds: [First.crd] });
  for (let at = 0; at < 12; at++) await client.create(First, { metadata: { name: `site-${at}`, namespace } });
  // No migration can begin until the converter works.
  let converts = false;
  const review = text => (converts ? Second.review(text) : "{}");
  await serve(context, { crd: Second.crd, publish: Second.publish, review });
  function start() {
    const sites = capability({ namespaces: [namespace], crds: [Second] });
    sites
      .When(a.ConfigMap)
      .IsCreatedOrUpdated()
      .Reconcile(() => {});
    return run(context, define(sites, { sharding: true }), { role: "watcher" });
  }
  const one = await start();
  await until(() => working(one) === 256);
  const two = await start();
  await until(() => working(one) === 128 && working(two) === 128);

  converts = true;
  await expect.poll(async () => (await liveCrd(client, Second)).status.storedVersions).toEqual(["v1"]);
  const told = ({ lines }) => lines.filter(({ crd, version }) => crd && version).map(({ rewritten }) => rewritten);
  await expect.poll(() => [one, two].map(told)).toEqual([[undefined, 12], []]);
});

test("a cluster-scoped parent's children in any namespace follow its shard", async ({
  cluster,
  namespace,
  api,
  onTestFinished,
}) => {
  const context = { cluster, namespace, onTestFinished };
  const names = Array.from({ length: 8 }, (_, at) => `${namespace}-${at}`);
  const moduleOf = () => {
    const mirror = capability();
    mirror
      .When(a.ClusterRole)
      .IsCreatedOrUpdated()
      .WithLabel("test", namespace)
      .Owns(a.ServiceAccount)
      .Reconcile(({ metadata: { name } }, _phase, _log, { apply }) =>
        apply(a.ServiceAccount, { metadata: { name, namespace } }),
      );
    return define(mirror, { sharding: true });
  };
  for (const name of names) {
    await api("POST", "/apis/rbac.authorization.k8s.io/v1/clusterroles", {
      metadata: { name, labels: { test: namespace } },
    });
  }
  const pair = await Promise.all([run(context, moduleOf()), run(context, moduleOf())]);
  await until(() => pair.every(replica => working(replica) === 128));
  const path = `/api/v1/namespaces/${namespace}/serviceaccounts`;
  const children = async () => (await api("GET", path)).items.map(({ metadata }) => metadata.name);
  await expect.poll(children).toEqual(names);
  await api("DELETE", path);
  await expect.poll(children).toEqual(names);
});

test("sharding refuses to go without its Lease", ({ onTestFinished }) => {
  expect(() => define([], { sharding: true, leaderElection: false })).toThrow(/sharding needs the Lease/);
  vi.stubEnv("KEELSON_LEADER_ELECTION", "false");
  onTestFinished(() => void vi.unstubAllEnvs());
  expect(() => new Module(manifest({ sharding: true }), [])).toThrow(/must be true in a module with sharding/);
});
