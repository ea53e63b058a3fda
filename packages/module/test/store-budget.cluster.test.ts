import { Client } from "@keelson/client";
import { openStore } from "@keelson/store";
import { spawnModule, test } from "../../../tools/test-support/src/index.js";
import { meter } from "../../store/test/support.js";
import { request } from "./support.js";

const source = `
  import { readFileSync } from "node:fs";
  import { a } from "@keelson/client";
  import { Capability, Log, Module } from "@keelson/module";
  const namespaces = [process.env.KEELSON_NAMESPACE];
  const large = new Capability({ name: "large", namespaces });
  const small = new Capability({ name: "small", namespaces });
  const { Store } = large;

  large.When(a.ConfigMap).IsCreated().WithName("fill").Watch(async () => {
    const keys = Array.from({ length: 50_000 }, (_, n) => n);
    await Promise.all(keys.map(n => Store.setItemAndWait("key-" + n, String(n).padEnd(1000, "x"))));
    Log.info({ peakMb: /VmHWM:\\s*(\\d+)/.exec(readFileSync("/proc/self/status", "utf8"))[1] / 1024 }, "filled");
    // Half of the updates are not awaited, so that some are always waiting.
    const add = () => Store.update("n", n => String(Number(n) + 1));
    let begun = 0;
    process.once("SIGTERM", () => Log.info({ begun }, "stopped counting") ?? (begun = Infinity));
    while (begun < Infinity) {
      begun += 2;
      void add();
      await add();
    }
  });
  small.When(a.Pod).IsCreated().Validate(async pod => {
    await small.Store.setItemAndWait("reviewed", "yes");
    return pod.Approve();
  });
  small.When(a.Secret).IsCreated().Watch(() => Log.info("resumable"), { resume: true });
  small.OnSchedule({ name: "tick", every: 1, unit: "hour", run() {} });
  new Module({ keelson: { uuid: "demo", onError: "reject", leaderElection: false } }, [large, small]);`;

test(
  "50,000 keys are written in under 300 MB, and a counter among them keeps to the budget",
  { timeout: 300_000 },
  async ({ cluster, namespace, api, onTestFinished, expect }) => {
    // The young generation is Node 20's, since later versions default to a larger one.
    const NODE_OPTIONS = "--max-old-space-size=200 --max-semi-space-size=16";
    const env = { KEELSON_NAMESPACE: namespace, PEPR_MODE: "dev", NODE_OPTIONS };
    const module = await spawnModule({ cluster, onTestFinished }, source, env);
    await module.ready();
    const etcd = await meter(cluster, namespace);
    onTestFinished(etcd.stop);
    const startedAt = performance.now();
    await api("POST", `/api/v1/namespaces/${namespace}/configmaps`, { metadata: { name: "fill" } });
    expect((await module.logged("filled")).peakMb).toBeLessThan(300);

    // Of the default 256 MiB, this is what the ledgers and the schedules leave.
    const budgetBytes = 144 * 1024 * 1024;
    const warning = "The store's writes wait and merge, because they have used up their budget for etcd";
    expect(await module.logged(warning)).toMatchObject({ level: 40, store: "large", budgetBytes });
    const metric = async (name, store) =>
      Number(
        new RegExp(`^keelson_store_${name}{store="keelson-demo-${store}"} (.*)`, "m").exec(
          (await module.fetch("/metrics")).text,
        )[1],
      );
    await expect.poll(() => metric("budget_wait_seconds_total", "store"), { interval: 500 }).toBeGreaterThan(2);
    const written = await etcd.bytes();
    const income = ((budgetBytes / 2) * (performance.now() - startedAt)) / 300_000;
    expect(written).toBeGreaterThan(budgetBytes / 2 - 1e6);
    expect(written).toBeLessThan(budgetBytes / 2 + income + 1e6);
    expect(await metric("written_bytes_total", "store")).toBeGreaterThan(written - 1e6);

    // Meanwhile a review that waits for its write is answered, and a ledger, which is saved before a run, is not held.
    const review = { apiVersion: "admission.k8s.io/v1", kind: "AdmissionReview", request: request({ namespace }) };
    expect(JSON.parse((await module.fetch("/validate/path", review)).text).response.allowed).toBe(true);
    await api("POST", `/api/v1/namespaces/${namespace}/secrets`, { metadata: { name: "a" } });
    await module.logged("resumable");
    expect(await metric("budget_wait_seconds_total", "progress")).toBe(0);
    expect(await metric("budget_bytes", "progress")).toBe(96 * 1024 * 1024);
    expect(await metric("budget_bytes", "schedule")).toBe(16 * 1024 * 1024);

    module.kill("SIGTERM");
    expect(await module.exited).toBe(143);
    const client = new Client({ kubeconfig: cluster.kubeconfig });
    const store = await openStore({ client, namespace, name: "keelson-demo-store", store: "large" });
    onTestFinished(() => store.close().then(() => client.close()));
    expect(store.getItem("n")).toBe(String((await module.logged("stopped counting")).begun));
    expect(store.keys()).toHaveLength(50_001);
  },
);

