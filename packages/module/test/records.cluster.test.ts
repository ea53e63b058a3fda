import { a } from "@keelson/client";
import { describe } from "vitest";
import { test, until } from "../../../tools/test-support/src/index.js";
import { capability, define, request, run } from "./support.js";

const recordsIn = lines => lines.filter(({ msg }) => msg === "Run");
const loopsIn = lines => lines.filter(({ loop }) => loop);

/** A module on one PodDisruptionBudget, "a", a kind with a status that nothing else here writes. */
async function operate(context, declare) {
  const { namespace, api } = context;
  const budgets = `/apis/policy/v1/namespaces/${namespace}/poddisruptionbudgets`;
  const maps = `/api/v1/namespaces/${namespace}/configmaps`;
  await api("POST", budgets, { metadata: { name: "a" }, spec: { minAvailable: 1 } });
  const rules = capability({ namespaces: [namespace] });
  const { promise: started, resolve } = deferred();
  const box = { client: undefined };
  declare(rules, async () => (await started, box.client));
  const module = await run(context, define(rules, { leaderElection: false }));
  box.client = module.client;
  resolve();
  const edit = (path, patch) => api("PATCH", `${path}?fieldManager=editor`, patch);
  return { ...module, budget: `${budgets}/a`, maps, edit, records: () => recordsIn(module.lines) };
}

function deferred() {
  let resolve;
  return { promise: new Promise(given => (resolve = given)), resolve };
}

