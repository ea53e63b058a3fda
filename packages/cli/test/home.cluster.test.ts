import { describe } from "vitest";
import { test, uniqueName } from "../../../tools/test-support/src/index.js";
import { runCli, slow, startCli, writeModule } from "./support.js";

const entry = `
import { a, Capability, Module } from "keelson";
import manifest from "./package.json";
const rules = new Capability({ name: "rules" });
rules.When(a.Secret).IsCreated().Validate(it => it.Deny("no"));
new Module(manifest, [rules]);`;

/** A module's folder, and the objects by which the commands know that `installed` runs in the test's namespace. */
async function setUp({ api, cluster, directory, namespace }, uuid: string, installed = uuid, source = entry) {
  const name = `keelson-${installed}`;
  await api("POST", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", {
    metadata: { name },
    roleRef: { apiGroup: "rbac.authorization.k8s.io", kind: "ClusterRole", name },
    subjects: [{ kind: "ServiceAccount", name, namespace }],
  });
  const labels = { app: name };
  const template = { metadata: { labels }, spec: { containers: [{ name: "server", image: "node" }] } };
  await api("POST", `/apis/apps/v1/namespaces/${namespace}/deployments`, {
    metadata: { name },
    spec: { replicas: 0, selector: { matchLabels: labels }, template },
  });
  await writeModule(directory, { "package.json": { keelson: { uuid, onError: "reject" } }, "keelson.ts": source });
  return { cwd: directory, env: { KUBECONFIG: cluster.kubeconfig } };
}

describe.concurrent("for a module outside the default namespace", slow, () => {
  test("store and audit go where it runs", async ({ api, cluster, directory, namespace, expect }) => {
    const options = await setUp({ api, cluster, directory, namespace }, namespace);
    await api("POST", `/api/v1/namespaces/${namespace}/secrets`, { metadata: { name: "own" } });
    const [listed, audited] = await Promise.all([
      runCli(["store", "list"], options),
      runCli(["audit", "--namespace", namespace], options),
    ]);
    expect.soft(listed.stderr).toContain(`Nothing is stored under ${namespace}/keelson-${namespace}-store`);
    expect(audited.stdout).toBe("1 object: 0 denied, 1 exempt\n");
  });

  test.for([
    ["runs beside it", false, "its watcher keeps the Lease and the work"],
    ["warns if it is sent elsewhere", true, "its watcher works at the same time"],
  ] as const)("dev %s", async ([, isElsewhere, text], { api, cluster, directory, namespace, expect }) => {
    const options = await setUp({ api, cluster, directory, namespace }, namespace, namespace, "broken(");
    const flags = isElsewhere ? ["--namespace", uniqueName("dev")] : [];
    const { child, output, finished } = startCli(["dev", "--cluster", "-H", "127.0.0.1", "-y", ...flags], options);
    await expect
      .poll(() => output.stderr)
      .toContain("Waiting for an edit")
      .finally(() => child.kill("SIGTERM"));
    expect((await finished).stderr).toMatch(RegExp(`${namespace}/keelson-${namespace} is deployed too.*${text}`));
  });
});

test.concurrent(
  "dev leaves alone the webhooks of a module that is called <uuid>-dev",
  slow,
  async ({ api, cluster, directory, namespace, expect }) => {
    const options = await setUp({ api, cluster, directory, namespace }, namespace, `${namespace}-dev`, "broken(");
    const path = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
    const name = `keelson-${namespace}-dev`;
    await api("POST", path, { metadata: { name } });
    const args = ["dev", "--cluster", "-H", "127.0.0.1", "-y", "--namespace", namespace];
    const { child, output, finished } = startCli(args, options);
    await expect
      .poll(() => output.stderr)
      .toContain("error:")
      .finally(() => child.kill("SIGTERM"));
    const { stderr } = await finished;
    await api("DELETE", `${path}/${name}`);
    expect(stderr).toContain(`${name} is a module that is deployed in ${namespace}`);
  },
);
