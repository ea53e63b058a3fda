// Guarantee 10, as a module meets it: a handler never sees the past.
import { once } from "node:events";
import { a, GenericKind, sleep } from "@keelson/client";
import { PermanentError } from "@keelson/controller";
import { storeRules } from "@keelson/store";
import { beforeAll, describe, inject } from "vitest";
import { defineKind, serviceAccount, test as base } from "../../../tools/test-support/src/index.js";
import { capability, define, run } from "./support.js";

let kind;
beforeAll(async () => void (kind = await defineKind(inject("cluster"))));

const isWatchOf = plural => request => request.watch && request.path.endsWith(`/${plural}`);

const test = base.extend({
  /** A module on the link, with Widgets as its parents. */
  async shop({ cluster, namespace, api, link, onTestFinished }, use) {
    const rules = capability({ namespaces: [namespace] });
    const widgets = `/apis/${kind.apiVersion}/namespaces/${namespace}/widgets`;
    const shop = {
      rules,
      widgets,
      core: `/api/v1/namespaces/${namespace}`,
      when: () => rules.When(GenericKind, kind).IsCreatedOrUpdated(),
      create: (name = "a") => api("POST", widgets, { apiVersion: kind.apiVersion, kind: "Widget", metadata: { name } }),
      patchStatus: ({ metadata }, status) =>
        shop.client.K8s(GenericKind, { kindOverride: kind }).PatchStatus({ metadata, status }),
      async start(options = {}, block = { leaderElection: false }) {
        const context = { cluster, namespace, onTestFinished };
        const started = await run(context, define(rules, block), {
          kubeconfig: link.kubeconfig,
          ...options,
          wait: false,
        });
        Object.assign(shop, started);
        await started.runtime.ready(AbortSignal.timeout(60_000));
        return started.runtime;
      },
      /** Resolves once every watch has caught up, and no run is waiting or under way. */
      async rest(expect) {
        const { controller } = shop.runtime.worker;
        await Promise.all(controller.watchers.map(watcher => watcher.fresh({ timeoutMs: 60_000 })));
        await expect.poll(() => controller.stats).toEqual({ depth: 0, running: 0 });
      },
    };
    await use(shop);
  },
});

