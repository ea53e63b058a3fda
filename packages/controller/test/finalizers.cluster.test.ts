import { Client, kind } from "@keelson/client";
import type { Controller, ReconcileRoute } from "@keelson/controller";
import { foreignWebhook, serviceAccount } from "../../../tools/test-support/src/index.js";
import { gate, line, memoryCheckpoints, test, until, type ConfigMap, type Rig } from "./rig.js";

const name = "example.com/clean";
const foreign = "example.com/foreign";
const labelled = (rig: Rig, key: string) => ({ scope: { ...rig.scope, labels: { [key]: "" } } });
const finalizersOf = async (rig: Rig, object: string) => (await rig.get(object))?.metadata.finalizers;

/** Adds a route with a finalizer, and records both callbacks. */
function finalizing(
  { rig, controller, calls }: { rig: Rig; controller: Controller; calls: string[] },
  id: string,
  { run, marker, ...route }: Partial<ReconcileRoute<ConfigMap>> & { run?: () => unknown; marker?: string } = {},
) {
  controller.reconcile({
    ...rig.route(id),
    ...route,
    handler(map, phase, context) {
      calls.push(`${id} ${line(map, phase)}${map.metadata?.deletionTimestamp ? " going" : ""}`);
      return route.handler?.(map, phase, context);
    },
    finalizer: { name, marker, run: map => (calls.push(`${id} finalize ${map.metadata?.name}`), run?.()) },
  });
}

function setUp(rig: Rig) {
  return { rig, controller: rig.controller(), calls: [] as string[] };
}

test.concurrent.for([false, true])(
  "the finalizer is in place before the first call, and its write causes none (coalesce %s)",
  async (coalesce, { rig, cluster, expect }) => {
    const rules = [{ apiGroups: [""], resources: ["configmaps"], verbs: ["list", "watch", "patch"] }];
    const client = new Client(await serviceAccount(cluster, rig.namespace, "least", { rules, url: rig.link.url }));
    await rig.create("old", { finalizers: [foreign] });
    const setup = { rig, controller: rig.controller({ client }), calls: [] as string[] };
    const checks: unknown[] = [];
    const handler = async ({ metadata }: ConfigMap) => {
      const stored = (await rig.get(metadata!.name!)).metadata;
      checks.push([stored.finalizers.at(-1), stored.resourceVersion === metadata?.resourceVersion]);
    };
    for (const id of ["x", "y"]) finalizing(setup, id, { coalesce, handler });
    rig.link.delay(50, { match: ({ method }) => method === "PATCH" });
    await rig.start(setup.controller);
    await rig.create("new");
    await rig.quiet(setup.controller);
    expect(setup.calls.sort()).toEqual(["x ADDED new 1", "x ADDED old 1", "y ADDED new 1", "y ADDED old 1"]);
    expect(checks).toEqual(Array(4).fill([name, true]));
    expect(await finalizersOf(rig, "old")).toEqual([foreign, name]);
    expect(rig.link.requests.filter(({ method }) => method === "PATCH")).toHaveLength(2);
    await setup.controller.stop();
    await client.close();
  },
);

test.concurrent("no call is made while the finalizer cannot be added", async ({ rig, expect }) => {
  const setup = setUp(rig);
  finalizing(setup, "x");
  rig.link.respondWith(403, { match: ({ method }) => method === "PATCH" });
  await rig.start(setup.controller);
  await rig.create("a");
  await rig.quiet(setup.controller, { depth: 2 });
  expect(setup.calls).toEqual([]);
  rig.link.heal();
  await rig.clock.advance(500);
  await rig.quiet(setup.controller);
  expect(setup.calls).toEqual(["x ADDED a 1"]);
});

