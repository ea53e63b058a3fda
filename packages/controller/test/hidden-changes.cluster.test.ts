// Changes that look like a run's own, or that no event reports, and that must wake a parent all the same.
import { a } from "@keelson/client";
import { PermanentError } from "@keelson/controller";
import { WatchPool } from "@keelson/watch";
import { describe } from "vitest";
import { gate, relist, test, until } from "./rig.js";

const isMapWatch = ({ watch, path }) => watch && path.endsWith("/configmaps");
const parents = (rig, handler) => ({ ...rig.budgetRoute("parents"), owns: [a.ConfigMap], handler });
const held = { metadata: { name: "child", finalizers: ["example.com/held"] } };
const free = { metadata: { name: "child" } };
const applying = (_parent, _phase, { apply }) => apply(a.ConfigMap, free);
const releasing = async (_parent, _phase, { get, apply }) =>
  apply(a.ConfigMap, (await get(a.ConfigMap, "child"))?.metadata.deletionTimestamp ? free : held);

/** Resolves once the parent "a" has its child. */
async function started(rig, route) {
  const controller = rig.controller();
  controller.reconcile(route);
  await rig.start(controller);
  await rig.budgets.create("a");
  await until(() => rig.get("child"));
  await rig.quiet(controller);
  return controller;
}

