import { systemClock } from "@keelson/client";
import { PermanentError, TimeoutError } from "@keelson/controller";
import { describe } from "vitest";
import { gate, line, test, until, type ConfigMap } from "./rig.js";

/** Records every call, and throws from those that `fails` picks. */
function failing(calls: string[], fails: (call: string) => boolean) {
  return (map: ConfigMap, phase: string) => {
    calls.push(line(map, phase));
    if (fails(calls.at(-1)!)) throw new Error("refused");
  };
}

describe.concurrent.for(["watch", "reconcile"] as const)("%s", action => {
  test("a failure is retried within a second, until it succeeds", async ({ rig, expect }) => {
    const controller = rig.controller();
    const calls: string[] = [];
    controller[action]({ ...rig.route("x"), handler: failing(calls, () => calls.length < 3) });
    await rig.start(controller);
    await rig.create("a");
    for (const failures of [1, 2]) {
      await until(() => rig.handled.length === failures);
      await rig.clock.advance(500 * failures);
    }
    await rig.quiet(controller);
    const call = { name: "x", kind: "ConfigMap", namespace: rig.namespace, objectName: "a", phase: "ADDED", action };
    expect(rig.handled).toMatchObject([
      { ...call, outcome: "retrying", attempt: 1, error: new Error("refused") },
      { ...call, outcome: "retrying", attempt: 2 },
      { ...call, outcome: "succeeded", attempt: 3 },
    ]);
    expect(rig.logs[0]).toBe("A handler failed, and will be retried: Error: refused");
  });

  test("a later event supersedes a retry only if the route handles it, and a deletion always does", async ({
    rig,
    expect,
  }) => {
    const controller = rig.controller();
    const all: string[] = [];
    const created: string[] = [];
    controller[action]({ ...rig.route("all"), handler: failing(all, call => call === "ADDED a 1") });
    controller[action]({ ...rig.route("created"), phases: ["ADDED"], handler: failing(created, () => true) });
    await rig.start(controller);
    await rig.create("a");
    await rig.quiet(controller, { depth: 2 });
    await rig.set("a", 2);
    await rig.quiet(controller, { depth: 1 });
    await rig.clock.advance(500);
    await until(() => created.length === 2);
    await rig.remove("a");
    await rig.quiet(controller);
    expect(all).toEqual(["ADDED a 1", "MODIFIED a 2", "DELETED a 2"]);
    expect(created).toEqual(["ADDED a 1", "ADDED a 1"]);
  });

  test("a call that fails after a later event has come is not retried", async ({ rig, expect }) => {
    const controller = rig.controller();
    const held = gate();
    controller[action]({
      ...rig.route("x"),
      handler: (_, phase) => phase === "ADDED" && held.then(() => Promise.reject(new Error("late"))),
    });
    await rig.start(controller);
    await rig.create("a");
    await rig.set("a", 2);
    await rig.quiet(controller, { running: 1, depth: action === "watch" ? 0 : 1 });
    held.open();
    await until(() => rig.handled.length === 2);
    expect(rig.handled.map(each => `${each.phase} ${each.outcome}`).sort()).toEqual([
      "ADDED failed",
      "MODIFIED succeeded",
    ]);
    expect(controller.stats.depth).toBe(0);
  });

  test("a permanent error is not retried, and the next event is handled", async ({ rig, expect }) => {
    const controller = rig.controller();
    controller[action]({
      ...rig.route("x"),
      handler: (_, phase) => phase === "ADDED" && Promise.reject(new PermanentError("never")),
    });
    await rig.start(controller);
    await rig.create("a");
    await rig.quiet(controller);
    await rig.set("a", 2);
    await rig.quiet(controller);
    expect(rig.outcomes()).toEqual(["x failed", "x succeeded"]);
  });

  test("a timeout aborts the call and is reported, and its retry waits for the call to return", async ({
    rig,
    expect,
  }) => {
    const controller = rig.controller({ timeoutMs: 100 });
    const signals: AbortSignal[] = [];
    const held = gate();
    controller[action]({ ...rig.route("x"), handler: (_, __, { signal }) => (signals.push(signal), held) });
    await rig.start(controller);
    await rig.create("a");
    await until(() => signals.length === 1);
    await rig.clock.advance(2000);
    await rig.quiet(controller, { running: 1 });
    expect(signals.map(signal => signal.reason)).toEqual([new TimeoutError(100)]);
    expect(rig.outcomes()).toEqual(["x timeout"]);
    held.open();
    await rig.clock.advance(500);
    await rig.quiet(controller);
    expect(rig.outcomes()).toEqual(["x timeout", "x succeeded"]);
  });
});

test.concurrent("a waiting retry holds up only its own route's work on its own object", async ({ rig, expect }) => {
  const controller = rig.controller({ queueBy: "global", concurrency: 1 });
  const [broken, healthy]: [string[], string[]] = [[], []];
  controller.reconcile({
    ...rig.route("x"),
    phases: ["ADDED"],
    handler: failing(broken, call => call === "ADDED a 1"),
  });
  controller.reconcile({ ...rig.route("y"), handler: failing(healthy, () => false) });
  await rig.start(controller);
  await rig.create("a");
  await rig.set("a", 2);
  await rig.create("b");
  await rig.quiet(controller, { depth: 1 });
  expect(broken).toEqual(["ADDED a 1", "ADDED b 1"]);
  expect(healthy).toEqual(["ADDED a 1", "MODIFIED a 2", "ADDED b 1"]);
});

