import { once } from "node:events";
import { kind } from "@keelson/client";
import { describe } from "vitest";
import { gate, line, memoryCheckpoints, test, until } from "./rig.js";

describe.concurrent.for(["watch", "reconcile"] as const)("%s", action => {
  test("a standby runs nothing, and takes over from its warm cache as a new process would", async ({ rig, expect }) => {
    const controller = rig.controller();
    const calls: string[] = [];
    controller[action]({ ...rig.route("x"), handler: (map, phase) => calls.push(line(map, phase)) });
    await rig.start(controller, { standby: true });
    for (const name of ["a", "gone"]) await rig.create(name);
    await rig.set("a", 2);
    await rig.remove("gone");
    await rig.quiet(controller);
    expect(calls).toEqual([]);
    rig.link.cut({ newConnections: true });
    controller.activate();
    await until(() => controller.stats.depth === 0);
    expect(calls).toEqual(["ADDED a 2"]);
  });

  test("pause aborts calls; continuing runs them again, then what waited, and replays nothing", async ({
    rig,
    expect,
  }) => {
    const controller = rig.controller();
    const calls: string[] = [];
    const returning = gate();
    controller[action]({
      ...rig.route("x"),
      async handler(map, phase, { signal }) {
        if (calls.push(line(map, phase)) === 2) await once(signal, "abort").then(() => returning);
      },
    });
    await rig.start(controller);
    for (const name of ["done", "a"]) await rig.create(name);
    await until(() => calls.length === 2);
    let paused = false;
    void controller.pause().then(() => (paused = true));
    await rig.set("a", 2);
    await rig.caughtUp(controller);
    expect(paused).toBe(false);
    returning.open();
    await until(() => paused);
    await rig.quiet(controller, { depth: 2 });
    controller.activate({ continued: true });
    await rig.quiet(controller);
    expect(calls).toEqual(["ADDED done 1", "ADDED a 1", "ADDED a 1", "MODIFIED a 2"]);
    expect(rig.logs).toEqual([]);
  });

  test("a call that never looked at its signal, and succeeded during a pause, is not repeated", async ({
    rig,
    expect,
  }) => {
    const controller = rig.controller({ checkpoints: () => memoryCheckpoints() });
    const held = gate();
    let calls = 0;
    controller[action]({ ...rig.route("x"), resume: true, handler: () => (calls++, held) });
    await rig.start(controller);
    await rig.create("a");
    await until(() => calls === 1);
    const paused = controller.pause();
    held.open();
    await paused;
    controller.activate({ continued: true });
    await rig.quiet(controller);
    expect(calls).toBe(1);
    expect(rig.handled).toMatchObject([{ outcome: "succeeded", error: undefined }]);
  });

  test("a hand-over aborts only the calls that a successor would repeat, and waits for all", async ({
    rig,
    expect,
  }) => {
    const controller = rig.controller();
    const signals: Record<string, AbortSignal> = {};
    const held = gate();
    controller[action]({
      ...rig.route("x"),
      handler(map, phase, { signal }) {
        signals[line(map, phase)] = signal;
        return map.metadata?.name === "a" || phase === "DELETED" ? held : undefined;
      },
    });
    await rig.start(controller);
    for (const name of ["a", "b"]) await rig.create(name);
    await rig.remove("b");
    await until(() => signals["DELETED b 1"]);
    let stopped = false;
    const stopping = controller.stop({ handOverMs: 1000 }).then(() => (stopped = true));
    await rig.clock.advance(1000);
    expect([signals["ADDED a 1"]!.aborted, signals["DELETED b 1"]!.aborted, stopped]).toEqual([true, false, false]);
    held.open();
    await stopping;
  });

  test("stop lets running calls finish, and starts no more", async ({ rig, expect }) => {
    const controller = rig.controller();
    const signals: AbortSignal[] = [];
    const held = gate();
    controller[action]({ ...rig.route("x"), handler: (_, __, { signal }) => (signals.push(signal), held) });
    await rig.start(controller);
    await rig.create("a");
    await until(() => signals.length === 1);
    const stopped = controller.stop();
    await rig.create("b");
    await rig.caughtUp(controller);
    held.open();
    await stopped;
    expect([signals.map(signal => signal.aborted), rig.outcomes()]).toEqual([[false], ["x succeeded"]]);
    expect([controller.stats, rig.clock.pending]).toEqual([{ depth: 0, running: 0 }, []]);
  });
});

