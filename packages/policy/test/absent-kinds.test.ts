// These delete CRDs, so they need a control plane of their own.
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

async function rig(kind) {
  const namespace = uniqueName("test");
  const link = await createLink(plane);
  const [direct, client] = [plane, link].map(({ kubeconfig }) => new Client({ kubeconfig })) as [Client, Client];
  await direct.create(a.Namespace, { metadata: { name: namespace } });
  await direct.create(kind, { metadata: { name: "one", namespace } });
  const leading = new AbortController();
  const pool = new WatchPool({ client, signal: leading.signal });
  onTestFinished(() => (leading.abort(), link.close()));
  const reporter = new Reporter({
    ...{ client, pool, name: namespace, reported: [{ kind, namespaces: [namespace], wants }] },
    judge: async () => [{ policy: "all", rule: "never", outcome: "denied" }],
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
  return { link, pool, reporter, reported, deleteCrdUnseen, exempt };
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
  const { link, pool, reporter, reported, exempt } = await rig(a.ConfigMap);
  await expect.poll(reported, patience).toEqual(["one"]);
  const reports = pool.watchers.find(({ resource }) => resource?.kind === "PolicyReport")!;
  const absent = new Promise<void>(resolve => reports.events.once("absent", resolve));
  await until(() => reporter.pending === 0);
  await reports.fresh({ timeoutMs: 60_000 });
  link.respondWith(404, { match: ({ path }) => path.includes("/policyreports") });
  link.cut();
  await absent;
  await exempt();
  await expect.poll(() => reporter.violations(), patience).toEqual([]);
  await until(() => reporter.pending === 0);
  link.heal();
  await expect.poll(reported, patience).toEqual([]);
});
