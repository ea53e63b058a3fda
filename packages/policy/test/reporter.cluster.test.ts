import { a, Client, silentLogger } from "@keelson/client";
import { installReportCrds, policyReportKind, Reporter, reportCrds, type PolicyReport } from "@keelson/policy";
import { WatchPool } from "@keelson/watch";
import { expect } from "vitest";
import { test, uniqueName, patience } from "../../../tools/test-support/src/index.js";

function leaderOn({ kubeconfig }, onTestFinished) {
  const client = new Client({ kubeconfig });
  const pool = new WatchPool({ client });
  const leading = new AbortController();
  onTestFinished(async () => {
    leading.abort();
    await pool.stop();
    await client.close();
  });
  return { client, pool, leading };
}

test("a reporter keeps to its rate, judges again on its period, and stops with its signal", async ({
  cluster,
  namespace,
  onTestFinished,
}) => {
  const { client, pool, leading } = leaderOn(cluster, onTestFinished);
  for (const name of "abcdef")
    await client.create(a.ConfigMap, { metadata: { name, namespace, labels: { judged: "" } } });
  let outcome: "allowed" | "denied" = "allowed";
  const reporter = new Reporter({
    ...{ client, pool, name: uniqueName("reporter"), periodMs: 500, writesPerSecond: 5 },
    reported: [{ kind: a.ConfigMap, namespaces: [namespace], wants: ({ labels = {} }) => "judged" in labels }],
    judge: async () => [{ policy: "all", rule: "moody", outcome }],
  });
  const sentAt: number[] = [];
  client.onWrite(({ kind }) => void (kind === policyReportKind && sentAt.push(performance.now())));
  pool.start();
  const startedAt = performance.now();
  await reporter.run(leading.signal);

  const results = async () =>
    (await client.list<PolicyReport>(policyReportKind, { namespace })).items.map(({ results }) => results[0]!.result);
  await expect.poll(results, patience).toEqual(Array(6).fill("pass"));
  expect(sentAt[5]! - startedAt).toBeGreaterThanOrEqual(990);
  outcome = "denied";
  await expect.poll(results, patience).toEqual(Array(6).fill("fail"));
  expect(reporter.violations()).toEqual([{ rule: "moody", namespace, count: 6 }]);
  leading.abort();
  expect(reporter.violations()).toEqual([]);
});

test("a report waits until the watch has found its CRD, and is then written once", async ({
  cluster,
  namespace,
  link,
  onTestFinished,
}) => {
  const [direct, client] = [cluster, link].map(({ kubeconfig }) => new Client({ kubeconfig })) as [Client, Client];
  const pool = new WatchPool({ client });
  const leading = new AbortController();
  onTestFinished(async () => {
    leading.abort();
    await pool.stop();
    await Promise.all([client.close(), direct.close()]);
  });
  await installReportCrds(direct);
  await direct.create(a.ConfigMap, { metadata: { name: "map", namespace } });
  const complaints: string[] = [];
  const reporter = new Reporter({
    ...{ client, pool, name: uniqueName("reporter") },
    logger: { ...silentLogger, warn: ({ err }) => void complaints.push(err.message) },
    reported: [
      { kind: a.ConfigMap, namespaces: [namespace], wants: ({ name }) => name === "map" },
      { kind: a.Namespace, wants: ({ name }) => name === namespace },
    ],
    judge: async () => [{ policy: "all", rule: "kind", outcome: "allowed" }],
  });
  let unserved = /policyreports$/;
  link.respondWith(404, { match: ({ method, path }) => method === "GET" && unserved.test(path) });
  const written: string[] = [];
  client.onWrite(({ kind }) => void written.push(kind.kind));
  pool.start();
  await reporter.run(leading.signal);

  await expect.poll(() => complaints, patience).toEqual([expect.stringMatching(/PolicyReport is not installed/)]);
  unserved = /clusterpolicyreports$/;
  await expect.poll(() => written, patience).toEqual(["PolicyReport"]);
  link.heal();
  await expect.poll(() => reporter.pending, patience).toBe(0);
  expect(written).toEqual(["PolicyReport", "ClusterPolicyReport"]);
});