test.concurrent(
  "a write of the finalizer that a webhook undoes is tried again",
  async ({ rig, cluster, onTestFinished, expect }) => {
    const { namespace } = rig;
    let forced: string[] | undefined = [];
    await foreignWebhook({ cluster, namespace, onTestFinished }, "configmaps", () =>
      forced ? [{ op: "add", path: "/metadata/finalizers", value: forced }] : undefined,
    );
    const setup = setUp(rig);
    finalizing(setup, "x");
    await rig.start(setup.controller);
    await rig.create("a");
    await rig.quiet(setup.controller, { depth: 2 });
    expect(setup.calls).toEqual([]);
    forced = undefined;
    await rig.clock.advance(500);
    await rig.quiet(setup.controller);
    // The phase depends on whether an undone write still changed the managed fields.
    expect(setup.calls).toEqual([expect.stringMatching(/^x \w+ a 1$/)]);
    expect(await finalizersOf(rig, "a")).toEqual([name]);

    forced = [name];
    await rig.remove("a");
    await rig.quiet(setup.controller, { depth: 1 });
    forced = undefined;
    await rig.clock.advance(500);
    await rig.quiet(setup.controller);
    expect(await rig.get("a")).toBeUndefined();
  },
);

test.concurrent.for(["added", "removed"])(
  "a finalizer is %s after a 404 for the whole kind has passed",
  async (change, { rig, expect }) => {
    const setup = setUp(rig);
    finalizing(setup, "x");
    await rig.create("a", { finalizers: change === "added" ? [] : [name] });
    if (change === "removed") await rig.remove("a");
    rig.link.respondWith(404, { match: ({ method }) => method === "PATCH" });
    await rig.start(setup.controller);
    await until(() => rig.link.requests.some(({ status }) => status === 404));
    await until(() => setup.controller.stats.running === 0);
    rig.link.heal();
    await until(async () => (await rig.clock.advance(500), setup.controller.stats.depth === 0));
    await rig.quiet(setup.controller);
    expect([setup.calls, await finalizersOf(rig, "a")]).toEqual(
      change === "added"
        ? [["x ADDED a 1"], [name]]
        : [["x ADDED a 1 going", "x finalize a", "x DELETED a 1 going"], undefined],
    );
  },
);

test.concurrent(
  "a route without a finalizer adds none, and one that is taken off comes back",
  async ({ rig, expect }) => {
    const setup = setUp(rig);
    finalizing(setup, "x", labelled(rig, "on"));
    setup.controller.reconcile({ ...rig.route("plain"), handler() {} });
    await rig.start(setup.controller);
    await rig.create("plain");
    await rig.create("a", { labels: { on: "1" } });
    await rig.quiet(setup.controller);
    await rig.patch("a", { metadata: { finalizers: null } });
    await rig.quiet(setup.controller);
    expect([await finalizersOf(rig, "plain"), await finalizersOf(rig, "a")]).toEqual([undefined, [name]]);
  },
);

test.concurrent("finalize waits for a running reconcile, and comes before the deletion", async ({ rig, expect }) => {
  const setup = setUp(rig);
  const held = gate();
  finalizing(setup, "x", { handler: () => held });
  await rig.start(setup.controller);
  await rig.create("a");
  await until(() => setup.calls.length === 1);
  await rig.remove("a");
  await rig.quiet(setup.controller, { running: 1, depth: 2 });
  held.open();
  await rig.quiet(setup.controller);
  expect(setup.calls).toEqual(["x ADDED a 1", "x MODIFIED a 1 going", "x finalize a", "x DELETED a 1 going"]);
  expect(rig.handled.map(({ action }) => action)).toEqual(["reconcile", "reconcile", "finalize", "reconcile"]);
});

test.concurrent(
  "objects terminating at start are finalized if they have the finalizer, and else left alone",
  async ({ rig, expect }) => {
    await rig.create("ours", { finalizers: [foreign, name, "example.com/last"] });
    await rig.create("theirs", { finalizers: [foreign] });
    for (const object of ["ours", "theirs"]) await rig.remove(object);
    const setup = setUp(rig);
    finalizing(setup, "x");
    await rig.start(setup.controller);
    await rig.quiet(setup.controller);
    await rig.set("ours", 2);
    await rig.quiet(setup.controller);
    expect(setup.calls).toEqual(["x ADDED ours 1 going", "x finalize ours"]);
    expect(await finalizersOf(rig, "ours")).toEqual([foreign, "example.com/last"]);
  },
);

