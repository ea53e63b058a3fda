import { describe } from "vitest";
import { a, GenericKind } from "@keelson/client";
import { storeRules } from "@keelson/store";
import { serviceAccount, test, uniqueName } from "../../../tools/test-support/src/index.js";
import { capability, define, run } from "./support.js";

const maps = namespace => `/api/v1/namespaces/${namespace}/configmaps`;
const metric = async (runtime, sample) =>
  Number(
    (await runtime.metrics.text())
      .split("\n")
      .find(line => line.startsWith(sample))
      ?.split(" ")
      .at(-1),
  );

describe.concurrent("a running module", () => {
  test("watches by event and filter, through one watch, and says why it skips", async ({
    cluster,
    namespace,
    api,
    link,
    onTestFinished,
    expect,
  }) => {
    // Watch calls have one order, and reconciles have their own.
    const [seen, reconciled] = [[], []];
    const note =
      (what, list = seen) =>
      (map, phase) =>
        void list.push(`${what} ${phase} ${map.kind} ${map.metadata.name}`);
    const rules = capability({ namespaces: [namespace] });
    rules.When(a.ConfigMap).IsCreated().WithNameRegex(/^a/).Alias("only-a").Watch(note("created"));
    rules.When(a.ConfigMap).IsUpdated().WithAnnotation("x").Watch(note("updated"));
    rules.When(a.ConfigMap).IsCreated().WithLabel("x").Watch(note("labelled"));
    rules.When(a.ConfigMap).IsDeleted().WithName("b").Reconcile(note("deleted", reconciled));
    await api("POST", maps(namespace), { metadata: { name: "a" } });
    const { lines, runtime } = await run({ cluster, namespace, onTestFinished }, define(rules), {
      kubeconfig: link.kubeconfig,
    });
    await expect.poll(() => seen).toHaveLength(1);

    const b = await api("POST", maps(namespace), { metadata: { name: "b", annotations: { x: "" } } });
    await api("PATCH", `${maps(namespace)}/b`, { metadata: { labels: { x: "" } } });
    await api("DELETE", `${maps(namespace)}/b`);
    await expect
      .poll(() => ({ seen, reconciled }))
      .toEqual({
        seen: ["created ADDED ConfigMap a", "updated MODIFIED ConfigMap b", "labelled ADDED ConfigMap b"],
        reconciled: ["deleted DELETED ConfigMap b"],
      });
    expect(lines).toContainEqual(
      expect.objectContaining({ uid: b.metadata.uid, binding: "only-a", reason: 'name "b" does not match /^a/' }),
    );
    const lists = link.requests.filter(({ path, watch }) => path.endsWith("/configmaps") && !watch);
    expect(new Set(lists.map(({ path }) => path))).toEqual(new Set([maps(namespace)]));
    expect(runtime.worker.controller.watchers).toHaveLength(1);
  });

  test("retries a failed reconcile, and counts it", async ({ cluster, namespace, api, onTestFinished, expect }) => {
    let calls = 0;
    const rules = capability({ namespaces: [namespace] });
    rules
      .When(a.ConfigMap)
      .IsCreated()
      .Alias("flaky")
      .Reconcile(() => {
        if (++calls < 3) throw new Error("not yet");
      });
    const { runtime } = await run({ cluster, namespace, onTestFinished }, define(rules));
    await api("POST", maps(namespace), { metadata: { name: "a" } });

    const labels = 'binding="flaky",action="reconcile"';
    await expect.poll(() => metric(runtime, `keelson_handler_total{${labels},outcome="succeeded"}`)).toBe(1);
    expect(await metric(runtime, `keelson_queue_retries_total{${labels}}`)).toBe(2);
    expect(await metric(runtime, `keelson_handler_duration_seconds_count{${labels}}`)).toBe(3);
    expect(await metric(runtime, `keelson_queue_wait_seconds_count{${labels}}`)).toBe(3);
    expect(await metric(runtime, "keelson_queue_depth")).toBe(0);
    expect(await metric(runtime, "keelson_leader")).toBe(1);
  });

  test("reports a watch that is behind, stays ready, and catches up", async ({
    cluster,
    namespace,
    link,
    onTestFinished,
    expect,
  }) => {
    const rules = capability({ namespaces: [namespace] });
    rules
      .When(a.ConfigMap)
      .IsCreated()
      .Watch(() => {});
    // Kinds of two groups, whose watches have one name.
    for (const kind of [a.CoreEvent, a.Event])
      rules
        .When(kind)
        .IsCreated()
        .Watch(() => {});
    const { runtime } = await run({ cluster, namespace, onTestFinished }, define(rules), {
      kubeconfig: link.kubeconfig,
    });
    const of = (name, kind = "ConfigMap") => metric(runtime, `keelson_watch_${name}{watch="${kind} in ${namespace}"}`);

    link.cut({ newConnections: true });
    await expect.poll(() => of("staleness_seconds")).toBeGreaterThan(0);
    await expect.poll(() => of("restarts_total")).toBeGreaterThan(0);
    const behindSince = () =>
      runtime.watchers.filter(({ name }) => name.startsWith("Event")).map(({ state }) => state.behindSince);
    await expect.poll(behindSince).toEqual([expect.any(Number), expect.any(Number)]);
    expect(await of("staleness_seconds", "Event")).toBeLessThanOrEqual(
      (Date.now() - Math.min(...behindSince())) / 1000,
    );
    expect(runtime.waitingFor()).toEqual([]);
    link.heal();
    await expect.poll(() => of("staleness_seconds")).toBe(0);
    expect(await metric(runtime, 'pepr_resync_failure_count{count="1"}')).toBeGreaterThan(0);
  });

  test("resumes from the store, and starts over without the option", async ({
    cluster,
    namespace,
    api,
    onTestFinished,
    expect,
  }) => {
    const start = async () => {
      const seen = { resumed: [], plain: [] };
      const rules = capability({ namespaces: [namespace] });
      const note = list => (map, phase) => void list.push(`${phase} ${map.metadata.name}`);
      rules.When(a.ConfigMap).IsCreatedOrUpdated().Watch(note(seen.resumed), { resume: true });
      rules.When(a.ConfigMap).IsDeleted().WithAnnotation("x").Reconcile(note(seen.resumed), { resume: true });
      rules.When(a.ConfigMap).IsCreated().Watch(note(seen.plain));
      return { seen, ...(await run({ cluster, namespace, onTestFinished }, define(rules))) };
    };
    for (const name of ["changed", "gone", "same"]) {
      await api("POST", maps(namespace), { metadata: { name, annotations: { x: "" } } });
    }
    const first = await start();
    await expect.poll(() => first.seen.resumed).toHaveLength(3);
    await first.runtime.stop();

    await api("PATCH", `${maps(namespace)}/changed`, { data: { a: "1" } });
    await api("DELETE", `${maps(namespace)}/gone`);
    const { seen } = await start();
    await expect.poll(() => seen.plain).toEqual(["ADDED changed", "ADDED same"]);
    await api("POST", maps(namespace), { metadata: { name: "marker" } });
    await expect.poll(() => seen.resumed.toSorted()).toEqual(["ADDED marker", "DELETED gone", "MODIFIED changed"]);
  });

  test("runs handlers on one replica, whose standby takes over with its store", async ({
    cluster,
    namespace,
    api,
    link,
    onTestFinished,
    expect,
  }) => {
    const seen = [];
    const start = (replica, options) => {
      const rules = capability({ namespaces: [namespace] });
      rules
        .When(a.ConfigMap)
        .IsCreated()
        .Reconcile(() => {
          seen.push(`${replica} after ${rules.Store.getItem("last")}`);
          rules.Store.setItem("last", replica);
        });
      return run({ cluster, namespace, onTestFinished }, define(rules), options);
    };
    const leader = await start("one");
    await expect.poll(() => leader.runtime.worker.election.leading).toBe(true);
    const standby = await start("two", { kubeconfig: link.kubeconfig });
    link.delay(30_000, { match: ({ path, watch }) => watch && path.endsWith("storebuckets") });

    await api("POST", maps(namespace), { metadata: { name: "a" } });
    await expect.poll(() => seen).toEqual(["one after null"]);
    expect(await metric(standby.runtime, "keelson_leader")).toBe(0);
    await leader.runtime.stop();
    await expect.poll(() => seen).toEqual(["one after null", "two after one"]);
  });

  test("is not ready, and runs no handler, until a view has its permission", async ({
    cluster,
    namespace,
    api,
    onTestFinished,
    expect,
  }) => {
    await run({ cluster, namespace, onTestFinished }, define([]));
    const read = { apiGroups: [""], resources: ["configmaps"], verbs: ["list", "watch"] };
    const { kubeconfig } = await serviceAccount(cluster, namespace, "module", { rules: [...storeRules, read] });
    await api("POST", `/api/v1/namespaces/${namespace}/secrets`, { metadata: { name: "key" } });
    await api("POST", maps(namespace), { metadata: { name: "a" } });

    const seen = [];
    const rules = capability({ namespaces: [namespace] });
    const secrets = rules.View(a.Secret, { namespace });
    rules
      .When(a.ConfigMap)
      .IsCreated()
      .Watch(() => void seen.push(secrets.get("key").metadata.name));
    const definition = define(rules, { leaderElection: false });
    const { runtime, lines } = await run({ cluster, namespace, onTestFinished }, definition, {
      kubeconfig,
      wait: false,
    });
    await expect
      .poll(() => runtime.waitingFor())
      .toEqual([expect.stringMatching(/view of Secret.*cannot list resource "secrets"/)]);
    expect(() => secrets.list()).toThrow("has not loaded");

    const role = `/apis/rbac.authorization.k8s.io/v1/namespaces/${namespace}/roles/module`;
    await api("PATCH", role, [{ op: "add", path: "/rules/-", value: { ...read, resources: ["secrets"] } }]);
    await expect.poll(() => seen).toEqual(["key"]);
    expect(lines.filter(({ binding, err }) => binding && err)).toEqual([]);
  });

  test("names a missing permission for Leases", async ({ cluster, namespace, onTestFinished, expect }) => {
    await run({ cluster, namespace, onTestFinished }, define([]));
    const { kubeconfig } = await serviceAccount(cluster, namespace, "module", { rules: storeRules });
    const rules = capability();
    rules.OnSchedule({ name: "job", every: 1, unit: "hour", run() {} });
    const { runtime } = await run({ cluster, namespace, onTestFinished }, define(rules), { kubeconfig, wait: false });
    await expect.poll(() => runtime.waitingFor()).toEqual([expect.stringMatching(/permission to .* leases/)]);
  });

  test("has a view whose fresh() sees a write that its watch has not", async ({
    cluster,
    namespace,
    api,
    link,
    onTestFinished,
    expect,
  }) => {
    const rules = capability();
    const view = rules.View(a.ConfigMap, { namespace, labels: { x: "" }, indexes: { team: map => map.data?.team } });
    await run({ cluster, namespace, onTestFinished }, define(rules), {
      kubeconfig: link.kubeconfig,
      role: "admission",
    });
    link.delay(200, { match: ({ watch }) => watch });
    await api("POST", maps(namespace), { metadata: { name: "other" }, data: { team: "red" } });
    await api("POST", maps(namespace), { metadata: { name: "a", labels: { x: "1" } }, data: { team: "red" } });
    await view.fresh({ timeoutMs: 60_000 });
    expect(view.byIndex("team", "red").map(map => map.metadata.name)).toEqual(["a"]);

    link.cut({ newConnections: true });
    await expect(view.fresh({ timeoutMs: 100 })).rejects.toThrow("ConfigMap");
  });

  test("a view of all namespaces logs once that a name alone finds nothing", async ({
    cluster,
    namespace,
    onTestFinished,
    expect,
  }) => {
    const rules = capability();
    const [quotas, nodes] = [rules.View(a.ResourceQuota), rules.View(a.Node)];
    const { lines } = await run({ cluster, namespace, onTestFinished }, define(rules), { role: "admission" });
    const complaints = () => lines.filter(({ msg }) => msg?.includes("a name alone"));
    expect([nodes.get("none"), quotas.get("none", namespace), ...complaints()]).toEqual([undefined, undefined]);
    expect([quotas.get("none"), quotas.get("none")]).toEqual([undefined, undefined]);
    expect(complaints()).toMatchObject([{ level: 50, msg: expect.stringContaining("ResourceQuota") }]);
  });

  test("establishes its CRDs, then finalizes their objects", async ({
    cluster,
    namespace,
    api,
    onTestFinished,
    expect,
  }) => {
    const group = `${uniqueName("test")}.example.com`;
    const schema = { openAPIV3Schema: { type: "object" } };
    const versions = [{ name: "v1", served: true, storage: true, schema }];
    const spec = { group, scope: "Namespaced", names: { kind: "Proxy", plural: "proxies" }, versions };
    const rules = capability({ namespaces: [namespace], crds: [{ metadata: { name: `proxies.${group}` }, spec }] });
    const seen = [];
    rules
      .When(GenericKind, { group, version: "v1", kind: "Proxy" })
      .IsCreated()
      .Reconcile(proxy => void seen.push(proxy.metadata.finalizers))
      .Finalize(proxy => void seen.push(`finalized ${proxy.metadata.name}`));
    await run({ cluster, namespace, onTestFinished }, define(rules));

    const proxies = `/apis/${group}/v1/namespaces/${namespace}/proxies`;
    await api("POST", proxies, { apiVersion: `${group}/v1`, kind: "Proxy", metadata: { name: "a" } });
    await expect.poll(() => seen).toEqual([["keelson.dev/demo.rules"]]);
    await api("DELETE", `${proxies}/a`);
    await expect.poll(async () => (await api("GET", proxies)).items).toEqual([]);
    expect(seen.at(-1)).toBe("finalized a");
  });

  test("runs a schedule, and keeps its completion in the cluster", async ({
    cluster,
    namespace,
    onTestFinished,
    expect,
  }) => {
    const rules = capability();
    let runs = 0;
    rules.OnSchedule({ name: "job", every: 10, unit: "seconds", completions: 1, run: () => void runs++ });
    const { runtime } = await run({ cluster, namespace, onTestFinished }, define(rules));
    await expect.poll(() => metric(runtime, 'keelson_schedule_runs_total{schedule="job",outcome="succeeded"}')).toBe(1);
    expect(await metric(runtime, 'keelson_schedule_runs_total{schedule="job",outcome="failed"}')).toBe(0);
    expect(runs).toBe(1);
    expect(JSON.parse(rules.ScheduleStore.getItem("job"))).toMatchObject({ name: "job", completions: 0 });
  });

  test("keeps a watched Secret's values out of a handler's lines and errors", async ({
    cluster,
    namespace,
    api,
    onTestFinished,
    expect,
  }) => {
    const rules = capability({ namespaces: [namespace] });
    rules
      .When(a.Secret)
      .IsCreated()
      .Reconcile((secret, _phase, log) => {
        const bytes = Buffer.from(secret.data.password, "base64");
        log.info({ secret, pin: Number(atob(secret.data.pin)), bytes, count: 250 }, "seen");
        const password = atob(secret.data.password);
        throw Object.assign(new Error(`cannot use ${password}`), { password, status: 403 });
      });
    const { lines } = await run({ cluster, namespace, onTestFinished }, define(rules));
    const password = "correct horse battery";
    await api("POST", `/api/v1/namespaces/${namespace}/secrets`, {
      metadata: { name: "db" },
      stringData: { password, pin: "7391846", shard: "25" },
    });
    await expect.poll(() => JSON.stringify(lines)).toContain("cannot use [redacted]");
    expect(JSON.stringify(lines)).not.toContain("horse");
    expect(JSON.stringify(lines)).not.toContain(btoa(password));
    expect
      .soft(lines.find(({ msg }) => msg === "seen"))
      .toMatchObject({ pin: "[redacted]", bytes: "[redacted]", count: 250 });
    await expect.poll(() => lines.find(({ msg }) => msg === "Run")?.error).toBe("Error 403");
  });

  test("keeps a Secret's values out of what an index or toParents throws", async ({
    cluster,
    namespace,
    api,
    onTestFinished,
    expect,
  }) => {
    const rules = capability({ namespaces: [namespace] });
    const parse = secret => JSON.parse(atob(secret.data.settings));
    rules.View(a.Secret, { namespace, indexes: { owner: parse } });
    rules
      .When(a.ConfigMap)
      .IsCreated()
      .Watches(a.Secret, parse, { namespace })
      .Reconcile(() => {});
    const { lines } = await run({ cluster, namespace, onTestFinished }, define(rules));
    await expect.poll(() => lines.map(({ msg }) => msg)).toContain("Scheduling processed");
    const errors = () => lines.filter(({ err }) => err?.type === "SyntaxError");
    await api("POST", `/api/v1/namespaces/${namespace}/secrets`, {
      metadata: { name: "db" },
      stringData: { settings: "correct horse" },
    });
    await expect.poll(() => new Set(errors().map(({ msg }) => msg)).size).toBe(2);
    expect(JSON.stringify(lines)).not.toContain("horse");
  });
});