test("a report is deleted after a 404 for its whole kind has passed", async ({ namespace, link, onTestFinished }) => {
  const { client, pool, leading } = leaderOn(link, onTestFinished);
  await installReportCrds(client);
  const at = { name: "map", namespace };
  await client.create(a.ConfigMap, { metadata: { ...at, labels: { judged: "" } } });
  const reporter = new Reporter({
    ...{ client, pool, name: uniqueName("reporter") },
    reported: [{ kind: a.ConfigMap, namespaces: [namespace], wants: ({ labels = {} }) => "judged" in labels }],
    judge: async () => [{ policy: "all", rule: "never", outcome: "denied" }],
  });
  pool.start();
  await reporter.run(leading.signal);
  const reports = async () => (await client.list(policyReportKind, { namespace })).items;
  await expect.poll(reports, patience).toHaveLength(1);

  link.respondWith(404, { match: ({ method }) => method === "DELETE", times: 1 });
  await client.patch(a.ConfigMap, at, { metadata: { labels: null } });
  await expect.poll(reports, patience).toEqual([]);
});

test("report CRDs that exist are left as they are", async ({ cluster, onTestFinished }) => {
  const client = new Client({ kubeconfig: cluster.kubeconfig });
  onTestFinished(() => client.close());
  await installReportCrds(client);
  const at = { name: reportCrds()[0]!.metadata!.name! };
  await client.patch(a.CustomResourceDefinition, at, { spec: { names: { shortNames: ["theirs"] } } });
  await installReportCrds(client);
  expect((await client.get(a.CustomResourceDefinition, at)).spec.names.shortNames).toEqual(["theirs"]);
});

/** Runs a reporter that denies the namespace's ConfigMaps, with their data as its message. */
async function denying(place, namespace, onTestFinished, wants?) {
  const { client, pool, leading } = leaderOn(place, onTestFinished);
  await installReportCrds(client);
  const reporter = new Reporter({
    ...{
      client,
      pool,
      name: uniqueName("reporter"),
      reported: [{ kind: a.ConfigMap, namespaces: [namespace], wants }],
    },
    judge: async ({ data }) => [{ policy: "all", rule: "never", outcome: "denied", message: data?.says }],
  });
  pool.start();
  await reporter.run(leading.signal);
  const reports = async () => (await client.list<PolicyReport>(policyReportKind, { namespace })).items;
  const messages = async () => (await reports()).map(({ results }) => results[0]!.message);
  return { client, reporter, reports, messages };
}

test("an object that `wants` turns down for an annotation gets no report", async ({
  cluster,
  namespace,
  onTestFinished,
}) => {
  const wants = ({ annotations }) => !annotations?.skip;
  const { client, reporter, messages } = await denying(cluster, namespace, onTestFinished, wants);
  await client.create(a.ConfigMap, { metadata: { name: "skipped", namespace, annotations: { skip: "1" } } });
  await client.create(a.ConfigMap, { metadata: { name: "map", namespace }, data: { says: "no" } });
  await expect.poll(messages, patience).toContain("no");
  await expect.poll(() => reporter.pending, patience).toBe(0);
  expect(await messages()).toEqual(["no"]);

  await client.patch(a.ConfigMap, { name: "map", namespace }, { metadata: { annotations: { skip: "1" } } });
  await expect.poll(messages, patience).toEqual([]);
});

test("an edit is repaired in a report that was written as it was deleted", async ({
  cluster,
  link,
  namespace,
  onTestFinished,
}) => {
  const { client, messages, reports } = await denying(link, namespace, onTestFinished);
  const other = leaderOn(cluster, onTestFinished).client;
  const say = async says => {
    await client.apply(a.ConfigMap, { metadata: { name: "map", namespace }, data: { says } });
    await expect.poll(messages, patience).toEqual([says]);
  };
  for (const says of ["one", "two"]) await say(says);
  const [{ metadata, results }] = await reports();
  link.delay(Infinity, { match: ({ watch, path }) => watch && path.endsWith("/policyreports") });
  await other.delete(policyReportKind, metadata);
  await say("three");
  await other.patch(policyReportKind, metadata, { results: [{ ...results[0], message: "edited" }] });
  link.heal();
  await expect.poll(messages, patience).toEqual(["three"]);
});

test("judging a namespace again looks only at the objects that are there", async ({
  cluster,
  namespace,
  onTestFinished,
}) => {
  const { client, reporter } = await denying(cluster, namespace, onTestFinished);
  const lookedAt = (where: string) => {
    const names: string[] = [];
    reporter.judgeAgain(({ scope }) => names.push(scope.name) < 0, where);
    return names;
  };
  await client.create(a.ConfigMap, { metadata: { name: "map", namespace } });
  await expect.poll(() => lookedAt(namespace), patience).toContain("map");
  expect(lookedAt("other")).toEqual([]);
  await client.delete(a.ConfigMap, { name: "map", namespace });
  await expect.poll(() => lookedAt(namespace), patience).not.toContain("map");
});
