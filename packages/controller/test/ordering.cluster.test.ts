import { kind } from "@keelson/client";
import { uniqueName } from "../../../tools/test-support/src/index.js";
import { gate, line, memoryCheckpoints, test, until } from "./rig.js";

test.concurrent("routes share an object's order, through deletion and a namesake", async ({ rig, expect }) => {
  const controller = rig.controller();
  const calls: string[] = [];
  const first = gate();
  for (const name of ["x", "y"]) {
    controller.reconcile({
      ...rig.route(name),
      async handler(map, phase) {
        calls.push(`${name} ${line(map, phase)}`);
        if (map.metadata?.name === "a") await first;
      },
    });
  }
  await rig.start(controller);
  await rig.create("a");
  await rig.set("a", 2);
  await rig.remove("a");
  await rig.create("a");
  await rig.create("b");
  await rig.quiet(controller, { depth: 7, running: 1 });
  expect(calls.splice(0)).toEqual(["x ADDED a 1", "x ADDED b 1", "y ADDED b 1"]);

  first.open();
  await rig.quiet(controller);
  const later = ["MODIFIED a 2", "DELETED a 2", "ADDED a 1"].flatMap(event => [`x ${event}`, `y ${event}`]);
  expect(calls).toEqual(["y ADDED a 1", ...later]);
  expect(controller.watchers).toHaveLength(1);
});

test.concurrent.for([
  ["kindNsName", 4],
  ["kindNs", 3],
  ["kind", 2],
  ["global", 1],
] as const)("queueBy %s runs %i of four objects at once", async ([queueBy, running], { rig, expect }) => {
  const other = uniqueName("other");
  await rig.api("POST", "/api/v1/namespaces", { metadata: { name: other } });
  await rig.api("POST", `/api/v1/namespaces/${other}/configmaps`, { metadata: { name: "a" } });
  await Promise.all([rig.create("a"), rig.create("b"), rig.budgets.create("a")]);
  const controller = rig.controller({ queueBy });
  const held = gate();
  controller.reconcile({ ...rig.route("maps"), scope: { namespaces: [rig.namespace, other] }, handler: () => held });
  controller.reconcile({ ...rig.budgetRoute("budgets"), handler: () => held });
  await rig.start(controller);
  await rig.caughtUp(controller);
  expect(controller.stats).toEqual({ running, depth: 4 - running });
  held.open();
  await until(() => rig.handled.length === 4);
});

test.concurrent("a slow handler takes none of another kind's workers", async ({ rig, expect }) => {
  await Promise.all([rig.create("a"), rig.create("b")]);
  const controller = rig.controller({ concurrency: 1 });
  controller.reconcile({ ...rig.route("slow"), handler: gate });
  controller.reconcile({ ...rig.budgetRoute("budgets"), handler: gate });
  await rig.start(controller);
  await until(() => controller.stats.running === 1);
  await rig.budgets.create("a");
  await rig.caughtUp(controller);
  await expect.poll(() => controller.stats).toEqual({ running: 2, depth: 1 });
});

test.concurrent("a fresh change overtakes the start-up backlog, which still drains", async ({ rig, expect }) => {
  await Promise.all(["a", "b", "c", "d"].map(name => rig.create(name)));
  const controller = rig.controller({ concurrency: 1 });
  const held = gate();
  controller.reconcile({ ...rig.route("x"), handler: () => held });
  await rig.start(controller);
  await rig.create("fresh");
  await rig.quiet(controller, { depth: 4, running: 1 });
  held.open();
  await rig.quiet(controller);
  expect(rig.handled.map(({ objectName }) => objectName)).toEqual(["a", "fresh", "b", "c", "d"]);
});