test("the budget is set by a variable, and a stop sends the writes that it holds", async ({
  cluster,
  namespace,
  onTestFinished,
  expect,
}) => {
  const source = `
    import { Capability, Module } from "@keelson/module";
    const notes = new Capability({ name: "notes" });
    notes.Store.onReady(() => {
      for (let n = 0; n < 30; n++) notes.Store.setItem("key-" + n, "x".repeat(100_000));
    });
    new Module({ keelson: { uuid: "demo", onError: "reject" } }, [notes]);`;
  const env = { KEELSON_NAMESPACE: namespace, PEPR_MODE: "dev", KEELSON_STORE_BUDGET_MIB: "1" };
  const module = await spawnModule({ cluster, onTestFinished }, source, env);
  await expect.poll(() => module.lines.find(line => line.budgetBytes)?.budgetBytes).toBe(1024 * 1024);
  const client = new Client({ kubeconfig: cluster.kubeconfig });
  const store = await openStore({ client, namespace, name: "keelson-demo-store", store: "notes" });
  onTestFinished(() => store.close().then(() => client.close()));
  expect(store.keys().length).toBeLessThan(10);

  module.kill("SIGTERM");
  expect(await module.exited).toBe(143);
  await store.fresh();
  expect(store.keys()).toHaveLength(30);
});

test("runs whose ledger waits for the budget do not time out, and are not taken for stuck", async ({
  cluster,
  namespace,
  api,
  onTestFinished,
  expect,
}) => {
  const source = `
    import { a, Capability, Log, Module } from "keelson";
    const maps = new Capability({ name: "maps", namespaces: [process.env.KEELSON_NAMESPACE] });
    maps.When(a.ConfigMap).IsCreated().Reconcile(() => Log.info("called"), { resume: true, timeoutMs: 1000 });
    new Module({ keelson: { uuid: "demo", onError: "reject", leaderElection: false } }, [maps]);`;
  const env = {
    KEELSON_NAMESPACE: namespace,
    PEPR_MODE: "dev",
    KEELSON_STORE_BUDGET_MIB: "1",
    KEELSON_LONG_RUN_MS: "1000",
  };
  const module = await spawnModule({ cluster, onTestFinished }, source, env);
  await module.ready();
  const said = pattern => module.lines.filter(({ msg }) => pattern.test(msg));
  let created = 0;
  const create = () =>
    api("POST", `/api/v1/namespaces/${namespace}/configmaps`, { metadata: { name: `m${created++}` } });
  while (said(/used up their budget/).length === 0) await create();
  await Promise.all(Array.from({ length: 20 }, create));
  const waited = async () =>
    Number(
      /^keelson_store_budget_wait_seconds_total{.*progress"} (.*)/m.exec((await module.fetch("/metrics")).text)[1],
    );
  await expect.poll(waited, { interval: 500 }).toBeGreaterThan(3);
  expect(said(/^called/).length).toBeLessThan(created);
  expect(said(/timed out|has not returned/)).toEqual([]);
});