describe.concurrent("a child that goes when an apply drops its last finalizer", () => {
  test("is made again", async ({ rig, expect }) => {
    await started(rig, parents(rig, releasing));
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
    first.reconcile(parents(rig, applying));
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

test.concurrent("a terminating child that an apply adopts and releases is made again", async ({ rig, expect }) => {
  const controller = await started(rig, parents(rig, releasing));
  const { uid } = (await rig.get("child")).metadata;
  await controller.pause();
  await rig.patch("child", { metadata: { ownerReferences: null } });
  await rig.remove("child");
  await rig.caughtUp(controller);
  controller.activate();
  await expect.poll(async () => (await rig.get("child"))?.metadata.uid ?? uid).not.toBe(uid);
});

test.concurrent.for(["scope", "filter"])(
  "a child wakes the clean-up of a parent that has left its %s",
  async (how, { rig, expect }) => {
    const run = async (_parent, { get, prune }) => !(await get(a.ConfigMap, "child")) || (await prune(), false);
    const narrowed =
      how === "scope" ? { scope: { ...rig.scope, withoutLabels: ["off"] } } : { filter: each => !each.metadata.labels };
    const finalizer = { name: "example.com/tidy", run };
    await started(rig, { ...parents(rig, applying), ...narrowed, phases: ["ADDED", "MODIFIED"], finalizer });
    await rig.budgets.patch("a", { metadata: { labels: { off: "" } } });
    await expect.poll(async () => (await rig.budgets.get("a")).metadata.finalizers).toBeUndefined();
  },
);

describe.concurrent("where a list stands in for the watch,", () => {
  const listing = test.extend({
    /** `start` holds back the watch of `plural`, and `relist` lists in its place. */
    async late({ rig }, use) {
      const pool = new WatchPool({ client: rig.client });
      const controller = rig.controller({ pool });
      const [maps, budgets] = [a.ConfigMap, a.PodDisruptionBudget].map(kind =>
        pool.feed(kind, rig.scope, { metadataOnly: true }).view(),
      );
      const watcherOf = plural => pool.watchers.find(({ resource }) => resource.plural === plural);
      await use({
        ...{ controller, maps, budgets, watcherOf },
        async start(route) {
          controller.reconcile(route);
          controller.start();
          pool.start();
          await controller.synced();
        },
        hold: plural => rig.link.delay(Infinity, { match: ({ watch, path }) => watch && path.endsWith(plural) }),
        async relist(plural) {
          await relist(watcherOf(plural));
          rig.link.heal();
        },
      });
      await pool.stop();
    },
  });
  const remove = rig => rig.remove("child");
  const edits = {
    "deleted, having been adopted": remove,
    "stripped of its owner": rig => rig.patch("child", { metadata: { ownerReferences: null } }),
    async "deleted, as fresh() has seen"(rig, view) {
      await remove(rig).then(() => view.fresh({ name: "child" }));
    },
    async "deleted, and so is a namesake that fresh() has seen"(rig, view) {
      await remove(rig).then(() => rig.create("child"));
      await view.fresh({ name: "child" });
      await remove(rig).then(() => view.fresh({ name: "child" }));
    },
  };

  listing.for(Object.keys(edits))("a new child is mended that was %s", async (how, { rig, late, expect }) => {
    if (how.includes("adopted")) await rig.create("child");
    await late.start(parents(rig, applying));
    late.hold("configmaps");
    await rig.budgets.create("a");
    await until(() => rig.handled.length > 0);
    await edits[how](rig, late.maps);
    await late.relist("configmaps");
    await expect.poll(async () => (await rig.get("child"))?.metadata.ownerReferences).toHaveLength(1);
  });

  listing("so is one that was deleted before its apply was answered", async ({ rig, late, expect }) => {
    await late.start(parents(rig, applying));
    late.hold("configmaps");
    rig.link.delay(Infinity, { match: ({ method }) => method === "PATCH" });
    await rig.budgets.create("a");
    await until(() => rig.get("child"));
    await remove(rig);
    await late.relist("configmaps");
    await expect.poll(() => rig.get("child")).toBeDefined();
  });

  listing("a run that goes on to fail keeps its backoff", async ({ rig, late, expect }) => {
    const [applied, listed] = [gate(), gate()];
    async function handler(_parent, _phase, { apply }) {
      await apply(a.ConfigMap, free).then(applied.open);
      await listed;
      throw new Error("down");
    }
    await late.start(parents(rig, handler));
    late.hold("configmaps");
    await rig.budgets.create("a");
    await applied;
    await late.relist("configmaps").then(listed.open);
    await rig.quiet(late.controller, { depth: 1 });
    expect(rig.outcomes()).toEqual(["parents retrying"]);
  });

  listing("another's removal does not pass for part of an apply", async ({ rig, late, expect }) => {
    const seen = [];
    async function handler({ spec }, _phase, { get, apply }) {
      seen.push((await get(a.ConfigMap, "child"))?.metadata.annotations.paused);
      await apply(a.ConfigMap, { ...free, data: { [`k${spec.minAvailable}`]: "" } });
    }
    await late.start(parents(rig, handler));
    await rig.budgets.create("a");
    await until(() => rig.get("child"));
    await rig.patch("child", { metadata: { annotations: { paused: "yes" } } });
    await rig.quiet(late.controller);
    late.hold("configmaps");
    await rig.patch("child", { metadata: { annotations: { paused: null } } });
    await rig.budgets.patch("a", { spec: { minAvailable: 2 } });
    await until(async () => "k2" in (await rig.get("child")).data);
    expect(seen.at(-1)).toBe("yes");
    await late.relist("configmaps");
    await expect.poll(() => seen.at(-1)).toBeUndefined();
  });

  listing("a parent that fresh() has seen out of scope gets a run for its return", async ({ rig, late, expect }) => {
    await late.start({
      ...parents(rig, applying),
      scope: { ...rig.scope, withoutLabels: ["off"] },
      when: "generation",
    });
    await rig.budgets.create("a");
    await until(() => rig.get("child"));
    await rig.quiet(late.controller);
    late.hold("poddisruptionbudgets");
    await rig.budgets.patch("a", { metadata: { labels: { off: "" } } });
    await late.budgets.fresh({ name: "a" });
    await remove(rig);
    await late.watcherOf("configmaps").fresh({ timeoutMs: 60_000 });
    const parent = { group: "policy", kind: "PodDisruptionBudget", namespace: rig.namespace, name: "a" };
    await until(() => late.controller.pending(parent).every(({ state }) => state === "backing off"));
    await rig.budgets.patch("a", { metadata: { labels: { off: null } } });
    await late.relist("poddisruptionbudgets");
    await expect.poll(() => rig.get("child")).toBeDefined();
  });
});

test.concurrent.for(["succeeds", "fails for good"])(
  "a child's deletion that a list hides wakes a parent whose run %s",
  async (how, { rig, expect }) => {
    const controller = rig.controller();
    controller.reconcile({
      ...rig.budgetRoute("x"),
      owns: [a.ConfigMap],
      async handler(_parent, _phase, { apply }) {
        await apply(a.ConfigMap, { metadata: { name: "child" }, data: { v: "1" } });
        if (how !== "succeeds") throw new PermanentError("the rest cannot be done");
      },
    });
    await rig.start(controller);
    await rig.quiet(controller);
    const watcher = controller.watchers.find(each => each.resource?.kind === "ConfigMap");
    rig.link.delay(Infinity, {
      match: ({ path, watch, method }) => path.includes("configmaps") && (watch || method !== "GET"),
    });
    await rig.budgets.create("a");
    await until(() => rig.get("child"));
    await rig.remove("child");
    await relist(watcher);
    rig.link.heal();
    await until(() => rig.handled.length > 0);
    await expect.poll(() => rig.get("child")).toBeDefined();
  },
);

describe.concurrent("a status that is set back to what the cache last showed is written", () => {
  const healthy = (context, currentHealthy) => context.status({ currentHealthy });
  /** Gives the stored number after a run that starts at 1, with the watch held. */
  async function after(rig, handler) {
    await rig.budgets.create("a");
    await rig.budgets.patch("a", { metadata: { labels: { on: "" } } });
    await rig.budgets.patch("a/status", { status: { currentHealthy: 1, observedGeneration: 1 } });
    const controller = rig.controller();
    const loaded = gate();
    controller.reconcile({
      ...rig.budgetRoute("x"),
      scope: { ...rig.scope, labels: { on: "" } },
      handler: (_parent, _phase, context) => loaded.then(() => handler(context)),
    });
    await rig.start(controller);
    rig.link.delay(Infinity, { match: ({ watch }) => watch });
    loaded.open();
    await until(() => rig.handled.length > 0);
    return (await rig.budgets.get("a")).status.currentHealthy;
  }

  test("once the object has left the scope", async ({ rig, expect }) => {
    const stored = await after(rig, async context => {
      await rig.budgets.patch("a", { metadata: { labels: null } });
      await healthy(context, 2);
      await healthy(context, 1);
    });
    expect(stored).toBe(1);
  });

  test("after a lost reply", async ({ rig, expect }) => {
    const stored = await after(rig, async context => {
      rig.link.dropReply({ match: ({ method }) => method === "PATCH" });
      await healthy(context, 2).catch(() => healthy(context, 1));
    });
    expect(stored).toBe(1);
  });
});