test.concurrent.for([
  ["reconcile", "ADDED"],
  ["reconcile", "MODIFIED"],
  ["reconcile", "DELETED"],
  ["watch", "MODIFIED"],
] as const)("a %s route for %s alone still adds and runs its finalizer", async ([action, phase], { rig, expect }) => {
  const controller = rig.controller();
  controller[action]({ ...rig.route("x"), phases: [phase], handler() {}, finalizer: { name, run() {} } });
  await rig.start(controller);
  await rig.create("a");
  await rig.quiet(controller);
  expect(await finalizersOf(rig, "a")).toEqual([name]);
  await rig.remove("a");
  await rig.quiet(controller);
  expect(await rig.get("a")).toBeUndefined();
  expect(rig.handled.map(each => each.action).sort()).toEqual(["finalize", action]);
});

test.concurrent(
  "a throw keeps the finalizer and is retried; false keeps it until the next event",
  async ({ rig, expect }) => {
    const setup = setUp(rig);
    const answers = [() => Promise.reject(new Error("busy")), () => false, () => 0];
    finalizing(setup, "x", { phases: ["ADDED"], run: () => answers.shift()!() });
    await rig.start(setup.controller);
    await rig.create("a", { finalizers: [name] });
    await rig.remove("a");
    await rig.quiet(setup.controller, { depth: 1 });
    expect([answers.length, await finalizersOf(rig, "a")]).toEqual([2, [name]]);
    for (const ms of [500, 2000]) {
      await rig.clock.advance(ms);
      await rig.quiet(setup.controller);
      expect([answers.length, await finalizersOf(rig, "a")]).toEqual([1, [name]]);
    }
    await rig.set("a", 2);
    await rig.quiet(setup.controller);
    expect(await rig.get("a")).toBeUndefined();
  },
);

test.concurrent.for(["succeeds", "fails"])(
  "a watch route runs again after a clean-up that %s, if the object has returned meanwhile",
  async (ending, { rig, expect }) => {
    const calls: string[] = [];
    const held = gate();
    const controller = rig.controller();
    async function run() {
      calls.push("cleaning");
      await held;
      calls.push("cleaned");
      if (ending === "fails") throw new Error("no");
    }
    const route = { ...rig.route("x"), ...labelled(rig, "on"), phases: ["ADDED" as const] };
    controller.watch({ ...route, handler: () => void calls.push("set up"), finalizer: { name, run } });
    await rig.start(controller);
    await rig.create("a", { labels: { on: "1" } });
    await rig.quiet(controller);
    await rig.label("a", { on: null });
    await until(() => calls.includes("cleaning"));
    await rig.label("a", { on: "1" });
    await until(() => calls.length === 3);
    held.open();
    await rig.quiet(controller);
    expect(calls).toEqual(["set up", "cleaning", "set up", "cleaned", "set up"]);
    expect(await finalizersOf(rig, "a")).toEqual([name]);
  },
);

