import { once } from "node:events";
import { describe } from "vitest";
import { a, GenericKind } from "@keelson/client";
import { storeRules } from "@keelson/store";
import { defineKind, serviceAccount, spawnModule, test, uniqueName } from "../../../tools/test-support/src/index.js";
import { capability, define, run } from "./support.js";

const maps = namespace => `/api/v1/namespaces/${namespace}/configmaps`;
const messages = lines => lines.map(({ msg }) => msg);

describe.concurrent("an operator", () => {
  test("that is killed resumes with what it missed, under a namespaced Role", async ({
    cluster,
    namespace,
    api,
    onTestFinished,
    expect,
  }) => {
    // An administrator's module installs the store's CRD.
    await run({ cluster, namespace, onTestFinished }, define([]));
    const rules = [...storeRules, { apiGroups: [""], resources: ["configmaps"], verbs: ["list", "watch"] }];
    const { kubeconfig } = await serviceAccount(cluster, namespace, "module", { rules });
    const start = async () => {
      const module = await spawnModule(
        { cluster, onTestFinished },
        `import { a } from "@keelson/client";
        import { Capability, Log, Module } from "@keelson/module";
        const rules = new Capability({ name: "rules", namespaces: [process.env.KEELSON_NAMESPACE] });
        const handler = ({ metadata: { name } }, phase) => {
          Log.info({ call: phase + " " + name });
          if (name === "stuck") return new Promise(() => {});
        };
        rules.When(a.ConfigMap).IsCreatedOrUpdated().Reconcile(handler, { resume: true });
        rules.When(a.ConfigMap).IsDeleted().Reconcile(handler, { resume: true });
        new Module({ keelson: { uuid: "demo", onError: "reject", leaderElection: false } }, [rules]);`,
        { KUBECONFIG: kubeconfig, KEELSON_NAMESPACE: namespace, PEPR_WATCH_MODE: "true" },
      );
      return { module, calls: () => module.lines.flatMap(({ call }) => call ?? []) };
    };
    const created = [];
    for (const name of ["changed", "gone", "reborn", "same", "stuck"]) {
      created.push(await api("POST", maps(namespace), { metadata: { name } }));
    }
    const first = await start();
    const timesSaved = async () => {
      const { items } = await api("GET", `/apis/keelson.dev/v1/namespaces/${namespace}/storebuckets`);
      const saved = items.map(bucket => atob(bucket.data)).join();
      return created.map(({ metadata }) => saved.split(`\\"${metadata.resourceVersion}\\"`).length - 1);
    };
    await expect.poll(timesSaved, { interval: 200 }).toEqual([2, 2, 2, 2, 1]);
    first.module.kill("SIGKILL");
    await first.module.exited;

    await api("PATCH", `${maps(namespace)}/changed`, { data: { a: "1" } });
    for (const name of ["gone", "reborn"]) await api("DELETE", `${maps(namespace)}/${name}`);
    await api("POST", maps(namespace), { metadata: { name: "reborn" } });
    const { calls } = await start();
    await expect
      .poll(() => calls().toSorted())
      .toEqual(["ADDED reborn", "ADDED stuck", "DELETED gone", "DELETED reborn", "MODIFIED changed"]);
    expect(calls().filter(call => call.endsWith("reborn"))).toEqual(["DELETED reborn", "ADDED reborn"]);
  });

  test("keeps the lead through a frozen link, and sends nothing down the dead connections", async ({
    cluster,
    namespace,
    api,
    link,
    onTestFinished,
    expect,
  }) => {
    const seen = [];
    const rules = capability({ namespaces: [namespace] });
    const note = what => map => void seen.push(`${what} ${map.metadata.name}`);
    const created = () => rules.When(a.ConfigMap).IsCreated();
    created().Watch(note("resumed"), { resume: true });
    created()
      .Reconcile(note("protected"))
      .Finalize(() => {});
    const { lines } = await run({ cluster, namespace, onTestFinished }, define(rules), { kubeconfig: link.kubeconfig });
    await api("POST", maps(namespace), { metadata: { name: "before" } });
    await expect.poll(() => seen).toHaveLength(2);

    link.freeze();
    await api("POST", maps(namespace), { metadata: { name: "missed" } });
    await expect.poll(() => seen.slice(2).toSorted()).toEqual(["protected missed", "resumed missed"]);
    expect(messages(lines).filter(msg => /^(Leading|Pausing)/.test(msg))).toEqual(["Leading"]);
    const timeouts = lines.filter(({ err, lease }) => !lease && /timed out/.test(err?.message));
    expect(timeouts).toEqual([]);
  });

  test("pauses when it cannot renew, and then goes on, replaying nothing", async ({
    cluster,
    namespace,
    api,
    link,
    onTestFinished,
    expect,
  }) => {
    const seen = [];
    let finish;
    const rules = capability({ namespaces: [namespace] });
    rules
      .When(a.ConfigMap)
      .IsCreated()
      .Reconcile(async ({ metadata: { name } }, _phase, _log, context) => {
        const first = !seen.includes(name);
        seen.push(name);
        if (name === "heedless") await new Promise(resolve => (finish = resolve));
        if (name === "aborted" && first) await once(context.signal, "abort");
      });
    const { lines } = await run({ cluster, namespace, onTestFinished }, define(rules), { kubeconfig: link.kubeconfig });
    for (const name of ["done", "heedless", "aborted"]) await api("POST", maps(namespace), { metadata: { name } });
    await expect.poll(() => seen).toHaveLength(3);

    link.respondWith(503, { match: ({ path }) => path.includes("/leases") });
    await expect.poll(() => messages(lines).join()).toContain("Pausing");
    finish();
    await api("POST", maps(namespace), { metadata: { name: "meanwhile" } });
    link.heal();
    await expect.poll(() => seen).toContain("meanwhile");
    await api("POST", maps(namespace), { metadata: { name: "marker" } });
    await expect.poll(() => seen).toContain("marker");
    expect(seen.slice(3).toSorted()).toEqual(["aborted", "marker", "meanwhile"]);
  });

  test("that has lost the Lease to another collects no more work", async ({
    cluster,
    namespace,
    api,
    onTestFinished,
    expect,
  }) => {
    const rules = capability({ namespaces: [namespace] });
    rules
      .When(a.ConfigMap)
      .IsCreated()
      .Reconcile(() => {});
    const definition = define(rules);
    const { runtime } = await run({ cluster, namespace, onTestFinished }, definition);
    const { election, controller } = runtime.worker;
    await expect.poll(() => election.leading).toBe(true);
    const lease = `/apis/coordination.k8s.io/v1/namespaces/${namespace}/leases/${definition.names.lease}`;
    await api("PATCH", lease, { spec: { holderIdentity: "other", leaseDurationSeconds: 3600 } });
    await expect.poll(() => election.leading).toBe(false);

    await api("POST", maps(namespace), { metadata: { name: "a" } });
    await expect.poll(() => controller.watchers[0].cache.size).toBe(1);
    expect(controller.stats).toEqual({ depth: 0, running: 0 });
  });

  test("that stops hands over without waiting for a call that its successor repeats", async ({
    cluster,
    namespace,
    api,
    onTestFinished,
    expect,
  }) => {
    const seen = [];
    const start = replica => {
      const rules = capability({ namespaces: [namespace] });
      rules
        .When(a.ConfigMap)
        .IsCreated()
        .Reconcile(async (_map, _phase, _log, { signal }) => {
          seen.push(`${replica} began`);
          if (replica === "one") await once(signal, "abort");
          seen.push(`${replica} ended ${signal.reason?.message ?? "well"}`);
        });
      return run({ cluster, namespace, onTestFinished }, define(rules));
    };
    const leader = await start("one");
    await api("POST", maps(namespace), { metadata: { name: "a" } });
    await expect.poll(() => seen).toHaveLength(1);
    await start("two");
    await leader.runtime.stop();
    await expect
      .poll(() => seen)
      .toEqual(["one began", "one ended the work is being handed over", "two began", "two ended well"]);
  });

  test("puts a deleted child back, also after its CRD was deleted and came back", async ({
    cluster,
    namespace,
    api,
    onTestFinished,
    expect,
  }) => {
    const group = `${uniqueName("test")}.example.com`;
    const seen = [];
    const rules = capability({ namespaces: [namespace] });
    rules
      .When(GenericKind, { group, version: "v1", kind: "Widget" })
      .IsCreatedOrUpdated()
      .Owns(a.ConfigMap)
      .Reconcile(async ({ metadata: { name } }, _phase, _log, context) => {
        await context.apply(a.ConfigMap, { metadata: { name } });
      })
      .Finalize(({ metadata }) => void seen.push(`finalized ${metadata.name}`));
    const child = name =>
      api("GET", `${maps(namespace)}/${name}`).then(
        ({ metadata }) => metadata.uid,
        () => undefined,
      );
    const create = async name => {
      const widget = { apiVersion: `${group}/v1`, kind: "Widget", metadata: { name } };
      await api("POST", `/apis/${group}/v1/namespaces/${namespace}/widgets`, widget);
      await expect.poll(() => child(name)).toBeDefined();
      await api("DELETE", `${maps(namespace)}/${name}`);
      await expect.poll(() => child(name)).toBeDefined();
    };
    await defineKind(cluster, { group });
    await run({ cluster, namespace, onTestFinished }, define(rules));
    await create("first");

    const crd = `/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.${group}`;
    await api("DELETE", crd);
    await expect.poll(() => api("GET", crd).catch(({ status }) => status), { interval: 200 }).toBe(404);
    expect(seen).toEqual(["finalized first"]);
    await defineKind(cluster, { group });
    await create("second");
  });
});
