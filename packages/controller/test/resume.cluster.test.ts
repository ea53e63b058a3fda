import { kind } from "@keelson/client";
import { PermanentError, type ReconcileRoute } from "@keelson/controller";
import { describe } from "vitest";
import { gate, line, memoryCheckpoints, test, until, type ConfigMap, type Rig } from "./rig.js";

/** One life of a process. A crash leaves what was saved at that moment, and nothing that a stop would add. */
async function live(
  rig: Rig,
  action: "watch" | "reconcile",
  checkpoints: ReturnType<typeof memoryCheckpoints>,
  route: Partial<ReconcileRoute<ConfigMap>> = {},
) {
  const controller = rig.controller({ checkpoints: () => checkpoints });
  const calls: string[] = [];
  controller[action as "reconcile"]({
    ...rig.route("x"),
    resume: true,
    ...route,
    handler: (map, phase, context) => (calls.push(line(map, phase)), route.handler?.(map, phase, context)),
  });
  await rig.start(controller);
  await rig.caughtUp(controller);
  async function crash() {
    const left = memoryCheckpoints(new Map(checkpoints.saved));
    await controller.stop({ signal: AbortSignal.abort() });
    return left;
  }
  return { controller, calls, crash };
}

async function callsAtStart(...parameters: Parameters<typeof live>) {
  const [rig, , checkpoints] = parameters;
  const uids = (await rig.api("GET", rig.path)).items.map(({ metadata }) => metadata.uid);
  const missedDeletion = checkpoints.keys().some(uid => !uids.includes(uid));
  const { controller, calls } = await live(...parameters);
  // Before it reports one, the route confirms its cache, and until then the controller looks idle.
  if (missedDeletion) await until(() => calls.length > 0);
  await rig.quiet(controller);
  await controller.stop();
  return calls;
}

describe.concurrent.for(["watch", "reconcile"] as const)("%s", action => {
  test("after a crash, only what was missed arrives, deletions first", async ({ rig, expect }) => {
    for (const name of ["changed", "deleted", "replaced", "same"]) await rig.create(name);
    const first = await live(rig, action, memoryCheckpoints());
    await rig.quiet(first.controller);
    await rig.clock.advance(1000);
    const checkpoints = await first.crash();
    await rig.set("changed", 2);
    for (const name of ["deleted", "replaced"]) await rig.remove(name);
    for (const name of ["new", "replaced"]) await rig.create(name);

    const calls = await callsAtStart(rig, action, checkpoints);
    expect(calls).toEqual([
      "DELETED deleted",
      "DELETED replaced",
      "MODIFIED changed 2",
      "ADDED new 1",
      "ADDED replaced 1",
    ]);
    expect(await callsAtStart(rig, action, checkpoints)).toEqual([]);
    expect(checkpoints.saved.size).toBe(4);
  });

  test("a standby whose cache lags reports no deletion of an object that it has yet to see", async ({
    rig,
    expect,
  }) => {
    const checkpoints = memoryCheckpoints();
    const standby = rig.controller({ checkpoints: () => checkpoints });
    const calls: string[] = [];
    standby[action]({ ...rig.route("x"), resume: true, handler: (map, phase) => calls.push(line(map, phase)) });
    await rig.start(standby, { standby: true });
    await until(() => rig.link.requests.some(({ watch, status }) => watch && status === 200));
    rig.link.freeze();

    await rig.create("handled");
    const leader = await live(rig, action, checkpoints);
    await rig.quiet(leader.controller);
    await leader.controller.stop();
    await rig.create("new");
    standby.activate();

    await until(() => calls.includes("ADDED new 1"));
    expect(calls).toEqual(["ADDED new 1"]);
  });

  test("a standby whose cache lags does not hand on an older version than was handled", async ({ rig, expect }) => {
    await rig.create("a");
    const checkpoints = memoryCheckpoints();
    const standby = rig.controller({ checkpoints: () => checkpoints });
    const calls: string[] = [];
    standby[action]({ ...rig.route("x"), resume: true, handler: (map, phase) => calls.push(line(map, phase)) });
    await rig.start(standby, { standby: true });
    await until(() => rig.link.requests.some(({ watch, status }) => watch && status === 200));
    rig.link.freeze();

    await rig.set("a", 2);
    await callsAtStart(rig, action, checkpoints);
    await rig.create("new");
    standby.activate();
    await until(() => calls.includes("ADDED new 1"));
    expect(calls).toEqual(["ADDED new 1"]);
  });

  test("no route gets an object whose deletion a route that is slow to load would miss", async ({ rig, expect }) => {
    const loading = gate();
    const slow = { ...memoryCheckpoints(), fresh: () => loading };
    const controller = rig.controller({ checkpoints: id => (id === "gone" ? slow : memoryCheckpoints()) });
    const calls: string[] = [];
    const handler = (map, phase) => calls.push(line(map, phase));
    controller[action]({ ...rig.route("made"), resume: true, phases: ["ADDED"], handler });
    controller[action]({ ...rig.route("gone"), resume: true, phases: ["DELETED"], handler });
    await rig.start(controller);
    await rig.create("brief");
    await rig.quiet(controller);
    await rig.remove("brief");
    await rig.caughtUp(controller);
    loading.open();

    await rig.create("marker");
    await until(() => calls.includes("ADDED marker 1"));
    expect(calls).toEqual(["ADDED marker 1"]);
  });

  test("progress never passes a call that is failing, has failed for good, or is still running", async ({
    rig,
    expect,
  }) => {
    const behaviours: Record<string, () => unknown> = {
      failing: () => Promise.reject(new Error("no")),
      fine: () => {},
      hopeless: () => Promise.reject(new PermanentError("never")),
      running: gate,
    };
    const checkpoints = memoryCheckpoints();
    const phases = ["ADDED"] as const;
    const first = await live(rig, action, checkpoints, { phases, handler: map => behaviours[map.metadata!.name!]!() });
    for (const name of Object.keys(behaviours)) await rig.create(name);
    await rig.quiet(first.controller, { depth: 1, running: 1 });
    for (const name of Object.keys(behaviours)) await rig.set(name, 2);
    await rig.caughtUp(first.controller);
    await first.controller.stop({ signal: AbortSignal.abort() });
    const calls = await callsAtStart(rig, action, checkpoints, { phases });
    expect(calls).toEqual(["ADDED failing 2", "ADDED hopeless 2", "ADDED running 2"]);
  });

  test("an object is in the ledger before its first call, so that a crash cannot hide its deletion", async ({
    rig,
    expect,
  }) => {
    const checkpoints = memoryCheckpoints();
    const saving = gate();
    checkpoints.setItemAndWait = (key, value) => saving.then(() => checkpoints.saved.set(key, value));
    const first = await live(rig, action, checkpoints, { handler: gate });
    await rig.create("a");
    await rig.quiet(first.controller, { running: 1 });
    expect(first.calls).toEqual([]);
    saving.open();
    await until(() => first.calls.length === 1);
    const left = await first.crash();
    await rig.remove("a");
    expect(await callsAtStart(rig, action, left)).toEqual(["DELETED a"]);
  });
});

