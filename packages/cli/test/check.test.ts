import { symlink } from "node:fs/promises";
import { describe } from "vitest";
import { test } from "../../../tools/test-support/src/index.js";
import { pod, policies } from "./policies.js";
import { runCli, slow, writeModule } from "./support.js";

const privileged = `apiVersion: v1
kind: Pod
metadata:
  name: bad
spec:
  containers:
    - name: app
      args: ["a",
      "b"]
      securityContext: { privileged: yes }
`;

const cronJob = `apiVersion: batch/v1
kind: CronJob
metadata: { name: nightly, namespace: shop }
spec:
  jobTemplate:
    spec:
      template:
        spec:
          containers: [{ name: app, securityContext: { privileged: true } }]
`;

async function check(directory: string, files: Record<string, unknown>, args: string[], input?: string) {
  await writeModule(directory, { "keelson.ts": policies, ...files });
  return runCli(["check", ...args], { cwd: directory, input });
}

function verdicts(stdout: string) {
  return JSON.parse(stdout).results.map(({ file, line, name, verdict }) => `${file}:${line} ${name} ${verdict}`);
}

describe.concurrent("check", slow, () => {
  test("shows denials, diffs and warnings with file and line, and exits 1", async ({ directory, expect }) => {
    const said = { apiVersion: "v1", kind: "ConfigMap", metadata: { name: "said", labels: { say: "" } } };
    const files = {
      "all.yaml": `# Two workloads\n---\n${privileged}---\n\n${cronJob}`,
      "mesh.json": pod("meshed", { labels: { sidecar: "please", old: "" } }),
      "said.json": { ...said, data: { text: "one\u001b[2J\rtwo\nthree" } },
    };
    const { code, stdout, stderr } = await check(directory, files, Object.keys(files));
    expect(stdout.split("\n")).toEqual([
      "all.yaml:3: denied Pod default/bad: [no-privilege] privileged",
      "all.yaml:22: denied pods of CronJob shop/nightly: [no-privilege] privileged",
      "mesh.json:2: mutated Pod default/meshed",
      expect.stringMatching(/^ {2}warning: .*too old/),
      '  - metadata.labels.sidecar: "please"',
      '  + metadata.labels["example.com/meshed"]: "true"',
      '  + spec.containers[0]: {"name":"proxy","image":"proxy"}',
      "said.json:2: denied ConfigMap default/said: onetwo three (rules/ConfigMap/validate#2)",
      "4 objects: 3 denied, 1 mutated, 1 warned",
      "",
    ]);
    expect(stderr).toMatch(/^loading the rules\nwarning: rules\/Pod\/validate: .*kubectl set image.*\n$/);
    expect(code).toBe(1);
  });

  test("makes pods for a workload unless its owner made it, and escapes controls in JSON", async ({
    directory,
    expect,
  }) => {
    const ownerReferences = [{ apiVersion: "apps/v1", kind: "Deployment", name: "owner", uid: "1" }];
    const owned = ["DaemonSet", "ReplicaSet"].map(kind => ({
      ...{ apiVersion: "apps/v1", kind, metadata: { name: kind.toLowerCase(), ownerReferences } },
      spec: { template: pod("x", { privileged: true }) },
    }));
    const text = "a\u009b2J\u202e";
    const said = {
      apiVersion: "v1",
      kind: "ConfigMap",
      metadata: { name: "said", labels: { say: "" } },
      data: { text },
    };
    const list = { apiVersion: "v1", kind: "List", items: [...owned, said] };
    const { stdout } = await check(directory, { "all.json": list }, ["--json", "all.json"]);
    const denied = JSON.parse(stdout).results.filter(({ verdict }) => verdict === "denied");
    expect.soft(denied).toMatchObject([{ name: "daemonset", podTemplate: true }, { message: text }]);
    expect(stdout).toContain(String.raw`a\u009b2J\u202e`);
  });

  test("reads folders, Lists, JSON streams and standard input, however they were saved", async ({
    directory,
    expect,
  }) => {
    const bad = (name: string) => pod(name, { privileged: true });
    const files = {
      "in/windows.YML": `\uFEFF# comment\n---\n---\n${privileged}...\n---\n# nothing\n`.replaceAll("\n", "\r\n"),
      "in/joined.yaml": `\uFEFF${privileged}---\n\uFEFF${privileged}`,
      "in/deep/list.json": JSON.stringify(
        { apiVersion: "v1", kind: "List", items: [bad("one"), pod("two")] },
        null,
        "\t",
      ),
      "in/deep/stream.json": `${JSON.stringify(bad("three"))}\n${JSON.stringify(pod("four"))}\n`,
      "in/deep/typed.yaml":
        "apiVersion: v1\nkind: PodList\nitems:\n- metadata: {name: five}\n  spec: {containers: []}\n",
      "in/deep/wrapped.json": JSON.stringify({ apiVersion: "v1", kind: "ConfigMap", items: [bad("six")] }),
      "in/kustomization.yaml": "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\n",
      "in/values.yaml": "replicas: 2\n",
      "in/notes.txt": "{",
      "in/node_modules/broken.yaml": "{",
    };
    const { code, stdout, stderr } = await check(directory, files, ["--json", "in", "-"], privileged);
    expect(verdicts(stdout)).toEqual([
      "in/deep/list.json:6 one denied",
      "in/deep/list.json:24 two allowed",
      "in/deep/stream.json:1 three denied",
      "in/deep/stream.json:2 four allowed",
      "in/deep/typed.yaml:4 five allowed",
      "in/deep/wrapped.json:1 six denied",
      "in/joined.yaml:1 bad denied",
      "in/joined.yaml:12 bad denied",
      "in/windows.YML:4 bad denied",
      "<stdin>:1 bad denied",
    ]);
    expect(stderr).toContain("Skipped what is not a Kubernetes object in in/values.yaml");
    expect(code).toBe(1);
  });

  test("follows links, enters each folder once, and says what it leaves out", async ({ directory, expect }) => {
    const files = { "base/a.yaml": privileged, "single.yaml": privileged, "in/.old.yaml": "{", "in/notes.txt": "{" };
    await writeModule(directory, { "keelson.ts": policies, ...files });
    const links = {
      "in/base": "../base",
      "in/b.yaml": "../single.yaml",
      "base/up": "../in",
      "in/gone": "absent",
      "in/self": "self",
    };
    for (const [path, target] of Object.entries(links)) await symlink(target, `${directory}/${path}`);
    const { code, stdout, stderr } = await runCli(["check", "--json", "in"], { cwd: directory });
    expect(verdicts(stdout)).toEqual(["in/b.yaml:1 bad denied", "in/base/a.yaml:1 bad denied"]);
    expect(JSON.parse(stdout).errors).toEqual([
      { file: "in/gone", message: "there is no such file or folder" },
      { file: "in/self", message: "it is a link that leads back to itself" },
    ]);
    expect(stderr).toContain("Skipped in/base/up, which is the same folder as in\n");
    expect(stderr).toContain("not a YAML or JSON file: in/.old.yaml, in/notes.txt\n");
    expect(code).toBe(2);
  });

  test("fills views and stores, leaves exempt namespaces alone, and exits 0", async ({ directory, expect }) => {
    const metadata = { name: "bad", namespace: "shop", labels: { "cli-test/waiver": "" } };
    const files = {
      "in/1.yaml": privileged,
      "in/2.json": { apiVersion: "v1", kind: "ConfigMap", metadata },
      "in/3.json": pod("stored", { privileged: true }),
      "in/4.json": pod("system", { privileged: true, namespace: "kube-system" }),
      "store.json": { rules: { waived: "stored" } },
    };
    await writeModule(directory, { "main.ts": policies, ...files });
    const args = ["check", "-e", "../main.ts", "--namespace", "shop", "--store", "../store.json", "--json", "."];
    const { code, stdout } = await runCli(args, { cwd: `${directory}/in` });
    expect(verdicts(stdout)).toEqual([
      "1.yaml:1 bad allowed",
      "2.json:2 bad allowed",
      "3.json:2 stored allowed",
      "4.json:2 system exempt",
    ]);
    expect(code).toBe(0);
  });

  test("goes by where a field is and by what it is, whatever it is called", async ({ directory, expect }) => {
    const rules = `
      When({ group: "example.com", version: "v1", kind: "Site", plural: "sites" }).IsCreated()
        .Validate(site => site.Deny(JSON.stringify(site.Raw)));
      When(a.Namespace).IsCreated().Validate(each => each.Deny("no"));`;
    const site = { apiVersion: "example.com/v1", kind: "Site", metadata: { name: "a", labels: { empty: null } } };
    const items = [
      { ...site, spec: { data: { size: null }, labels: { a: null } } },
      { apiVersion: "v1", kind: "Namespace", metadata: { generateName: "kube-system" } },
    ];
    const files = {
      "keelson.ts": policies.replace("new Module", `${rules}new Module`),
      "all.json": { apiVersion: "v1", kind: "List", items },
    };
    const { results } = JSON.parse((await check(directory, files, ["--json", "all.json"])).stdout);
    const { metadata, spec } = JSON.parse(results[0].message);
    expect.soft([metadata.labels, spec]).toEqual([{ empty: "" }, { data: {}, labels: {} }]);
    expect(results[1].verdict).toBe("denied");
  });

  test("names each thing that it cannot read, judges the rest, and exits 2", async ({ directory, expect }) => {
    const doubling = Array.from({ length: 40 }, (_, n) => `k${n + 1}: &k${n + 1} [*k${n}, *k${n}]`).join("\n");
    const files = {
      "syntax.yaml": "apiVersion: v1\nkind: Secret\nstringData:\n  password: hunter2: x\n",
      "fenced.yaml": `\`\`\`yaml\n${privileged}\`\`\`\n`,
      "pasted.yaml": privileged.replace("apiVersion: ", "apiVersion:\u00a0"),
      "remark.json": `// exported\n${JSON.stringify(pod("a"), null, 2)}`,
      "kindless.yaml": `apiVersion: v1\nmetadata: {}\n---\n${privileged}`,
      "label.yaml": "apiVersion: v1\nkind: Pod\nmetadata:\n  labels:\n    debug: on\n",
      "case.yaml": privileged.replace("Pod", "pod"),
      "group.yaml": cronJob.replace("batch/", ""),
      "dashless.yaml": `apiVersion: v1\nkind: List\nitems:\n  ${JSON.stringify(pod("a"))}\n`,
      "utf16.yaml": Buffer.from(`\uFEFF${privileged}`, "utf16le"),
      "aliases.yaml": `k0: &k0 [x]\n${doubling}\n`,
    };
    const { code, stdout, stderr } = await check(directory, files, [...Object.keys(files), "absent.yaml"]);
    expect(stderr.split("\n").filter(line => line.startsWith("error:"))).toEqual([
      expect.stringMatching(/^error: syntax.yaml:4: it is not valid YAML or JSON: /),
      expect.stringMatching(/^error: fenced.yaml:.* Line 1 is a Markdown fence/),
      expect.stringMatching(/^error: pasted.yaml:.* Line 1 has a no-break space/),
      expect.stringMatching(/^error: remark.json:.* Line 1 is a \/\/ comment/),
      "error: kindless.yaml:1: the object has no kind",
      "error: label.yaml:5: metadata.labels.debug must be text, but reads as a boolean; quote it",
      "error: case.yaml:1: there is no pod in v1; write kind: Pod and apiVersion: v1",
      "error: group.yaml:1: there is no CronJob in v1; write kind: CronJob and apiVersion: batch/v1",
      "error: dashless.yaml:1: a List must have its objects in items, each after a dash",
      "error: utf16.yaml: it is not UTF-8 text; save it as UTF-8",
      expect.stringMatching(/^error: aliases.yaml:\d+: its aliases expand to over 4 MB/),
      "error: absent.yaml: there is no such file or folder",
    ]);
    expect(stderr).not.toContain("hunter2");
    expect(stdout).toContain("kindless.yaml:4: denied Pod default/bad");
    expect(code).toBe(2);
  });

  test("shows no value of a Secret, and explains a handler's cluster call", async ({ directory, expect }) => {
    const files = {
      "secret.json": {
        apiVersion: "v1",
        kind: "Secret",
        metadata: { name: "s" },
        stringData: { password: "swordfish" },
      },
      "calls.json": { apiVersion: "v1", kind: "ConfigMap", metadata: { name: "c", labels: { calls: "" } } },
    };
    const { stdout } = await check(directory, files, Object.keys(files));
    expect(stdout).toContain("denied Secret default/s: weak: [redacted]");
    expect(stdout).toContain('+ data.added: "[redacted]"');
    expect(stdout).not.toMatch(/swordfish|c3dvcmRm/);
    expect(stdout).toContain("it called the cluster, and this command runs it without one");
  });

  test("says what it could not judge, and exits 2", async ({ directory, expect }) => {
    const account = (namespace: string) => ({
      apiVersion: "v1",
      kind: "ServiceAccount",
      metadata: { name: "x", namespace },
    });
    const items = [
      { apiVersion: "autoscaling/v1", kind: "HorizontalPodAutoscaler", metadata: { name: "old" } },
      { apiVersion: "v1", kind: "Namespace", metadata: { name: "known", labels: { tier: "1" } } },
      ...[account("known"), account("unknown")],
    ];
    const { code, stdout } = await check(
      directory,
      {},
      ["-"],
      JSON.stringify({ apiVersion: "v1", kind: "List", items }),
    );
    expect(stdout.replaceAll("<stdin>:1: ", "").split("\n")).toEqual([
      "not judged HorizontalPodAutoscaler default/old",
      expect.stringMatching(/^ {2}cap did not run: it is about autoscaling\/v2/),
      expect.stringMatching(/^denied ServiceAccount known\/x: /),
      "not judged ServiceAccount unknown/x",
      expect.stringMatching(/^ {2}tiered did not run: .*Namespace "unknown"/),
      "4 objects: 1 denied, 2 not judged",
      "",
    ]);
    expect(code).toBe(2);
  });

  test("keeps exit code 1 for denials alone", async ({ directory, expect }) => {
    await writeModule(directory, { "keelson.ts": "const = 1;", "pod.yaml": privileged });
    const results = await Promise.all(
      [["pod.yaml"], ["--nonsense"], ["-"]].map(args => runCli(["check", ...args], { cwd: directory })),
    );
    expect(results.map(({ code, stderr }) => [code, stderr])).toEqual([
      [2, expect.stringMatching(/^error: keelson.ts:1:7: .*\n$/)],
      [2, "error: unknown option '--nonsense' (see keelson check --help)\n"],
      [2, "error: There is no Kubernetes object in -\n"],
    ]);
  });
});
