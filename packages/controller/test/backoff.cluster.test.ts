import { kind } from "@keelson/client";
import { PermanentError } from "@keelson/controller";
import { describe } from "vitest";
import { gate, test, until } from "./rig.js";

const races = {
  "event first": { match: ({ method }) => method !== "GET" },
  "reply first": { match: ({ watch }) => watch },
};

const ownedBy = ({ apiVersion, kind, metadata: { name, namespace, uid } }) => ({
  namespace,
  ownerReferences: [{ apiVersion, kind, name, uid, controller: true }],
});

/** Each writes something new at every run. */
const writes = {
  status: (K8s, { metadata }, run) =>
    K8s(kind.PodDisruptionBudget).PatchStatus({ metadata, status: { currentHealthy: run } }),
  label: (K8s, { metadata: { name, namespace } }, run) =>
    K8s(kind.PodDisruptionBudget, { name, namespace }).Patch([
      { op: "add", path: "/metadata/labels", value: { run: String(run) } },
    ]),
  child: (K8s, budget) => K8s(kind.ConfigMap).Create({ metadata: { generateName: "child-", ...ownedBy(budget) } }),
  async "child, and its deletion by label"(K8s, budget) {
    const metadata = { name: "child", labels: { swept: "" }, ...ownedBy(budget) };
    await K8s(kind.ConfigMap).Create({ metadata });
    await K8s(kind.ConfigMap).InNamespace(metadata.namespace).WithLabel("swept").Delete();
  },
  async "child, and the removal of its last finalizer"(K8s, budget) {
    const metadata = { name: "child", finalizers: ["example.com/held"], ...ownedBy(budget) };
    const child = K8s(kind.ConfigMap, { name: "child", namespace: metadata.namespace });
    await K8s(kind.ConfigMap).Create({ metadata });
    await child.Delete();
    await child.Patch([{ op: "remove", path: "/metadata/finalizers" }]);
  },
  async "label, and its removal under another manager"(K8s, { metadata: { name, namespace } }, _run, client) {
    const metadata = { name, namespace, labels: { busy: "" } };
    await client.apply(kind.PodDisruptionBudget, { metadata }, { fieldManager: "other" });
    await K8s(kind.PodDisruptionBudget, { name, namespace }).Patch([{ op: "remove", path: "/metadata/labels/busy" }]);
  },
  async "child's scale"(K8s, budget, run) {
    const metadata = { name: "child", ...ownedBy(budget) };
    const template = { metadata: { labels: { a: "b" } }, spec: { containers: [{ name: "a", image: "a" }] } };
    if (run === 1) await K8s(kind.ReplicationController).Create({ metadata, spec: { replicas: 0, template } });
    await K8s(kind.ReplicationController).InNamespace(metadata.namespace).Scale(run, "child");
  },
};

describe.concurrent.for(Object.keys(races))(
  "%s, a run that writes through K8s() and throws keeps its backoff:",
  race => {
    test.for([
      ["reconcile", "status"],
      ["reconcile", "label"],
      ["reconcile", "child"],
      ["reconcile", "child, and its deletion by label"],
      ["reconcile", "child, and the removal of its last finalizer"],
      ["reconcile", "label, and its removal under another manager"],
      ["reconcile", "child's scale"],
      ["finalize", "status"],
      ["watch", "status"],
    ])("%s, %s", async ([action, what], { rig, expect }) => {
      const controller = rig.controller();
      let runs = 0;
      const handler = async budget => {
        await writes[what](rig.client.K8s, budget, ++runs, rig.client);
        throw new Error("always");
      };
      const route = { ...rig.budgetRoute("x"), handler };
      const finalizer = { name: "example.com/clean", run: handler };
      if (action === "watch") controller.watch(route);
      else if (action === "finalize") controller.reconcile({ ...route, phases: [], finalizer });
      else controller.reconcile({ ...route, owns: [kind.ConfigMap, kind.ReplicationController] });
      await rig.start(controller);
      await rig.budgets.create("a");
      if (action === "finalize") await rig.quiet(controller);
      rig.link.delay(60, races[race]);
      if (action === "finalize") await rig.budgets.remove("a");

      // The clock stands still, so every further run would be one that had skipped its backoff.
      await until(() => runs > 0);
      await rig.quiet(controller, { depth: 1 });
      const first = runs;
      if (action !== "watch") expect(first).toBe(1);
      for (const retries of [1, 2]) {
        await rig.clock.advance(500 * retries);
        await rig.quiet(controller, { depth: 1 });
        expect([runs - first, rig.handled.at(-1).attempt]).toEqual([retries, retries + 1]);
      }
      await rig.budgets.patch("a", { spec: { minAvailable: 2 } });
      await until(() => runs > first + 2);
    });
  },
);