test.concurrent(
  "a new term drops waiting work and timers, and never overlaps a call of the old one",
  async ({ rig, expect }) => {
    const controller = rig.controller();
    const calls: string[] = [];
    const held = gate();
    controller.reconcile({
      ...rig.route("x"),
      async handler(map, phase) {
        if (calls.push(line(map, phase)) === 1) return { requeueAfterMs: 100 };
        if (calls.length === 2) await held;
      },
    });
    await rig.start(controller);
    for (const name of ["timed", "a"]) await rig.create(name);
    await rig.set("a", 2);
    await rig.quiet(controller, { running: 1, depth: 1 });
    void controller.pause();
    await rig.clock.advance(50);
    controller.activate();
    await rig.quiet(controller, { running: 1, depth: 1 });
    held.open();
    await rig.clock.advance(100);
    await rig.quiet(controller);
    expect(calls).toEqual(["ADDED timed 1", "ADDED a 1", "ADDED timed 1", "ADDED a 2"]);
  },
);

test.concurrent("stop aborts a call that outlasts its signal, and does not wait for it", async ({ rig, expect }) => {
  const controller = rig.controller();
  const signals: AbortSignal[] = [];
  controller.reconcile({ ...rig.route("x"), handler: (_, __, { signal }) => (signals.push(signal), gate()) });
  await rig.start(controller);
  await rig.create("a");
  await until(() => signals.length === 1);
  const patience = new AbortController();
  const stopped = controller.stop({ signal: patience.signal });
  patience.abort();
  await stopped;
  expect(signals[0]!.aborted).toBe(true);
});

test.concurrent("changes made during an outage arrive once it ends", async ({ rig, expect }) => {
  const controller = rig.controller();
  const calls: string[] = [];
  controller.reconcile({ ...rig.route("x"), handler: (map, phase) => calls.push(line(map, phase)) });
  await rig.start(controller);
  rig.link.cut({ newConnections: true });
  await rig.create("a");
  await rig.set("a", 2);
  await rig.remove("a");
  rig.link.heal();
  await until(() => calls.length === 3);
  expect(calls).toEqual(["ADDED a 1", "MODIFIED a 2", "DELETED a 2"]);
});

test.concurrent("mistakes in options and routes are named", async ({ rig, expect }) => {
  expect(() => rig.controller({ queueBy: "name" as never })).toThrow(
    "queueBy must be one of kindNsName, kindNs, kind, global; received 'name'",
  );
  expect(() => rig.controller({ backlog: 0 })).toThrow("backlog must be a whole number of at least 1; received 0");
  expect(() => rig.controller({ concurrency: 0 })).toThrow("concurrency must be");

  const controller = rig.controller();
  const route = { ...rig.route("x"), handler: () => {} };
  const adding = (extra: object) => () => controller.reconcile({ ...route, ...extra });
  expect(adding({ handler: 1 })).toThrow("x: handler must be a function; received 1");
  expect(adding({ phases: ["added"] })).toThrow("x: each phase must be one of ADDED, MODIFIED, DELETED");
  expect(adding({ timeoutMs: -1 })).toThrow("x: timeoutMs must be a finite number above 0; received -1");
  expect(adding({ resume: true })).toThrow("resume needs the controller's checkpoints option");
  expect(adding({ finalizer: { name: "", run() {} } })).toThrow("x: finalizer.name must be a non-empty string");
  adding({ finalizer: { name: "example.com/x", run() {} } })();
  expect(adding({ finalizer: { name: "example.com/x", marker: "m", run() {} } })).toThrow("and one marker");
  adding({ owns: [kind.Secret] })();
  expect(adding({ owns: [kind.Secret] })).toThrow('both save state under the id "x"');
  expect(() => controller.activate()).toThrow("start() must come before activate()");
  controller.start();
  expect(adding({})).toThrow("x: routes must be added before start()");
  expect(() => controller.start()).toThrow("a controller starts only once");
});

test.concurrent(
  "a paused controller leaves saved progress to whoever leads, until it continues",
  async ({ rig, expect }) => {
    const [continuing, deposed] = [memoryCheckpoints(), memoryCheckpoints()];
    const controllers = [continuing, deposed].map(checkpoints => rig.controller({ checkpoints: () => checkpoints }));
    await rig.create("before");
    for (const controller of controllers) {
      controller.watch({ ...rig.route("x"), resume: true, handler() {} });
      await rig.start(controller);
    }
    await until(() => rig.handled.length === 2);
    for (const controller of controllers) await controller.pause();
    const saved = new Map(deposed.saved);
    await rig.create("meanwhile");
    for (const controller of controllers) await rig.caughtUp(controller);
    await rig.clock.advance(1000);
    await controllers[1]!.stop();
    expect(deposed.saved).toEqual(saved);

    controllers[0]!.activate({ continued: true });
    await until(() => rig.handled.length === 3);
    expect(continuing.saved.size).toBe(2);
  },
);