describe.concurrent("a run", () => {
  test("knows each cause, and leaves a record of it and of what it did, with no value", async ({
    cluster,
    namespace,
    api,
    onTestFinished,
    expect,
  }) => {
    const seen = [];
    const answers = [];
    const module = await operate({ cluster, namespace, api, onTestFinished }, (rules, client) =>
      rules
        .When(a.PodDisruptionBudget)
        .IsCreatedOrUpdated()
        .Owns(a.ConfigMap)
        .References(a.Secret, () => "key")
        .Reconcile(
          async ({ spec }, _phase, log, context) => {
            seen.push({ causes: context.causes, attempt: context.attempt });
            log.info("Hello");
            for (const name of ["one", "two"].slice(spec.minAvailable - 1)) {
              await context.apply(a.ConfigMap, { metadata: { name }, data: { text: "hush-child" } });
            }
            await context.prune();
            await context.status({ expectedPods: 7 });
            return answers.shift()?.(await client());
          },
          { backoff: { firstMs: 1 } },
        )
        .Finalize(() => false),
    );
    const { edit, budget, maps, records, lines } = module;
    let done = 0;
    const next = async () => (await until(() => records()[done]), records()[done++]);
    const map = name => `ConfigMap ${namespace}/${name}`;

    expect(await next()).toMatchObject({
      ...{ level: 20, binding: "rules/PodDisruptionBudget/reconcile", kind: "PodDisruptionBudget", namespace },
      ...{ name: "a", outcome: "succeeded", waitMs: expect.any(Number), durationMs: expect.any(Number) },
      causes: [{ type: "start" }],
      applied: [map("one"), map("two")],
      status: ["/status/expectedPods", "/status/observedGeneration"],
    });
    expect(lines.find(({ msg }) => msg === "Hello")).toMatchObject({
      kind: "PodDisruptionBudget",
      namespace,
      name: "a",
    });

    await edit(budget, { spec: { minAvailable: 2 }, metadata: { annotations: { note: "hush-note" } } });
    const edited = await next();
    const paths = ["/metadata/annotations", "/spec/minAvailable"];
    expect(edited.causes).toEqual([{ type: "object", phase: "MODIFIED", paths, manager: "editor" }]);
    expect(edited).toMatchObject({ unchanged: [map("two")], pruned: [map("one")] });
    expect([edited.applied, edited.wrote]).toEqual([undefined, undefined]);

    answers.push(
      () => Promise.reject(new RangeError("hush-error")),
      async client => {
        await client.K8s(a.ServiceAccount).Apply({ metadata: { name: "extra", namespace } });
        await client.K8s(a.ServiceAccount).Create({ metadata: { generateName: "made-", namespace } });
        return { requeueAfterMs: 1 };
      },
    );
    await api("DELETE", `${maps}/two`);
    const child = { type: "child", kind: "ConfigMap", namespace, name: "two", phase: "DELETED" };
    expect(await next()).toMatchObject({ causes: [child], outcome: "retrying", error: "RangeError", attempt: 1 });
    expect(await next()).toMatchObject({
      ...{ causes: [child, { type: "retry" }], attempt: 2, requeueAfterMs: 1 },
      wrote: [`ServiceAccount ${namespace}/extra`, expect.stringMatching(/^ServiceAccount .*\/made-\w{5}$/)],
    });
    expect(await next()).toMatchObject({ causes: [{ type: "requeue" }], attempt: 1 });

    const secrets = `/api/v1/namespaces/${namespace}/secrets`;
    await api("POST", secrets, { metadata: { name: "key" }, stringData: { password: "hush-1" } });
    expect((await next()).causes).toEqual([
      { type: "reference", kind: "Secret", namespace, name: "key", phase: "ADDED" },
    ]);
    await edit(`${secrets}/key`, { stringData: { password: "hush-2" } });
    expect((await next()).causes).toMatchObject([{ type: "reference", paths: ["/data/password"] }]);
    expect(seen).toEqual(records().map(({ causes, attempt }) => ({ causes, attempt })));

    await api("DELETE", budget);
    const cleanUp = await until(() => records().find(({ action }) => action === "finalize"));
    expect(cleanUp.keptFinalizer).toBe(true);
    expect(cleanUp.causes[0].paths).toContain("/metadata/deletionTimestamp");
    expect(JSON.stringify(records())).not.toMatch(/hush|aHVzaC/);
  });

  test("that stands for a burst has ten causes, and a Watch has its own", async ({
    cluster,
    namespace,
    api,
    onTestFinished,
    expect,
  }) => {
    const held = deferred();
    const [watched, reconciled] = [[], []];
    const { edit, budget, runtime } = await operate({ cluster, namespace, api, onTestFinished }, rules => {
      const when = () => rules.When(a.PodDisruptionBudget).IsCreatedOrUpdated();
      when().Reconcile((_o, _p, _l, { causes }) => (reconciled.push(causes), held.promise), { coalesce: true });
      when().Watch((_o, _p, _l, { causes, attempt }) => void watched.push([attempt, ...causes]));
    });
    await until(() => reconciled.length);
    for (let n = 0; n < 14; n++) await edit(budget, { spec: { minAvailable: n + 2 } });
    await edit(budget, { metadata: { labels: { last: "1" } } });
    await until(() => watched.length === 16);
    const pending = runtime.worker.controller.pending({
      group: "policy",
      kind: "PodDisruptionBudget",
      namespace,
      name: "a",
    });
    expect(pending.map(({ state }) => state)).toEqual(["running", "waiting"]);
    held.resolve();
    await until(() => reconciled.length === 2);
    expect(reconciled[1].map(({ paths }) => paths.join())).toEqual([
      ...Array(9).fill("/spec/minAvailable"),
      "/metadata/labels",
    ]);
    expect(watched.at(-1)).toEqual([1, reconciled[1].at(-1)]);
  });

  test("is remembered within limits, and a busy object displaces no other", async ({
    cluster,
    namespace,
    onTestFinished,
    expect,
  }) => {
    const { history } = (await run({ cluster, namespace, onTestFinished }, define([]), { role: "admission" })).runtime;
    const review = (name, username = "u") =>
      history.reviewed(request({ name }, { userInfo: { username } }), { phase: "validate", allowed: true }, []);
    const kept = name => history.about({ group: "", kind: "Pod", plural: "pods", name }).reviews.length;
    review("quiet");
    for (let n = 0; n < 10_000; n++) review("busy");
    expect([kept("quiet"), kept("busy")]).toEqual([1, 20]);
    for (let n = 0; n < 4000; n++) review(`small-${n}`);
    expect([kept("quiet"), kept("small-2001")]).toEqual([0, 1]);
    for (let n = 0; n < 30; n++) review(`large-${n}`, "u".repeat(100_000));
    expect([kept("large-0"), kept("large-29")]).toEqual([0, 1]);
    const proxy = request({}, { operation: "CONNECT", subResource: "proxy", name: "https:web:443" });
    history.reviewed(proxy, { phase: "validate", allowed: true }, []);
    expect(kept("web"), "a proxy request is kept under its pod's name").toBe(1);

    const ran = (objectName, type) =>
      history.ran({ group: "", kind: "Pod", objectName, outcome: "succeeded", causes: () => [{ type }] });
    const runsOf = (name, group = "") => history.about({ group, kind: "Pod", plural: "pods", name }).runs;
    ran("edited", "start");
    ran("edited", "object");
    const before = runsOf("edited");
    for (let n = 0; n < 5000; n++) ran(`synced-${n}`, "start");
    expect(before).toMatchObject(["start", "object"].map(type => ({ name: "edited", causes: [{ type }] })));
    expect(runsOf("edited")).toEqual(before.slice(1));
    expect(["synced-2999", "synced-3000"].map(name => runsOf(name).length)).toEqual([0, 1]);
    expect(runsOf("synced-3000", "example.com")).toEqual([]);
  });
});