test.concurrent.for(["is seen to leave", "leaves while the watch is late", "leaves and returns unseen"])(
  "another route's finalizer allows no reconcile without a clean-up, if an object that had none %s",
  async (how, { rig, expect }) => {
    const setup = setUp(rig);
    const { controller, calls } = setup;
    const held = gate();
    controller.reconcile({ ...rig.route("busy"), phases: ["ADDED"], handler: () => held });
    finalizing(setup, "all", { phases: ["ADDED"] });
    finalizing(setup, "x", { filterMetadata: ({ labels }) => Boolean(labels?.on), phases: ["ADDED"] });
    await rig.start(controller);
    await rig.create("a", { labels: { on: "1" } });
    await rig.caughtUp(controller);
    if (how !== "is seen to leave") rig.link.delay(Infinity, { match: ({ watch }) => watch });
    await rig.label("a", { on: null });
    if (how === "is seen to leave") await rig.caughtUp(controller);
    held.open();
    const pending = () => controller.pending({ group: "", kind: "ConfigMap", namespace: rig.namespace, name: "a" });
    await until(() => pending().every(({ state }) => state === "backing off"));
    const returns = how === "leaves and returns unseen";
    if (returns) {
      await rig.label("a", { on: "1" });
      for (const watcher of controller.watchers) watcher.relist();
      await until(() => controller.watchers.every(({ state }) => state.relists > 0));
    }
    rig.link.heal();
    await rig.quiet(controller);
    await rig.remove("a");
    await rig.quiet(controller);
    expect(calls.filter(call => call.startsWith("x"))).toEqual(returns ? ["x ADDED a 1", "x finalize a"] : []);
  },
);

test.concurrent(
  "an object with its finalizer gets a waiting change, although a reply shows it to have left",
  async ({ rig, expect }) => {
    const setup = setUp(rig);
    const { controller, calls } = setup;
    async function leave({ metadata: { labels } }) {
      if (!labels?.go || !labels.on) return;
      rig.link.delay(Infinity, { match: ({ watch }) => watch });
      const at = { name: "a", namespace: rig.namespace };
      await rig.client.patch(kind.ConfigMap, at, { metadata: { labels: { on: null } } });
    }
    controller.reconcile({ ...rig.route("first"), phases: ["MODIFIED"], handler: leave });
    finalizing(setup, "x", labelled(rig, "on"));
    await rig.start(controller);
    await rig.create("a", { labels: { on: "1" } });
    await rig.quiet(controller);
    await rig.label("a", { go: "1" });
    await until(() => calls.length > 1);
    rig.link.heal();
    await rig.quiet(controller);
    expect(calls).toEqual(["x ADDED a 1", "x MODIFIED a 1", "x DELETED a 1", "x finalize a"]);
  },
);

test.concurrent("a failed reconcile is not retried once clean-up has begun", async ({ rig, expect }) => {
  const setup = setUp(rig);
  finalizing(setup, "x", { phases: ["ADDED"], handler: () => Promise.reject(new Error("no")), run: () => false });
  await rig.start(setup.controller);
  await rig.create("a");
  await rig.quiet(setup.controller, { depth: 1 });
  await rig.remove("a");
  await until(() => setup.calls.length === 2);
  await rig.clock.advance(1000);
  await rig.quiet(setup.controller);
  expect(setup.calls).toEqual(["x ADDED a 1", "x finalize a"]);
});

test.concurrent(
  "a shared finalizer goes once every route's clean-up has succeeded, each once",
  async ({ rig, expect }) => {
    const setup = setUp(rig);
    let failures = 1;
    finalizing(setup, "x", {
      phases: [],
      run: () => (failures-- > 0 && Promise.reject(new Error("busy"))) || undefined,
    });
    finalizing(setup, "y", { phases: [] });
    finalizing(setup, "unmatched", { phases: [], ...labelled(rig, "on") });
    await rig.start(setup.controller);
    await rig.create("a", { finalizers: [name] });
    await rig.remove("a");
    await rig.quiet(setup.controller, { depth: 1 });
    expect(await finalizersOf(rig, "a")).toEqual([name]);
    await rig.clock.advance(500);
    await rig.quiet(setup.controller);
    expect([setup.calls, await rig.get("a")]).toEqual([["x finalize a", "y finalize a", "x finalize a"], undefined]);
  },
);

