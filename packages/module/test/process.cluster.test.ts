import { describe } from "vitest";
import { spawnModule, test } from "../../../tools/test-support/src/index.js";
import { request } from "./support.js";

const review = metadata => ({ apiVersion: "admission.k8s.io/v1", kind: "AdmissionReview", request: request(metadata) });

const source = (body, construct = "new Module(manifest, [rules]);") => `
  import { a } from "@keelson/client";
  import { Capability, K8s, Log, Module } from "@keelson/module";
  const namespace = process.env.KEELSON_NAMESPACE;
  const manifest = { keelson: { uuid: "demo", onError: "reject" } };
  const rules = new Capability({ name: "rules", namespaces: [namespace] });
  const { When, Store } = rules;
  ${body}
  ${construct}`;

const both = source(`
  When(a.Pod).IsCreated().Alias("no-pods").Validate(pod => pod.Deny("no pods"));
  When(a.ConfigMap).IsCreated().Watch(map => Log.info("saw " + map.metadata.name));
  Store.onReady(() => Log.info("store ready"));`);

describe.concurrent("a module as a plain Node process", () => {
  test("is an admission server by default, with health, readiness and metrics", async ({
    cluster,
    namespace,
    link,
    onTestFinished,
    expect,
  }) => {
    link.cut({ newConnections: true });
    const env = { KEELSON_NAMESPACE: namespace, KUBECONFIG: link.kubeconfig };
    const module = await spawnModule({ cluster, onTestFinished }, both, env);
    const validate = path => module.fetch(`/validate/${path}`, review({ namespace }));
    expect(await module.fetch("/healthz")).toEqual({ status: 200, text: "OK" });
    expect(await module.fetch("/readyz")).toEqual({ status: 503, text: expect.stringContaining("keelson-demo-store") });
    expect((await validate("path")).status).toBe(503);

    link.heal();
    await module.ready();
    link.cut({ newConnections: true });
    expect(JSON.parse((await validate("path")).text).response.status.message).toBe("[no-pods] no pods");
    expect((await validate("wrong")).status).toBe(401);
    expect((await module.fetch("/readyz")).status).toBe(200);

    const { text } = await module.fetch("/metrics");
    expect(text).toContain('keelson_admission_handler_total{binding="no-pods",phase="validate",outcome="denied"} 1\n');
    expect(text).toContain('keelson_admission_handler_duration_seconds_count{binding="no-pods",phase="validate"} 1\n');
    expect(text).toContain("pepr_alerts 1\n");
    expect(text).toContain("pepr_validate_count 1\n");
    expect(link.requests.filter(({ path }) => /configmaps|leases|webhook/.test(path))).toEqual([]);
    expect(module.lines.filter(({ level }) => !(level >= 30))).toEqual([]);
  });

  test("as a watcher starts in Pepr's order and answers no review", async ({
    cluster,
    namespace,
    api,
    onTestFinished,
    expect,
  }) => {
    await api("POST", `/api/v1/namespaces/${namespace}/configmaps`, { metadata: { name: "a" } });
    const env = {
      KEELSON_NAMESPACE: namespace,
      PEPR_WATCH_MODE: "false",
      KEELSON_WATCH_MODE: "true",
      LOG_LEVEL: "debug",
    };
    const module = await spawnModule({ cluster, onTestFinished }, both, env);
    await module.logged("saw a");
    await module.logged("Scheduling processed");
    const order = ["store ready", "Controller startup complete", "saw a"];
    expect(module.lines.map(({ msg }) => msg).filter(msg => order.includes(msg))).toEqual(order);
    expect((await module.fetch("/validate/path", review({ namespace }))).status).toBe(404);
  });

  test("takes modes and ignored namespaces from its variables", async ({
    cluster,
    namespace,
    onTestFinished,
    expect,
  }) => {
    const verdict = async env => {
      const module = await spawnModule({ cluster, onTestFinished }, both, { KEELSON_NAMESPACE: namespace, ...env });
      await module.ready();
      return JSON.parse((await module.fetch("/validate/path", review({ namespace }))).text).response;
    };
    expect(await verdict({ KEELSON_VALIDATION_MODES: " no-pods = warn," })).toMatchObject({
      allowed: true,
      warnings: [expect.stringContaining("no pods")],
    });
    const ignored = await verdict({ PEPR_ADDITIONAL_IGNORED_NAMESPACES: `a, ${namespace} ` });
    expect([ignored.allowed, ignored.warnings]).toEqual([true, undefined]);
  });

  test("on SIGTERM fails readiness, serves on, flushes its store and exits with 143", async ({
    cluster,
    namespace,
    link,
    onTestFinished,
    expect,
  }) => {
    const writer = source(`
      Store.onReady(data => Log.info(data, "loaded"));
      When(a.Pod).IsCreated().Mutate(pod => Store.setItem("last", pod.Raw.metadata.name));`);
    const env = { KEELSON_NAMESPACE: namespace, KUBECONFIG: link.kubeconfig, KEELSON_SHUTDOWN_DELAY_MS: "8000" };
    const module = await spawnModule({ cluster, onTestFinished }, writer, env);
    await module.ready();

    // The last write waits behind one whose reply is held. After failures, a backoff could outlast the time to flush.
    link.delay(Infinity);
    link.clearRequests();
    await module.fetch("/mutate/path", review({ namespace, name: "held" }));
    await expect.poll(() => link.requests.some(({ status }) => status === 201)).toBe(true);
    module.kill("SIGTERM");
    await expect.poll(async () => (await module.fetch("/readyz")).status).toBe(503);
    expect((await module.fetch("/mutate/path", review({ namespace, name: "write" }))).status).toBe(200);
    await expect.poll(() => module.fetch("/healthz").catch(error => error.code)).toBe("ECONNREFUSED");
    link.heal();
    expect(await module.exited).toBe(143);

    const next = await spawnModule({ cluster, onTestFinished }, writer, env);
    expect(await next.logged("loaded")).toMatchObject({ "v2-last": "write" });
  });

  test("a watcher that stops is unready, and serves metrics for as long as it works", async ({
    cluster,
    namespace,
    api,
    onTestFinished,
    expect,
  }) => {
    const slow = source(`
      When(a.ConfigMap).IsCreated().WithName("one").Reconcile(() => {
        Log.info("working");
        return new Promise(resolve => process.once("SIGHUP", resolve));
      });`);
    const env = { KEELSON_NAMESPACE: namespace, PEPR_WATCH_MODE: "true" };
    const module = await spawnModule({ cluster, onTestFinished }, slow, env);
    await module.ready();
    await api("POST", `/api/v1/namespaces/${namespace}/configmaps`, { metadata: { name: "one" } });
    await module.logged("working");

    module.kill("SIGTERM");
    await expect.poll(async () => (await module.fetch("/readyz")).status).toBe(503);
    expect((await module.fetch("/metrics")).text).toContain("keelson_queue_running 1");
    module.kill("SIGHUP");
    expect(await module.exited).toBe(143);
  });

  test("writes as the module before it is constructed, and listens only upon start()", async ({
    cluster,
    namespace,
    onTestFinished,
    expect,
  }) => {
    const early = source(
      `const map = await K8s(a.ConfigMap).Apply({ metadata: { name: "early", namespace }, data: { a: "1" } });
       Log.info({ manager: map.metadata.managedFields[0].manager }, "applied");`,
      `const module = new Module(manifest, [rules], { deferStart: true });
       Store.onReady(() => {
         Log.info("loaded");
         module.start(0);
         try { module.start(0); } catch (error) { Log.info({ problem: error.message }, "again"); }
       });`,
    );
    const files = { "package.json": '{ "keelson": { "uuid": "demo", "onError": "reject" } }' };
    const module = await spawnModule({ cluster, onTestFinished }, early, { KEELSON_NAMESPACE: namespace }, files);
    await module.ready();
    expect(module.lines.filter(({ msg }) => ["applied", "loaded", "again", "Listening"].includes(msg))).toMatchObject([
      { manager: "keelson-demo" },
      { msg: "loaded" },
      { problem: expect.stringContaining("already listening") },
      { msg: "Listening" },
    ]);
  });

  test("in the build role starts nothing", async ({ cluster, namespace, link, onTestFinished, expect }) => {
    const env = { KEELSON_NAMESPACE: namespace, KUBECONFIG: link.kubeconfig, PEPR_MODE: "build" };
    const module = await spawnModule({ cluster, onTestFinished }, both, env);
    expect(await module.exited).toBe(0);
    expect(link.connections).toBe(0);
  });

  test("refuses a binding that comes too late to run", async ({ cluster, namespace, onTestFinished, expect }) => {
    const late = source("new Module(manifest, [rules]);", "When(a.Pod).IsCreated().Watch(() => {});");
    const module = await spawnModule({ cluster, onTestFinished }, late, { KEELSON_NAMESPACE: namespace });
    expect(await module.exited).toBe(1);
    expect(JSON.stringify(module.lines)).toContain("Capability rules is already running");
  });

  test.for([
    [
      { PEPR_RECONCILE_STRATEGY: "kinds" },
      'PEPR_RECONCILE_STRATEGY must be one of "kindNsName", "kindNs", "kind", "global"; received "kinds"',
    ],
    [{ KEELSON_LOG_LEVEL: "loud" }, 'KEELSON_LOG_LEVEL must be one of "trace"'],
    [{ SSL_KEY_PATH: "absent.key" }, "absent.key"],
  ])("refuses %j at start", async ([variables, message], { cluster, onTestFinished, expect }) => {
    const module = await spawnModule({ cluster, onTestFinished }, both, { KEELSON_NAMESPACE: "a", ...variables });
    expect(await module.exited).toBe(1);
    expect(module.lines.map(({ msg }) => msg).join("\n")).toContain(message);
  });
});
