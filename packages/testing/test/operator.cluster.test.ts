import { describe, vi } from "vitest";
import { a } from "@keelson/client";
import { defineKind, test, uniqueName, patience } from "../../../tools/test-support/src/index.js";
import { operate } from "./operate.js";

describe.concurrent("an operator under its generated permissions", () => {
  test("follows what each parent names, and wakes no other", async ({ cluster, namespace, onTestFinished, expect }) => {
    const runs = [];
    const { client, at, create, patch, waitFor } = await operate({ cluster, namespace, onTestFinished }, ({ When }) =>
      When(a.ServiceAccount)
        .IsCreatedOrUpdated()
        .References(a.ConfigMap, site => site.metadata.annotations?.map)
        .References(a.Namespace, site => site.metadata.namespace)
        .Owns(a.Secret)
        .Reconcile(async ({ metadata: { name, annotations } }, _phase, _log, { get, apply }) => {
          runs.push(name);
          const text = (await get(a.ConfigMap, annotations?.map))?.data.text ?? "none";
          const team = (await get(a.Namespace, namespace)).metadata.labels.team ?? "nobody";
          await apply(a.Secret, { metadata: { name, labels: { text, team } } });
        }),
    );
    const shows = (name, text, team = "nobody") =>
      waitFor(a.Secret, at(name), ({ metadata: { labels } }) => labels.text === text && labels.team === team);
    await create(a.ServiceAccount, "one", {}, { annotations: { map: "first" } });
    await create(a.ServiceAccount, "two");
    await Promise.all([shows("one", "none"), shows("two", "none")]);

    await create(a.ConfigMap, "first", { data: { text: "came" } });
    await shows("one", "came");
    await patch(a.ConfigMap, "first", { data: { text: "changed" } });
    await shows("one", "changed");
    await patch(a.ServiceAccount, "one", { metadata: { annotations: { map: "second" } } });
    await shows("one", "none");
    await patch(a.ConfigMap, "first", { data: { text: "forgotten" } });
    await create(a.ConfigMap, "second", { data: { text: "moved" } });
    await shows("one", "moved");
    await client.delete(a.ConfigMap, at("second"));
    await shows("one", "none");
    expect(runs.toSorted()).toEqual([...Array(6).fill("one"), "two"]);

    await client.patch(a.Namespace, { name: namespace }, { metadata: { labels: { team: "red" } } });
    await Promise.all([shows("one", "none", "red"), shows("two", "none", "red")]);
  });

  test("runs only for the updates that `when` chooses", async ({ cluster, namespace, onTestFinished, expect }) => {
    const seen = [];
    const { create, patch } = await operate({ cluster, namespace, onTestFinished }, ({ When }) =>
      When(a.Secret)
        .IsCreatedOrUpdated()
        .Reconcile(({ data }) => void seen.push(atob(data.v)), {
          when: (before, after) => atob(after.data.v) > atob(before.data.v),
          concurrency: 1,
        }),
    );
    await create(a.Secret, "counter", { stringData: { v: "1" } });
    for (const v of ["3", "2", "4"]) await patch(a.Secret, "counter", { stringData: { v } });
    await expect.poll(() => seen).toEqual(["1", "3", "4"]);
  });

  test("is ready without its optional kinds, and follows them as they come and go", async ({
    cluster,
    namespace,
    onTestFinished,
    expect,
  }) => {
    const Widget = { group: `${uniqueName("test")}.example.com`, version: "v1", kind: "Widget", plural: "widgets" };
    const { client, at, create, patch, waitFor } = await operate({ cluster, namespace, onTestFinished }, ({ When }) =>
      When(a.ServiceAccount)
        .IsCreatedOrUpdated()
        .Owns(a.ConfigMap)
        .Owns(Widget, { optional: true })
        .References(Widget, () => "named", { optional: true })
        .Watches(Widget, () => undefined, { optional: true, namespace })
        .Reconcile(async ({ metadata: { name } }, _phase, _log, context) => {
          const refusal = await context.apply(Widget, { metadata: { name } }).then(() => "", String);
          const size = (await context.get(Widget, "named"))?.spec.size ?? "";
          await context.apply(a.ConfigMap, { metadata: { name }, data: { refusal, size } });
          await context.prune();
          await context.apply(a.ConfigMap, { metadata: { name: `installed-${context.isInstalled(Widget)}` } });
        }),
    );
    await create(a.ServiceAccount, "site");
    await waitFor(a.ConfigMap, at("installed-false"));
    expect((await client.get(a.ConfigMap, at("site"))).data.refusal).toContain("Ask context.isInstalled(Widget) first");

    await defineKind(cluster, Widget);
    await waitFor(Widget, at("site"));
    await create(Widget, "named", { spec: { size: "s" } });
    await patch(Widget, "named", { spec: { size: "xl" } });
    await waitFor(a.ConfigMap, at("site"), ({ data }) => data.size === "xl");
    await expect.poll(() => client.find(a.ConfigMap, at("installed-false"))).toBeUndefined();

    await client.delete(a.CustomResourceDefinition, { name: `widgets.${Widget.group}` });
    await waitFor(a.ConfigMap, at("installed-false"));
  });

  test("prunes nothing of an optional kind that returns during a run", async ({
    cluster,
    namespace,
    onTestFinished,
    expect,
  }) => {
    const Widget = { group: `${uniqueName("test")}.example.com`, version: "v1", kind: "Widget", plural: "widgets" };
    await defineKind(cluster, Widget);
    const seen = [];
    const { client, at, create, waitFor } = await operate({ cluster, namespace, onTestFinished }, ({ When }) =>
      When(a.ServiceAccount)
        .IsCreatedOrUpdated()
        .Owns(Widget, { optional: true })
        .Reconcile(async ({ metadata: { name } }, _phase, _log, { isInstalled, apply, prune }) => {
          if (isInstalled(Widget)) return void (await apply(Widget, { metadata: { name } }));
          seen.push("missing");
          await vi.waitUntil(() => isInstalled(Widget), patience);
          await prune();
          seen.push("pruned");
        }),
    );
    await create(a.ServiceAccount, "site");
    const { uid } = (await waitFor(Widget, at("site"))).metadata;

    const crd = { name: `widgets.${Widget.group}` };
    const serve = value =>
      client.patch(a.CustomResourceDefinition, crd, [{ op: "replace", path: "/spec/versions/0/served", value }]);
    await serve(false);
    await expect.poll(() => seen).toContain("missing");
    await serve(true);
    await expect.poll(() => seen).toContain("pruned");
    expect((await client.get(Widget, at("site"))).metadata.uid).toBe(uid);
  });
});