test.concurrent(
  "a route starts from its warm cache even if the client has forgotten its kind",
  async ({ rig, expect }) => {
    const controller = rig.controller();
    const calls: string[] = [];
    controller.reconcile({
      ...rig.route("x"),
      owns: [kind.Secret],
      handler: (map, phase) => calls.push(line(map, phase)),
    });
    await rig.start(controller, { standby: true });
    // What the server answers while a CRD is away.
    const match = ({ path }: { path: string }) => path === "/api/v1" || path.endsWith("/missing");
    rig.link.respondWith(404, { match, body: "404 page not found", headers: { "content-type": "text/plain" } });
    await rig.client.find(kind.ConfigMap, { name: "missing", namespace: rig.namespace });
    controller.activate();
    await rig.create("a");
    await until(() => calls.length + rig.logs.length > 0);
    expect([calls, rig.logs]).toEqual([["ADDED a 1"], []]);
  },
);

test.concurrent.for(["get", "apply"] as const)(
  "context.%s does not take a 404 for the whole kind for a free name",
  async (method, { rig, expect }) => {
    const secrets = `/api/v1/namespaces/${rig.namespace}/secrets`;
    const { metadata } = await rig.budgets.create("other");
    const annotations = { "keelson.dev/parent": `policy/v1 PodDisruptionBudget other ${metadata.uid}` };
    await rig.api("POST", secrets, { metadata: { name: "theirs", annotations } });
    await rig.create("a");
    rig.link.respondWith(404, { match: ({ method, path }) => method === "GET" && path === `${secrets}/theirs` });
    const controller = rig.controller();
    const outcomes: unknown[] = [];
    controller.reconcile({
      ...rig.route("x"),
      owns: [kind.Secret],
      async handler(_map, _phase, { get, apply }) {
        const call =
          method === "get" ? get(kind.Secret, "theirs") : apply(kind.Secret, { metadata: { name: "theirs" } });
        outcomes.push(await call.catch(error => error.status));
      },
    });
    await rig.start(controller);
    await until(() => outcomes.length > 0);
    expect(outcomes[0]).toBe(404);
  },
);

test.concurrent(
  "after a takeover, an object that one route was given is not deleted unseen by another",
  async ({ rig, expect }) => {
    const controller = rig.controller();
    const deleted: string[] = [];
    const scope = { ...rig.scope, labels: { slow: "yes" } };
    controller.watch({ ...rig.route("adds"), phases: ["ADDED"], handler: () => rig.remove("a") });
    controller.watch({
      ...rig.route("deletes"),
      scope,
      phases: ["DELETED"],
      handler: map => deleted.push(map.metadata.name),
    });
    await rig.create("a", { labels: scope.labels });
    await rig.start(controller, { standby: true });
    rig.link.delay(1000, { match: ({ query }) => query.has("labelSelector") });
    controller.activate({ takingOver: true });
    await expect.poll(() => deleted).toEqual(["a"]);
  },
);

test.concurrent("a controller has not begun until its objects are listed", async ({ rig, expect }) => {
  const controller = rig.controller();
  controller.watch({ ...rig.route("x"), handler() {} });
  controller.start();
  expect(controller.hasBegun).toBe(false);
  await controller.synced();
  expect(controller.hasBegun).toBe(true);
});

test.concurrent.for(["watch", "reconcile"] as const)(
  "a change whose %s handler had yet to be called at a pause gets its call, though the object has gone",
  async (action, { rig, expect }) => {
    const checkpoints = memoryCheckpoints();
    const saving = gate();
    const setItemAndWait = (key, value) => saving.then(() => checkpoints.setItemAndWait(key, value));
    const controller = rig.controller({ checkpoints: () => ({ ...checkpoints, setItemAndWait }) });
    const calls: string[] = [];
    controller[action]({ ...rig.route("x"), resume: true, handler: (map, phase) => void calls.push(line(map, phase)) });
    await rig.start(controller);
    await until(() => controller.hasBegun);
    await rig.create("a");
    await until(() => controller.stats.running === 1);
    await controller.pause();
    await rig.remove("a");
    await until(() => controller.stats.depth === 2);
    saving.open();
    controller.activate({ continued: true });
    await rig.quiet(controller);
    expect(calls).toEqual(["ADDED a 1", "DELETED a 1"]);
  },
);
