import { z } from "zod";
import { a } from "@keelson/client";
import { defineKind } from "@keelson/kinds";
import { Capability } from "@keelson/module";
import { offline } from "@keelson/testing";
import { test, uniqueName } from "../../../tools/test-support/src/index.js";
import { operate } from "./operate.js";

const group = `${uniqueName("test")}.example.com`;
const Site = defineKind({
  ...{ group, kind: "Site", plural: "sites", version: "v1" },
  spec: z.object({ title: z.string().default("Untitled"), pages: z.array(z.string()) }),
  status: z.object({ pages: z.int().optional() }),
});
const Probe = { group, version: "v1", kind: "Probe", plural: "probes" };

const declare = ({ When }) =>
  When(Site)
    .IsCreatedOrUpdated()
    .WithoutLabel("paused")
    .Alias("publish")
    .Owns(a.ConfigMap)
    .Owns(Probe, { optional: true })
    .References(a.Secret, () => "footer")
    .Reconcile(async ({ spec: { title, pages } }, _phase, _log, context) => {
      const footer = atob((await context.get(a.Secret, "footer"))?.data.text ?? "");
      for (const name of pages) await context.apply(a.ConfigMap, { metadata: { name }, data: { title, footer } });
      if (context.isInstalled(Probe)) await context.apply(Probe, { metadata: { name: "probe" } });
      await context.prune();
      context.event({ reason: "Published", message: title });
      void context.status({ pages: pages.length });
      return { requeueAfterMs: 600_000 };
    })
    .Finalize(({ spec }) => spec.pages.length === 0);

function withoutCluster(objects = []) {
  const sites = new Capability({ name: "operator", crds: [Site] });
  declare(sites);
  return offline({
    capabilities: [sites],
    objects,
    manifest: { keelson: { uuid: "op", onError: "reject", strict: true } },
  });
}

const site = (pages, metadata) => ({
  apiVersion: `${group}/v1`,
  kind: "Site",
  metadata: { name: "blog", ...metadata },
  spec: { pages },
});
const names = objects => objects.map(({ metadata }) => metadata.name);

test("offline, a run applies, prunes and reports what it does on a server", async ({
  cluster,
  namespace,
  onTestFinished,
  expect,
}) => {
  const footer = {
    apiVersion: "v1",
    kind: "Secret",
    metadata: { name: "footer", namespace },
    stringData: { text: "bye" },
  };
  const { reconcile } = withoutCluster([footer]);
  const first = await reconcile(site(["home", "about"], { namespace }), { missing: [Probe] });
  const second = await reconcile(site(["home"], { namespace, generation: 2 }), { missing: [Probe] });
  expect(second).toMatchObject({
    handled: [{ name: "publish", action: "reconcile" }],
    events: [{ reason: "Published", message: "Untitled" }],
    requeueAfterMs: 600_000,
  });
  expect([first.applied, first.pruned, second.applied, second.pruned].map(names)).toEqual([
    ["home", "about"],
    [],
    ["home"],
    ["about"],
  ]);

  const { client, at, patch, waitFor } = await operate({ cluster, namespace, onTestFinished }, declare, {
    crds: [Site],
  });
  await client.create(a.Secret, footer);
  await client.create(Site, site(["home", "about"], { namespace }));
  await waitFor(a.ConfigMap, at("about"), ({ data }) => data.footer);
  await patch(Site, "blog", { spec: { pages: ["home"] } });
  const stored = await waitFor(Site, at("blog"), ({ status }) => status.pages === 1);
  const essence = ({ data, metadata: { name, namespace, ownerReferences } }) => [
    data,
    name,
    namespace,
    { ...ownerReferences[0], uid: "" },
  ];
  expect((await client.list(a.ConfigMap, { namespace })).items.map(essence)).toEqual(second.applied.map(essence));
  expect(stored.status).toEqual(second.status);
});

test("offline, a run keeps to its filters, its Finalize and the context's refusals", async ({ expect }) => {
  const { reconcile } = withoutCluster([{ apiVersion: "v1", kind: "ConfigMap", metadata: { name: "theirs" } }]);
  expect((await reconcile(site(["home"], { labels: { paused: "" } }))).handled).toEqual([]);
  const { applied } = await reconcile(site(["home"]));
  expect(applied).toMatchObject(["ConfigMap", "Probe"].map(kind => ({ kind, metadata: { namespace: "default" } })));
  await expect(reconcile(site(["theirs"]))).rejects.toThrow("exists already");
  await expect(reconcile(site(["home"], { name: "rival" }))).rejects.toThrow("it is controlled by Site blog");
  await expect(reconcile({ metadata: { name: "blog" } })).rejects.toThrow(/apiVersion/);
  await expect(reconcile({ ...site([]), apiVersion: `${group}/v2` })).rejects.toThrow("takes Site in v1");

  const terminating = { deletionTimestamp: "2030-01-01T00:00:00Z" };
  expect(await reconcile(site(["home"], terminating))).toMatchObject({
    handled: [{ action: "finalize" }],
    released: false,
  });
  expect((await reconcile(site([], terminating))).released).toBe(true);
});

test("context.get does not guess between the namespaces that a kind was declared with", async ({ expect }) => {
  const found = [];
  const sites = new Capability({ name: "operator", crds: [Site] });
  sites
    .When(Site)
    .IsCreatedOrUpdated()
    .Owns(a.ConfigMap)
    .Watches(a.ConfigMap, () => [], { namespace: "source" })
    .Reconcile(async (_site, _phase, _log, { get }) => {
      found.push(await get(a.ConfigMap, "base", "source"));
      await get(a.ConfigMap, "base");
    });
  const base = { apiVersion: "v1", kind: "ConfigMap", metadata: { name: "base", namespace: "source" } };
  const { reconcile } = offline({ capabilities: [sites], objects: [base] });
  await expect(reconcile(site([]))).rejects.toThrow("give its namespace, which could be default or source");
  expect(found).toMatchObject([base]);
});
