// These delete CRDs and restore etcd, so they need a control plane of their own.
import { once } from "node:events";
import { a, Client } from "@keelson/client";
import { createLink, startControlPlane, type ControlPlane } from "@keelson/control-plane";
import { policyReportKind, Reporter, type PolicyReport } from "@keelson/policy";
import { WatchPool } from "@keelson/watch";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { defineKind, patience, uniqueName, until } from "../../../tools/test-support/src/index.js";

let plane: ControlPlane;
beforeAll(async () => void (plane = await startControlPlane()));
afterAll(() => plane.stop());

const wants = ({ labels }) => !labels?.exempt;

async function rig(kind, isJudged: (name: string) => boolean = () => true) {
  const namespace = uniqueName("test");
  const link = await createLink(plane);
  const [direct, client] = [plane, link].map(({ kubeconfig }) => new Client({ kubeconfig })) as [Client, Client];
  await direct.create(a.Namespace, { metadata: { name: namespace } });
  await direct.create(kind, { metadata: { name: "one", namespace } });
  const pool = new WatchPool({ client });
  let leading = new AbortController();
  onTestFinished(() => (leading.abort(), pool.stop().then(() => link.close())));
  const reporter = new Reporter({
    ...{ client, pool, name: namespace, reported: [{ kind, namespaces: [namespace], wants }] },
    judge: async ({ metadata }) =>
      isJudged(metadata!.name!) ? [{ policy: "all", rule: "never", outcome: "denied" }] : [],
  });
  pool.start();
  await reporter.run(leading.signal);
  const reported = () =>
    direct.list<PolicyReport>(policyReportKind, { namespace }).then(
      ({ items }) => items.map(({ scope }) => scope.name),
      error => error.status,
    );
  async function deleteCrdUnseen({ plural, group }: { plural?: string; group?: string }) {
    const at = { name: `${plural}.${group}` };
    link.cut({ newConnections: true });
    await direct.delete(a.CustomResourceDefinition, at);
    await expect.poll(() => direct.find(a.CustomResourceDefinition, at), patience).toBeUndefined();
    link.heal();
  }
  const exempt = () => direct.patch(kind, { name: "one", namespace }, { metadata: { labels: { exempt: "yes" } } });
  async function answer404({ kind, plural }: { kind: string; plural: string }) {
    const watcher = pool.watchers.find(({ resource }) => resource?.kind === kind)!;
    await until(() => reporter.pending === 0);
    await watcher.fresh({ timeoutMs: 60_000 });
    const absent = once(watcher.events, "absent");
    link.respondWith(404, { match: ({ path }) => path.includes(`/${plural}`) });
    link.cut();
    await absent;
  }
  const leadAgain = () => (leading.abort(), reporter.run((leading = new AbortController()).signal));
  return { link, direct, namespace, pool, reporter, reported, deleteCrdUnseen, exempt, answer404, leadAgain };
}

test("reports come back after their CRD was deleted during an outage", async () => {
  const { reported, deleteCrdUnseen } = await rig(a.ConfigMap);
  await expect.poll(reported, patience).toEqual(["one"]);
  await deleteCrdUnseen(policyReportKind);
  await expect.poll(reported, patience).toEqual(["one"]);
});

test("objects whose CRD was deleted during an outage are no violations", async () => {
  const widget = await defineKind(plane);
  const { reporter, reported, deleteCrdUnseen } = await rig(widget);
  await expect.poll(reported, patience).toEqual(["one"]);
  await deleteCrdUnseen(widget);
  await expect.poll(() => reporter.violations(), patience).toEqual([]);
});

test("a report that became needless while a starting server answered 404 for reports is deleted", async () => {
  const { link, reporter, reported, exempt, answer404 } = await rig(a.ConfigMap);
  await expect.poll(reported, patience).toEqual(["one"]);
  await answer404(policyReportKind);
  await exempt();
  await expect.poll(() => reporter.violations(), patience).toEqual([]);
  await until(() => reporter.pending === 0);
  link.heal();
  await expect.poll(reported, patience).toEqual([]);
});

test("reports outlast a 404 for their objects' kind, also under a new leader, and are put right afterwards", async () => {
  const widget = await defineKind(plane);
  const { link, direct, namespace, reporter, reported, answer404, leadAgain } = await rig(widget);
  await direct.create(widget, { metadata: { name: "two", namespace } });
  await expect.poll(reported, patience).toHaveLength(2);
  await answer404(widget);
  await until(() => reporter.pending === 0);
  expect(await reported()).toHaveLength(2);
  await leadAgain();
  await until(() => reporter.pending === 0);
  expect(await reported()).toHaveLength(2);

  await direct.delete(widget, { name: "two", namespace });
  link.heal();
  await expect.poll(reported, patience).toEqual(["one"]);
});

test("writes of reports are made again if a restore undoes them before the watch has brought them", async () => {
  let judged = "one";
  const { link, direct, namespace, pool, reporter, reported } = await rig(a.ConfigMap, name => name === judged);
  await direct.create(a.ConfigMap, { metadata: { name: "two", namespace } });
  await expect.poll(reported, patience).toEqual(["one"]);
  await Promise.all(pool.watchers.map(each => each.state.synced && each.fresh({ timeoutMs: 60_000 })));
  const snapshot = await plane.snapshot();
  link.delay(Infinity, { match: ({ watch }) => watch });
  // So many that the restored server is still behind them when it is asked.
  for (let n = 0; n < 200; n++) await direct.create(a.Secret, { metadata: { name: `filler-${n}`, namespace } });
  judged = "two";
  reporter.judgeAgain();
  await expect.poll(reported, patience).toEqual(["two"]);
  await until(() => reporter.pending === 0);

  link.cut({ newConnections: true });
  await plane.restore(snapshot);
  expect(await reported()).toEqual(["one"]);
  link.heal();
  await expect.poll(reported, patience).toEqual(["two"]);
});

test.for(["periodMs", "writesPerSecond"])("a reporter refuses a %s with which it would spin or never write", option => {
  const client = new Client({ kubeconfig: plane.kubeconfig });
  const options = { client, pool: new WatchPool({ client }), name: "rates", reported: [], judge: async () => [] };
  for (const value of [0, -1, NaN]) {
    expect(() => new Reporter({ ...options, [option]: value })).toThrow(`${option} must be above 0; received ${value}`);
  }
});
