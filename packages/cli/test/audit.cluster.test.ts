import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { exceptionCrd } from "@keelson/policy";
import { describe } from "vitest";
import { defineKind, serviceAccount, setServed, test, patience } from "../../../tools/test-support/src/index.js";
import { whyMisspelt } from "../src/check/spelling.js";
import { company, exception, pod, policies, workload } from "./policies.js";
import { runCli, slow, writeModule } from "./support.js";

const scalars =
  `y Y yes YES yEs on On off OFF n No true True TRUE tRUE ~ null Null nil 0 -0 +1 007 0644 0o644 0O17 08 09.5
  0x1F 0X1f -0x10 0xG 0b101 -0b11 1_000 1__0 _1 1_ 1.0 1. .5 -.5 +.5 . 1e3 1E+3 1e-3 1.5e3 1e 1e9999 123e456 1.2.3 12:30
  190:20:30 2024-01-02 2024-01-02T03:04:05Z 100m 1Gi 1,000 = << + "yes" '0644' 4294967296 0.1_0`.split(/\s+/);

const document = `apiVersion: v1
kind: ConfigMap
metadata: { name: scalars, namespace: default, labels: { echo: "" } }
values:
${scalars.map(text => `- ${text}`).join("\n")}
tagged: [!!str 12, !!int "12", !!float "1", !!bool "yes", !!binary aGk=, !custom 12]
keys: { y: 1, off: 2, 010: 3, 1.50: 4, "no": 5, __proto__: 6, twice: 1, twice: 2 }
base: &base { a: 1, b: 1 }
other: &other { b: 2, c: 2 }
merged: { a: 0, <<: [*base, *other], c: 3 }
ports:
  twice: first
  <<: { 8080: base, 9090: base, twice: base }
  8080: own
  "9090": own
  twice: last
  "\\0merge:0": "\\0merge:1"
  text: |
    one
  :symbol: 1
block: |
  one
   two
folded: >-
  one
  two
`;