describe.concurrent("a woken handler's views", () => {
  test.for([
    ["the view is wider", {}, true],
    ["the view is narrower", { labels: { source: "" } }, false],
  ])("hold the change that woke it, when %s", async ([, selection, labelled], { shop, namespace, api, expect }) => {
    const maps = shop.rules.View(a.ConfigMap, { ...selection, ...(!labelled && { namespace }) });
    const behind = [];
    let newest = 0;
    const toParents = map => ((newest = Math.max(newest, map.data.v)), { name: "a" });
    shop
      .when()
      .Owns(a.Secret)
      .Watches(a.ConfigMap, toParents, { namespace, ...(labelled && { labels: { source: "" } }) })
      .Reconcile(async (_, __, ___, { apply }) => {
        const { v } = maps.get("source", namespace).data;
        if (v < newest) behind.push(v);
        await apply(a.Secret, { metadata: { name: "copy" }, stringData: { v } });
      });
    await api("POST", `${shop.core}/configmaps`, {
      metadata: { name: "source", labels: { source: "" } },
      data: { v: "0" },
    });
    await shop.create();
    await shop.start();
    const copied = async () => atob((await api("GET", `${shop.core}/secrets/copy`)).data.v);
    for (let v = 1; v <= 30; v++) {
      await api("PATCH", `${shop.core}/configmaps/source`, { data: { v: String(v) } });
      await expect.poll(copied, { interval: 5 }).toBe(String(v));
    }
    expect(behind).toEqual([]);
  });

  test("hold it in another version of the kind too", async ({ shop, namespace, api, link, expect }) => {
    const [v1, v2] = ["v1", "v2"].map(version => ({ group: "autoscaling", version, kind: "HorizontalPodAutoscaler" }));
    const view = shop.rules.View(v1, { namespace });
    const seen = [];
    const look = ({ metadata }) => seen.push(view.get(metadata.name)?.spec.maxReplicas);
    shop.rules.When(GenericKind, v2).IsCreated().Reconcile(look).Finalize(look);
    await shop.start();
    link.delay(Infinity, { match: request => request.watch && request.path.includes("/autoscaling/v1/") });
    const spec = { maxReplicas: 3, scaleTargetRef: { apiVersion: "apps/v1", kind: "Deployment", name: "web" } };
    const scalers = `/apis/autoscaling/v2/namespaces/${namespace}/horizontalpodautoscalers`;
    await api("POST", scalers, { metadata: { name: "a" }, spec });
    await expect.poll(() => seen).toEqual([3]);
    await api("PATCH", `${scalers}/a`, { spec: { maxReplicas: 4 } });
    await api("DELETE", `${scalers}/a`);
    await expect.poll(() => seen.length).toBe(2);
    expect(seen).toEqual([3, 4]);
  });

  test("lack what the module has deleted, also if that had gone already or been made anew", async ({
    shop,
    namespace,
    api,
    link,
    expect,
  }) => {
    const maps = shop.rules.View(a.ConfigMap, { namespace });
    const names = ["gone", "anew"];
    for (const name of names) await api("POST", `${shop.core}/configmaps`, { metadata: { name } });
    await shop.start();
    link.delay(Infinity, { match: isWatchOf("configmaps") });
    for (const name of names) await api("DELETE", `${shop.core}/configmaps/${name}`);
    await api("POST", `${shop.core}/configmaps`, { metadata: { name: "anew" } });
    expect(maps.list()).toHaveLength(2);
    for (const name of names) await shop.client.K8s(a.ConfigMap, { namespace }).Delete(name);
    await expect.poll(() => maps.list()).toEqual([]);
  });

  test("hold what the module has written, scaled and deleted, while the watches are silent", async ({
    shop,
    namespace,
    link,
    expect,
  }) => {
    const maps = shop.rules.View(a.ConfigMap, { namespace, labels: { on: "" }, indexes: { v: map => map.data.v } });
    const sets = shop.rules.View(a.ReplicationController, { namespace });
    const seen = [];
    const look = () => seen.push([maps.byIndex("v", "1").length, maps.list().length, sets.get("a")?.spec.replicas]);
    shop.when().Reconcile(async () => {
      const step = steps.shift();
      look();
      await step?.(shop.client.K8s);
      return step && { requeueAfterMs: 0 };
    });
    const metadata = { name: "a", namespace, labels: { on: "" } };
    const template = { metadata: { labels: { on: "" } }, spec: { containers: [{ name: "a", image: "a" }] } };
    const steps = [
      K8s => K8s(a.ConfigMap).Apply({ metadata, data: { v: "1" } }),
      K8s => K8s(a.ConfigMap).Apply({ metadata: { ...metadata, labels: {} }, data: { v: "1" } }),
      K8s => K8s(a.ConfigMap).Apply({ metadata, data: { v: "2" } }),
      K8s => K8s(a.ConfigMap, { namespace }).Delete("a"),
      K8s => K8s(a.ReplicationController).Create({ metadata, spec: { replicas: 0, template } }),
      K8s => K8s(a.ReplicationController, { namespace }).Scale(2, "a"),
      K8s => K8s(a.ReplicationController, { namespace, labels: { on: "" } }).Delete(),
    ];
    await shop.start();
    link.delay(Infinity, { match: request => request.watch && !isWatchOf("widgets")(request) });
    await shop.create();
    await expect.poll(() => seen).toHaveLength(8);
    expect(seen.slice(0, 7).map(String)).toEqual(["0,0,", "1,1,", "0,0,", "0,1,", "0,0,", "0,0,0", "0,0,2"]);
    // Its deletion orphans its pods first, so it may linger.
    expect(sets.list().filter(({ metadata }) => !metadata.deletionTimestamp)).toEqual([]);
  });
});

