import { inspect } from "node:util";
import { kind } from "@keelson/client";
import type { ReconcileContext } from "@keelson/controller";
import type { LinkRequest } from "@keelson/control-plane";
import { describe, vi } from "vitest";
import { gate, test, unlessGone, until, type Rig } from "./rig.js";

type Context = ReconcileContext<kind.PodDisruptionBudget>;
const owns = [kind.ConfigMap];
const child = (name: string, v: unknown = 1) => ({ metadata: { name }, data: { v: String(v) } });

function ownedBy({ apiVersion, kind, metadata: { name, uid } }: Required<kind.ConfigMap>, controller = true) {
  return { ownerReferences: [{ apiVersion, kind, name: name!, uid: uid!, controller }] };
}

test.concurrent(
  "a child that changes or vanishes wakes its controlling parent, and no other",
  async ({ rig, expect }) => {
    const controller = rig.controller();
    const calls: string[] = [];
    controller.reconcile({
      ...rig.budgetRoute("x"),
      owns,
      async handler({ metadata }, phase, { apply }) {
        calls.push(`${phase} ${metadata?.name}`);
        await apply(kind.ConfigMap, child(`${metadata?.name}-child`));
      },
    });
    await rig.start(controller);
    const a = await rig.budgets.create("a");
    await rig.budgets.create("b");
    const after = async (step?: Promise<unknown>) => (await step, await rig.quiet(controller), calls.splice(0));
    expect(await after()).toEqual(["ADDED a", "ADDED b"]);
    expect(await after(rig.remove("a-child"))).toEqual(["MODIFIED a"]);
    expect(await after(rig.set("a-child", 9))).toEqual(["MODIFIED a"]);
    expect((await rig.get("a-child")).data).toEqual({ v: "1" });
    expect(await after(rig.create("merely-owned", ownedBy(a, false)))).toEqual([]);
    const namesake = { ...a, metadata: { name: "a", uid: "old" } };
    // The finalizer keeps the garbage collector from removing it.
    const held = { ...ownedBy(namesake), finalizers: ["example.com/hold"] };
    expect(await after(rig.create("of-a-namesake", held))).toEqual([]);
    expect(await after(rig.remove("of-a-namesake"))).toEqual([]);
    // Its name is free only now, which the parent may have been waiting for.
    expect(await after(rig.patch("of-a-namesake", { metadata: { finalizers: null } }))).toEqual(["MODIFIED a"]);
    expect(await after(rig.create("let-go", held))).toEqual([]);
    expect(await after(rig.patch("let-go", { metadata: { ownerReferences: null } }))).toEqual(["MODIFIED a"]);
    await rig.create("of-another-kind", ownedBy({ ...namesake, apiVersion: "v1", kind: "Secret" }));
    expect(await after(unlessGone(rig.remove("of-another-kind")))).toEqual([]);
    expect(await after(rig.create("adopted", ownedBy(a)))).toEqual(["MODIFIED a"]);
    expect(await after(rig.patch("adopted", { metadata: { ownerReferences: null } }))).toEqual(["MODIFIED a"]);
  },
);

test.concurrent("nothing is called until the children's cache has synced, and then once", async ({ rig, expect }) => {
  await rig.create("child", ownedBy(await rig.budgets.create("a")));
  rig.link.delay(600_000, { match: ({ path }) => path.endsWith("/configmaps") });
  const controller = rig.controller();
  controller.reconcile({ ...rig.budgetRoute("parent"), owns, handler() {} });
  controller.reconcile({ ...rig.budgetRoute("plain"), handler() {} });
  controller.start();
  await rig.budgets.patch("a", { metadata: { labels: { seen: "yes" } } });
  await rig.budgets.create("marker");
  await until(() => rig.handled.some(({ objectName }) => objectName === "marker"));
  const parents = () =>
    rig.handled.filter(({ name }) => name === "parent").map(each => `${each.phase} ${each.objectName}`);
  expect(parents()).toEqual([]);
  rig.link.heal();
  await rig.quiet(controller);
  expect(parents()).toEqual(["ADDED a", "ADDED marker"]);
});

test.concurrent("a cluster-scoped parent hears of children outside its route's namespaces", async ({ rig, expect }) => {
  const controller = rig.controller();
  controller.reconcile({
    ...rig.route("x"),
    kind: kind.Namespace,
    scope: { namespaces: ["default"], name: rig.namespace },
    owns: [kind.PodTemplate],
    handler() {},
  });
  await rig.start(controller);
  await rig.quiet(controller);
  const metadata = { name: "child", ...ownedBy(await rig.api("GET", `/api/v1/namespaces/${rig.namespace}`)) };
  const template = { spec: { containers: [{ name: "app", image: "app" }] } };
  await rig.api("POST", `/api/v1/namespaces/${rig.namespace}/podtemplates`, { metadata, template });
  await rig.quiet(controller);
  expect(rig.handled.map(({ phase }) => phase)).toEqual(["ADDED", "MODIFIED"]);
});