describe.concurrent("a reconciler", () => {
  const setStatus = async (client, { metadata: { name, namespace } }, status) =>
    (await client()).K8s(a.PodDisruptionBudget).PatchStatus({ metadata: { name, namespace }, status });

  test("that counts up its status is named and slowed, and still gets to the end", async ({
    cluster,
    namespace,
    api,
    onTestFinished,
    expect,
  }) => {
    const runs = [];
    const { lines } = await operate({ cluster, namespace, api, onTestFinished }, (rules, client) =>
      rules
        .When(a.PodDisruptionBudget)
        .IsCreatedOrUpdated()
        .Reconcile(async budget => {
          const count = budget.status.expectedPods;
          runs.push({ count, at: performance.now() });
          if (count < 50) await setStatus(client, budget, { expectedPods: count + 1 });
        }),
    );
    await until(() => runs.length > 50);
    expect(runs.map(({ count }) => count)).toEqual(Array.from({ length: 51 }, (_, n) => n));
    // A busy machine only makes it longer. Each of these five waits for at least 190 ms.
    expect(runs[50].at - runs[45].at).toBeGreaterThan(900);
    expect(loopsIn(lines)).toMatchObject([{ level: 40, loop: "echo", name: "a", paths: ["/status/expectedPods"] }]);
    expect(loopsIn(lines)[0].msg).toContain("keeps waking itself, since keelson-demo writes /status/expectedPods of");
  });

  test("that changes its child in each run, whose status then wakes it, is named", async ({
    cluster,
    namespace,
    api,
    onTestFinished,
    expect,
  }) => {
    let runs = 0;
    const status = `/apis/policy/v1/namespaces/${namespace}/poddisruptionbudgets/child/status?fieldManager=theirs`;
    const { lines, maps } = await operate({ cluster, namespace, api, onTestFinished }, rules =>
      rules
        .When(a.ConfigMap)
        .IsCreatedOrUpdated()
        .WithName("parent")
        .Owns(a.PodDisruptionBudget)
        .Reconcile(async (_map, _phase, _log, { apply }) => {
          const { metadata } = await apply(a.PodDisruptionBudget, {
            metadata: { name: "child" },
            spec: { minAvailable: ++runs },
          });
          await api("PATCH", status, { status: { observedGeneration: metadata.generation } });
        }),
    );
    await api("POST", maps, { metadata: { name: "parent" } });
    await until(() => loopsIn(lines).length > 0);
    expect(loopsIn(lines)[0].msg).toContain(
      `it changes PodDisruptionBudget ${namespace}/child, and so its status, in each run`,
    );
  });

  test("whose every run wakes it twice still gets others' changes, all and in order", async ({
    cluster,
    namespace,
    api,
    onTestFinished,
    expect,
  }) => {
    const specs = [];
    let writes = 0;
    const { lines, edit, budget, runtime } = await operate(
      { cluster, namespace, api, onTestFinished },
      (rules, client) =>
        rules
          .When(a.PodDisruptionBudget)
          .IsCreatedOrUpdated()
          .Reconcile(async budget => {
            specs.push(budget.spec.minAvailable);
            if (specs.at(-1) > 1) return;
            for (let n = 0; n < 2; n++) await setStatus(client, budget, { expectedPods: ++writes });
          }),
    );
    const about = { group: "policy", kind: "PodDisruptionBudget", namespace, name: "a" };
    await until(() => runtime.worker.controller.pending(about).some(({ state }) => state === "slowed"));
    expect(loopsIn(lines)).toHaveLength(1);
    await expect.poll(() => runtime.metrics.text()).toMatch(/^keelson_loop_slowed_total\{.*\} [1-9]/m);
    for (const minAvailable of [2, 3, 4]) await edit(budget, { spec: { minAvailable } });
    await until(() => specs.includes(4));
    expect([...new Set(specs)]).toEqual([1, 2, 3, 4]);
    expect(specs).toEqual(specs.toSorted());
  });

  test("is named when two bindings wake each other, and one that only looks on is not", async ({
    cluster,
    namespace,
    api,
    onTestFinished,
    expect,
  }) => {
    let count = 0;
    const { lines } = await operate({ cluster, namespace, api, onTestFinished }, rules => {
      const when = alias => rules.When(a.PodDisruptionBudget).IsCreatedOrUpdated().Alias(alias);
      when("onlooker").Reconcile(() => {});
      for (const field of ["expectedPods", "currentHealthy"]) {
        when(field).Reconcile((_o, _p, _l, { status }) => status({ [field]: ++count }));
      }
    });
    await expect
      .poll(() =>
        loopsIn(lines)
          .map(({ binding }) => binding)
          .sort(),
      )
      .toEqual(["currentHealthy", "expectedPods"]);
  });

  test.for(["declines", "fails"])(
    "is named and slowed when two clean-ups set one field, and one %s",
    async (ending, { cluster, namespace, api, onTestFinished, expect }) => {
      let done = false;
      const { lines, budget, edit, runtime } = await operate({ cluster, namespace, api, onTestFinished }, rules => {
        for (const [at, alias] of ["one", "two"].entries()) {
          rules
            .When(a.PodDisruptionBudget)
            .IsCreatedOrUpdated()
            .Alias(alias)
            .Reconcile(() => {})
            .Finalize(async (_budget, _log, { status }) => {
              if (done) return true;
              await status({ currentHealthy: at + 1 });
              if (at === 0 && ending === "fails") throw new Error("not yet");
              return false;
            });
        }
      });
      await until(async () => (await api("GET", budget)).metadata.finalizers);
      await api("DELETE", budget);
      await expect.poll(() => loopsIn(lines)[0]).toMatchObject({ loop: "echo", paths: ["/status/currentHealthy"] });
      // A clean-up that returned this would lose its finalizer.
      expect(loopsIn(lines)[0].msg).not.toContain("requeueAfterMs");
      const slowed = () =>
        runtime.worker.controller.pending({ group: "policy", kind: "PodDisruptionBudget", namespace, name: "a" });
      await until(() => slowed().some(({ action, state }) => action === "finalize" && state === "slowed"));

      done = true;
      await edit(budget, { metadata: { labels: { done: "yes" } } }).catch(error => expect(error.status).toBe(404));
      await expect.poll(() => api("GET", budget).catch(error => error.status)).toBe(404);
    },
  );

  test("that fights over a child's field is named with the other manager", async ({
    cluster,
    namespace,
    api,
    onTestFinished,
    expect,
  }) => {
    let seen = 0;
    const { lines, edit, maps, records } = await operate({ cluster, namespace, api, onTestFinished }, rules => {
      rules
        .When(a.PodDisruptionBudget)
        .IsCreatedOrUpdated()
        .Alias("setter")
        .Owns(a.ConfigMap)
        .Reconcile((_o, _p, _l, { apply }) => apply(a.ConfigMap, { metadata: { name: "m" }, data: { size: "ours" } }));
      // It is woken by the same changes and writes too, but elsewhere.
      rules
        .When(a.PodDisruptionBudget)
        .IsCreated()
        .Alias("counter")
        .References(a.ConfigMap, () => "m")
        .Reconcile((_o, _p, _l, { status }) => status({ expectedPods: ++seen }));
    });
    for (let round = 1; round <= 30; round++) {
      await until(() => records().filter(({ applied }) => applied).length === round);
      await edit(`${maps}/m`, { data: { size: "theirs", other: `${round}` } });
    }
    await expect.poll(async () => (await api("GET", `${maps}/m`)).data).toEqual({ size: "ours", other: "30" });
    expect(loopsIn(lines)).toMatchObject([
      { binding: "setter", loop: "fight", manager: "editor", paths: ["/data/size"] },
    ]);
    expect(loopsIn(lines)[0].msg).toContain(`fights editor over /data/size of ConfigMap ${namespace}/m`);
  });

  test.for(["context", "K8s"])(
    "that fights over its own status through %s is named",
    async (way, { cluster, namespace, api, onTestFinished, expect }) => {
      const { lines, edit, budget } = await operate({ cluster, namespace, api, onTestFinished }, (rules, client) =>
        rules
          .When(a.PodDisruptionBudget)
          .IsCreatedOrUpdated()
          .Reconcile((object, _p, _l, { status }) =>
            way === "context" ? status({ expectedPods: 1 }) : setStatus(client, object, { expectedPods: 1 }),
          ),
      );
      await until(async () => {
        await edit(`${budget}/status`, { status: { expectedPods: 2 } });
        return loopsIn(lines).some(({ loop }) => loop === "fight");
      });
      expect(loopsIn(lines).at(-1)).toMatchObject({ manager: "editor", paths: ["/status/expectedPods"] });
    },
  );

  test("that fights over a cluster-scoped object is named, although it gives that a namespace", async ({
    cluster,
    namespace,
    api,
    onTestFinished,
    expect,
  }) => {
    const metadata = { name: namespace, namespace, labels: { size: "ours" } };
    const { lines, edit, records } = await operate({ cluster, namespace, api, onTestFinished }, (rules, client) =>
      rules
        .When(a.PodDisruptionBudget)
        .IsCreatedOrUpdated()
        .References(a.ClusterRole, () => namespace)
        .Reconcile(async () => (await client()).apply(a.ClusterRole, { metadata }, { force: true })),
    );
    await until(() => records().some(({ wrote }) => wrote));
    expect(records().find(({ wrote }) => wrote).wrote).toEqual([`ClusterRole ${namespace}`]);
    const role = `/apis/rbac.authorization.k8s.io/v1/clusterroles/${namespace}`;
    await until(async () => {
      await edit(role, { metadata: { labels: { size: "theirs" } } });
      return loopsIn(lines).some(({ loop }) => loop === "fight");
    });
    expect(loopsIn(lines).at(-1)).toMatchObject({ manager: "editor", paths: ["/metadata/labels/size"] });
  });

  test("that merely answers many edits is left alone", async ({ cluster, namespace, api, onTestFinished, expect }) => {
    const held = deferred();
    const { lines, edit, budget, records } = await operate(
      { cluster, namespace, api, onTestFinished },
      (rules, client) =>
        rules
          .When(a.PodDisruptionBudget)
          .IsCreatedOrUpdated()
          .Reconcile(async budget => {
            await held.promise;
            await setStatus(client, budget, { expectedPods: budget.spec.minAvailable });
          }),
    );
    // First a burst, whose echoes all come after it, and then one at a time.
    for (let n = 2; n <= 30; n++) await edit(budget, { spec: { minAvailable: n } });
    held.resolve();
    for (let n = 30; n < 60; n++) {
      await until(() => records().length >= 2 * n);
      await edit(budget, { spec: { minAvailable: n + 1 } });
    }
    expect(loopsIn(lines)).toEqual([]);
  });
});