test.concurrent("phases, labels and filters choose what a route gets", async ({ rig, expect }) => {
  const controller = rig.controller();
  const calls: string[] = [];
  const record = (name: string) => ({
    ...rig.route(name),
    handler: (map: kind.ConfigMap, phase: string) => calls.push(`${name} ${line(map, phase)}`),
  });
  controller.reconcile({ ...record("updates"), phases: ["MODIFIED"], filter: map => map.data?.v === "2" });
  controller.reconcile({ ...record("labelled"), scope: { ...rig.scope, labels: { on: "" } } });
  await rig.start(controller);
  await rig.create("a");
  await rig.label("a", { on: "yes" });
  await rig.label("a", { on: null });
  await rig.set("a", 2);
  await rig.quiet(controller);
  expect(calls).toEqual(["labelled ADDED a 1", "labelled DELETED a 1", "updates MODIFIED a 2"]);
});

test.concurrent.for(["watch", "reconcile"] as const)(
  "%s: each call gets its own copy",
  async (action, { rig, expect }) => {
    const controller = rig.controller();
    const seen: unknown[] = [];
    for (const name of ["x", "y"]) {
      controller[action]({
        ...rig.route(name),
        handler(map) {
          seen.push(map.data!.v);
          map.data!.v = "edited";
          if (seen.length === 1) throw new Error("once");
        },
      });
    }
    await rig.start(controller);
    await rig.create("a");
    await rig.quiet(controller, { depth: 1 });
    await rig.clock.advance(500);
    await rig.quiet(controller);
    expect(seen).toEqual(["1", "1", "1"]);
    expect(controller.watchers[0]!.cache.get("a", rig.namespace)).toMatchObject({ data: { v: "1" } });
  },
);

test.concurrent("watch calls overlap, and start in event order across routes", async ({ rig, expect }) => {
  const controller = rig.controller({ concurrency: 1 });
  const calls: string[] = [];
  const held = gate();
  controller.watch({ ...rig.route("slow"), handler: (map, phase) => (calls.push(`slow ${line(map, phase)}`), held) });
  controller.watch({ ...rig.route("quick"), handler: (map, phase) => calls.push(`quick ${line(map, phase)}`) });
  await rig.start(controller);
  await controller.pause();
  await rig.create("a");
  await rig.create("b");
  await rig.set("a", 2);
  await rig.caughtUp(controller);
  controller.activate({ continued: true });
  await rig.quiet(controller, { running: 3 });
  expect(calls).toEqual(["ADDED a 1", "ADDED b 1", "MODIFIED a 2"].flatMap(each => [`slow ${each}`, `quick ${each}`]));
});

test.concurrent("a coalescing route gets only the latest state, and the deletion", async ({ rig, expect }) => {
  const controller = rig.controller();
  const calls: string[] = [];
  const held = gate();
  controller.reconcile({
    ...rig.route("x"),
    coalesce: true,
    handler: (map, phase) => (calls.push(line(map, phase)), held),
  });
  await rig.start(controller);
  for (const name of ["a", "b"]) await rig.create(name);
  await rig.quiet(controller, { running: 2 });
  for (const v of [2, 3, 4]) await rig.set("a", v);
  await rig.set("b", 2);
  await rig.remove("b");
  await rig.quiet(controller, { running: 2, depth: 2 });
  held.open();
  await rig.quiet(controller);
  expect(calls).toEqual(["ADDED a 1", "ADDED b 1", "MODIFIED a 4", "DELETED b 2"]);
});

test.concurrent.for([false, true])(
  "a deletion found at start comes before any route's call for the namesake (the other route resumes: %s)",
  async (resume, { rig, expect }) => {
    const saved = { create: memoryCheckpoints(), remove: memoryCheckpoints() };
    const calls: string[] = [];
    const handler = (map: kind.ConfigMap, phase: string) => calls.push(line(map, phase));
    async function live(untilCalls: number) {
      const controller = rig.controller({ checkpoints: id => saved[id as "create"] });
      controller.reconcile({ ...rig.route("create"), phases: ["ADDED"], resume, handler });
      controller.reconcile({ ...rig.route("remove"), phases: ["DELETED"], resume: true, handler });
      await rig.start(controller);
      await until(() => calls.length === untilCalls && saved.remove.saved.size > 0);
      await controller.stop();
    }
    await rig.create("a");
    await live(1);
    await rig.remove("a");
    await rig.create("a");
    await live(3);
    expect(calls).toEqual(["ADDED a 1", "DELETED a", "ADDED a 1"]);
  },
);