test.concurrent("a related object wakes the parents named for its old and new state", async ({ rig, expect }) => {
  for (const name of ["p1", "p2", "p3", "skipped"]) await rig.budgets.create(name);
  const controller = rig.controller();
  const answers: Record<string, () => unknown> = {
    throws: () => JSON.parse("nonsense"),
    rejects: () => Promise.reject(new Error("later")),
    misshapen: () => "p1",
    silent: () => undefined,
  };
  controller.reconcile({
    ...rig.budgetRoute("x"),
    filter: parent => parent.metadata?.name !== "skipped",
    watches: [
      {
        kind: kind.ConfigMap,
        scope: rig.scope,
        toParents({ metadata, data }, parents) {
          if (metadata.name === "all")
            return parents.list().map(each => ({ name: each.metadata!.name!, namespace: rig.namespace }));
          return metadata.name === "one" ? { name: `p${data.v}` } : (answers[metadata.name]!() as undefined);
        },
      },
    ],
    handler() {},
  });
  await rig.start(controller);
  const after = async (step?: Promise<unknown>) => {
    await step;
    await rig.quiet(controller);
    return rig.handled
      .splice(0)
      .map(({ objectName }) => objectName)
      .sort();
  };
  await after();
  expect(await after(Promise.all(Object.keys(answers).map(name => rig.create(name))))).toEqual([]);
  expect(rig.logs).toEqual(Array(3).fill(expect.stringContaining("toParents failed")));
  expect(await after(rig.create("one"))).toEqual(["p1"]);
  expect(await after(rig.set("one", 2))).toEqual(["p1", "p2"]);
  expect(await after(rig.remove("one"))).toEqual(["p2"]);
  expect(await after(rig.create("all"))).toEqual(["p1", "p2", "p3"]);
});

/** Each call writes something new, so one wake by its own writes would start a loop. */
async function restless({ status, apply, prune }: Context, call: number) {
  await status({ currentHealthy: call });
  await Promise.all([apply(kind.ConfigMap, child("kept", call)), apply(kind.ConfigMap, child(`only-${call}`))]);
  await prune();
  await status({ desiredHealthy: call });
}

const isWrite = ({ method }: LinkRequest) => method !== "GET";
const races = {
  "event first": (rig: Rig) => rig.link.delay(80, { match: isWrite }),
  "reply first": (rig: Rig) => rig.link.delay(150, { match: ({ watch }) => watch }),
};

describe.concurrent.for([
  ["event first", true],
  ["event first", false],
  ["reply first", true],
] as const)("own writes, %s, coalesce %s,", ([race, coalesce]) => {
  test("neither wake the route nor bypass its backoff, and other routes see them", async ({ rig, expect }) => {
    races[race](rig);
    const controller = rig.controller();
    const seen: unknown[] = [];
    const observed: unknown[] = [];
    controller.reconcile({
      ...rig.budgetRoute("x"),
      owns,
      coalesce,
      async handler(budget, _, context) {
        await restless(context, seen.push(budget.status?.desiredHealthy));
        if (seen.length === 1) throw new Error("once");
      },
    });
    controller.watch({ ...rig.budgetRoute("observer"), handler: budget => observed.push(budget.status) });
    await rig.start(controller);
    await rig.budgets.create("a");
    await until(() => rig.outcomes().includes("x retrying"));
    await rig.quiet(controller, { depth: 1 });
    expect(seen).toEqual([0]);
    await rig.clock.advance(500);
    await rig.quiet(controller);
    expect(seen).toEqual([0, 1]);
    expect(observed).toHaveLength(5);
    expect(await rig.get("only-1")).toBeUndefined();
  });
});

test.concurrent("a coalescing handler sees its own last write while the watch lags", async ({ rig, expect }) => {
  await rig.budgets.create("a");
  rig.link.delay(600_000, { match: ({ watch }) => watch });
  const controller = rig.controller();
  const seen: unknown[] = [];
  controller.reconcile({
    ...rig.budgetRoute("x"),
    coalesce: true,
    async handler(budget, _, { status }) {
      const written = await status({ currentHealthy: seen.push(budget.status?.currentHealthy) });
      written.status!.currentHealthy = -1;
      return { requeueAfterMs: 10 };
    },
  });
  await rig.start(controller);
  await until(async () => (await rig.clock.advance(10), seen.length >= 3));
  expect(seen.slice(0, 3)).toEqual([0, 1, 2]);
});

