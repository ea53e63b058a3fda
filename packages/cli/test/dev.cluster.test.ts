import { existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { a, Client } from "@keelson/client";
import { describe, vi } from "vitest";
import { test, uniqueName } from "../../../tools/test-support/src/index.js";
import { runCli, slow, startCli, writeFiles, writeModule } from "./support.js";

function entry(namespace: string) {
  return `
import { a, Capability, K8s, Module } from "keelson";
import manifest from "./package.json" with { type: "json" };
import { reason } from "./rules/reason.js";

const rules = new Capability({ name: "rules", description: "", namespaces: ["${namespace}"] });
const { When, Store } = rules;
When(a.ConfigMap).IsCreated().WithName("good").Mutate(map => map.SetLabel("seen", process.env.MARK!));
When(a.ConfigMap).IsCreated().WithName("bad").Validate(map => map.Deny(reason + " " + Store.getItem("first")));
When(a.ConfigMap).IsCreated().WithName("good").Reconcile(() => Store.update("first", first => first ?? reason));
When(a.ConfigMap).IsCreated().WithName("fatal").Watch(() => void setImmediate(() => { throw new Error("boom"); }));
Store.onReady(() => void K8s(a.Secret).InNamespace("${namespace}").Get().then(() => "allowed", error => error.status).then(answer => console.log("Secrets:", answer)));
new Module(manifest, [rules]);
`;
}

async function startDev(context, args: string[], namespace: string, env = {}, block = {}) {
  const uuid = uniqueName("dev");
  await writeModule(context.directory, {
    "package.json": {
      type: "module",
      keelson: {
        uuid,
        onError: "reject",
        logLevel: "error",
        env: { MARK: "marked", KEELSON_API_PATH: "deployed" },
        ...block,
      },
    },
    "keelson.ts": entry(namespace),
    "rules/reason.ts": 'export const reason = "one";',
    "data/list.txt": "one",
  });
  const dev = startCli(["dev", ...args], { cwd: context.directory, env });
  context.onTestFinished(async () => {
    dev.child.kill("SIGTERM");
    await dev.finished;
  });
  const printed = (stream: "stdout" | "stderr", text: string | RegExp) =>
    vi.waitFor(() => context.expect(dev.output[stream], dev.output.stderr).toMatch(text), {
      timeout: slow.timeout / 2,
    });
  await printed("stdout", `Running keelson-${uuid} with 4 bindings`);
  return { ...dev, printed, name: `keelson-${uuid}-dev` };
}

function denial(client: Client, namespace: string) {
  const attempt = client.create(a.ConfigMap, { metadata: { name: "bad", namespace } }, { dryRun: true, retry: false });
  return attempt.then(
    () => "allowed",
    error => error.message.replace(/^.*denied the request: /, ""),
  );
}

describe.concurrent("dev", slow, () => {
  test("runs on a control plane of its own, reloads, and survives broken edits", async ({
    directory,
    link,
    expect,
    onTestFinished,
  }) => {
    const dev = await startDev({ directory, expect, onTestFinished }, ["--permissions", "generated"], "default", {
      KUBECONFIG: link.kubeconfig,
    });
    await dev.printed("stdout", "Secrets: 403");
    const kubeconfig = /export KUBECONFIG=(.*)/.exec(dev.output.stdout)![1];
    const client = new Client({ kubeconfig });
    const edit = (source: string) => writeFiles(directory, { "rules/reason.ts": source });

    await client.create(a.ConfigMap, { metadata: { name: "good", namespace: "default" } });
    await dev.printed(
      "stdout",
      /mutate +CREATE ConfigMap default\/good mutated\n +add \/metadata\/labels {"seen":"marked"}/,
    );
    await dev.printed("stdout", /reconcile ADDED ConfigMap default\/good succeeded .*\n +because it appeared\n/);
    expect(await denial(client, "default")).toBe("one one");
    await dev.printed("stdout", /validate +CREATE ConfigMap default\/bad denied: one one/);

    const answers = new Set<string>();
    let asking = true;
    const asked = (async () => {
      for (; asking; await new Promise(resolve => setTimeout(resolve, 20)))
        answers.add(await denial(client, "default"));
    })();
    await edit("export const reason = ;");
    await dev.printed("stderr", /error: rules\/reason.ts:1:23: .*\nThe last good version is still running/);
    await edit('export const reason = "never";\nthrow new Error("not today");');
    await dev.printed("stderr", "error: The module failed at rules/reason.ts:2: not today");
    await edit('export const reason = "two";');
    await dev.printed("stdout", "Reloaded");
    await expect.poll(() => answers.has("two one")).toBe(true);
    asking = false;
    await asked;
    expect([...answers]).toEqual(["one one", "two one"]);

    dev.child.kill("SIGINT");
    expect((await dev.finished).code).toBe(0);
    expect(existsSync(kubeconfig)).toBe(false);
    expect(link.connections).toBe(0);
  });

  test("runs a strict module in the named context, and leaves no webhook or role after a crash or an exit", async ({
    cluster,
    namespace,
    directory,
    api,
    expect,
    onTestFinished,
  }) => {
    const original = await readFile(cluster.kubeconfig, "utf8");
    const client = new Client({ kubeconfig: cluster.kubeconfig });
    const { context } = await client.target();
    // As for kubectl, a repeated key overrides, and only the first document counts.
    await writeFiles(directory, { kubeconfig: `${original}\ncurrent-context: another\n---\n` });
    const args = [
      "--kubeconfig",
      "kubeconfig",
      "--context",
      context,
      "-H",
      "127.0.0.1",
      "--namespace",
      uniqueName("dev"),
      "-y",
    ];
    const dev = await startDev(
      { directory, expect, onTestFinished },
      args,
      namespace,
      {},
      { strict: true, includedFiles: ["data"] },
    );
    await dev.printed("stdout", "Secrets: 403");
    const roles = async () =>
      (await client.list(a.ClusterRole)).items.filter(({ metadata }) => metadata.name.startsWith(dev.name));
    expect(await roles()).toHaveLength(1);
    const webhooks = async () => {
      const kinds = [a.MutatingWebhookConfiguration, a.ValidatingWebhookConfiguration];
      return (await Promise.all(kinds.map(kind => client.find(kind, { name: dev.name })))).filter(Boolean).length;
    };
    expect(dev.output.stderr).toMatch(new RegExp(`^Using the context ${context} `));
    expect(await denial(client, namespace)).toBe("one null");

    await api("POST", `/api/v1/namespaces/${namespace}/configmaps`, { metadata: { name: "fatal" } });
    await dev.printed("stderr", /failed at keelson.ts:\d+: boom\nIts webhooks are removed/);
    expect(await webhooks()).toBe(0);

    await api("DELETE", `/api/v1/namespaces/${namespace}/configmaps/fatal`);
    await writeFiles(directory, { "rules/reason.ts": 'export const reason = "two";' });
    await dev.printed("stdout", /Running[^]*Running/);
    await writeFiles(directory, { "data/list.txt": "three" });
    await dev.printed("stdout", "Reloaded");
    expect(await webhooks()).toBe(2);
    dev.child.kill("SIGTERM");
    expect((await dev.finished).code).toBe(0);
    expect(await webhooks()).toBe(0);
    expect(await roles()).toEqual([]);
  });

  test("sends nothing to a cluster without agreement", async ({ directory, link, expect }) => {
    await writeModule(directory, { "keelson.ts": "" });
    const dev = (...args: string[]) =>
      runCli(["dev", ...args], { cwd: directory, env: { KUBECONFIG: link.kubeconfig } });
    expect(await dev("--cluster")).toMatchObject({
      code: 1,
      stderr: expect.stringMatching(/^Using the context .*\nerror: .*pass --yes/),
    });
    expect(await dev("--host", "127.0.0.1", "--yes")).toMatchObject({
      code: 1,
      stderr: "error: --host does not apply to the embedded control plane; add --cluster to use your own cluster\n",
    });
    expect(link.connections).toBe(0);
  });
});
