import { gate, line, test, until } from "./rig.js";

test.concurrent.for(["watch", "reconcile"] as const)(
  "%s: past the backlog, a paused route gets the net difference, and later every change again",
  async (action, { rig, expect }) => {
    for (const name of ["changed", "deleted", "replaced"]) await rig.create(name);
    const controller = rig.controller({ backlog: 2, concurrency: 1, queueBy: "global" });
    const calls: string[] = [];
    const overflows: unknown[] = [];
    controller.on("overflow", event => overflows.push(event));
    controller[action]({ ...rig.route("x"), handler: (map, phase) => calls.push(line(map, phase)) });
    await rig.start(controller);
    await rig.quiet(controller);
    expect([calls.splice(0).length, overflows]).toEqual([3, []]);

    await controller.pause();
    for (const v of [2, 3, 4, 5]) await rig.set("changed", v);
    await rig.set("deleted", 2);
    await rig.remove("deleted");
    await rig.remove("replaced");
    // The last write is to an object that stays, since catching up does not wait for one that came and went.
    for (const name of ["brief", "brief", "replaced"]) {
      await rig.create(name);
      await rig.set(name, 7);
      if (name === "brief") await rig.remove(name);
    }
    await rig.caughtUp(controller);
    expect(controller.stats.depth).toBe(5);
    controller.activate({ continued: true });
    await rig.quiet(controller);
    expect(calls.splice(0)).toEqual([
      "MODIFIED changed 2",
      "MODIFIED changed 5",
      "DELETED deleted 2",
      "DELETED replaced 1",
      "ADDED replaced 7",
    ]);
    expect(overflows).toEqual([{ name: "x" }]);
    expect(rig.logs).toEqual([expect.stringContaining("gets net differences")]);

    await controller.pause();
    for (const v of [6, 7]) await rig.set("changed", v);
    await rig.caughtUp(controller);
    controller.activate({ continued: true });
    await rig.quiet(controller);
    expect(calls).toEqual(["MODIFIED changed 6", "MODIFIED changed 7"]);
  },
);

test.concurrent(
  "objects that come and go, or flap, do not pile up for a route that handles one phase",
  async ({ rig, expect }) => {
    const labels = { on: "yes" };
    for (const name of ["first", "flapping"]) await rig.create(name, { labels });
    const controller = rig.controller({ backlog: 1 });
    const calls: string[] = [];
    for (const phase of ["ADDED", "DELETED"] as const) {
      const scope = { ...rig.scope, labels };
      controller.reconcile({
        ...rig.route(phase),
        scope,
        phases: [phase],
        handler: map => calls.push(line(map, phase)),
      });
    }
    await rig.start(controller);
    await rig.quiet(controller);
    await controller.pause();
    await rig.remove("first");
    await rig.create("last", { labels });
    for (const round of [1, 2, 3]) {
      await rig.create(`brief-${round}`, { labels });
      await rig.remove(`brief-${round}`);
      await rig.label("flapping", { on: null });
      await rig.label("flapping", labels);
    }
    await rig.caughtUp(controller);
    controller.activate({ continued: true });
    await rig.quiet(controller);
    expect(calls.slice(2)).toEqual(["DELETED first 1", "ADDED last 1", "DELETED flapping 1", "ADDED flapping 1"]);
  },
);

test.concurrent("a stuck watch route is bounded, holds up no other, and converges", async ({ rig, expect }) => {
  const controller = rig.controller({ backlog: 2 });
  const [stuck, quick]: [unknown[], unknown[]] = [[], []];
  const held = gate();
  controller.watch({ ...rig.route("stuck"), handler: map => (stuck.push(map.data?.v), held) });
  controller.watch({ ...rig.route("quick"), handler: map => quick.push(map.data?.v) });
  await rig.start(controller);
  await rig.create("a");
  for (let v = 2; v <= 8; v++) {
    await until(() => quick.length === v - 1);
    await rig.set("a", v);
  }
  await rig.quiet(controller, { running: 2, depth: 2 });
  expect([stuck.join(""), quick.join("")]).toEqual(["12", "12345678"]);
  held.open();
  await rig.quiet(controller);
  expect(stuck.join("")).toBe("1238");
});
