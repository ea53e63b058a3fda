import { runModule, type RunOptions } from "@keelson/testing";
import { describe, vi, type TestContext } from "vitest";
import { test, uniqueName, type Api } from "../../../tools/test-support/src/index.js";
import { a, Capability } from "../src/index.js";

function rules(alias = "no-secrets"): Capability {
  const capability = new Capability({ name: "rules" });
  const maps = () => capability.When(a.ConfigMap).IsCreated();
  maps()
    .WithLabel("stamp")
    .Alias("stamp")
    .Mutate(map => void map.SetLabel("stamp", "done"));
  maps()
    .Alias(alias)
    .Validate(map => (map.Raw.data?.password ? map.Deny("holds a password") : map.Approve()));
  return capability;
}

/** A module with only its generated permissions. Its exceptions are in the test's namespace. */
async function run(
  {
    cluster,
    namespace,
    onTestFinished,
  }: Pick<TestContext, "onTestFinished"> & Pick<RunOptions, "cluster"> & { namespace: string },
  { block, ...options }: Partial<RunOptions> & { block?: object } = {},
) {
  const keelson = { uuid: "test", onError: "reject", strict: true, webhookTimeout: 30, exceptions: { namespace } };
  const module = await runModule({
    ...{ cluster, only: [namespace], capabilities: [rules()], permissions: "generated", logLevel: "silent" },
    manifest: { keelson: { ...keelson, ...block } },
    ...options,
  });
  onTestFinished(module.stop);
  return module;
}

const exceptionsIn = (namespace: string) => `/apis/keelson.dev/v1/namespaces/${namespace}/policyexceptions`;
const except = (api: Api, namespace: string, name: string, spec: object = {}) =>
  api("POST", exceptionsIn(namespace), {
    ...{ apiVersion: "keelson.dev/v1", kind: "PolicyException", metadata: { name } },
    spec: { rules: ["no-secrets", "stamp"], match: { names: ["legacy-*"] }, reason: "For a test", ...spec },
  });
const create = (api: Api, namespace: string, data: object = { password: "x" }, labels = {}) =>
  api("POST", `/api/v1/namespaces/${namespace}/configmaps?dryRun=All`, {
    metadata: { generateName: "legacy-", labels },
    data,
  });
const verdict = (request: Promise<unknown>) =>
  request.then(
    () => "allowed",
    ({ message }) => (/holds a password/.test(message) ? "denied" : message),
  );