test.concurrent.for([
  ["is retried before its namesake is handled", 2, 3],
  ["gives way to its namesake after five calls", Infinity, 5],
] as const)("a failing clean-up %s", async ([, failures, deletions], { rig, expect }) => {
  const controller = rig.controller();
  const calls: string[] = [];
  const handler = failing(calls, call => call.startsWith("DELETED") && calls.length - 1 <= failures);
  controller.reconcile({ ...rig.route("x"), handler });
  await rig.start(controller);
  await rig.create("a");
  await rig.remove("a");
  await rig.create("a");
  await rig.quiet(controller, { depth: 2 });
  await until(async () => (await rig.clock.advance(500), controller.stats.depth === 0));
  expect(calls).toEqual(["ADDED a 1", ...Array(deletions).fill("DELETED a 1"), "ADDED a 1"]);
});

test.concurrent(
  "requeueAfterMs calls again with the latest state, and each call's answer replaces the last",
  async ({ rig, expect }) => {
    const controller = rig.controller();
    const calls: string[] = [];
    controller.reconcile({
      ...rig.route("x"),
      handler: (map, phase) => (calls.push(line(map, phase)), map.data?.v === "3" ? map : { requeueAfterMs: 1000 }),
    });
    await rig.start(controller);
    const after = async (step: Promise<unknown>) => (await step, await rig.quiet(controller), calls.splice(0));
    expect(await after(rig.create("a"))).toEqual(["ADDED a 1"]);
    expect(await after(rig.clock.advance(999))).toEqual([]);
    expect(await after(rig.set("a", 2))).toEqual(["MODIFIED a 2"]);
    expect(await after(rig.clock.advance(999))).toEqual([]);
    expect(await after(rig.clock.advance(1))).toEqual(["MODIFIED a 2"]);
    expect(await after(rig.set("a", 3))).toEqual(["MODIFIED a 3"]);
    expect(await after(rig.clock.advance(1000))).toEqual([]);
    expect(await after(rig.set("a", 4))).toEqual(["MODIFIED a 4"]);
    expect(await after(rig.remove("a"))).toEqual(["DELETED a 4"]);
    expect(await after(rig.clock.advance(1000))).toEqual([]);
  },
);

test.concurrent("a bad requeueAfterMs is reported", async ({ rig, expect }) => {
  const controller = rig.controller();
  controller.reconcile({ ...rig.route("x"), handler: () => ({ requeueAfterMs: "5s" }) });
  await rig.start(controller);
  await rig.create("a");
  await rig.quiet(controller);
  expect(rig.logs).toEqual([
    expect.stringContaining("requeueAfterMs must be a finite number of at least 0; received '5s'"),
  ]);
});

test.concurrent.for(["filter", "filterMetadata"])(
  "an async %s is logged, and loses no object",
  async (option, { rig, expect }) => {
    const controller = rig.controller();
    const calls: string[] = [];
    controller.reconcile({
      ...rig.route("x"),
      [option]: async () => JSON.parse(""),
      handler: failing(calls, () => false),
    });
    await rig.start(controller);
    await rig.create("a");
    await rig.quiet(controller);
    expect(calls).toEqual(["ADDED a 1"]);
    expect(rig.logs.join()).toContain("A filter must give its answer at once");
  },
);

test.concurrent("a throwing filter or listener is logged, and work goes on", async ({ rig, expect }) => {
  const controller = rig.controller({ clock: systemClock });
  const calls: string[] = [];
  controller.on("handled", () => JSON.parse("listener"));
  controller.reconcile({
    ...rig.route("x"),
    filter: map => map.metadata!.labels!.on === "yes",
    handler: failing(calls, () => calls.length === 1),
  });
  await rig.start(controller);
  await rig.create("unlabelled");
  await rig.create("a", { labels: { on: "yes" } });
  await rig.quiet(controller);
  expect(calls).toEqual(["ADDED a 1", "ADDED a 1"]);
  expect(rig.logs.join()).toMatch(/A filter threw.*TypeError.*A listener of the controller threw/);
});

test.concurrent(
  "the log tells a failure that a change has superseded from a permanent one",
  async ({ rig, expect }) => {
    const controller = rig.controller();
    const mayFail = gate();
    controller.reconcile({
      ...rig.route("x"),
      async handler({ data }) {
        await mayFail;
        throw data.v === "1" ? new Error("down") : new PermanentError("wrong");
      },
    });
    await rig.create("a");
    await rig.start(controller);
    await until(() => controller.stats.running === 1);
    await rig.set("a", 2);
    await rig.caughtUp(controller);
    mayFail.open();
    await rig.quiet(controller);
    expect(rig.logs).toEqual([
      "A handler failed, and a later change has superseded its retry: Error: down",
      "A handler failed, and will not be retried: PermanentError: wrong",
    ]);
  },
);