describe.concurrent("while its watch lags, a handler does a thing once", () => {
  const ways = {
    "the context": (shop, widget, status, context) => context.status(status),
    "K8s()": (shop, widget, status) => shop.patchStatus(widget, status),
    "an annotation": (shop, { metadata: { name, namespace } }, status) =>
      shop.client
        .K8s(GenericKind, { kindOverride: kind, name, namespace })
        .Patch([{ op: "add", path: "/metadata/annotations", value: { phase: status.phase } }]),
  };
  test.for(Object.keys(ways))("if it notes that through %s", async (way, { shop, api, link, expect }) => {
    let [runs, done] = [0, 0];
    shop.when().Reconcile(async (widget, _, __, context) => {
      runs++;
      if ((widget.status ?? widget.metadata.annotations)?.phase !== "done") {
        if (done++ === 0) link.delay(Infinity, { match: isWatchOf("widgets") });
        // Another's change is on its way too, which is older than these writes.
        await api("PATCH", `${shop.widgets}/a`, { spec: { size: 2 } });
        for (const phase of ["working", "done"]) await ways[way](shop, widget, { phase }, context);
      }
      return runs < 5 && { requeueAfterMs: 10 };
    });
    await shop.start();
    await shop.create();
    await expect.poll(() => runs).toBe(5);
    link.heal();
    await shop.rest(expect);
    expect([runs > 5, done]).toEqual([true, 1]);
  });

  test("if that is deleting its object, which a finalizer holds", async ({ shop, namespace, api, link, expect }) => {
    const seen = [];
    shop.when().Reconcile(async ({ metadata }) => {
      link.delay(Infinity, { match: isWatchOf("widgets") });
      if (!metadata.deletionTimestamp)
        await shop.client.K8s(GenericKind, { kindOverride: kind, namespace }).Delete("a");
      return seen.push(Boolean(metadata.deletionTimestamp)) < 3 && { requeueAfterMs: 10 };
    });
    await shop.start();
    await api("POST", shop.widgets, {
      apiVersion: kind.apiVersion,
      kind: "Widget",
      metadata: { name: "a", finalizers: ["example.com/held"] },
    });
    await expect.poll(() => seen.length).toBe(3);
    expect(seen).toEqual([false, true, true]);
  });

  test("if that is removing the label that its namespace is selected by", async ({
    shop,
    namespace,
    api,
    link,
    expect,
  }) => {
    await api("PATCH", shop.core, { metadata: { labels: { todo: "" } } });
    let runs = 0;
    shop
      .when()
      .InNamespaceWithLabel("todo")
      .Reconcile(async () => {
        runs++;
        link.delay(Infinity, { match: isWatchOf("namespaces") });
        await shop.client.patch(a.Namespace, { name: namespace }, { metadata: { labels: { todo: null } } });
        return { requeueAfterMs: 0 };
      });
    const runtime = await shop.start();
    const ended = once(runtime.worker.controller, "handled");
    await shop.create();
    await ended;
    // A requeue's timer was set before this one.
    await sleep(1);
    await expect.poll(() => runtime.worker.controller.stats).toEqual({ depth: 0, running: 0 });
    expect(runs).toBe(1);
  });

  test("and still sees every spec, in order", async ({ shop, api, expect }) => {
    const seen = [];
    shop.when().Reconcile(async ({ spec, status }, _, __, context) => {
      if (!spec) for (const size of [1, 2, 3]) await api("PATCH", `${shop.widgets}/a`, { spec: { size } });
      await context.status({ runs: seen.push([spec?.size, status?.runs]) });
    });
    await shop.start();
    await shop.create();
    await expect
      .poll(() => seen)
      .toEqual([
        [undefined, undefined],
        [1, 1],
        [2, 2],
        [3, 3],
      ]);
  });
});