test.concurrent(
  "others' changes during a write still wake the route, and bypass its backoff",
  async ({ rig, expect }) => {
    const controller = rig.controller();
    let calls = 0;
    controller.reconcile({
      ...rig.budgetRoute("x"),
      owns,
      coalesce: true,
      async handler(_, __, { apply }) {
        await apply(kind.ConfigMap, child("kept", ++calls));
        throw new Error("always");
      },
    });
    await rig.start(controller);
    await rig.budgets.create("a");
    await rig.quiet(controller, { depth: 1 });
    const interferences = [
      () => rig.budgets.patch("a/status", { status: { currentHealthy: calls } }),
      () => rig.label("kept", { by: "others" }),
      () => rig.remove("kept"),
    ];
    for (const interfere of interferences) {
      const before = calls;
      rig.link.delay(600_000, { match: isWrite });
      await rig.budgets.patch("a", { spec: { minAvailable: before + 1 } });
      await until(async () => (await rig.get("kept")).data.v === String(before + 1));
      await interfere();
      await rig.caughtUp(controller);
      rig.link.heal();
      await rig.quiet(controller, { depth: 1 });
      expect(calls).toBe(before + 2);
    }
    expect(new Set(rig.handled.map(({ phase }) => phase))).toEqual(new Set(["ADDED"]));
  },
);

test.concurrent("an apply that changes nothing does not claim someone else's change", async ({ rig, expect }) => {
  const controller = rig.controller();
  const parent = await rig.budgets.create("a");
  const route = { ...rig.budgetRoute("x"), owns };
  const earlier = rig.controller();
  earlier.reconcile({ ...route, handler: (_, __, { apply }) => apply(kind.ConfigMap, child("kept")) });
  await rig.start(earlier);
  await rig.quiet(earlier);
  await earlier.stop();

  const held = gate();
  const versions: unknown[] = [];
  controller.reconcile({
    ...route,
    async handler(_, __, { apply }) {
      await held;
      versions.push((await apply(kind.ConfigMap, child("kept"))).metadata?.resourceVersion);
    },
  });
  rig.link.delay(600_000, { match: ({ watch }) => watch });
  await rig.start(controller);
  const { metadata } = await rig.label("kept", { of: parent.metadata.name });
  held.open();
  await until(() => versions.length === 1);
  rig.link.heal();
  await rig.quiet(controller);
  expect(versions).toEqual([metadata.resourceVersion, metadata.resourceVersion]);
});

test.concurrent("with wakeOnStatus, the route's own status write wakes it", async ({ rig, expect }) => {
  const controller = rig.controller();
  controller.reconcile({
    ...rig.budgetRoute("x"),
    coalesce: true,
    wakeOnStatus: true,
    handler: (_, __, { status }) => status({ currentHealthy: 1 }),
  });
  await rig.start(controller);
  await rig.budgets.create("a");
  await rig.quiet(controller);
  expect(rig.handled.map(({ phase }) => phase)).toEqual(["ADDED", "MODIFIED"]);
});

test.concurrent("a write that is not awaited is part of its call, and so is its failure", async ({ rig, expect }) => {
  const controller = rig.controller();
  controller.reconcile({
    ...rig.budgetRoute("x"),
    owns,
    handler: (_, __, { apply }) => void apply(kind.ConfigMap, child("NOT_A_NAME")),
  });
  await rig.start(controller);
  await rig.budgets.create("a");
  await until(() => rig.handled.length === 1);
  expect(rig.handled[0]).toMatchObject({ outcome: "retrying", error: { status: 422 } });
});

test.concurrent.for([
  ["fails the call if nothing looks at it", () => {}, { outcome: "retrying", error: { status: 422 } }],
  ["is the handler's own affair once it has caught it", write => write.catch(() => {}), { outcome: "succeeded" }],
])("a write that fails before the handler returns %s", async ([, look, expected], { rig, expect }) => {
  const controller = rig.controller();
  controller.reconcile({
    ...rig.budgetRoute("x"),
    owns,
    async handler(_, __, { apply }) {
      const write = apply(kind.ConfigMap, child("NOT_A_NAME"));
      await until(() => inspect(write).includes("rejected"));
      await look(write);
    },
  });
  await rig.start(controller);
  await rig.budgets.create("a");
  await until(() => rig.handled.length > 0);
  expect(rig.handled[0]).toMatchObject(expected);
});

test.concurrent.for(["event first", "reply first"] as const)(
  "a coalescing route's status writes through the client itself are its own too, %s",
  async (race, { rig, expect }) => {
    races[race](rig);
    const controller = rig.controller();
    const seen: unknown[] = [];
    controller.reconcile({
      ...rig.budgetRoute("x"),
      coalesce: true,
      async handler({ metadata, status }) {
        const patch = { status: { currentHealthy: seen.push(status?.currentHealthy) } };
        const options = { subresource: "status", fieldManager: "kubernetes-fluent-client" };
        await rig.client.patch(kind.PodDisruptionBudget, { name: "a", namespace: metadata?.namespace }, patch, options);
        if (seen.length === 1) throw new Error("once");
      },
    });
    await rig.start(controller);
    await rig.budgets.create("a");
    await until(() => rig.handled.length > 0);
    await rig.caughtUp(controller);
    expect(seen).toEqual([0]);
    await rig.clock.advance(500);
    await rig.quiet(controller);
    expect(seen).toEqual([0, 1]);

    await rig.budgets.patch("a/status", { status: { currentHealthy: 9 } });
    await until(() => seen.length === 3);
    expect(seen).toEqual([0, 1, 9]);
  },
);

