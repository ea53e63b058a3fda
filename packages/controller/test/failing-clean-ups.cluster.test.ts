// What wakes a clean-up that has failed or declined, and what must not.
import { kind } from "@keelson/client";
import { PermanentError } from "@keelson/controller";
import { defineKind, uniqueName } from "../../../tools/test-support/src/index.js";
import { gate, test, until } from "./rig.js";

/** A route that answers the value 2 with this write, and then throws, once. */
function writesAndFails(rig, path, value) {
  let failed = false;
  return {
    ...rig.route("y"),
    async handler({ metadata: { name, namespace }, data }) {
      if (data.v !== "2" || failed) return;
      failed = true;
      await rig.client.K8s(kind.ConfigMap, { name, namespace }).Patch([{ op: "add", path, value }]);
      throw new Error("once");
    },
  };
}

test.concurrent(
  "an object that a failed run brings back under a binding, whose clean-up is failing, is reconciled",
  async ({ rig, expect }) => {
    const calls = [];
    const controller = rig.controller();
    controller.reconcile({
      ...rig.route("x"),
      filter: ({ metadata }) => metadata.annotations?.on === "yes",
      handler: () => void calls.push("reconcile"),
      finalizer: {
        name: "example.com/x",
        run() {
          calls.push("clean up");
          throw new Error("half done");
        },
      },
    });
    controller.reconcile(writesAndFails(rig, "/metadata/annotations/on", "yes"));
    await rig.start(controller);
    await rig.create("a", { annotations: { on: "yes" } });
    await rig.quiet(controller);
    await rig.patch("a", { metadata: { annotations: { on: "no" } } });
    await rig.quiet(controller, { depth: 1 });
    await rig.set("a", 2);
    await expect.poll(() => calls.at(-1)).toBe("reconcile");
  },
);

test.concurrent.for(["has succeeded", "is failing"])(
  "an object that a Watch brings back under a binding, whose clean-up %s, is reconciled while that Watch runs on",
  async (how, { rig, expect }) => {
    const calls = [];
    const [cleaned, held] = [gate(), gate()];
    const controller = rig.controller();
    const name = "example.com/shared";
    controller.reconcile({
      ...{ ...rig.route("x"), scope: { ...rig.scope, labels: { on: "" } }, phases: ["ADDED"] },
      handler: () => void calls.push("reconcile"),
      finalizer: {
        name,
        run() {
          calls.push("clean up");
          if (how === "is failing") throw new Error("half done");
        },
      },
    });
    controller.watch({
      ...rig.route("y"),
      async handler({ metadata }) {
        if (metadata.labels) return;
        await cleaned;
        await rig.client.patch(kind.ConfigMap, metadata, { metadata: { labels: { on: "1" } } });
        calls.push("labelled");
        await held;
      },
      finalizer: { name, run() {} },
    });
    await rig.start(controller);
    await rig.create("a", { labels: { on: "1" } });
    await rig.quiet(controller);
    await rig.label("a", { on: null });
    await until(() => rig.handled.some(({ action }) => action === "finalize"));
    cleaned.open();
    await until(() => calls.includes("labelled"));
    await rig.caughtUp(controller);
    await rig.clock.advance(1000);
    const waiting = () => controller.pending({ group: "", kind: "ConfigMap", namespace: rig.namespace, name: "a" });
    await until(() => waiting().every(({ name, state }) => name === "y" || state === "backing off"));
    held.open();
    await rig.quiet(controller);
    expect(calls.filter(call => call !== "labelled")).toEqual(["reconcile", "clean up", "reconcile"]);
  },
);

test.concurrent(
  "a run that takes its object out of scope, and then its namespace, is still followed by its clean-up",
  async ({ rig, expect }) => {
    const calls = [];
    const controller = rig.controller();
    const finalizer = id => ({ name: "example.com/shared", run: () => void calls.push(id) });
    const labelled = on => ({ metadata: { labels: { on } } });
    const { namespace } = rig;
    controller.reconcile({
      ...{ ...rig.route("x"), scope: { ...rig.scope, labels: { on: "" }, namespaceLabels: { on: namespace } } },
      async handler({ metadata }, phase) {
        if (phase === "DELETED") return;
        await rig.client.patch(kind.ConfigMap, metadata, labelled(null));
        await rig.caughtUp(controller);
        await rig.client.patch(kind.Namespace, { name: namespace }, labelled(null));
        await rig.caughtUp(controller);
      },
      finalizer: finalizer("x"),
    });
    controller.reconcile({ ...rig.route("y"), handler() {}, finalizer: finalizer("y") });
    await rig.api("PATCH", `/api/v1/namespaces/${namespace}`, labelled(namespace));
    await rig.start(controller);
    await rig.create("a", labelled("1").metadata);
    await rig.quiet(controller);
    expect(calls).toEqual(["x"]);
  },
);

test.concurrent("a Watch whose clean-up is failing still hears of another binding's write", async ({ rig, expect }) => {
  const seen = [];
  const controller = rig.controller();
  controller.watch({
    ...rig.route("x"),
    handler: ({ data }) => void seen.push(data.v),
    finalizer: {
      name: "example.com/x",
      run() {
        throw new Error("always");
      },
    },
  });
  controller.reconcile(writesAndFails(rig, "/data/v", "3"));
  await rig.start(controller);
  await rig.create("a");
  await rig.quiet(controller);
  await rig.remove("a");
  await rig.quiet(controller, { depth: 1 });
  await rig.set("a", 2);
  await expect.poll(() => seen.at(-1)).toBe("3");
});