test.concurrent(
  "removal from a stale copy neither loses others' edits nor repeats the clean-up",
  async ({ rig, expect }) => {
    await rig.create("a", { finalizers: ["example.com/first", name, foreign] });
    await rig.remove("a");
    const setup = setUp(rig);
    finalizing(setup, "x", { phases: [], run: () => rig.patch("a", { metadata: { finalizers: [name, foreign] } }) });
    rig.link.delay(600_000, { match: ({ watch }) => watch });
    rig.link.respondWith(500, { match: ({ method }) => method === "PATCH", times: 1 });
    await rig.start(setup.controller);
    await until(() => rig.handled.length === 1);
    await rig.clock.advance(500);
    await until(() => rig.handled.length === 2);
    rig.link.heal();
    await rig.quiet(setup.controller);
    expect(rig.link.requests.filter(({ method }) => method === "PATCH").map(each => each.status)).toEqual([
      500, 409, 200,
    ]);
    expect([setup.calls, await finalizersOf(rig, "a")]).toEqual([["x finalize a"], [foreign]]);
  },
);

test.concurrent(
  "an object that stops matching is cleaned up, and released once no route wants it",
  async ({ rig, expect }) => {
    const setup = setUp(rig);
    finalizing(setup, "x", { phases: ["ADDED"], ...labelled(rig, "x") });
    finalizing(setup, "y", { phases: [], filter: map => map.data?.v === "1" });
    await rig.start(setup.controller);
    const after = async (step: Promise<unknown>) => {
      await step;
      await rig.quiet(setup.controller);
      return [setup.calls.splice(0), await finalizersOf(rig, "a")];
    };
    expect(await after(rig.create("a", { labels: { x: "1" } }))).toEqual([["x ADDED a 1"], [name]]);
    expect(await after(rig.label("a", { x: null }))).toEqual([["x finalize a"], [name]]);
    expect(await after(rig.set("a", 2))).toEqual([["y finalize a"], undefined]);
    expect(await after(rig.label("a", { x: "1" }))).toEqual([["x ADDED a 2"], [name]]);
  },
);

test.concurrent(
  "an object that matches again during its clean-up keeps the finalizer, and is reconciled",
  async ({ rig, expect }) => {
    const setup = setUp(rig);
    const held = gate();
    finalizing(setup, "x", { phases: ["ADDED"], ...labelled(rig, "on"), run: () => held });
    await rig.start(setup.controller);
    await rig.create("a", { labels: { on: "1" }, finalizers: [name] });
    await rig.label("a", { on: null });
    await until(() => setup.calls.length === 2);
    await rig.label("a", { on: "1" });
    await rig.caughtUp(setup.controller);
    held.open();
    await rig.quiet(setup.controller);
    expect(setup.calls).toEqual(["x ADDED a 1", "x finalize a", "x ADDED a 1"]);
    expect(rig.link.requests.filter(({ method }) => method === "PATCH")).toEqual([]);
  },
);

test.concurrent(
  "objects that stopped matching while no process ran are cleaned up and released",
  async ({ rig, expect }) => {
    for (const object of ["alive", "going"]) await rig.create(object, { finalizers: [name] });
    await rig.remove("going");
    const setup = setUp(rig);
    finalizing(setup, "x", labelled(rig, "on"));
    await rig.start(setup.controller);
    await rig.quiet(setup.controller);
    expect(setup.calls).toEqual(["x finalize alive", "x finalize going"]);
    expect([await finalizersOf(rig, "alive"), await rig.get("going")]).toEqual([undefined, undefined]);
  },
);

test.concurrent("a filter that throws releases nothing, and leaves nothing stuck", async ({ rig, expect }) => {
  const setup = setUp(rig);
  finalizing(setup, "x", { filter: () => JSON.parse("nonsense") });
  await rig.start(setup.controller);
  await rig.create("a", { finalizers: [name] });
  await rig.quiet(setup.controller);
  expect([setup.calls, await finalizersOf(rig, "a")]).toEqual([[], [name]]);
  await rig.remove("a");
  await rig.quiet(setup.controller);
  expect([setup.calls, await rig.get("a")]).toEqual([["x finalize a"], undefined]);
});

