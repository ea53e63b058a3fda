import { setImmediate } from "node:timers/promises";
import { describe } from "vitest";
import { z } from "zod";
import { a } from "@keelson/client";
import { defineKind } from "@keelson/kinds";
import { Capability } from "@keelson/module";
import { offline, waitUntil } from "@keelson/testing";
import { test, uniqueName } from "../../../tools/test-support/src/index.js";
import { operate } from "./operate.js";

const typed = (kind, metadata, fields = {}, apiVersion = "v1") => ({ apiVersion, kind, metadata, ...fields });

function offlineWith(declare, { crds = [], ...seeds } = {}) {
  const capability = new Capability({ name: "operator", crds });
  const declared = declare(capability);
  return { ...offline({ capabilities: [capability], ...seeds }), declared };
}

function siteKind(options = {}) {
  const group = `${uniqueName("test")}.example.com`;
  const Site = defineKind({
    ...{ group, kind: "Site", plural: "sites", version: "v1" },
    spec: z.object({ replicas: z.int().default(2) }),
    status: z.object({ phase: z.string().default("New") }),
    ...options,
  });
  return { Site, site: (metadata, spec, version = "v1") => typed("Site", metadata, { spec }, `${group}/${version}`) };
}

describe.concurrent("offline, as on a server", () => {
  test("rules get objects as the server decodes them", async ({ cluster, namespace, onTestFinished, expect }) => {
    const { Site, site } = siteKind();
    const name = uniqueName("decoded");
    const declare = ({ When }) => {
      const on = kind => When(kind).IsCreated().WithName(name);
      const telling = pick => review => review.Deny(JSON.stringify(pick(review)));
      const place = ({ Request, Raw }) => [Request.namespace ?? "none", Raw.metadata.namespace ?? "none"];
      on(Site)
        .Mutate(({ Raw }) => void (Raw.spec = { unknown: Object.keys(Raw.spec) }))
        .Validate(telling(({ Raw }) => [Raw.spec.replicas, Raw.spec.unknown]));
      on(a.Secret)
        .Mutate(({ Raw }) => void (Raw.stringData = { added: "text" }))
        .Validate(telling(({ Raw }) => [Raw.data, Raw.stringData]));
      on(a.CoreEvent).Validate(telling(({ Raw }) => String(Raw.firstTimestamp).slice(0, 10)));
      on(a.Namespace).Validate(telling(place));
      on(a.ClusterRole).Validate(telling(place));
    };
    const at = { name, namespace };
    const cases = [
      [Site, site(at, { typo: 1 })],
      [a.Secret, typed("Secret", at)],
      [a.CoreEvent, typed("Event", at, { involvedObject: at, firstTimestamp: new Date("2030-01-02") })],
      [a.Namespace, typed("Namespace", { name })],
      [a.ClusterRole, typed("ClusterRole", at, {}, "rbac.authorization.k8s.io/v1")],
    ];
    const { admit } = offlineWith(declare, { crds: [Site] });
    const options = { crds: [Site], everywhere: true, only: [namespace, name], block: { strict: false } };
    const { client } = await operate({ cluster, namespace, onTestFinished }, declare, options);
    for (const [kind, object] of cases) {
      const real = await client.create(kind, object, { dryRun: true }).catch(error => error.message);
      expect.soft(real).toContain((await admit(object)).message);
    }
    expect((await admit(site(at, {}))).object.spec).toEqual({ replicas: 2 });
  });

  test("a run gets its writes back as they are stored", async ({ cluster, namespace, onTestFinished, expect }) => {
    const { Site, site } = siteKind();
    const declare = ({ When }, seen = []) => {
      When(a.ConfigMap)
        .IsCreated()
        .WithName("parent")
        .Owns(Site)
        .Reconcile(async (_map, _phase, _log, { apply }) => {
          for (const spec of [{}, { replicas: 2 }, { replicas: 3 }]) {
            const child = await apply(Site, { metadata: { name: "child" }, spec });
            seen.push([child.spec, child.metadata.generation]);
          }
        });
      When(Site)
        .IsCreated()
        .WithName("parent")
        .Reconcile(async (_site, _phase, _log, { status }) => void seen.push((await status({ typo: 1 })).status));
      return seen;
    };
    const { reconcile, declared } = offlineWith(declare, { crds: [Site] });
    const seen = [];
    const context = { cluster, namespace, onTestFinished };
    const { client, at } = await operate(context, capability => declare(capability, seen), { crds: [Site] });
    for (const [kind, parent] of [
      [a.ConfigMap, typed("ConfigMap", at("parent"))],
      [Site, site(at("parent"), {})],
    ]) {
      await reconcile(parent);
      await client.create(kind, parent);
      await waitUntil(() => seen.length >= declared.length);
    }
    expect(declared).toEqual(seen);
  });

  test("a run fails for a forgotten write or a bad requeue", async ({ cluster, namespace, onTestFinished, expect }) => {
    const refused = ({ apply }) => apply(a.Secret, { metadata: { name: "far", namespace: "default" } });
    const handlers = {
      forgets: async context => {
        void refused(context);
        await setImmediate();
      },
      requeues: () => ({ requeueAfterMs: NaN }),
      catches: context => refused(context).catch(() => context.event({ reason: "Caught", message: "caught" })),
    };
    const declare = ({ When }) =>
      When(a.ConfigMap)
        .IsCreated()
        .Owns(a.Secret)
        .Reconcile(({ metadata }, _phase, _log, context) => handlers[metadata.name]?.(context));
    const { reconcile } = offlineWith(declare);
    const { client, at, create } = await operate({ cluster, namespace, onTestFinished }, declare);
    for (const name of Object.keys(handlers)) {
      await create(a.ConfigMap, name);
      const { message } = await waitUntil(async () =>
        (await client.list(a.CoreEvent, { namespace })).items.find(each => each.involvedObject.name === name),
      );
      const outcome = reconcile(typed("ConfigMap", at(name))).then(
        ({ events }) => events[0],
        error => error,
      );
      expect.soft((await outcome)?.message).toBe(message);
    }
  });

  test("an object that stops matching is cleaned up", async ({ cluster, namespace, onTestFinished, expect }) => {
    const declare = ({ When }) =>
      When(a.ConfigMap)
        .IsCreatedOrUpdated()
        .WithLabel("copy")
        .Reconcile(() => {})
        .Finalize(({ data }) => !data?.busy);
    const { create, patch, waitFor, at } = await operate({ cluster, namespace, onTestFinished }, declare);
    await create(a.ConfigMap, "map", {}, { labels: { copy: "" } });
    await waitFor(a.ConfigMap, at("map"), ({ metadata }) => metadata.finalizers);
    await patch(a.ConfigMap, "map", { metadata: { labels: null } });
    await waitFor(a.ConfigMap, at("map"), ({ metadata }) => !metadata.finalizers);

    const { reconcile } = offlineWith(declare);
    const run = async (labels, data) => {
      const { handled, released } = await reconcile(typed("ConfigMap", { ...at("map"), labels }, { data }));
      return [handled[0]?.action, released];
    };
    expect([await run(), await run({ copy: "" }), await run({}, { busy: "1" }), await run(), await run()]).toEqual([
      [undefined, undefined],
      ["reconcile", undefined],
      ["finalize", false],
      ["finalize", true],
      [undefined, undefined],
    ]);
  });
});

