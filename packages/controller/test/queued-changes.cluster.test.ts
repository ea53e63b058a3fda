// What a change that has waited for its run shows of the writes that came after it.
import { kind } from "@keelson/client";
import { describe, expect } from "vitest";
import { gate, test, until } from "./rig.js";

/** Holds the first run for the budget "a" until a change is queued behind it. Gives the objects of the later runs. */
async function afterFirstRun(rig, options, firstRun) {
  const controller = rig.controller();
  const seen = [];
  const ready = gate();
  controller.reconcile({
    ...{ ...rig.budgetRoute("x"), phases: ["ADDED", "MODIFIED"], ...options },
    handler: (budget, _phase, context) => seen.push(budget) > 1 || ready.then(() => firstRun(context, controller)),
  });
  await rig.budgets.create("a");
  await rig.budgets.patch("a", { metadata: { labels: { todo: "1" } } });
  await rig.start(controller);
  await until(() => seen.length);
  await rig.budgets.patch("a", { spec: { minAvailable: 2 } });
  await until(() => controller.stats.depth === 1);
  ready.open();
  await rig.quiet(controller);
  expect(rig.outcomes()).not.toContain("x retrying");
  return seen.slice(1);
}

const annotate = (rig, annotations) =>
  rig.client.patch(kind.PodDisruptionBudget, { namespace: rig.namespace, name: "a" }, { metadata: { annotations } });

describe.concurrent("a queued change", () => {
  test.for(["is deleted", "loses its label"])(
    "shows the last run's status although its object %s before its turn",
    async (how, { rig, expect }) => {
      const scope = { ...rig.scope, labels: { todo: "1" } };
      const seen = await afterFirstRun(rig, { scope }, async ({ status }, controller) => {
        await status({ currentHealthy: 7 });
        await (how === "is deleted" ? rig.budgets.remove("a") : rig.budgets.patch("a", { metadata: { labels: null } }));
        await rig.caughtUp(controller);
      });
      expect(seen).toMatchObject([{ spec: { minAvailable: 2 }, status: { currentHealthy: 7 } }]);
    },
  );

  test("shows the later of two writes whose replies have overtaken each other", async ({ rig, expect }) => {
    const seen = await afterFirstRun(rig, {}, async (_context, controller) => {
      let slow;
      rig.link.delay(Infinity, { match: request => request.method === "PATCH" && (slow ??= request) === request });
      const first = annotate(rig, { first: "1" });
      await until(() => slow?.status);
      await annotate(rig, { second: "1" });
      rig.link.heal();
      await first;
      await rig.caughtUp(controller);
    });
    expect(seen.map(({ metadata }) => metadata.annotations)).toEqual(Array(3).fill({ first: "1", second: "1" }));
  });

  test("gets no run if the last has deleted its object", async ({ rig, expect }) => {
    const remove = () => rig.client.delete(kind.PodDisruptionBudget, { namespace: rig.namespace, name: "a" });
    expect(await afterFirstRun(rig, {}, remove)).toEqual([]);
  });

  test("is dropped, with no backoff, once the watch confirms a status that the filter turns down", async ({
    rig,
    expect,
  }) => {
    const seen = await afterFirstRun(rig, { filter: ({ status }) => !status.currentHealthy }, async ({ status }) => {
      rig.link.delay(300, { match: ({ watch }) => watch });
      await status({ currentHealthy: 1 });
    });
    expect(seen).toEqual([]);
  });

  test("shows both writes of a clean-up that declines", async ({ rig, expect }) => {
    const controller = rig.controller();
    const seen = [];
    let hasWritten = false;
    async function run(_budget, { status }) {
      if (hasWritten) return false;
      await annotate(rig, { note: "1" });
      await status({ currentHealthy: 7 });
      await rig.caughtUp(controller);
      hasWritten = true;
      return false;
    }
    controller.reconcile({
      ...{ ...rig.budgetRoute("x"), finalizer: { name: "example.com/tidy", run } },
      handler: ({ status }) => void (hasWritten && seen.push(status.currentHealthy)),
    });
    await rig.budgets.create("a");
    await rig.start(controller);
    await rig.quiet(controller);
    await rig.budgets.remove("a");
    await until(() => hasWritten);
    await rig.quiet(controller);
    expect(seen).toEqual([7]);
  });

  test("does not go back behind another route's write that a retry has seen", async ({ rig, expect }) => {
    const controller = rig.controller();
    const seen = [];
    const [ready, written] = [gate(), gate()];
    controller.reconcile({
      ...rig.route("retried"),
      handler: ({ data }) => seen.push(data.v) > 1 || Promise.reject(new Error("once")),
    });
    controller.reconcile({
      ...{ ...rig.route("writing"), phases: ["ADDED"] },
      async handler({ metadata }) {
        await ready;
        await rig.client.patch(kind.ConfigMap, metadata, { data: { more: "1" } });
        written.open();
      },
    });
    await rig.create("a");
    rig.link.delay(Infinity, { match: ({ watch }) => watch });
    await rig.start(controller);
    for (const v of [2, 3]) await rig.set("a", v);
    ready.open();
    await written;
    await until(async () => (await rig.clock.advance(1000), seen.length > 1));
    rig.link.heal();
    await rig.quiet(controller);
    expect(seen).toEqual(["1", "3", "3", "3", "3"]);
  });

  test.for([
    ["once", ["2 1", "2 1", "2 1"]],
    ["again during the retry", ["2 1", "2 2", "2 2", "2 2"]],
  ])(
    "shows a retry that a child has woken what another route wrote %s, and never goes back",
    async ([how, later], { rig, expect }) => {
      const controller = rig.controller();
      const seen = [];
      const [blocking, ready, once, retrying, written] = [gate(), gate(), gate(), gate(), gate()];
      controller.reconcile({
        ...{ ...rig.route("retried"), owns: [kind.Secret] },
        handler({ data }) {
          if (seen.push(`${data.v} ${data.more}`) === 1) throw new Error("once");
          retrying.open();
          return written;
        },
      });
      controller.reconcile({ ...rig.route("blocking"), phases: ["ADDED"], handler: () => (blocking.open(), once) });
      controller.watch({
        ...{ ...rig.route("writing"), phases: ["ADDED"] },
        async handler({ metadata }) {
          const write = more => rig.client.patch(kind.ConfigMap, metadata, { data: { more } });
          await ready.then(() => write("1")).then(() => rig.caughtUp(controller));
          once.open();
          if (how !== "once") await retrying.then(() => write("2")).then(() => rig.caughtUp(controller));
          written.open();
        },
      });
      await rig.start(controller);
      const { uid } = (await rig.create("a")).metadata;
      await blocking;
      const ownerReferences = [{ apiVersion: "v1", kind: "ConfigMap", name: "a", uid, controller: true }];
      await rig.api("POST", `/api/v1/namespaces/${rig.namespace}/secrets`, {
        metadata: { name: "a", ownerReferences },
      });
      await rig.caughtUp(controller);
      await rig.set("a", 2);
      ready.open();
      await written;
      await rig.quiet(controller);
      expect(seen).toEqual(["1 undefined", ...later]);
    },
  );
});