test.concurrent("with a marker, another program's objects keep the same finalizer", async ({ rig, expect }) => {
  const marker = "example.com/ours";
  await rig.create("theirs", { finalizers: [name] });
  await rig.create("ours", { labels: { on: "1" } });
  const calls: string[] = [];
  const run = async () => {
    const controller = rig.controller();
    finalizing({ rig, controller, calls }, "x", { marker, ...labelled(rig, "on") });
    await rig.start(controller);
    await rig.quiet(controller);
    await controller.stop();
  };
  await run();
  await rig.label("ours", { on: null });
  await run();
  expect(calls).toEqual(["x ADDED ours 1", "x finalize ours"]);
  expect(await finalizersOf(rig, "theirs")).toEqual([name]);
  const { finalizers, annotations } = (await rig.get("ours")).metadata;
  expect([finalizers, annotations]).toEqual([undefined, undefined]);
});

test.concurrent(
  "a clean-up that waits for its children is woken by them, and not by its own status",
  async ({ rig, expect }) => {
    const controller = rig.controller();
    let calls = 0;
    controller.reconcile({
      ...rig.budgetRoute("x"),
      owns: [kind.ConfigMap],
      phases: ["ADDED"],
      handler: (_, __, { apply }) => apply(kind.ConfigMap, { metadata: { name: "child", finalizers: [foreign] } }),
      finalizer: {
        name,
        async run(_, { status, prune }) {
          await status({ currentHealthy: ++calls });
          await prune();
          return !(await rig.get("child"));
        },
      },
    });
    await rig.start(controller);
    await rig.budgets.create("a");
    await rig.quiet(controller);
    await rig.budgets.remove("a");
    await rig.quiet(controller);
    expect(calls).toBe(2);
    await rig.patch("child", { metadata: { finalizers: null } });
    await rig.quiet(controller);
    expect([calls, await rig.budgets.get("a")]).toEqual([3, undefined]);
  },
);

test.concurrent(
  "when someone removes the finalizer, a clean-up that was waiting gets one call, and no retry",
  async ({ rig, expect }) => {
    const setup = setUp(rig);
    const held = gate();
    finalizing(setup, "x", { phases: ["ADDED"], handler: () => held, run: () => Promise.reject(new Error("busy")) });
    await rig.start(setup.controller);
    await rig.create("a");
    await until(() => setup.calls.length === 1);
    await rig.remove("a");
    await rig.patch("a", { metadata: { finalizers: null } });
    await rig.caughtUp(setup.controller);
    held.open();
    await until(() => rig.handled.length === 2);
    await rig.clock.advance(500);
    await rig.quiet(setup.controller);
    expect(setup.calls).toEqual(["x ADDED a 1", "x finalize a"]);
  },
);

test.concurrent("a pause before a clean-up's one call does not use it up", async ({ rig, expect }) => {
  const checkpoints = memoryCheckpoints();
  const saving = gate();
  const setItemAndWait = (key, value) => saving.then(() => checkpoints.setItemAndWait(key, value));
  const controller = rig.controller({ checkpoints: () => ({ ...checkpoints, setItemAndWait }) });
  const cleaned: string[] = [];
  const finalizer = { name, run: map => void cleaned.push(map.metadata.name) };
  controller.watch({ ...rig.route("x"), resume: true, phases: ["ADDED"], handler() {}, finalizer });
  await rig.start(controller);
  await until(() => controller.hasBegun);
  await rig.create("a");
  await rig.quiet(controller, { running: 1 });
  await rig.remove("a");
  await rig.quiet(controller, { running: 2 });
  await controller.pause();
  await rig.patch("a", { metadata: { finalizers: null } });
  await rig.caughtUp(controller);
  saving.open();
  controller.activate({ continued: true });
  await rig.quiet(controller);
  expect(cleaned).toEqual(["a"]);
});