test.concurrent(
  "a filtered route for deletions gets those it missed, as identities, until it succeeds",
  async ({ rig, expect }) => {
    const annotations = { wanted: "yes" };
    const { metadata } = await rig.create("a", { annotations });
    await rig.create("never");
    await rig.create("formerly", { annotations });
    const checkpoints = memoryCheckpoints();
    const route = {
      phases: ["DELETED"] as const,
      filter: (map: ConfigMap) => map.metadata?.annotations?.wanted === "yes",
    };
    const first = await live(rig, "reconcile", checkpoints, route);
    await rig.patch("formerly", { metadata: { annotations: null } });
    await rig.quiet(first.controller);
    await first.controller.stop();
    for (const name of ["a", "never", "formerly"]) await rig.remove(name);

    const given: unknown[] = [];
    const handler = (map: ConfigMap) => (given.push(map), Promise.reject(new PermanentError("not yet")));
    await callsAtStart(rig, "reconcile", checkpoints, { ...route, handler });
    const identity = { uid: metadata.uid, name: "a", namespace: rig.namespace };
    expect(given).toEqual([{ apiVersion: "v1", kind: "ConfigMap", metadata: identity }]);
    expect(await callsAtStart(rig, "reconcile", checkpoints, route)).toEqual(["DELETED a"]);
    expect(checkpoints.saved.size).toBe(0);
  },
);

test.concurrent(
  "a deletion that a crash repeats is followed by its namesake in every route",
  async ({ rig, expect }) => {
    const saved = { made: new Map(), ends: new Map() };
    const calls: string[] = [];
    async function start() {
      const controller = rig.controller({ checkpoints: id => memoryCheckpoints(saved[id]) });
      const handler = (map, phase) => void calls.push(line(map, phase));
      controller.reconcile({ ...rig.route("made"), phases: ["ADDED"], resume: true, handler });
      controller.reconcile({ ...rig.route("ends"), phases: ["DELETED"], resume: true, handler });
      await rig.start(controller);
      await until(() => controller.hasBegun);
      await rig.quiet(controller);
      return controller;
    }
    await rig.create("web");
    const first = await start();
    // Each route saves its progress at its own time.
    const behind = new Map(saved.ends);
    await rig.remove("web").then(() => rig.create("web"));
    await rig.quiet(first);
    await first.stop();
    saved.ends = behind;

    calls.length = 0;
    await start();
    expect(calls).toEqual(["DELETED web", "ADDED web 1"]);
  },
);