describe.concurrent("a run's writes", () => {
  test("are made again if a list passes over a child's whole life", async ({ shop, api, link, expect }) => {
    let runs = 0;
    shop
      .when()
      .Owns(a.Secret)
      .Reconcile(async (_, __, ___, { apply }) => {
        await apply(a.Secret, { metadata: { name: "child" } });
        runs++;
      });
    await shop.start();
    link.delay(Infinity, { match: isWatchOf("secrets") });
    await shop.create();
    await expect.poll(() => runs).toBe(1);
    await api("DELETE", `${shop.core}/secrets/child`);
    shop.runtime.watchers.find(({ name }) => name.includes("Secret")).relist();
    await expect.poll(async () => (await api("GET", `${shop.core}/secrets`)).items).toHaveLength(1);
  });

  test("are refused once it has timed out, and go on after it has succeeded", async ({
    shop,
    namespace,
    api,
    expect,
  }) => {
    const outcomes = {};
    const write = name =>
      shop.client
        .K8s(a.ConfigMap)
        .Apply({ metadata: { name, namespace } })
        .then(
          () => "written",
          error => error.name,
        )
        .then(outcome => (outcomes[name] ??= outcome));
    let finished;
    const stopped = new Promise(resolve => (finished = resolve));
    shop.when().Reconcile(
      async ({ metadata: { name } }, _, __, { signal }) => {
        if (name === "quick") return void stopped.then(() => write(name));
        await new Promise(resolve => signal.addEventListener("abort", () => resolve(write("listener"))));
        await write(name);
      },
      { timeoutMs: 50 },
    );
    const runtime = await shop.start();
    for (const name of ["quick", "slow"]) await shop.create(name);
    await expect.poll(() => outcomes.slow).toBe("TimeoutError");
    expect(outcomes.listener).toBe("TimeoutError");
    await runtime.stop();
    finished();
    await expect.poll(() => outcomes.quick).toBe("written");
    expect((await api("GET", `${shop.core}/configmaps`)).items.map(({ metadata }) => metadata.name)).toEqual(["quick"]);
  });

  test("are refused once the Lease is lost", async ({ shop, namespace, api, expect }) => {
    const outcomes = [];
    const lease = `/apis/coordination.k8s.io/v1/namespaces/${namespace}/leases/keelson-demo-watcher`;
    shop.when().Watch(async () => {
      await api("PATCH", lease, { spec: { holderIdentity: "rival", leaseDurationSeconds: 3600 } });
      await expect.poll(() => shop.runtime.worker.election.leading).toBe(false);
      const write = shop.client.K8s(a.ConfigMap).Apply({ metadata: { name: "late", namespace } });
      outcomes.push(await write.catch(error => error.name));
    });
    await shop.start({}, {});
    await shop.create();
    await expect.poll(() => outcomes).toEqual(["AbortError"]);
    expect((await api("GET", `${shop.core}/configmaps`)).items).toEqual([]);
  });

  test("do not wake it after it has failed for good, but do after it has succeeded", async ({ shop, expect }) => {
    const runs = { fails: 0, works: 0 };
    shop.when().Reconcile(async widget => {
      const { name } = widget.metadata;
      if (++runs[name] < 4) await shop.patchStatus(widget, { runs: runs[name] });
      if (name === "fails") throw new PermanentError("no");
    });
    await shop.start();
    for (const name of Object.keys(runs)) await shop.create(name);
    await expect.poll(() => runs.works).toBe(4);
    await shop.rest(expect);
    expect(runs).toEqual({ fails: 1, works: 4 });
  });

  test("hide no field's removal by another, when they change nothing", async ({
    shop,
    namespace,
    api,
    link,
    expect,
  }) => {
    const seen = [];
    shop.when().Reconcile(async ({ spec }) => {
      if (seen.push(spec) > 1) return;
      link.delay(Infinity, { match: isWatchOf("widgets") });
      await api("PATCH", `${shop.widgets}/a`, { spec: { bad: null } });
      await shop.client
        .K8s(GenericKind, { kindOverride: kind, name: "a", namespace })
        .Patch([{ op: "add", path: "/spec/size", value: 1 }]);
      link.heal();
      throw new PermanentError("bad");
    });
    await api("POST", shop.widgets, {
      apiVersion: kind.apiVersion,
      kind: "Widget",
      metadata: { name: "a" },
      spec: { bad: true, size: 1 },
    });
    await shop.start();
    await expect.poll(() => seen.length).toBeGreaterThan(0);
    await shop.rest(expect);
    await expect.poll(() => seen).toEqual([{ bad: true, size: 1 }, { size: 1 }]);
  });

  test("keep the digits of another writer's large integers, and of those that it copies", async ({
    shop,
    api,
    expect,
  }) => {
    shop.when().Reconcile(({ spec }, _, __, { status }) => status({ phase: "Ready", copied: spec.id }));
    const head = `"apiVersion":"${kind.apiVersion}","kind":"Widget","metadata":{"name":"a"}`;
    await api("POST", shop.widgets, `{${head},"spec":{"id":9223372036854775805}}`);
    await api("PATCH", `${shop.widgets}/a/status`, '{"status":{"theirs":9007199254740993}}');
    await shop.start();
    await expect
      .poll(() => shop.client.request({ method: "GET", path: `${shop.widgets}/a`, text: true }))
      .toContain(
        '"status":{"copied":9223372036854775805,"observedGeneration":1,"phase":"Ready","theirs":9007199254740993}',
      );
  });
});