describe.concurrent("against a real API server", slow, () => {
  test("check reads scalars, tags, keys and merges as kubectl does", async ({ cluster, directory, expect }) => {
    await writeModule(directory, { "keelson.ts": policies });
    const input = document.replaceAll("\n", "\r\n");
    const flags = ["--kubeconfig", cluster.kubeconfig, "--local", "--type=merge", "--patch={}", "--output=json"];
    const expected = execFileSync(cluster.kubectl!, ["patch", "--filename=-", ...flags], { input, encoding: "utf8" });
    const { stdout } = await runCli(["check", "--json"], { cwd: directory, input });
    expect(JSON.parse(JSON.parse(stdout).results[0].message)).toEqual(JSON.parse(expected));
  });

  test("audit judges existing objects with live views, and writes nothing", async ({
    api,
    link,
    namespace,
    directory,
    expect,
  }) => {
    await writeModule(directory, { "keelson.ts": policies });
    const create = (plural: string, object: object) => api("POST", `/api/v1/namespaces/${namespace}/${plural}`, object);
    await create("pods", pod("bad", { privileged: true }));
    await api("PATCH", `/api/v1/namespaces/${namespace}`, { metadata: { labels: { tier: "1" } } });
    await create("serviceaccounts", { metadata: { name: "tiered" } });
    await create("pods", pod("waived", { privileged: true }));
    await create("configmaps", { metadata: { name: "waived", labels: { "cli-test/waiver": "" } } });
    await create("configmaps", { metadata: { name: "calls", labels: { calls: "" } } });
    await api("POST", `/apis/apps/v1/namespaces/${namespace}/deployments`, {
      metadata: { name: "web" },
      spec: {
        selector: { matchLabels: { app: "web" } },
        template: pod("web", { privileged: true, labels: { app: "web" } }),
      },
    });

    const args = ["audit", "--kubeconfig", link.kubeconfig, "--namespace", namespace];
    const { code, stdout } = await runCli(args, { cwd: directory });
    expect(stdout.split("\n")).toEqual([
      `denied Pod ${namespace}/bad: [no-privilege] privileged`,
      expect.stringMatching(
        `^denied ConfigMap ${namespace}/calls: read ${namespace}; .*lets handlers only get and list`,
      ),
      expect.stringMatching(`^denied ServiceAccount ${namespace}/tiered: `),
      `denied pods of Deployment ${namespace}/web: [no-privilege] privileged`,
      "6 objects: 4 denied",
      "",
    ]);
    expect(code).toBe(1);
    expect(new Set(link.requests.map(({ method }) => method))).toEqual(new Set(["GET"]));
  });

  test("audit judges objects as they are if asked, by group, less those excluded", async ({
    api,
    cluster,
    namespace,
    directory,
    expect,
  }) => {
    const mend = "When(a.Pod).IsCreated().Mutate(pod => void delete pod.Raw.spec!.containers[0]!.securityContext);";
    await writeModule(directory, { "keelson.ts": policies.replace("new Module", `${mend}new Module`) });
    const teams = { one: { team: "red" }, two: { team: "blue" }, three: {}, "legacy-1": { team: "red" } };
    for (const [name, labels] of Object.entries(teams)) {
      await api("POST", `/api/v1/namespaces/${namespace}/pods`, pod(name, { privileged: name !== "two", labels }));
    }
    await api("POST", `/apis/apps/v1/namespaces/${namespace}/deployments`, workload("Deployment", "idle", namespace));
    const audit = (...args: string[]) =>
      runCli(["audit", "--kubeconfig", cluster.kubeconfig, "--namespace", namespace, ...args], { cwd: directory });

    const asIs = await audit("--as-is", "--group-by", "label:team", "--exclude", "*/legacy-*");
    expect(asIs.stdout.split("\n\n")).toEqual([
      `no team: 1 object: 1 denied\ndenied Pod ${namespace}/three: [no-privilege] privileged`,
      "team blue: 1 object: 0 denied",
      `team red: 1 object: 1 denied\ndenied Pod ${namespace}/one: [no-privilege] privileged`,
      "3 objects: 2 denied\n",
    ]);
    const mutated = await audit("--group-by", "namespace", "--json");
    expect(JSON.parse(mutated.stdout).groups).toMatchObject([{ name: namespace, summary: { denied: 0, mutated: 5 } }]);
    expect([asIs.code, mutated.code]).toEqual([1, 0]);
  });

  test("audit honours modes, and a workload's exception for its pods", async ({
    api,
    cluster,
    namespace,
    directory,
    expect,
  }) => {
    await writeModule(directory, company(namespace));
    // Another test may have installed it.
    await api("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", exceptionCrd()).catch(() => undefined);
    const exceptions = `/apis/keelson.dev/v1/namespaces/${namespace}/policyexceptions`;
    await expect.poll(() => api("GET", exceptions), patience).toHaveProperty("items");
    await api("POST", exceptions, exception("old", namespace));
    await api("PATCH", `/api/v1/namespaces/${namespace}`, { metadata: { labels: { tier: "prod" } } });
    const owner = await api(
      "POST",
      `/apis/apps/v1/namespaces/${namespace}/statefulsets`,
      workload("StatefulSet", "old", namespace),
    );
    const ownerReferences = [
      { apiVersion: "apps/v1", kind: "StatefulSet", name: "old", uid: owner.metadata.uid, controller: true },
    ];
    for (const each of [pod("old-0", { ownerReferences }), pod("stray")])
      await api("POST", `/api/v1/namespaces/${namespace}/pods`, each);

    const args = ["audit", "--as-is", "--kubeconfig", cluster.kubeconfig, "--namespace", namespace];
    const { stdout } = await runCli(args, { cwd: directory });
    const lifted = "  exception: [no-latest] pin it (lifted by for-old)";
    expect(stdout.split("\n")).toEqual([
      ...[`excepted Pod ${namespace}/old-0`, lifted],
      `denied Pod ${namespace}/stray: [no-latest] pin it`,
      ...[`excepted StatefulSet ${namespace}/old`, lifted],
      ...["3 objects: 1 denied, 2 excepted", ""],
    ]);
  });

  test("check takes no kind of the API server's own for a misspelling", async ({ api, expect }) => {
    const { groups } = await api("GET", "/apis");
    const versions = groups.filter(({ name }) => /^[a-z]+$|\.k8s\.io$/.test(name)).flatMap(({ versions }) => versions);
    for (const path of ["/api/v1", ...versions.map(({ groupVersion }) => `/apis/${groupVersion}`)]) {
      const { groupVersion: apiVersion, resources } = await api("GET", path);
      const kinds = resources.filter(({ name }) => !name.includes("/"));
      expect(kinds.flatMap(({ kind }) => whyMisspelt({ apiVersion, kind }) ?? [])).toEqual([]);
    }
  });

  test("audit takes a view for empty only if its CRD is missing", async ({
    api,
    cluster,
    namespace,
    directory,
    expect,
  }) => {
    // The module does not declare the plural, and nobody could guess it.
    const { apiVersion, plural, ...kind } = await defineKind(cluster, { plural: "widgetry" });
    const view = `View(${JSON.stringify(kind)});`;
    await writeModule(directory, { "keelson.ts": policies.replace("new Module", `${view}new Module`) });
    const audit = () =>
      runCli(["audit", "--kubeconfig", cluster.kubeconfig, "--namespace", namespace], { cwd: directory });
    await setServed(cluster, { ...kind, plural, apiVersion }, false);
    expect(await audit()).toMatchObject({ code: 2, stderr: expect.stringContaining("Cannot fill the view of Widget") });

    const crd = `/apis/apiextensions.k8s.io/v1/customresourcedefinitions/${plural}.${kind.group}`;
    await api("DELETE", crd);
    await expect.poll(() => api("GET", crd).catch(({ status }) => status)).toBe(404);
    expect(await audit()).toMatchObject({ code: 0, stderr: expect.stringContaining("Widget, so its view is empty") });
  });

  test("audit passes over an unserved kind only if its CRD is missing, or another version shows its objects", async ({
    api,
    cluster,
    namespace,
    directory,
    expect,
  }) => {
    const { group, plural } = await defineKind(cluster, { plural: "widgetry" });
    const audit = async (...versions) => {
      const rules = versions.map(
        version => `
          class Widget${version} extends a.GenericKind {}
          RegisterKind(Widget${version}, ${JSON.stringify({ group, version, kind: "Widget" })});
          When(Widget${version}).IsCreated().Validate(widget => widget.Approve());`,
      );
      const source = policies.replace("sdk }", "RegisterKind, sdk }").replace("new Module", `${rules.join("")}\n$&`);
      const cwd = await writeModule(join(directory, versions.join("-")), { "keelson.ts": source });
      const args = ["audit", "--kubeconfig", cluster.kubeconfig, "--namespace", namespace];
      const { code, stderr } = await runCli(args, { cwd });
      return [code, stderr.match(/\w+: The cluster does not serve.*/g)];
    };
    const unserved = "The cluster does not serve Widget as v1beta1, although its CRD exists";
    expect(await audit("v1beta1")).toEqual([2, [`error: ${unserved}`]]);
    expect(await audit("v1beta1", "v1")).toEqual([0, [`warning: ${unserved}`]]);

    const crd = `/apis/apiextensions.k8s.io/v1/customresourcedefinitions/${plural}.${group}`;
    await api("DELETE", crd);
    await expect.poll(() => api("GET", crd).catch(({ status }) => status)).toBe(404);
    expect(await audit("v1")).toEqual([0, ["warning: The cluster does not serve Widget"]]);
  });

  test("audit exits 2 when it cannot see everything", async ({ cluster, namespace, directory, expect }) => {
    await writeModule(directory, {
      "keelson.ts": policies
        .replace("{ labels:", `{ namespace: "${namespace}", labels:`)
        .replace('.InNamespaceWithLabel("tier")', ""),
    });
    const rules = [
      { apiGroups: ["", "keelson.dev"], resources: ["configmaps", "storebuckets"], verbs: ["list", "watch"] },
    ];
    const { kubeconfig } = await serviceAccount(cluster, namespace, "auditor", { rules });
    const audit = (...args: string[]) => runCli(["audit", ...args], { cwd: directory });

    const partial = await audit(
      "--kubeconfig",
      kubeconfig,
      "--namespace",
      namespace,
      "--module-namespace",
      namespace,
      "--json",
    );
    expect(JSON.parse(partial.stdout).errors[0].message).toMatch(/^Cannot list Pod: .*forbidden/);
    const misspelt = await audit("--kubeconfig", cluster.kubeconfig, "--namespace", "misspelt");
    expect(misspelt.stderr).toContain('error: There is no namespace "misspelt"');
    expect([partial.code, misspelt.code]).toEqual([2, 2]);
  });
});
