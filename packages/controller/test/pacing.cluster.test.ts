import { kind } from "@keelson/client";
import { describe } from "vitest";
import { gate, line, test, until } from "./rig.js";

describe.concurrent("a route's own pace", () => {
  test('when: "generation" skips other updates, but no wake and no deletion', async ({ rig, expect }) => {
    const controller = rig.controller();
    const seen = [];
    controller.reconcile({
      ...rig.budgetRoute("x"),
      when: "generation",
      references: [{ kind: kind.ConfigMap, names: () => "named" }],
      handler: ({ metadata }, phase) => void seen.push(`${phase} ${metadata.generation} ${metadata.labels?.l}`),
    });
    await rig.start(controller);
    for (const step of [
      () => rig.budgets.create("a"),
      () => rig.budgets.patch("a", { metadata: { labels: { l: "1" } } }),
      () => rig.budgets.patch("a", { spec: { minAvailable: 2 } }),
      () => rig.budgets.patch("a", { metadata: { labels: { l: "2" } } }),
      () => rig.create("named"),
      () => rig.budgets.remove("a"),
    ]) {
      await step();
      await rig.quiet(controller);
    }
    expect(seen).toEqual(["ADDED 1 undefined", "MODIFIED 2 1", "MODIFIED 2 2", "DELETED 2 2"]);
  });

  test("a predicate chooses updates, and a run follows whenever it is in doubt", async ({ rig, expect }) => {
    const controller = rig.controller();
    const seen = { rising: [], throwing: [], generationless: [] };
    const whens = {
      rising: (before, after) => after.data.v > before.data.v,
      throwing: () => JSON.parse("{"),
      generationless: "generation",
    };
    for (const [name, when] of Object.entries(whens))
      controller.reconcile({ ...rig.route(name), when, handler: map => void seen[name].push(map.data.v) });
    await rig.start(controller);
    await rig.create("a");
    for (const v of [3, 2, 4]) await rig.set("a", v);
    await rig.quiet(controller);
    const all = ["1", "3", "2", "4"];
    expect(seen).toEqual({ rising: ["1", "3", "4"], throwing: all, generationless: all });
    expect(rig.logs).toContainEqual(expect.stringContaining("when failed"));
  });

  test("a retry keeps to the route's backoff, and sees an update that was turned down", async ({ rig, expect }) => {
    const controller = rig.controller();
    const seen = [];
    controller.reconcile({
      ...rig.route("x"),
      when: () => false,
      backoff: { firstMs: 200_000, maxMs: 200_000 },
      handler(map, phase) {
        seen.push(line(map, phase));
        throw new Error("always");
      },
    });
    await rig.start(controller);
    await rig.create("a");
    await rig.quiet(controller, { depth: 1 });
    await rig.set("a", 2);
    await rig.quiet(controller, { depth: 1 });
    await rig.clock.advance(99_000);
    await rig.quiet(controller, { depth: 1 });
    expect(seen).toEqual(["ADDED a 1"]);
    await rig.clock.advance(101_000);
    await until(() => seen.length > 1);
    expect(seen[1]).toBe("ADDED a 2");
    for (let more = 0; more < 4; more++) {
      await rig.quiet(controller, { depth: 1 });
      const before = seen.length;
      await rig.clock.advance(200_000);
      await until(() => seen.length > before);
    }
  });

  test("a route with workers of its own is held to them, and takes none of its kind's", async ({ rig, expect }) => {
    const controller = rig.controller({ concurrency: 1 });
    const release = gate();
    const seen = [];
    const only = prefix => ({ ...rig.route(prefix), filter: ({ metadata }) => metadata.name.startsWith(prefix) });
    controller.reconcile({ ...only("slow"), concurrency: 2, handler: map => (seen.push(map.metadata.name), release) });
    controller.reconcile({ ...only("quick"), handler: map => void seen.push(map.metadata.name) });
    await rig.start(controller);
    for (const name of ["slow-1", "slow-2", "slow-3", "quick"]) await rig.create(name);
    await rig.quiet(controller, { depth: 1, running: 2 });
    expect(seen).toEqual(["slow-1", "slow-2", "quick"]);
    release.open();
    await rig.quiet(controller);
    expect(seen.slice(3)).toEqual(["slow-3"]);
  });

  test("onError's write ends no backoff, and with no way to mask a Secret it gets no message", async ({
    rig,
    expect,
  }) => {
    const controller = rig.controller();
    const messages = [];
    let runs = 0;
    controller.reconcile({
      ...rig.budgetRoute("x"),
      wakeOnStatus: true,
      async handler() {
        runs++;
        const metadata = { name: "login", namespace: rig.namespace };
        throw new Error(
          (await rig.client.apply(kind.Secret, { metadata, data: { password: btoa("horse") } })).data.password,
        );
      },
      onError: ({ message }, _budget, { failures }) => (messages.push(message), { currentHealthy: failures }),
    });
    await rig.start(controller);
    await rig.budgets.create("a");
    for (const wait of [500, 1000]) {
      await rig.quiet(controller, { depth: 1 });
      expect(messages).toEqual([]);
      await rig.clock.advance(wait);
    }
    await until(async () => (await rig.budgets.get("a")).status.currentHealthy === 3);
    await rig.quiet(controller, { depth: 1 });
    expect([runs, messages]).toEqual([3, ["The run had read a Secret, so its error is only in the log"]]);
  });
});

test.concurrent(
  "a held route loses no change, and none waits for the holds of those before it",
  async ({ rig, expect }) => {
    const seen = [];
    const held = { ms: 1000 };
    const controller = rig.controller({ holdMs: () => held.ms });
    controller.reconcile({ ...rig.route("x"), handler: object => void seen.push(object.data.v) });
    await rig.start(controller);
    await rig.create("a");
    await rig.quiet(controller, { depth: 1 });
    for (const v of [2, 3]) await rig.set("a", v);
    await rig.quiet(controller, { depth: 3 });
    expect(seen).toEqual([]);
    await rig.clock.advance(1000);
    const pending = () => controller.pending({ group: "", kind: "ConfigMap", namespace: rig.namespace, name: "a" });
    await expect.poll(pending).toEqual([{ name: "x", action: "reconcile", state: "slowed" }]);
    expect(seen).toEqual(["1", "2"]);
    held.ms = 0;
    await rig.clock.advance(1000);
    await expect.poll(() => seen).toEqual(["1", "2", "3"]);
  },
);