test.concurrent(
  "a standby whose watch lags takes over only with the leader's last write",
  async ({ shop, cluster, namespace, link, onTestFinished, expect }) => {
    const done = [];
    let proceed;
    const allowed = new Promise(resolve => (proceed = resolve));
    const declare = (rules, replica) =>
      rules
        .When(GenericKind, kind)
        .IsCreatedOrUpdated()
        .Reconcile(async (widget, _, __, { status }) => {
          done.push(`${replica} ${widget.status?.done}`);
          await allowed;
          await status({ done: true });
        });
    const first = capability({ namespaces: [namespace] });
    declare(first, "leader");
    declare(shop.rules, "standby");
    const leader = await run({ cluster, namespace, onTestFinished }, define(first));
    await expect.poll(() => leader.runtime.worker.election.leading).toBe(true);
    await shop.start({}, {});
    await shop.create();
    const { controller, election } = shop.runtime.worker;
    await expect.poll(() => controller.watchers[0].cache.size).toBe(1);
    link.delay(Infinity, { match: isWatchOf("widgets") });
    await expect.poll(() => done).toHaveLength(1);
    proceed();
    await expect.poll(() => leader.runtime.worker.controller.stats).toEqual({ depth: 0, running: 0 });
    await leader.runtime.stop();
    await expect
      .poll(() => election.leading && shop.lines.some(({ msg }) => msg === "Scheduling processed"))
      .toBe(true);
    link.heal();
    await expect.poll(() => done).toEqual(["leader undefined", "standby true"]);
  },
);

