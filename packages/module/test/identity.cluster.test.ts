import { once } from "node:events";
import { Agent, get } from "node:https";
import { json } from "node:stream/consumers";
import { a } from "@keelson/client";
import { Capability, defineModule, describeModule, digestOf, readConfig, webhooksOf } from "@keelson/module";
import { describe } from "vitest";
import {
  apiFor,
  serviceAccount,
  spawnModule,
  startService,
  test,
  uniqueName,
} from "../../../tools/test-support/src/index.js";

const source = 'import { Module } from "keelson"; new Module({ keelson: { uuid: "bare", onError: "reject" } }, []);';
const noFiles = { SSL_CERT_PATH: "", SSL_KEY_PATH: "" };
const unverified = new Agent({ rejectUnauthorized: false });

describe.concurrent("a process without certificate files", () => {
  test.for([
    [noFiles, "Admission needs a certificate: set SSL_CERT_PATH and SSL_KEY_PATH"],
    [{ KEELSON_WEBHOOKS_FILE: "webhooks.json" }, "cannot be combined with KEELSON_WEBHOOKS_FILE"],
  ] as const)("is refused for admission: %o", async ([env, message], { cluster, onTestFinished, expect }) => {
    const module = await spawnModule({ cluster, onTestFinished }, source, env, { "webhooks.json": "{}" });
    expect(await module.exited).toBe(1);
    expect(module.lines.map(({ msg }) => msg).join("\n")).toContain(message);
  });

  test("answers /healthz while it cannot get its shared one, and says why", async ({
    cluster,
    namespace,
    onTestFinished,
    expect,
  }) => {
    const { kubeconfig } = await serviceAccount(cluster, namespace, "powerless");
    const env = {
      ...noFiles,
      KUBECONFIG: kubeconfig,
      KEELSON_NAMESPACE: namespace,
      KEELSON_WEBHOOKS_FILE: "webhooks.json",
    };
    const module = await spawnModule({ cluster, onTestFinished }, source, env, { "webhooks.json": "{}" });
    expect(await module.fetch("/healthz", undefined, unverified)).toEqual({ status: 200, text: "OK" });
    await expect
      .poll(async () => (await module.fetch("/readyz", undefined, unverified)).text)
      .toMatch(/the webhook's certificate: Secret .*forbidden/);
  });
});

test.concurrent.for([
  { onError: "ignore", failurePolicy: "Fail", status: 500 },
  { onError: "reject", failurePolicy: "Ignore", status: 200 },
])(
  "the installation's $failurePolicy, not onError, says what becomes of a review whose namespace cannot be read",
  async ({ onError, failurePolicy, status }, { cluster, api, namespace, onTestFinished, expect }) => {
    const name = uniqueName("doubt");
    const { kubeconfig } = await serviceAccount(cluster, namespace, name, {
      rules: [{ apiGroups: [""], resources: ["configmaps"], verbs: ["get"] }],
    });
    const rbac = "/apis/rbac.authorization.k8s.io/v1";
    await api("POST", `${rbac}/clusterroles`, { metadata: { name: `keelson-${name}:webhooks` } });
    await api("POST", `${rbac}/clusterrolebindings`, {
      metadata: { name },
      roleRef: { kind: "ClusterRole", name: "cluster-admin" },
      subjects: [{ kind: "ServiceAccount", name, namespace }],
    });
    const module = await spawnModule(
      { cluster, onTestFinished },
      `import { a, Capability, Module } from "keelson";
       const rules = new Capability({ name: "rules", description: "" });
       rules.When(a.ConfigMap).IsCreated().InNamespaceWithLabel("guarded").Validate(map => map.Deny("no"));
       new Module({ keelson: { uuid: "${name}", onError: "${onError}" } }, [rules]);`,
      {
        ...noFiles,
        KUBECONFIG: kubeconfig,
        KEELSON_NAMESPACE: namespace,
        KEELSON_WEBHOOKS_FILE: "webhooks.json",
      },
      { "webhooks.json": JSON.stringify({ planned: { failurePolicy, exempt: ["spared"] } }) },
    );
    await expect.poll(async () => (await module.fetch("/readyz", undefined, unverified)).text).toBe("OK");
    const about = { name: "web", namespace: "default" };
    const kind = { group: "", version: "v1", kind: "ConfigMap" };
    const request = { uid: "1", kind, operation: "CREATE", ...about, userInfo: {}, object: { metadata: about } };
    const review = async () => (await module.fetch("/validate/path", { request }, unverified)).status;
    expect(await review()).toBe(200);
    await api("DELETE", `${rbac}/clusterrolebindings/${name}`);
    const isInDoubt = async () =>
      (await review()) !== 200 || module.lines.some(({ msg }) => msg === "Going by a namespace's last known labels");
    await expect.poll(isInDoubt).toBe(true);
    expect(await review()).toBe(status);

    // `why` goes by the installation too.
    const question = btoa(JSON.stringify({ ...kind, plural: "configmaps", name: "web", namespace: "spared" }));
    await api("POST", `/api/v1/namespaces/${namespace}/configmaps`, {
      metadata: { name: `keelson-${name}-why` },
      data: { digest: digestOf(question) },
    });
    const headers = { "keelson-question": question };
    const asked = get({ host: "127.0.0.1", port: await module.port(), path: "/why", agent: unverified, headers });
    const { bindings } = await json((await once(asked, "response"))[0]);
    expect(bindings).toMatchObject([{ skipped: 'namespace "spared" is exempt' }]);
  },
);

test("with restoreWebhooks, deleted webhooks come back, and a metric says whether they are there", async ({
  cluster,
  api,
  namespace,
  onTestFinished,
  expect,
}) => {
  const id = uniqueName("restored");
  const name = `keelson-${id}`;
  await api("POST", "/apis/rbac.authorization.k8s.io/v1/clusterroles", { metadata: { name: `${name}:webhooks` } });
  await api("POST", `/api/v1/namespaces/${namespace}/services`, {
    metadata: { name },
    spec: { ports: [{ port: 443 }] },
  });
  const { endpoints } = await startService({ cluster, onTestFinished }, { namespace, name });
  const entry = { name: "idle.example.com", admissionReviewVersions: ["v1"], sideEffects: "None" };
  const module = await spawnModule(
    { cluster, onTestFinished },
    source.replace('"bare"', `"${id}", restoreWebhooks: true`),
    { ...noFiles, KEELSON_NAMESPACE: namespace, KEELSON_WEBHOOKS_FILE: "webhooks.json" },
    { "webhooks.json": JSON.stringify({ validate: [entry] }) },
  );
  const gauge = async (name: string) =>
    new RegExp(`^keelson_${name} (.*)`, "m").exec((await module.fetch("/metrics", undefined, unverified)).text)[1];
  const registered = () => gauge("webhooks_registered");
  const configuration = `/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/${name}`;
  expect(await registered()).toBe("0");
  endpoints.add(await module.port());
  await expect.poll(registered).toBe("1");
  for (const span of ["remaining", "lifetime"])
    expect(Math.round(Number(await gauge(`certificate_${span}_seconds`)) / 86_400)).toBe(90);

  await api("DELETE", configuration);
  await module.logged("Restoring the webhook configurations");
  await expect.poll(registered).toBe("1");
  expect((await api("GET", configuration)).webhooks).toMatchObject([entry]);
});

test("a webhook that is down lets through what it needs to come back, and nothing else", async ({
  cluster,
  api,
  namespace,
  onTestFinished,
  expect,
}) => {
  const id = uniqueName("down");
  const name = `keelson-${id}`;
  const group = `${id}.example.com`;
  const labels = { [id]: "yes" };
  const crd = (plural: string) => ({
    metadata: { name: `${plural}.${group}`, labels },
    spec: {
      ...{ group, scope: "Cluster", names: { kind: "Thing", plural } },
      versions: [{ name: "v1", served: true, storage: true, schema: { openAPIV3Schema: { type: "object" } } }],
    },
  });
  const capability = new Capability({ name: "all", description: "", crds: [crd("things")] });
  for (const kind of [a.ClusterRole, a.CustomResourceDefinition, a.ConfigMap])
    capability
      .When(kind)
      .IsCreated()
      .Validate(request => request.Approve());
  const additionalWebhooks = [{ namespace, failurePolicy: "Fail" }];
  const config = readConfig({ keelson: { uuid: id, onError: "reject", additionalWebhooks } });
  const clientConfig = { service: { name: "absent", namespace } };
  const webhooks = webhooksOf(describeModule(defineModule(config, [capability])), "validate", {
    namespace,
    clientConfig,
  });
  const configurations = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
  await api("POST", configurations, {
    metadata: { name },
    webhooks: webhooks.map(entry => ({ ...entry, objectSelector: { matchLabels: labels } })),
  });
  onTestFinished(() => api("DELETE", `${configurations}/${name}`));

  const rbac = "/apis/rbac.authorization.k8s.io/v1";
  await api("POST", `${rbac}/clusterroles`, {
    metadata: { name },
    rules: [{ apiGroups: ["apiextensions.k8s.io"], resources: ["*"], verbs: ["create"] }],
  });
  await api("POST", `${rbac}/clusterrolebindings`, {
    metadata: { name },
    roleRef: { apiGroup: "rbac.authorization.k8s.io", kind: "ClusterRole", name },
    subjects: [{ kind: "ServiceAccount", name, namespace }],
  });
  const itself = apiFor({ ...cluster, ...(await serviceAccount(cluster, namespace, name)) });
  const outcome = (path: string, object: object, as = api) =>
    as("POST", `${path}?dryRun=All`, object).then(
      () => "passes",
      error => (error.message.includes("failed calling webhook") ? "blocked" : error.message),
    );
  const [roles, maps] = [`${rbac}/clusterroles`, `/api/v1/namespaces/${namespace}/configmaps`];
  const crds = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

  await expect.poll(() => outcome(roles, { metadata: { name: `${name}:other`, labels } })).toBe("blocked");
  expect(await outcome(roles, { metadata: { name: `${name}:keelson`, labels } })).toBe("passes");
  await expect.poll(() => outcome(crds, crd("things"), itself)).toBe("passes");
  expect(await outcome(crds, crd("others"), itself)).toBe("blocked");
  expect(await outcome(crds, crd("things"))).toBe("blocked");
  expect(await outcome(maps, { metadata: { name: `${name}-webhooks`, labels } })).toBe("passes");
  expect(await outcome(maps, { metadata: { generateName: `${name}-`, labels } })).toBe("passes");
  expect(await outcome(maps, { metadata: { name: "other", labels } })).toBe("blocked");
});

describe.concurrent("a replica", () => {
  const policy = (block: object) => `
    import { a, Capability, Module } from "keelson";
    const rules = new Capability({ name: "rules" });
    rules.When(a.Secret).IsCreated().InNamespace(process.env.WHERE).Alias("rule").Validate(secret => secret.Approve());
    new Module({ keelson: ${JSON.stringify({ onError: "reject", ...block })} }, [rules]);`;

  test("registers the entries that its own variables call for", async ({
    cluster,
    api,
    namespace,
    onTestFinished,
    expect,
  }) => {
    const uuid = uniqueName("own");
    const name = `keelson-${uuid}`;
    const configurations = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
    const earlier = { name: "earlier.keelson.dev", admissionReviewVersions: ["v1"], sideEffects: "None" };
    await api("POST", "/apis/rbac.authorization.k8s.io/v1/clusterroles", { metadata: { name: `${name}:webhooks` } });
    await api("POST", configurations, {
      metadata: { name },
      webhooks: [{ ...earlier, clientConfig: { service: { name, namespace } } }],
    });
    onTestFinished(() => api("DELETE", `${configurations}/${name}`));

    const env = {
      ...{ ...noFiles, KEELSON_NAMESPACE: namespace, KEELSON_WEBHOOKS_FILE: "webhooks.json" },
      ...{ WHERE: uuid, KEELSON_VALIDATION_MODES: "rule=audit", KEELSON_TRUST_DELAY_MS: "0" },
    };
    const file = JSON.stringify({
      validate: [earlier],
      planned: { failurePolicy: "Fail", timeoutSeconds: 7, exempt: ["mesh"] },
    });
    await spawnModule({ cluster, onTestFinished }, policy({ uuid }), env, { "webhooks.json": file });
    await expect
      .poll(async () => (await api("GET", `${configurations}/${name}`)).webhooks)
      .toMatchObject([
        {
          failurePolicy: "Ignore",
          timeoutSeconds: 7,
          namespaceSelector: { matchExpressions: [{ values: expect.arrayContaining(["mesh"]) }, { values: [uuid] }] },
        },
      ]);
  });

  test("logs a mistake and runs, unless it is strict", async ({ cluster, namespace, onTestFinished, expect }) => {
    const start = (strict: boolean) =>
      spawnModule({ cluster, onTestFinished }, policy({ uuid: "slip", strict }), {
        WHERE: "Prod",
        KEELSON_NAMESPACE: namespace,
      });
    const [lenient, strict] = await Promise.all([start(false), start(true)]);
    await lenient.ready();
    expect(lenient.lines).toContainEqual(
      expect.objectContaining({ level: 40, binding: "rule", msg: expect.stringContaining('write "prod"') }),
    );
    expect(await strict.exited).toBe(1);
    expect(strict.lines.map(({ msg }) => msg).join("\n")).toContain('write "prod"');
  });
});