test.concurrent("a retry sees a write whose reply was lost", async ({ rig, expect }) => {
  const controller = rig.controller();
  const seen = [];
  controller.reconcile({
    ...rig.budgetRoute("x"),
    async handler({ status }, _, context) {
      if (seen.push(status.currentHealthy) === 1) await context.status({ currentHealthy: 7 });
    },
  });
  await rig.budgets.create("a");
  rig.link.delay(Infinity, { match: ({ watch }) => watch });
  rig.link.dropReply({ match: ({ method }) => method === "PATCH" });
  await rig.start(controller);
  await until(async () => (await rig.clock.advance(500), seen.length === 2));
  expect(seen).toEqual([0, 7]);
});

test.concurrent(
  "a run that was refused a write is repeated, even if it swallowed the error",
  async ({ rig, expect }) => {
    const controller = rig.controller();
    const held = gate();
    const outcomes = [];
    const write = () => rig.client.K8s(kind.Secret).Apply({ metadata: { name: "a", namespace: rig.namespace } });
    controller.reconcile({
      ...rig.budgetRoute("x"),
      handler: () =>
        held.then(write).then(
          () => outcomes.push("written"),
          error => outcomes.push(error.name),
        ),
    });
    await rig.start(controller);
    await rig.budgets.create("a");
    await until(() => controller.stats.running === 1);
    const paused = controller.pause();
    held.open();
    await paused;
    controller.activate({ continued: true });
    await rig.quiet(controller);
    expect(outcomes).toEqual(["AbortError", "written"]);
  },
);

describe.concurrent.for(Object.keys(races))("%s, two routes that fail on one object do not wake each other:", race => {
  test.for(["status", "label", "child", "onError"])("%s", async (what, { rig, expect }) => {
    const controller = rig.controller();
    let runs = 0;
    for (const name of ["x", "y"]) {
      controller.reconcile({
        ...{ ...rig.budgetRoute(name), owns: [kind.ConfigMap] },
        async handler(budget) {
          // Past this, the test fails by its count and not by its deadline.
          if (++runs > 30) return;
          if (what === "onError") throw new PermanentError("for good");
          await writes[what](rig.client.K8s, budget, runs);
          throw new Error("always");
        },
        onError: what === "onError" ? () => ({ currentHealthy: runs }) : undefined,
      });
    }
    await rig.start(controller);
    rig.link.delay(60, races[race]);
    await rig.budgets.create("a");
    await until(() => runs >= 2);
    await rig.quiet(controller, { depth: what === "onError" ? 0 : 2 });
    expect(runs).toBeLessThan(10);

    const before = runs;
    await rig.budgets.patch("a", { spec: { minAvailable: 2 } });
    await until(() => runs >= before + 2);
  });
});

test.concurrent.for(["children", "status"])(
  "two failing clean-ups do not wake each other through %s",
  async (through, { rig, expect }) => {
    let runs = 0;
    const controller = rig.controller();
    for (const id of ["one", "two"]) {
      async function run(_parent, { apply, status }) {
        const message = `try ${++runs}`;
        if (through === "children") await apply(kind.ConfigMap, { metadata: { name: id }, data: { message } });
        else await status({ conditions: [{ type: id, status: "False", reason: "Failed", message }] });
        throw new Error(message);
      }
      const finalizer = { name: `example.com/${id}`, run };
      controller.reconcile({ ...rig.budgetRoute(id), owns: [kind.ConfigMap], handler() {}, finalizer });
    }
    await rig.start(controller);
    await rig.budgets.create("a");
    await until(async () => (await rig.budgets.get("a")).metadata.finalizers?.length === 2);
    await rig.quiet(controller);
    await rig.budgets.remove("a");
    await until(() => runs >= 2);
    // The clock stands still, so no retry is due. Each may have been woken once before it had failed.
    await rig.quiet(controller, { depth: 2 });
    expect(runs).toBeLessThanOrEqual(4);
  },
);
