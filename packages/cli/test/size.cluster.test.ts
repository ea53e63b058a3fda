import { execFile } from "node:child_process";
import { createCipheriv } from "node:crypto";
import { mkdtemp, readFile, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { findPrograms } from "@keelson/control-plane";
import { afterAll, describe } from "vitest";
import { parse, parseAllDocuments } from "yaml";
import { apiFor, isEquipped, startPod, test } from "../../../tools/test-support/src/index.js";
import { bundle, readProject } from "../src/project/index.js";
import { helmIn, quickTypeCheck } from "./deploy-support.js";
import { runCli, slow, writeFiles, writeModule } from "./support.js";

const home = await mkdtemp(join(tmpdir(), "keelson-test-"));
afterAll(() => rm(home, { recursive: true, force: true }));

/** Text that compresses to so many bytes, and no fewer. */
const noise = (bytes: number) =>
  createCipheriv("aes-128-ctr", Buffer.alloc(16), Buffer.alloc(16)).update(Buffer.alloc(bytes)).toString("base64");

/** A module with a CRD of over 318 KiB, most of it descriptions, and one that is too large even without those. */
function sourceOf(id: string, ballast: number) {
  return `
    import { createHash } from "node:crypto";
    import { a, Capability, Module } from "keelson";
    import manifest from "./package.json";
    const crd = (kind, count, field) => {
      const plural = kind.toLowerCase() + "s";
      const fields = Array.from({ length: count }, (_, index) => ["f" + index, field(index)]);
      const properties = Object.fromEntries([...fields, ["description", { type: "string" }]]);
      const schema = { openAPIV3Schema: { type: "object", properties } };
      const versions = [{ name: "v1", served: true, storage: true, schema }];
      const spec = { group: "${id}.example.com", scope: "Namespaced", names: { kind, plural }, versions };
      return { metadata: { name: plural + "." + spec.group }, spec };
    };
    const words = index => createHash("sha512").update(String(index)).digest("hex").repeat(3);
    const crds = [
      crd("Wordy", 800, index => ({ type: "string", description: words(index) })),
      crd("Vast", 300, index => ({ type: "string", default: "<".repeat(150) + index })),
    ];
    const all = new Capability({ name: "all", description: "", namespaces: ["${id}"], crds });
    all.When(a.ConfigMap).IsCreated().Watch(() => {});
    process.env.BALLAST = "${noise(ballast)}".slice(process.pid);
    new Module(manifest, [all]);`;
}

test("Keelson leaves the scaffold's bundle at 250 KiB or less", slow, async ({ expect }) => {
  await runCli(["init", "--name=lean", "--yes", "--skip-post-init"], { cwd: home });
  const cwd = join(home, "lean");
  const manifest = JSON.parse(await readFile(join(cwd, "package.json"), "utf8"));
  await writeModule(cwd, { "package.json": manifest, "tsconfig.json": quickTypeCheck });
  const { stdout, stderr } = await runCli(["build", "--json"], { cwd });
  expect(stderr).toMatch(/^The bundle is \d+ KiB compressed, \d+% of the 700 KiB that Secrets can carry$/m);
  expect(JSON.parse(stdout).compressedBytes).toBeLessThanOrEqual(250 * 1024);
  const { sources } = JSON.parse(await readFile(join(cwd, "dist/keelson-lean.cjs.map"), "utf8"));
  expect(
    sources.filter(name => /croner|thread-stream|pino.lib.transport.js|undici.lib.web|client-h2|simd/.test(name)),
  ).toEqual([]);
});

test("a module gets what others' bundles leave out, once it uses it", slow, async ({ expect }) => {
  const source = `
    import { createServer } from "node:http";
    import { Capability, R } from "keelson";
    import pino from "pino";
    import pretty from "pino-pretty";
    import { FormData, request } from "undici";
    pino(pretty({ sync: true, colorize: false })).info("in my own way");
    try { pino.transport({ target: "absent" }); } catch ({ message }) { console.log(message); }
    new Capability({ name: "c", description: "" }).OnSchedule({ name: "daily", cron: "0 3 * * *", run() {} });
    const server = createServer((incoming, outgoing) => incoming.pipe(outgoing)).listen(0, "127.0.0.1", async () => {
      const body = new FormData();
      body.set("sum", R.sum([1, 2]));
      const reply = await request("http://127.0.0.1:" + server.address().port, { method: "POST", body });
      console.log(await reply.body.text());
      process.exit();
    });`;
  const cwd = await writeModule(join(home, "rich"), { "keelson.ts": source }, ["pino", "pino-pretty", "undici"]);
  await writeFiles(cwd, { "out.cjs": (await bundle(readProject({ directory: cwd }))).code });
  const { stdout } = await promisify(execFile)(process.execPath, [join(cwd, "out.cjs")]);
  expect(stdout).toContain('unable to determine transport target for "absent"');
  expect(stdout).toMatch(/INFO.*: in my own way/);
  expect(stdout).toMatch(/name="sum"\s+3\s/);
});

test(
  "a bundle has the code for sharding and for reports only if the module turns them on",
  slow,
  async ({ expect }) => {
    const source = `import { Module } from "keelson"; import manifest from "./package.json"; new Module(manifest, []);`;
    async function contentsWith(block: object) {
      const manifest = { name: "x", keelson: { uuid: "x", onError: "reject", ...block } };
      const cwd = await writeModule(join(home, `with-${Object.keys(block)}`), {
        "package.json": manifest,
        "keelson.ts": source,
      });
      const { code } = await bundle(readProject({ directory: cwd }));
      return ["keelson.dev/shards", "keelson.dev/written"].map(text => code.includes(text));
    }
    expect(await contentsWith({ sharding: true })).toEqual([true, false]);
    expect(await contentsWith({ reports: true })).toEqual([false, true]);
  },
);

describe.runIf(await isEquipped())("at every limit at once", slow, () => {
  test("a module installs with Helm and kubectl, and its pods complete its CRDs", async ({
    cluster,
    expect,
    onTestFinished,
  }) => {
    const [id, api] = ["brimful", apiFor(cluster)];
    const cwd = await writeModule(join(home, id), {
      "package.json": { name: id, version: "1.0.0", keelson: { uuid: id, onError: "reject", rbacMode: "scoped" } },
      "tsconfig.json": quickTypeCheck,
    });
    async function build(ballast: number) {
      await writeFiles(cwd, { "keelson.ts": sourceOf(id, ballast) });
      const { stdout, stderr } = await runCli(["build", `--namespace=${id}-system`, "--json"], { cwd });
      expect(stderr).not.toContain("error:");
      return { stderr, ...JSON.parse(stdout) };
    }
    const { limitBytes, compressedBytes } = await build(0);
    const { stderr } = await build(Math.floor((limitBytes - compressedBytes) * 0.975));
    expect(stderr).toMatch(/warning: The bundle is \d+ KiB compressed, 9[89]% of/);
    expect(stderr).toMatch(/wordys\S+ is 3[2-9]\d KiB, .* so the pods install it in full/);
    expect(stderr).toMatch(/vasts\S+ is \d+ KiB, .* so only the pods install it/);

    const helm = await helmIn(home, cluster.kubeconfig);
    await helm("install", id, join(cwd, `dist/${id}-chart`));
    await helm("uninstall", id, "--no-hooks");
    const manifest = join(cwd, `dist/keelson-module-${id}.yaml`);

    // Zarf makes a chart of each entry's files, so Helm can show that each fits in a release.
    const [{ manifests }] = parse(await readFile(join(cwd, "dist/zarf.yaml"), "utf8")).components;
    expect(manifests.map(({ name }) => name)).toEqual([
      "module-bundle-2",
      "module-bundle",
      "module-bundle-4",
      "module",
    ]);
    let listed = 0;
    for (const { name, files } of manifests) {
      const text = await readFile(join(cwd, "dist", files[0]), "utf8");
      listed += parseAllDocuments(text).length;
      await writeFiles(join(home, name), {
        "Chart.yaml": { apiVersion: "v2", name, version: "1.0.0" },
        "templates/all.yaml": text,
      });
      await helm("install", `${id}-${name}`, join(home, name), "--take-ownership");
    }
    expect(listed).toBe(parseAllDocuments(await readFile(manifest, "utf8")).length);
    for (const { name } of manifests) await helm("uninstall", `${id}-${name}`);

    const { kubectl } = await findPrograms();
    const flags = [`--kubeconfig=${cluster.kubeconfig}`, `--cache-dir=${home}/kube`, "--validate=false"];
    await promisify(execFile)(kubectl!, ["apply", "-f", manifest, ...flags]);

    const path = (plural: string) =>
      `/apis/apiextensions.k8s.io/v1/customresourcedefinitions/${plural}.${id}.example.com`;
    const fields = async (plural: string) =>
      (await api("GET", path(plural))).spec.versions[0].schema.openAPIV3Schema.properties;
    expect(await fields("wordys")).toMatchObject({ f799: { type: "string" }, description: { type: "string" } });
    // Keelson 0.1 wrote only Helm's annotation.
    const [argo, flux] = ["argocd.argoproj.io/sync-options", "kustomize.toolkit.fluxcd.io/prune"];
    await promisify(execFile)(kubectl!, [
      "annotate",
      "crd",
      `wordys.${id}.example.com`,
      `${argo}-`,
      `${flux}-`,
      ...flags.slice(0, 2),
    ]);
    const watcher = { namespace: `${id}-system`, name: `keelson-${id}-watcher` };
    await (await startPod({ cluster, onTestFinished }, watcher)).ready();
    await expect.poll(async () => (await fields("wordys")).f799.description).toHaveLength(384);
    await expect.poll(async () => (await fields("vasts")).f299.default).toMatch(/<299$/);
    for (const plural of ["wordys", "vasts"]) {
      const { annotations } = (await api("GET", path(plural))).metadata;
      expect(annotations).toMatchObject({ [argo]: "Prune=false,Delete=false", [flux]: "disabled" });
    }

    for (const plural of ["wordys", "vasts"]) await api("DELETE", path(plural));
  });

  test("deploy takes a bundle that Secrets cannot carry only with an image, and warns what that must hold", async ({
    cluster,
    expect,
  }) => {
    const [id, api] = ["overfull", apiFor(cluster)];
    const cwd = await writeModule(join(home, id), {
      "package.json": { name: id, version: "1.0.0", keelson: { uuid: id, onError: "reject", rbacMode: "scoped" } },
      "keelson.ts": sourceOf(id, 520_000),
    });
    const flags = [
      `--kubeconfig=${cluster.kubeconfig}`,
      `--namespace=${id}`,
      "--yes",
      "--no-type-check",
      "--timeout=0",
    ];
    const deploy = (...more: string[]) => runCli(["deploy", ...flags, ...more], { cwd });
    const images = async () =>
      (await api("GET", `/apis/apps/v1/namespaces/${id}/deployments`)).items.map(
        ({ spec }) => spec.template.spec.containers[0].image,
      );
    expect(await deploy()).toMatchObject({ code: 1, stderr: expect.stringContaining("give --image") });
    expect(await images()).toEqual([]);
    expect(await deploy("--image=mine:1")).toMatchObject({
      code: 0,
      stderr: expect.stringContaining("mine:1 must have been built"),
    });
    expect(await images()).toEqual(["mine:1"]);
    expect(await runCli(["undeploy", ...flags.slice(0, 3)], { cwd })).toMatchObject({ code: 0 });
  });
});
