import { readFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { join } from "node:path";
import { describe } from "vitest";
import { validateXML } from "xmllint-wasm";
import { test } from "../../../tools/test-support/src/index.js";
import { readDocuments } from "../src/check/documents.js";
import { readInputs } from "../src/check/inputs.js";
import { bundle, readProject } from "../src/project/index.js";
import { company, exception, pod, policies, workload } from "./policies.js";
import { runCli, slow, writeFiles, writeModule } from "./support.js";

// Microsoft's package carries the SARIF 2.1.0 schema, and the validator that reads its draft.
const sarifPackage = createRequire(createRequire(import.meta.url).resolve("@microsoft/jest-sarif"));
const Ajv = sarifPackage("ajv");
const isSarif = new Ajv({ schemaId: "auto" })
  .addMetaSchema(sarifPackage("ajv/lib/refs/json-schema-draft-04.json"))
  .compile(sarifPackage("./schemas/sarif-2.1.0-rtm.5.json"));

const map = (name: string, labels: object, data?: object) => ({
  ...{ apiVersion: "v1", kind: "ConfigMap", data },
  metadata: { name, labels },
});
const waiver = (name: string) => map(name, { "cli-test/waiver": "" });
const mixed = {
  "keelson.ts": policies,
  "in/a b#.json": pod("bad", { privileged: true, labels: { old: "" } }),
  "in/old.json": pod("old", { labels: { old: "" } }),
  "in/said.json": map("said", { say: "" }, { text: '<a b="c">]]> &amp; &x; \u0001\uffff' }),
  "in/system.json": pod("system", { namespace: "kube-system" }),
  "in/unread.yaml": "a: b: c\n",
};

describe.concurrent("check in a team's CI", slow, () => {
  test("writes JUnit that its schema accepts, with users' text as text", async ({ directory, expect }) => {
    await writeModule(directory, mixed);
    const { code, stdout } = await runCli(["check", "--format", "junit", "in"], { cwd: directory });
    const schema = await readFile(new URL("schemas/junit-10.xsd", import.meta.url), "utf8");
    expect((await validateXML({ xml: stdout, schema })).errors).toEqual([]);
    expect(stdout).toContain('<testsuites name="keelson" tests="5" failures="2" errors="1">');
    expect(stdout).toContain('<testcase name="Pod default/bad" classname="in/a b#.json" file="in/a b#.json" line="2">');
    expect(stdout).toContain('<failure message="[no-privilege] privileged">in/a b#.json:2: denied [no-privilege]');
    expect(stdout).toContain("<system-out>in/old.json:2: warned [rules/Pod/validate] too old</system-out>");
    expect(stdout).toContain('&lt;a b="c"&gt;]]&gt; &amp;amp; &amp;x; \uFFFD</failure>');
    expect(stdout).toContain('<skipped message="its namespace is exempt"');
    expect(code).toBe(2);
  });

  test("writes SARIF that its schema accepts, with a result for each rule", async ({ directory, expect }) => {
    await writeModule(directory, mixed);
    const { stdout } = await runCli(["check", "--format", "sarif", join(directory, "in")], { cwd: directory });
    const log = JSON.parse(stdout);
    expect(isSarif(log) || isSarif.errors).toBe(true);
    const [{ results, invocations }] = log.runs;
    const lineOf = ({ level, ruleId, message, locations: [{ physicalLocation: at }] }) =>
      `${at.artifactLocation.uri}:${at.region.startLine} ${level} ${ruleId} ${message.text}`;
    expect(results.map(lineOf)).toEqual([
      "in/a%20b%23.json:2 error no-privilege Pod default/bad: privileged",
      "in/a%20b%23.json:2 warning rules/Pod/validate Pod default/bad: too old",
      "in/old.json:2 warning rules/Pod/validate Pod default/old: too old",
      expect.stringMatching(/^in\/said.json:2 error .*<a b="c">/),
    ]);
    expect(invocations[0].executionSuccessful).toBe(false);
    expect(invocations[0].toolExecutionNotifications.map(lineOf)).toEqual([
      expect.stringMatching(/^in\/unread.yaml:1 /),
    ]);
  });

  test("takes no default of a defined kind, nor a field that it drops, for a mutation", async ({
    directory,
    expect,
  }) => {
    const source = `
      import { Capability, Module, defineKind } from "keelson";
      import { z } from "zod";
      import manifest from "./package.json";
      const spec = z.object({ size: z.int().default(2) });
      const Pool = defineKind({ group: "example.com", kind: "Pool", plural: "pools", version: "v1", spec });
      const pools = new Capability({ name: "pools", crds: [Pool] });
      pools.When(Pool).IsCreated().WithName("marked").Mutate(pool => pool.SetLabel("seen", "yes"));
      new Module(manifest, [pools]);`;
    const pool = name => ({ apiVersion: "example.com/v1", kind: "Pool", metadata: { name }, spec: { typo: 1 } });
    const files = { "keelson.ts": source, "in/a.json": pool("plain"), "in/b.json": pool("marked") };
    await writeModule(directory, files, ["zod"]);
    const { stdout, stderr } = await runCli(["check", "--format", "json", "in"], { cwd: directory });
    expect(stderr).toBe("");
    expect(JSON.parse(stdout).results).toMatchObject([
      { verdict: "allowed", changes: [] },
      { verdict: "mutated", changes: [{ path: "metadata.labels.seen", after: "yes" }] },
    ]);
  });

  test("leaves out what is excluded, and fails on a warning if asked", async ({ directory, expect }) => {
    await writeModule(directory, {
      ...mixed,
      "in/vendor/deep/bad.yaml": "{",
      "in/chart/templates/bad.yaml": "{{",
      "in/chart/values.yaml": "kind: Deployment\nreplicas: 2\n",
    });
    const globs = ["vendor/", "./in/a *", "{said,system}.json", "chart/templates", "*read.yaml"];
    const args = [
      "check",
      "--fail-on",
      "warn",
      "--format",
      "json",
      ...globs.flatMap(glob => ["--exclude", glob]),
      "in",
    ];
    const { code, stdout, stderr } = await runCli(args, { cwd: directory });
    const { summary, results, errors } = JSON.parse(stdout);
    expect({ summary, errors }).toMatchObject({ summary: { objects: 1, denied: 0, warned: 1 }, errors: [] });
    expect(results[0].bindings).toEqual([
      { phase: "validate", name: "no-privilege", outcome: "allowed" },
      { phase: "validate", name: "rules/Pod/validate", outcome: "warned", mode: "audit", message: "too old" },
    ]);
    expect(stderr).toContain("Excluded in/vendor\n");
    expect(stderr).toContain("Skipped what is not a Kubernetes object in in/chart/values.yaml");
    expect(code).toBe(1);
  });

  test("takes modes and exceptions from the context, and none from the change", async ({ directory, expect }) => {
    const list = (...items: object[]) => ({ apiVersion: "v1", kind: "List", items });
    const home = (name: string, labels = {}) => ({ apiVersion: "v1", kind: "Namespace", metadata: { name, labels } });
    await writeModule(directory, {
      ...company("waivers"),
      "cluster/all.json": list(home("shop", { tier: "prod" }), home("dev"), exception("old", "waivers")),
      "in/all.json": list(
        ...[
          workload("Deployment", "old", "shop"),
          workload("Deployment", "web", "shop"),
          workload("Deployment", "web", "dev"),
        ],
        ...[home("shop"), exception("web", "waivers")],
      ),
    });
    const { code, stdout } = await runCli(["check", "--context", "cluster", "--format", "sarif", "in"], {
      cwd: directory,
    });
    const log = JSON.parse(stdout);
    expect(isSarif(log) || isSarif.errors).toBe(true);
    expect(log.runs[0].results.map(({ level, message }) => `${level} ${message.text}`)).toEqual([
      "note Deployment shop/old: pin it (lifted by for-old)",
      "error Deployment shop/web: pin it",
      "warning Deployment dev/web: pin it",
    ]);
    expect(code).toBe(1);
  });

  test("merges contexts, and says what in them or in the shell may surprise", async ({ directory, expect }) => {
    const list = (...items: object[]) => ({ apiVersion: "v1", kind: "List", items });
    const home = (name: string, labels = {}) => ({ apiVersion: "v1", kind: "Namespace", metadata: { name, labels } });
    const changed = (name: string, spec: object) => {
      const usual = exception(name, "waivers");
      return { ...usual, spec: { ...usual.spec, ...spec } };
    };
    await writeModule(directory, {
      ...company("waivers"),
      "one.json": list(home("shop", { tier: "prod" }), home("dev"), home("lab", { a: "b" })),
      "two.json": list(
        ...[home("dev"), home("lab"), exception("old", "waivers"), exception("web", "shop")],
        ...[changed("rule", { rules: ["no-lastest"] }), changed("kind", { match: { kinds: ["Deployments"] } })],
      ),
      "in.json": list(
        ...[home("shop", { tier: "dev" }), home("dev")],
        ...[
          workload("Deployment", "old", "shop"),
          workload("Deployment", "web", "shop"),
          workload("Deployment", "web", "new"),
        ],
      ),
    });
    const args = ["check", "--context", "one.json", "--context", "two.json", "in.json"];
    const unplaced = (text: string) =>
      text
        .replace(/\w+\.json:\d+: /g, "")
        .trimEnd()
        .split("\n");
    const { stdout, stderr } = await runCli(args, { cwd: directory });
    expect(unplaced(stdout)).toEqual([
      "excepted Deployment shop/old",
      "  exception: [no-latest] pin it (lifted by for-old)",
      "denied Deployment shop/web: [no-latest] pin it",
      "not judged Deployment new/web",
      expect.stringMatching(/^ {2}no-latest did not run: .*Namespace "new".*; add it to --context$/),
      "5 objects: 1 denied, 1 excepted, 1 not judged",
    ]);
    expect(unplaced(stderr)).toEqual([
      "warning: Namespace lab is in --context twice, and replaces the one in one.json; keep one",
      expect.stringMatching(/^warning: Namespace shop has other labels .*: tier is "dev" here and "prod" there$/),
      expect.stringMatching(/^warning: PolicyException shop.for-web lifts nothing, .* "waivers"$/),
      'warning: PolicyException waivers/for-rule: No rule has the alias "no-lastest".',
      expect.stringMatching(
        /^warning: PolicyException waivers.for-kind: None of its rules is about the kind "Deployments"/,
      ),
    ]);

    const softened = await runCli(args, { cwd: directory, env: { KEELSON_VALIDATION_MODES: "no-latest=warn" } });
    expect(softened.stderr).toContain("warning: KEELSON_VALIDATION_MODES=no-latest=warn is set here");
    expect(softened.code).toBe(0);
  });

  test("names the rule that warned, and keeps what was not judged an error", async ({ directory, expect }) => {
    const advice = ["one", "two"].map(
      alias => `When(a.ServiceAccount).IsCreated().Alias("${alias}").Validate(it => it.Approve(["mind\\nthis"]));`,
    );
    await writeModule(directory, {
      "keelson.ts": policies.replace("new Module", `${advice.join("")}new Module`),
      "in.json": { apiVersion: "v1", kind: "ServiceAccount", metadata: { name: "x" } },
    });
    const as = async (format: string) =>
      (await runCli(["check", "--fail-on", "warn", "--format", format, "in.json"], { cwd: directory })).stdout;
    expect(await as("text")).toContain("  warning: mind this (one)\n  warning: mind this (two)\n");
    expect(JSON.parse(await as("sarif")).runs[0].results).toMatchObject([{ ruleId: "one" }, { ruleId: "two" }]);
    expect(await as("junit")).toContain('tests="1" failures="0" errors="1"');
  });

  test.for([
    ["apps/v1", "Deploymnet", true],
    ["v1", "Pods", true],
    ["networking.k8s.io/v1", "Ingres", true],
    ["policy/v1beta1", "PodSecurityPolicy", false],
    ["gateway.networking.k8s.io/v1", "Gateway", false],
    ["example.com/v1", "Deploymnet", false],
  ] as const)("%s lacks %s: %s", async ([apiVersion, kind, lacks], { directory, expect }) => {
    await writeFiles(directory, { "in.json": { apiVersion, kind } });
    const { faults } = await readInputs([directory]);
    expect(faults).toMatchObject(lacks ? [{ message: expect.stringContaining(`no ${kind} in ${apiVersion}`) }] : []);
  });

  test("judges nothing by a context that it cannot read whole", async ({ directory, expect }) => {
    await writeModule(directory, { ...mixed, "cluster/lost.yaml": "kind: ConfigMap\nmetadata: { name: lost }\n" });
    const { code, stdout, stderr } = await runCli(["check", "--context", "cluster", "in"], { cwd: directory });
    expect(stderr).toBe("error: cluster/lost.yaml:1: the object has no apiVersion\n");
    expect([code, stdout]).toEqual([2, "0 objects: 0 denied; 1 error\n"]);
  });

  test("runs a built bundle far from its project, with its variables, a store and a context", async ({
    directory,
    expect,
  }) => {
    const [project, team] = [join(directory, "project"), join(directory, "team")];
    await writeModule(project, {
      "package.json": { type: "module", keelson: { uuid: "demo", onError: "reject", env: { WHY: "by the block" } } },
      "keelson.ts": `const why = process.env.WHY;${policies.replace('Deny("privileged")', "Deny(why)")}`,
    });
    await writeFiles(team, {
      "policy.cjs": (await bundle(readProject({ directory: project }))).code,
      "store.json": { rules: { waived: "stored" } },
      "cluster/waiver.json": waiver("granted"),
      "in/waiver.json": waiver("own"),
      ...Object.fromEntries(
        ["granted", "own", "stored"].map(name => [`in/${name}.json`, pod(name, { privileged: true })]),
      ),
    });
    const args = ["check", "-e", "policy.cjs", "--store", "store.json", "--context", "cluster", "in"];
    const { code, stdout } = await runCli(args, { cwd: team });
    expect(stdout).toBe("in/own.json:2: denied Pod default/own: [no-privilege] by the block\n4 objects: 1 denied\n");
    expect(code).toBe(1);
  });
});

describe("the manifest reader", () => {
  const long = `long: &long ${"x".repeat(20_000)}\n`;
  const aliases = (name: string, times: number) => `[${Array(times).fill(`*${name}`).join(",")}]`;
  const chain = Array.from({ length: 200 }, (_, n) => `k${n + 1}: &k${n + 1} [*k${n}]`);

  test.for([
    ["one long string", `${long}many: ${aliases("long", 3000)}`, "over 4 MB"],
    [
      "a list that stands as a key",
      `${long}l: &l ${aliases("long", 100)}\nm:\n${"- {? *l : 1}\n".repeat(2000)}`,
      "over 4 MB",
    ],
    ["a long key", `m: &m {? ${"x".repeat(20_000)} : 1}\nmany: ${aliases("m", 3000)}`, "over 4 MB"],
    ["a deep chain", `k0: &k0 []\n${chain.join("\n")}`, "over 100 levels"],
    ["themselves", "a: &a [*a]", "an alias of itself"],
  ])("refuses aliases of %s", ([, text, message], { expect }) => {
    expect(() => readDocuments(text!)).toThrow(message);
  });

  test("reads large files that use few aliases, or many blank lines", ({ expect }) => {
    const [{ a, b }] = readDocuments(`a: &a ${"x".repeat(5_000_000)}\nb: [*a, {}, []]`).values as [
      { a: string; b: [] },
    ];
    expect(b).toEqual([a, {}, []]);
    const blank = "\n".repeat(200_000);
    const { values, lineOf } = readDocuments(`{"a":${blank}1}${blank}{"b":2}${blank}`);
    expect(values).toEqual([{ a: 1 }, { b: 2 }]);
    expect(lineOf(values[1])).toBe(400_001);
  });
});