test.concurrent(
  "a wake behind a waiting change gets the state that `when` has turned down since",
  async ({ rig, expect }) => {
    const controller = rig.controller();
    const [seen, first] = [[], gate()];
    controller.reconcile({
      ...rig.budgetRoute("x"),
      when: "generation",
      references: [{ kind: kind.ConfigMap, names: ({ metadata }) => metadata.annotations?.ref }],
      handler: ({ metadata }) => (seen.push(metadata.annotations?.ref), first),
    });
    await rig.start(controller);
    await rig.budgets.create("a");
    await until(() => seen.length > 0);
    await rig.budgets.patch("a", { spec: { minAvailable: 2 } });
    await rig.budgets.patch("a", { metadata: { annotations: { ref: "b" } } });
    await rig.caughtUp(controller);
    await rig.create("b");
    await rig.caughtUp(controller);
    first.open();
    await rig.quiet(controller);
    expect(seen.at(-1)).toBe("b");
  },
);

test.concurrent("wakes between waiting changes do not lift the backlog's limit", async ({ rig, expect }) => {
  const controller = rig.controller({ backlog: 2 });
  const [seen, first] = [[], gate()];
  controller.reconcile({
    ...rig.budgetRoute("x"),
    when: "generation",
    references: [{ kind: kind.ConfigMap, names: ({ metadata }) => metadata.annotations?.ref }],
    handler: ({ spec, metadata }) => (seen.push(`${spec.minAvailable} ${metadata.annotations?.ref}`), first),
  });
  await rig.start(controller);
  await rig.budgets.create("a");
  await until(() => seen.length > 0);
  for (let round = 2; round < 8; round++) {
    await rig.budgets.patch("a", { spec: { minAvailable: round } });
    await rig.budgets.patch("a", { metadata: { annotations: { ref: `b${round}` } } });
    await rig.caughtUp(controller);
    await rig.create(`b${round}`);
    await rig.caughtUp(controller);
  }
  first.open();
  await rig.quiet(controller);
  expect(seen.slice(1)).toEqual(["2 undefined", "7 b6", "7 b7"]);
});

test.concurrent(
  "an object that the status has just come to name is not missed with wakeOnStatus",
  async ({ rig, expect }) => {
    const controller = rig.controller();
    const seen = [];
    controller.reconcile({
      ...rig.budgetRoute("x"),
      wakeOnStatus: true,
      references: [{ kind: kind.ConfigMap, names: ({ status }) => status.conditions?.[0].message }],
      async handler(_parent, _phase, { get, status }) {
        seen.push((await get(kind.ConfigMap, "b"))?.data.v);
        if (seen.length === 1) rig.link.delay(Infinity, { match: ({ path }) => path.includes("budgets") });
        await status({ conditions: [{ type: "Named", status: "True", reason: "Named", message: "b" }] });
      },
    });
    await rig.start(controller);
    await rig.budgets.create("a");
    await until(async () => (await rig.budgets.get("a")).status.conditions);
    await rig.create("b");
    await controller.watchers.find(each => each.resource.kind === "ConfigMap").fresh({ timeoutMs: 60_000 });
    rig.link.heal();
    await rig.quiet(controller);
    expect(seen.at(-1)).toBe("1");
  },
);

test("a change that wakes several parents is parsed once for all of them", async ({ rig, expect, onTestFinished }) => {
  await rig.create("shared");
  await rig.set("shared", "the old state");
  for (const name of "abc") await rig.budgets.create(name);
  const controller = rig.controller();
  const paths: string[] = [];
  controller.reconcile({
    ...rig.budgetRoute("x"),
    references: [{ kind: kind.ConfigMap, names: () => "shared" }],
    handler: (_parent, _phase, { causes }) => void paths.push(...causes.flatMap(cause => cause.paths ?? [])),
  });
  await rig.start(controller);
  await rig.quiet(controller);
  const parse = vi.spyOn(JSON, "parse");
  onTestFinished(() => parse.mockRestore());
  await rig.set("shared", 2);
  await until(() => paths.length === 3);
  expect(paths).toEqual(Array(3).fill("/data/v"));
  expect(parse.mock.calls.filter(([text]) => String(text).includes("the old state"))).toHaveLength(1);
});