test.concurrent.for(["shared", "separate"])(
  "a clean-up that returned false is woken by another binding's status (%s finalizer)",
  async (how, { rig, expect }) => {
    const controller = rig.controller();
    const calls = [];
    controller.reconcile({
      ...rig.budgetRoute("waits"),
      handler() {},
      finalizer: {
        name: "example.com/one",
        run: ({ status }) => (calls.push(`waits ${status.currentHealthy}`), status.currentHealthy === 7),
      },
    });
    controller.reconcile({
      ...rig.budgetRoute("writes"),
      handler() {},
      finalizer: {
        name: how === "shared" ? "example.com/one" : "example.com/two",
        run: async (_, { status }) => void (calls.push("writes"), await status({ currentHealthy: 7 })),
      },
    });
    await rig.start(controller);
    await rig.budgets.create("a");
    await rig.quiet(controller);
    await rig.budgets.remove("a");
    await rig.quiet(controller);
    expect((await rig.budgets.get("a"))?.metadata.finalizers, calls.join()).toBeUndefined();
  },
);

test.concurrent.for([
  ["shared", "onError"],
  ["separate", "onError"],
  ["separate", "retrying"],
  ["shared", "retrying"],
])("two clean-ups that fail do not wake each other (%s finalizer, %s)", async ([how, what], { rig, expect }) => {
  let runs = 0;
  const controller = rig.controller();
  for (const id of ["one", "two"]) {
    controller.reconcile({
      ...rig.budgetRoute(id),
      handler() {},
      onError: ({ message }) => ({ conditions: [{ type: "Ready", status: "False", reason: "Failed", message }] }),
      finalizer: {
        name: `example.com/${how === "shared" ? "one" : id}`,
        run() {
          if (++runs > 40) return;
          throw what === "onError" ? new PermanentError(`${id} cannot`) : new Error(`${id} cannot`);
        },
      },
    });
  }
  await rig.start(controller);
  await rig.budgets.create("a");
  await rig.quiet(controller);
  await rig.budgets.remove("a");
  await until(() => runs >= 2);
  // `onError` is called from the third failure on.
  for (let round = 0; round < 4; round++) {
    await rig.quiet(controller, { depth: what === "retrying" ? 2 : 0 });
    await rig.clock.advance(5000);
  }
  await rig.quiet(controller, { depth: what === "retrying" ? 2 : 0 });
  expect(runs).toBeLessThan(what === "retrying" ? 16 : 10);
});

test.concurrent(
  "a deletion that only a list shows runs no clean-up, since someone may have taken the finalizer off",
  async ({ rig, expect }) => {
    const calls = [];
    const controller = rig.controller();
    const finalizer = { name: "example.com/x", run: () => void calls.push("clean up") };
    controller.reconcile({ ...rig.route("x"), handler: (_, phase) => void calls.push(phase), finalizer });
    await rig.start(controller);
    await rig.create("a");
    await rig.quiet(controller);
    rig.link.delay(Infinity, { match: ({ watch }) => watch });
    await rig.patch("a", { metadata: { finalizers: null } });
    await rig.remove("a");
    await rig.create("a");
    for (const watcher of controller.watchers) watcher.relist();
    await until(() => controller.watchers.every(({ state }) => state.relists > 0));
    rig.link.heal();
    await rig.quiet(controller);
    expect(calls).toEqual(["ADDED", "DELETED", "ADDED"]);
  },
);

test.concurrent(
  "a clean-up that waits for a child hears that a later reconcile has pruned it",
  async ({ rig, expect }) => {
    const controller = rig.controller();
    const held = gate();
    controller.reconcile({
      ...{ ...rig.route("x"), owns: [kind.Secret] },
      async handler({ data, metadata }, phase, { apply, prune }) {
        if (phase === "DELETED") return;
        if (data.v === "1") await apply(kind.Secret, { metadata: { name: "child" } });
        if (data.v === "1" && metadata.deletionTimestamp) await held;
        await prune();
      },
      finalizer: { name: "example.com/x", run: async (_, { get }) => !(await get(kind.Secret, "child")) },
    });
    await rig.start(controller);
    await rig.create("a");
    await rig.quiet(controller);
    await rig.remove("a");
    await rig.set("a", 2);
    await rig.quiet(controller, { running: 1, depth: 2 });
    held.open();
    await rig.quiet(controller);
    expect(await rig.get("a")).toBeUndefined();
  },
);

test.concurrent(
  "an optional kind's coming wakes the clean-up of a parent that has left the scope",
  async ({ rig, cluster, expect }) => {
    const group = `${uniqueName("late")}.example.com`;
    const widget = { group, version: "v1", kind: "Widget", plural: "widgets" };
    const controller = rig.controller();
    const answers: boolean[] = [];
    controller.reconcile({
      ...{ ...rig.route("x"), scope: { ...rig.scope, labels: { on: "" } }, owns: [{ kind: widget, optional: true }] },
      handler() {},
      finalizer: {
        name: "example.com/x",
        run: (_, { isInstalled }) => (answers.push(isInstalled(widget)), answers.at(-1)),
      },
    });
    await rig.start(controller);
    await rig.create("a", { labels: { on: "1" } });
    await until(() => rig.handled.some(({ action }) => action === "reconcile"));
    await rig.label("a", { on: null });
    await until(() => answers.length);
    await defineKind(cluster, { group });
    await until(() => controller.watchers.every(({ state }) => state.synced));
    await rig.quiet(controller);
    expect(answers).toEqual([false, true]);
  },
);