test.concurrent("an update that made an object match comes back as an update", async ({ rig, expect }) => {
  const route = { phases: ["MODIFIED"] as const, filter: (map: ConfigMap) => map.data?.v === "2" };
  const first = await live(rig, "reconcile", memoryCheckpoints(), { ...route, handler: gate });
  await rig.create("a");
  await rig.set("a", 2);
  await until(() => first.calls.length === 1);
  expect(await callsAtStart(rig, "reconcile", await first.crash(), route)).toEqual(["MODIFIED a 2"]);
});

test.concurrent("overlapping watch calls make progress only behind the oldest", async ({ rig, expect }) => {
  const checkpoints = memoryCheckpoints();
  const held = gate();
  const first = await live(rig, "watch", checkpoints, { handler: (_, phase) => phase === "ADDED" && held });
  await rig.create("a");
  await rig.set("a", 2);
  await rig.quiet(first.controller, { running: 1 });
  await rig.clock.advance(1000);
  const early = memoryCheckpoints(new Map(checkpoints.saved));
  held.open();
  await first.controller.stop();
  expect(await callsAtStart(rig, "watch", early)).toEqual(["ADDED a 2"]);
  expect(await callsAtStart(rig, "watch", checkpoints)).toEqual([]);
});

test.concurrent("the route's own finalizer write is no change to a later process", async ({ rig, expect }) => {
  await rig.create("a");
  const checkpoints = memoryCheckpoints();
  const route = { finalizer: { name: "example.com/clean", run() {} } };
  expect(await callsAtStart(rig, "reconcile", checkpoints, route)).toEqual(["ADDED a 1"]);
  expect(await callsAtStart(rig, "reconcile", checkpoints, route)).toEqual([]);
});

test.concurrent.for([
  ["a requeue", { handler: () => ({ requeueAfterMs: 60_000 }) }],
  ["children", { owns: [kind.Secret] }],
] as const)("a restart wakes an unchanged object that has %s", async ([, route], { rig, expect }) => {
  await rig.create("a");
  const checkpoints = memoryCheckpoints();
  await callsAtStart(rig, "reconcile", checkpoints, route);
  expect(await callsAtStart(rig, "reconcile", checkpoints, route)).toEqual(["MODIFIED a 1"]);
});

test.concurrent(
  "a new leader's late watch brings only the deletion of what came and went before",
  async ({ rig, expect }) => {
    const controller = rig.controller();
    const calls: string[] = [];
    controller.reconcile({ ...rig.route("x"), handler: (map, phase) => void calls.push(line(map, phase)) });
    await rig.start(controller, { standby: true });
    rig.link.delay(Infinity, { match: ({ watch }) => watch });
    // The last leader may have made this write, which no later run should miss.
    await rig.create("brief").then(() => rig.set("brief", 2));
    await rig.remove("brief");
    controller.activate({ takingOver: true });
    await until(() => controller.hasBegun);
    await rig.create("last");
    rig.link.heal();
    await rig.quiet(controller);
    expect(calls.sort()).toEqual(["ADDED last 1", "DELETED brief 2"]);
  },
);

test.concurrent("a standby reads the leader's progress as it takes over, not before", async ({ rig, expect }) => {
  const checkpoints = memoryCheckpoints();
  const stale = memoryCheckpoints();
  stale.fresh = async () => checkpoints.saved.forEach((value, key) => stale.saved.set(key, value));
  const standby = rig.controller({ checkpoints: () => stale });
  const calls: string[] = [];
  standby.reconcile({ ...rig.route("x"), resume: true, handler: (map, phase) => calls.push(line(map, phase)) });
  await rig.start(standby, { standby: true });
  await rig.create("handled");
  await callsAtStart(rig, "reconcile", checkpoints);
  await rig.create("new");
  standby.activate();
  await until(() => calls.length > 0);
  await rig.quiet(standby);
  expect(calls).toEqual(["ADDED new 1"]);
});

test.concurrent("waiting for the ledger does not reorder watch calls", async ({ rig, expect }) => {
  const checkpoints = memoryCheckpoints();
  const { controller, calls } = await live(rig, "watch", checkpoints);
  checkpoints.setItemAndWait = async (key, value) => (void controller.pause(), checkpoints.saved.set(key, value));
  await rig.create("a");
  await until(() => checkpoints.saved.size === 1);
  await rig.remove("a");
  await rig.caughtUp(controller);
  controller.activate({ continued: true });
  await rig.quiet(controller);
  expect(calls).toEqual(["ADDED a 1", "DELETED a 1"]);
});