describe.concurrent("readers of one kind", () => {
  test("share one watch, in their namespace alone, and each gets its own shape", async ({
    shop,
    namespace,
    api,
    link,
    expect,
  }) => {
    const { View } = shop.rules;
    const [all, web, bare] = [{}, { labels: { tier: "web" } }, { metadataOnly: true }].map(options =>
      View(a.ConfigMap, { namespace, ...options }),
    );
    const related = [];
    shop.rules
      .When(a.ConfigMap)
      .IsCreated()
      .Watch(() => {});
    shop
      .when()
      .Watches(a.ConfigMap, map => void related.push(map), { namespace, metadataOnly: true })
      .Reconcile(() => {});
    await shop.start();
    const map = await api("POST", `${shop.core}/configmaps`, { metadata: { name: "a" }, data: { v: "1" } });
    const metadataAlone = { ...map, data: undefined };
    await expect.poll(() => related).toEqual([metadataAlone]);
    expect([all.list(), web.list(), bare.list()]).toEqual([[map], [], [metadataAlone]]);
    const lists = link.requests.filter(({ path, watch }) => path.endsWith("/configmaps") && !watch);
    expect(lists.map(({ path }) => path)).toEqual([`${shop.core}/configmaps`]);

    link.delay(Infinity, { match: isWatchOf("configmaps") });
    await api("PATCH", `${shop.core}/configmaps/a`, { metadata: { labels: { tier: "web" } } });
    link.clearRequests();
    await web.fresh({ name: "a", timeoutMs: 60_000 });
    expect(web.get("a").data).toEqual({ v: "1" });
    await api("DELETE", `${shop.core}/configmaps/a`);
    await bare.fresh({ name: "a", namespace, timeoutMs: 60_000 });
    expect([all.get("a"), web.list()]).toEqual([undefined, []]);
    const reads = link.requests.filter(({ path, watch }) => path.endsWith("/configmaps") && !watch);
    expect(reads.map(({ query }) => query.get("fieldSelector"))).toEqual(["metadata.name=a", "metadata.name=a"]);
  });

  test("keep no content of strangers, and hear of a child that K8s() wrote", async ({
    shop,
    namespace,
    api,
    expect,
  }) => {
    let runs = 0;
    shop
      .when()
      .Owns(a.Secret)
      .Reconcile(() => runs++);
    await api("POST", `${shop.core}/secrets`, {
      metadata: { name: "stranger", annotations: { a: "b" } },
      stringData: { v: "1" },
    });
    const { apiVersion, metadata } = await shop.create();
    const runtime = await shop.start();
    await expect.poll(() => runs).toBe(1);
    const ownerReferences = [{ apiVersion, kind: "Widget", name: "a", uid: metadata.uid, controller: true }];
    await shop.client
      .K8s(a.Secret)
      .Apply({ metadata: { name: "child", namespace, ownerReferences }, stringData: { v: "1" } });
    await expect.poll(() => runs).toBe(2);
    const { cache } = runtime.worker.controller.watchers.find(({ name }) => name.startsWith("Secret"));
    expect(cache.list().map(secret => [secret.data, secret.metadata.annotations])).toEqual([
      [undefined, undefined],
      [{ v: btoa("1") }, undefined],
    ]);
  });

  test.for(["watcher", "admission"])(
    "are unready in the %s role while they may list but not watch",
    async (role, { shop, cluster, namespace, api, onTestFinished, expect }) => {
      // An administrator's module installs the store's CRD.
      await run({ cluster, namespace, onTestFinished }, define([]));
      const rules = verbs => [...storeRules, { apiGroups: ["policy"], resources: ["poddisruptionbudgets"], verbs }];
      const { kubeconfig } = await serviceAccount(cluster, namespace, "module", { rules: rules(["list"]) });
      if (role === "admission") shop.rules.View(a.PodDisruptionBudget, { namespace });
      else
        shop.rules
          .When(a.PodDisruptionBudget)
          .IsCreated()
          .Watch(() => {});
      const definition = define(shop.rules, { leaderElection: false });
      const { runtime } = await run({ cluster, namespace, onTestFinished }, definition, {
        kubeconfig,
        role,
        wait: false,
      });
      await expect
        .poll(() => runtime.waitingFor().join())
        .toContain(`permission to watch poddisruptionbudgets.policy in ${namespace}`);
      await api("PATCH", `/apis/rbac.authorization.k8s.io/v1/namespaces/${namespace}/roles/module`, {
        rules: rules(["list", "watch"]),
      });
      await runtime.ready(AbortSignal.timeout(60_000));
    },
  );

  test.for(["watcher", "admission"])(
    "and in the %s role while that goes for the store",
    async (role, { cluster, namespace, onTestFinished, expect }) => {
      const context = { cluster, namespace, onTestFinished };
      await run(context, define([]));
      const rules = storeRules.map(rule => ({ ...rule, verbs: rule.verbs.filter(verb => verb !== "watch") }));
      const { kubeconfig } = await serviceAccount(cluster, namespace, "module", { rules });
      const { runtime, lines } = await run(context, define(capability()), { kubeconfig, role, wait: false });
      await expect.poll(() => lines.map(({ msg }) => msg)).toContain("Controller startup complete");
      await expect.poll(() => runtime.waitingFor().join()).toContain("permission to watch storebuckets.keelson.dev");
    },
  );
});