test("offline, objects are read in the reader's version", async ({ expect }) => {
  const v0 = {
    spec: z.object({ size: z.int() }),
    up: ({ spec }) => ({ spec: { replicas: spec.size } }),
    down: ({ spec }) => ({ spec: { size: spec.replicas } }),
  };
  const { Site, site } = siteKind({ older: { v0 } });
  const old = site({ name: "old" }, { size: 5 }, "v0");
  const { declared, reconcile } = offlineWith(
    capability => {
      capability
        .When(a.ConfigMap)
        .IsCreated()
        .References(Site, () => "old")
        .Reconcile(async (_map, _phase, _log, { get, status }) => status((await get(Site, "old")).spec));
      return capability.View(Site);
    },
    { crds: [Site], objects: [old] },
  );
  const { status } = await reconcile(typed("ConfigMap", { name: "map" }));
  expect([declared.list()[0].spec, status]).toMatchObject([{ replicas: 5 }, { replicas: 5 }]);
});

test("offline, an object that names no namespace is found in default alone", ({ expect }) => {
  const {
    declared: [all, home],
  } = offlineWith(
    capability => [capability.View(a.ConfigMap), capability.View(a.ConfigMap, { namespace: "default" })],
    { objects: [typed("ConfigMap", { name: "limits" })] },
  );
  expect([all.get("limits", "other"), home.get("limits")?.metadata.namespace]).toEqual([undefined, "default"]);
});

test("offline, someone else's kind is cluster-scoped if its objects name no namespace", async ({ expect }) => {
  const Issuer = { group: "example.com", version: "v1", kind: "ClusterIssuer" };
  const found = [];
  const { reconcile } = offlineWith(
    ({ When }) =>
      When(a.ConfigMap)
        .IsCreated()
        .References(Issuer, () => "acme")
        .Reconcile(async (_map, _phase, _log, { get }) => void found.push(await get(Issuer, "acme"))),
    { objects: [typed("ClusterIssuer", { name: "acme" }, {}, "example.com/v1")] },
  );
  await reconcile(typed("ConfigMap", { name: "map", namespace: "team" }));
  expect(found).toMatchObject([{ metadata: { name: "acme" } }]);
});

test("offline modules of one capability each keep their own objects, and share its store", async ({ expect }) => {
  const rules = new Capability({ name: "rules" });
  const view = rules.View(a.Node);
  rules
    .When(a.Pod)
    .IsCreated()
    .Validate(async pod => pod.Deny(`${view.list()[0].metadata.name} ${await rules.Store.update("n", n => `${n}+`)}`));
  const [one, two] = ["one", "two"].map(name =>
    offline({ capabilities: [rules], objects: [typed("Node", { name })], store: { rules: { n: name } } }),
  );
  const told = async ({ admit }) => (await admit(typed("Pod", { name: "web" }))).message;
  expect([await told(one), await told(two), await told(one)]).toEqual(["one two+", "two two++", "one two+++"]);
});
