// Changes that look like a run's own, or that no event reports, and that must wake a parent all the same.
import { a } from "@keelson/client";
import { PermanentError } from "@keelson/controller";
import { WatchPool } from "@keelson/watch";
import { describe } from "vitest";
import { test, until } from "./rig.js";

const isMapWatch = ({ watch, path }) => watch && path.endsWith("/configmaps");
const parents = (rig, handler) => ({ ...rig.budgetRoute("parents"), owns: [a.ConfigMap], handler });
const held = { metadata: { name: "child", finalizers: ["example.com/held"] } };
const free = { metadata: { name: "child" } };

describe.concurrent("a child that goes when an apply drops its last finalizer", () => {
  async function started(rig, route) {
    const controller = rig.controller();
    controller.reconcile(route);
    await rig.start(controller);
    await rig.budgets.create("a");
    await until(() => rig.get("child"));
    await rig.quiet(controller);
  }

  test("is made again", async ({ rig, expect }) => {
    const handler = async (_parent, _phase, { get, apply }) =>
      apply(a.ConfigMap, (await get(a.ConfigMap, "child"))?.metadata.deletionTimestamp ? free : held);
    await started(rig, parents(rig, handler));
    const { uid } = (await rig.get("child")).metadata;
    await rig.remove("child");
    await expect.poll(async () => (await rig.get("child"))?.metadata.uid ?? uid).not.toBe(uid);
  });

  test("wakes the clean-up that waits for it", async ({ rig, expect }) => {
    async function run(_parent, { get, apply, prune }) {
      const child = await get(a.ConfigMap, "child");
      if (child) await (child.metadata.deletionTimestamp ? apply(a.ConfigMap, free) : prune());
      return !child;
    }
    const handler = ({ metadata }, phase, { apply }) =>
      phase === "DELETED" || metadata.deletionTimestamp || apply(a.ConfigMap, held);
    await started(rig, { ...parents(rig, handler), finalizer: { name: "example.com/tidy", run } });
    await rig.budgets.remove("a");
    await expect.poll(() => rig.budgets.get("a")).toBeUndefined();
  });
});

describe.concurrent("an apply that changes nothing hides no removal by another", () => {
  test("from the object", async ({ rig, expect }) => {
    const controller = rig.controller();
    const seen = [];
    const metadata = { name: "a", namespace: rig.namespace };
    const apply = () => rig.client.K8s(a.ConfigMap).Apply({ metadata, data: { mine: "1" } });
    async function handler({ data }) {
      if (seen.push(data.bad) > 1) return;
      rig.link.delay(Infinity, { match: isMapWatch });
      await rig.patch("a", { data: { bad: null } });
      await apply();
      rig.link.heal();
      throw new PermanentError("bad");
    }
    controller.reconcile({ ...rig.route("maps"), handler });
    await rig.api("POST", rig.path, { metadata, data: { bad: "yes", v: "1" } });
    await apply();
    await rig.start(controller);
    await expect.poll(() => seen).toEqual(["yes", undefined]);
  });

  test("from a child", async ({ rig, expect }) => {
    const first = rig.controller();
    first.reconcile(parents(rig, (_parent, _phase, { apply }) => apply(a.ConfigMap, free)));
    await rig.start(first);
    await rig.budgets.create("a");
    await until(() => rig.get("child"));
    await first.stop();
    await rig.patch("child", { metadata: { annotations: { paused: "yes" } } });

    const seen = [];
    async function handler(_parent, _phase, { get, apply }) {
      if (seen.push((await get(a.ConfigMap, "child")).metadata.annotations.paused) > 1) return;
      rig.link.delay(Infinity, { match: isMapWatch });
      await rig.patch("child", { metadata: { annotations: { paused: null } } });
      await apply(a.ConfigMap, free);
      rig.link.heal();
    }
    const second = rig.controller();
    second.reconcile(parents(rig, handler));
    await rig.start(second);
    await expect.poll(() => seen).toEqual(["yes", undefined]);
  });
});

test.concurrent.for(["adopted", "made, and then missed by fresh()"])(
  "a child whose deletion a list passes over is made again, if it was %s",
  async (how, { rig, expect, onTestFinished }) => {
    const pool = new WatchPool({ client: rig.client });
    onTestFinished(() => pool.stop());
    const controller = rig.controller({ pool });
    controller.reconcile(parents(rig, (_parent, _phase, { apply }) => apply(a.ConfigMap, free)));
    const view = pool.feed(a.ConfigMap, rig.scope, { metadataOnly: true }).view();
    if (how === "adopted") await rig.create("child");
    controller.start();
    pool.start();
    await controller.synced();
    rig.link.respondWith(500, { match: isMapWatch });
    rig.link.cut();
    await until(() => rig.link.requests.some(({ status }) => status === 500));
    await rig.budgets.create("a");
    await until(() => rig.handled.length > 0);
    await rig.remove("child");
    if (how !== "adopted") await view.fresh({ name: "child" });
    rig.link.heal();
    rig.link.respondWith(410, { match: isMapWatch, times: 1 });
    await expect.poll(() => rig.get("child")).toBeDefined();
  },
);