describe.concurrent("an exception", () => {
  test("counts from the next request until its deletion, on replicas whose watches lag", async ({
    cluster,
    namespace,
    onTestFinished,
    api,
    link,
    expect,
  }) => {
    // The API server calls both, so a request passes only if each has heard.
    const start = () => run({ cluster, namespace, onTestFinished }, { kubeconfig: link.kubeconfig });
    const replicas = [await start(), await start()];
    const stamp = async () => (await create(api, namespace, {}, { stamp: "wanted" })).metadata.labels.stamp;
    link.delay(200, { match: ({ watch }) => watch });
    for (const [judge, lifted, enforced] of [
      [() => verdict(create(api, namespace)), "allowed", "denied"],
      [stamp, "wanted", "done"],
    ] as const) {
      await except(api, namespace, "old");
      expect(await judge()).toBe(lifted);
      await api("DELETE", `${exceptionsIn(namespace)}/old`);
      expect(await judge()).toBe(enforced);
    }
    for (const replica of replicas) {
      const metrics = await replica.metrics();
      expect(metrics).toContain('handler_total{binding="no-secrets",phase="validate",outcome="excepted"} 1');
      expect(metrics).toContain('handler_total{binding="stamp",phase="mutate",outcome="excepted"} 1');
    }
  });

  test("ends with its deletion, also if the watch is too late to wait for", async ({
    cluster,
    namespace,
    onTestFinished,
    api,
    link,
    expect,
  }) => {
    await run({ cluster, namespace, onTestFinished }, { kubeconfig: link.kubeconfig });
    const stamp = async () => (await create(api, namespace, {}, { stamp: "wanted" })).metadata.labels.stamp;
    for (const name of ["one", "other"]) await except(api, namespace, name);
    expect(await stamp()).toBe("wanted");
    link.delay(Infinity, { match: ({ watch }) => watch });
    for (const name of ["one", "other"]) await api("DELETE", `${exceptionsIn(namespace)}/${name}`);
    expect(await stamp()).toBe("done");
    link.heal();
  });

  test("costs a passing request no read, and lifts nothing while it cannot be confirmed", async ({
    cluster,
    namespace,
    onTestFinished,
    api,
    link,
    expect,
  }) => {
    const validationModes = { "no-secrets": [{ mode: "audit", namespaceLabels: { tier: "dev" } }] };
    await run({ cluster, namespace, onTestFinished }, { kubeconfig: link.kubeconfig, block: { validationModes } });
    await except(api, namespace, "old");
    const isList = ({ method, path, watch }) =>
      method === "GET" && !watch && /(policyexceptions|namespaces)$/.test(path);
    link.clearRequests();
    expect(await verdict(create(api, namespace, {}, { stamp: "done" }))).toBe("allowed");
    expect(link.requests.filter(isList)).toEqual([]);
    expect(await verdict(create(api, namespace))).toBe("allowed");
    // A list that is slow to begin is sent a second time.
    expect(new Set(link.requests.filter(isList).map(({ path }) => path)).size).toBe(2);

    link.respondWith(403, { match: request => isList(request) && request.path.endsWith("policyexceptions") });
    expect(await verdict(create(api, namespace))).toBe("denied");
    expect(await verdict(create(api, namespace, {}))).toBe("allowed");
    link.heal();
  });

  test("is refused with an empty match, and is ignored in another namespace", async ({
    cluster,
    namespace,
    onTestFinished,
    api,
    expect,
  }) => {
    const block = { exceptions: { namespace: "default" } };
    await run({ cluster, namespace, onTestFinished }, { block });
    const refusal = (match: object) => verdict(except(api, namespace, "empty", { match }));
    expect(await refusal({})).toContain("must name namespaces, names, kinds or labels");
    expect(await refusal({ namespace: "misspelt" })).toContain("must name namespaces, names, kinds or labels");
    expect(await refusal({ names: [] })).toContain("at least 1 items");
    expect(await refusal({ labels: {} })).toContain("at least 1 properties");
    await except(api, namespace, "own");
    expect(await verdict(create(api, namespace))).toBe("denied");
  });

  test("says when it has expired, or names a rule that no module has", async ({
    cluster,
    namespace,
    onTestFinished,
    api,
    expect,
  }) => {
    const context = { cluster, namespace, onTestFinished };
    await run(context, { block: { namespacedRbac: true, watch: { alwaysIgnore: { namespaces: [namespace] } } } });
    const ready = (name: string) =>
      expect.poll(async () => (await api("GET", `${exceptionsIn(namespace)}/${name}`)).status?.conditions[0]);

    await except(api, namespace, "brief", { expires: "2999-01-01T00:00:00Z" });
    await ready("brief").toMatchObject({ type: "Ready", status: "True", reason: "Active" });
    const expires = new Date(Date.now() + 1500).toISOString();
    await api("PATCH", `${exceptionsIn(namespace)}/brief`, { spec: { expires } });
    await ready("brief").toMatchObject({ status: "False", reason: "Expired", message: `It expired at ${expires}.` });
    expect(await verdict(create(api, namespace))).toBe("denied");

    const kinds = ["configmap", "ConfigMaps", "v1/ConfigMap"];
    await except(api, namespace, "misspelt", { match: { kinds } });
    await ready("misspelt").toMatchObject({
      ...{ status: "False", reason: "UnknownKind" },
      message: expect.stringContaining('"configmap" or "ConfigMaps" or "v1/ConfigMap"'),
    });

    await except(api, namespace, "shared", { rules: ["no-secrets", "theirs"] });
    await ready("shared").toMatchObject({
      reason: "UnknownRule",
      message: 'No rule has the alias "theirs". It lifts no-secrets.',
    });
    expect(await verdict(create(api, namespace))).toBe("allowed");
    await run(context, { capabilities: [rules("theirs")], block: { uuid: uniqueName("other") } });
    await ready("shared").toMatchObject({ reason: "Active" });
  });
});

describe.concurrent("a mode by namespace", () => {
  const block = {
    exceptions: undefined,
    validationModes: { "no-secrets": [{ mode: "enforce", namespaceLabels: { tier: "prod" } }, { mode: "audit" }] },
  };
  const label = (api: Api, namespace: string, tier: string | null) =>
    api("PATCH", `/api/v1/namespaces/${namespace}`, { metadata: { labels: { tier } } });

  test("goes by a label that no watch has brought yet", async ({
    cluster,
    namespace,
    onTestFinished,
    api,
    link,
    expect,
  }) => {
    await run({ cluster, namespace, onTestFinished }, { block, kubeconfig: link.kubeconfig });
    link.delay(Infinity, { match: ({ watch }) => watch });
    for (const tier of ["prod", "dev", "prod", null]) {
      await label(api, namespace, tier);
      expect(await verdict(create(api, namespace))).toBe(tier === "prod" ? "denied" : "allowed");
    }

    // The review fails, and the API server picks the failure policy by its own cache of labels.
    link.respondWith(403, { match: ({ watch }) => !watch });
    await expect.poll(() => verdict(create(api, namespace))).toBe("allowed");
    await label(api, namespace, "prod");
    await expect.poll(() => verdict(create(api, namespace))).toContain("failed calling webhook");
    link.heal();
  });
});

// Not concurrent, since it sets the date of the whole process.
test("an exception ends on a replica whose clock is behind", async ({
  cluster,
  namespace,
  onTestFinished,
  api,
  expect,
}) => {
  await run({ cluster, namespace, onTestFinished });
  await except(api, namespace, "over", { expires: new Date(Date.now() - 3_600_000).toISOString() });
  vi.setSystemTime(Date.now() - 86_400_000);
  onTestFinished(() => void vi.useRealTimers());
  expect(await verdict(create(api, namespace))).toBe("denied");
});
