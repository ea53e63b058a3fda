import { execFile } from "node:child_process";
import { createHash, randomBytes } from "node:crypto";
import { appendFile, chmod, mkdtemp, readdir, readFile, rm, symlink } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join, relative } from "node:path";
import { promisify } from "node:util";
import { brotliCompressSync, brotliDecompressSync } from "node:zlib";
import { afterAll, beforeAll, describe, test as base } from "vitest";
import { parse, parseAllDocuments } from "yaml";
import { isEquipped } from "../../../tools/test-support/src/index.js";
import { run, writeBase } from "../../image/test/support.js";
import { stockImage } from "../src/manifests/plan.js";
import { description, helmIn, writeShop } from "./deploy-support.js";
import { runCli, slow, writeFiles, writeModule } from "./support.js";

const test = base.runIf(await isEquipped());

let home: string;
let files: Record<string, string>;
let manifests: ReturnType<typeof documents>;
let helm: Awaited<ReturnType<typeof helmIn>>;

const documents = (text: string) => parseAllDocuments(text, { version: "1.1" }).map(each => each.toJS());
const find = (objects: typeof manifests, kind: string, name = "keelson-shop") =>
  objects.find(each => each.kind === kind && each.metadata.name === name);
const chart = () => join(home, "shop/dist/shop-chart");

async function readAll(folder: string): Promise<Record<string, string>> {
  const entries = (await readdir(folder, { recursive: true, withFileTypes: true })).filter(each => each.isFile());
  const paths = entries.map(({ parentPath, name }) => join(parentPath, name));
  return Object.fromEntries(
    await Promise.all(paths.map(async path => [relative(folder, path), await readFile(path, "utf8")])),
  );
}

async function render(name: string, values: object) {
  await writeFiles(home, { [`${name}.json`]: values });
  return documents(await helm("template", "shop", chart(), "--include-crds", "--values", join(home, `${name}.json`)));
}

beforeAll(async () => {
  home = await mkdtemp(join(tmpdir(), "keelson-test-"));
  helm = await helmIn(home);
  const { code, stderr } = await runCli(["build"], { cwd: await writeShop(join(home, "shop"), "keelson") });
  if (code !== 0) throw new Error(stderr);
  files = await readAll(join(home, "shop/dist"));
  manifests = documents(files["keelson-module-shop.yaml"]!);
}, slow.timeout);
afterAll(() => rm(home, { recursive: true, force: true }));

describe.concurrent("keelson build", slow, () => {
  test.for([
    ["pepr", "debug"],
    ["keelson", "info"],
  ] as const)(
    "can skip the type check, and under LOG_LEVEL=debug gives a %s block's pods %s",
    async ([flavor, value], { expect }) => {
      const cwd = await writeShop(join(home, `unchecked-${flavor}`), flavor);
      await appendFile(join(cwd, `${flavor}.ts`), "\nexport const wrong: string = 1;\n");
      const { code, stderr } = await runCli(["build", "--no-type-check"], { cwd, env: { LOG_LEVEL: "debug" } });
      expect(code, stderr).toBe(0);
      const objects = documents(await readFile(join(cwd, `dist/${flavor}-module-shop.yaml`), "utf8"));
      const [{ env }] = find(objects, "Deployment", `${flavor}-shop`).spec.template.spec.containers;
      expect(env).toContainEqual({ name: "LOG_LEVEL", value });
    },
  );

  test("gives the same bytes elsewhere, over stale output, with no key", async ({ expect }) => {
    const cwd = await writeShop(join(home, "another/place"), "keelson");
    await writeFiles(cwd, { "dist/shop-chart/templates/tls-secret.yaml": "stale" });
    expect((await runCli(["build"], { cwd })).code).toBe(0);
    const again = await readAll(join(cwd, "dist"));
    expect(Object.keys({ ...files, ...again }).filter(name => files[name] !== again[name])).toEqual([]);

    const secrets = manifests
      .filter(({ kind }) => kind === "Secret")
      .flatMap(({ data }) => Object.values<string>(data));
    const code = brotliDecompressSync(Buffer.concat(secrets.map(each => Buffer.from(each, "base64")))).toString();
    expect(code === files["keelson-shop.js"]).toBe(true);
    for (const secret of manifests.filter(({ kind }) => kind === "Secret")) {
      expect([secret.metadata.name, secret.immutable]).toEqual([
        expect.stringMatching(/^keelson-shop-module-\w{12}$/),
        true,
      ]);
    }
    expect(Object.values(files).some(text => /BEGIN [A-Z ]*PRIVATE KEY-----\s+\w/.test(text))).toBe(false);
  });

  test("derives scoped permissions and narrow rules", ({ expect }) => {
    const { rules } = find(manifests, "ClusterRole", "keelson-shop:keelson");
    expect(
      Object.fromEntries(rules.map((rule: Record<string, string[]>) => [rule.resources, rule.verbs!.join(" ")])),
    ).toEqual({
      configmaps: "create delete get list patch watch",
      serviceaccounts: "list watch",
      events: "create patch",
      sites: "get list patch watch",
      "sites/status": "patch",
      "sites/finalizers": "update",
      customresourcedefinitions: "create get patch",
    });
    expect(rules.at(-1).resourceNames).toEqual(["storebuckets.keelson.dev", "sites.keelson.example.com"]);
    expect(find(manifests, "ClusterRole").rules).toEqual([]);
    expect(find(manifests, "PodDisruptionBudget").spec).toMatchObject({
      maxUnavailable: 1,
      selector: find(manifests, "Deployment").spec.selector,
    });
    expect(
      JSON.parse(find(manifests, "ConfigMap", "keelson-shop-webhooks").data["webhooks.json"]).validate,
    ).toMatchObject([{ rules: [{ resources: ["configmaps"], operations: ["CREATE"] }] }]);
  });

  test("with namespacedRbac, confines what it can be sure of to the named namespaces", async ({ expect }) => {
    const cwd = await writeShop(join(home, "confined"), "keelson", { namespacedRbac: true });
    const source = await readFile(join(cwd, "keelson.ts"), "utf8");
    const more = `
      const [Known, Unknown] = ["Known", "Unknown"].map(kind => {
        const model = { [kind]: class extends a.GenericKind {} }[kind];
        RegisterKind(model, { group: "other.example.com", version: "v1", kind, plural: kind.toLowerCase() });
        return model;
      });
      View(a.Secret, { namespace: "vault" });
      When(Known).IsCreated().InNamespace("keelson-apps").Watch(() => {});
      When(Unknown).IsCreated().Watch(() => {});
      When(a.Namespace).IsCreated().Owns(a.LimitRange).Reconcile(() => {});
      new PeprModule`;
    await writeFiles(cwd, { "keelson.ts": source.replace("new PeprModule", more) });
    const { permissions } = JSON.parse((await runCli(["describe", "--json"], { cwd })).stdout);
    const within = (where?: string) =>
      permissions
        .filter(({ namespace, resourceNames }) => namespace === where && !resourceNames)
        .flatMap(({ resources }) => resources)
        .join(" ");
    expect(["vault", "keelson-apps", undefined].map(within)).toEqual([
      "secrets",
      "configmaps events sites sites/finalizers sites/status known",
      "limitranges namespaces namespaces/finalizers namespaces/status serviceaccounts events unknown",
    ]);
  });

  test("puts the module's CRDs first in the manifests", ({ expect }) => {
    expect(manifests[0]).toMatchObject({
      kind: "CustomResourceDefinition",
      metadata: { name: "sites.keelson.example.com", annotations: { "helm.sh/resource-policy": "keep" } },
      spec: { names: { kind: "Site" } },
    });
  });

  test("writes a chart whose defaults are the manifests, with the description as text", async ({ expect }) => {
    const comparable = (objects: typeof manifests) =>
      Object.fromEntries(
        structuredClone(objects).map(object => {
          if (object.kind === "ConfigMap") object.data = JSON.parse(object.data["webhooks.json"]);
          if (object.kind === "Namespace") delete object.metadata.annotations;
          delete object.spec?.template?.metadata.annotations;
          return [`${object.kind} ${object.metadata.name}`, object];
        }),
      );
    expect(comparable(await render("defaults", {}))).toEqual(comparable(manifests));
    expect(find(manifests, "Deployment").metadata.annotations["keelson.dev/description"]).toBe(description);
    // Digits and one "e" alone would be a number to some readers of Helm's output.
    const { labels } = manifests.find(({ immutable }) => immutable).metadata;
    expect(labels["keelson.dev/bundle"]).toMatch(/^sha256-[\da-f]{12}$/);
    expect(parse(files["zarf.yaml"]!).metadata).toEqual({ name: "keelson-shop", description, version: "1.2.3" });
    expect(await helm("lint", chart())).toContain("0 chart(s) failed");
  });

  test("honours each of Pepr's chart values", async ({ expect }) => {
    const probe = { periodSeconds: 77 };
    const pod = {
      securityContext: { fsGroup: 7 },
      terminationGracePeriodSeconds: 61,
      nodeSelector: { pool: "a" },
      tolerations: [{ operator: "Exists" }],
      affinity: { nodeAffinity: { preferredDuringSchedulingIgnoredDuringExecution: [{ weight: 1 }] } },
    };
    const container = {
      ...{ image: "mirror/node", envFrom: [{ secretRef: { name: "s" } }], resources: { limits: { memory: "1Gi" } } },
      ...{ startupProbe: probe, readinessProbe: probe, livenessProbe: probe },
    };
    const side = {
      ...pod,
      ...container,
      ...{
        labels: { a: "1" },
        annotations: { b: "{{ 2 }}" },
        podLabels: { c: "3", app: "x" },
        podAnnotations: { d: "4" },
      },
      env: [
        { name: "ONLY", value: "no" },
        { name: "PEPR_WATCH_MODE", value: "x" },
      ],
      containerSecurityContext: { readOnlyRootFilesystem: false },
      extraVolumes: [{ name: "extra", emptyDir: {} }],
      extraVolumeMounts: [{ name: "extra", mountPath: "/tmp" }],
      serviceMonitor: { enabled: true, labels: { e: "5" }, annotations: { f: "6" } },
    };
    const rbac = [{ verbs: ["get"], nonResourceURLs: ["/version"] }];
    const objects = await render("all", {
      ...{ rbac, imagePullSecrets: ["pull"], additionalIgnoredNamespaces: ["x", "y"], watcher: side },
      namespace: { name: "123", labels: { g: "7" }, annotations: { h: "8" } },
      admission: { ...side, antiAffinity: true, failurePolicy: "Ignore" },
    });

    expect(find(objects, "Namespace", "123").metadata).toMatchObject({ labels: { g: "7" }, annotations: { h: "8" } });
    expect(find(objects, "ClusterRole").rules).toEqual(rbac);
    expect(find(objects, "ConfigMap", "keelson-shop-webhooks").data["webhooks.json"]).toContain(
      '"failurePolicy": "Ignore"',
    );
    expect(find(objects, "Deployment").spec.template.spec.affinity.podAntiAffinity).toBeDefined();
    for (const name of ["keelson-shop", "keelson-shop-watcher"]) {
      const { metadata, spec } = find(objects, "Deployment", name);
      expect(metadata).toMatchObject({ namespace: "123", labels: side.labels, annotations: side.annotations });
      expect(spec.template).toMatchObject({
        metadata: { labels: { c: "3", app: name }, annotations: side.podAnnotations },
        spec: {
          ...pod,
          imagePullSecrets: [{ name: "pull" }],
          containers: [{ ...container, securityContext: side.containerSecurityContext }],
        },
      });
      const { env, volumeMounts } = spec.template.spec.containers[0];
      expect(env.slice(0, 2)).toEqual([
        side.env[0],
        { name: "PEPR_WATCH_MODE", value: String(name.endsWith("watcher")) },
      ]);
      expect(env.at(-1)).toEqual({ name: "PEPR_ADDITIONAL_IGNORED_NAMESPACES", value: "x,y" });
      expect(volumeMounts.filter(({ mountPath }: { mountPath: string }) => mountPath === "/tmp")).toEqual(
        side.extraVolumeMounts,
      );
      expect(spec.template.spec.volumes.at(-1)).toEqual(side.extraVolumes[0]);
      expect(find(objects, "ServiceMonitor", name).metadata).toMatchObject({
        labels: { e: "5" },
        annotations: { f: "6" },
      });
    }

    const watcherOnly = await render("off", { admission: { enabled: false } });
    expect([find(watcherOnly, "Deployment"), find(watcherOnly, "ClusterRole", "keelson-shop:webhooks")]).toEqual([
      undefined,
      undefined,
    ]);
  });

  test("takes a value that is left empty for none", async ({ expect }) => {
    const empty = (names: string) => Object.fromEntries(names.split(" ").map(name => [name, null]));
    const side = empty(
      "env envFrom labels annotations podLabels podAnnotations resources nodeSelector tolerations affinity extraVolumes extraVolumeMounts",
    );
    const objects = await render("empty", {
      ...empty("rbac imagePullSecrets additionalIgnoredNamespaces"),
      namespace: empty("labels annotations"),
      admission: { ...side, ...empty("webhookLabels webhookAnnotations"), antiAffinity: true },
      watcher: side,
    });
    const [pod, usual] = [objects, manifests].map(each => find(each, "Deployment").spec.template.spec);
    expect([pod.volumes, pod.containers[0].volumeMounts]).toEqual([usual.volumes, usual.containers[0].volumeMounts]);
  });

  test("keeps Kubernetes from rewriting dollar signs in a variable", ({ expect }) => {
    const { env } = find(manifests, "Deployment").spec.template.spec.containers[0];
    expect(env).toContainEqual({ name: "PRICE", value: "$$$5 $$(MODE) $x" });
  });

  test.for([
    ["typo", { admission: { replica: 3 } }, "replica"],
    ["hash", { hash: "stale" }, "--reset-then-reuse-values"],
    ["path", { secrets: { apiPath: btoa("a/b") } }, "secrets.apiPath must be the base64"],
  ] as const)("the chart refuses a bad value: %s", async ([name, values, message], { expect }) => {
    await expect(render(name, values)).rejects.toThrow(message);
  });

  test("lists every object in zarf.yaml once", ({ expect }) => {
    const [component] = parse(files["zarf.yaml"]!).components;
    const listed = component.manifests.flatMap((entry: { files: string[] }) => documents(files[entry.files[0]!]!));
    const titles = (objects: typeof manifests) => objects.map(({ kind, metadata }) => kind + metadata.name).sort();
    expect(component).toMatchObject({ name: "module", required: true, images: [stockImage] });
    expect(titles(listed)).toEqual(titles(manifests));
    // The second piece would fit beside the first, but only until the bundle grew.
    expect(component.manifests.map(({ name }) => name)).toEqual(["module-bundle-2", "module"]);
  });

  test("sizes Node's young generation, unless the module does", async ({ expect }) => {
    const commandIn = objects => find(objects, "Deployment").spec.template.spec.containers[0].command;
    expect(commandIn(manifests)).toEqual(["node", "--max-semi-space-size=4"]);
    const cwd = await writeShop(join(home, "heap"), "keelson", { env: { NODE_OPTIONS: "--max_semi_space_size=32" } });
    expect((await runCli(["build"], { cwd })).code).toBe(0);
    expect(commandIn(documents(await readFile(join(cwd, "dist/keelson-module-shop.yaml"), "utf8")))).toEqual(["node"]);
  });

  test("the launcher refuses a bundle with another SHA-256", async ({ expect }) => {
    const [flag, script, , hash] = find(manifests, "Deployment").spec.template.spec.containers[0].args;
    await writeFiles(home, { [`load/module-${hash}.js.br`]: brotliCompressSync('console.log("ran")') });
    await expect(promisify(execFile)(process.execPath, [flag, script, join(home, "load"), hash])).rejects.toMatchObject(
      {
        ...{ code: 1, stdout: "" },
        stderr: expect.stringMatching(/^Refusing to run the module \w{64}: its SHA-256 is \w{64}\n$/),
      },
    );
  });

  test("the launcher gives a bundle what Node gives a main module", async ({ expect }) => {
    const [flag, script] = find(manifests, "Deployment").spec.template.spec.containers[0].args;
    const code = `#!/usr/bin/env node
      import("node:os").then(({ EOL }) => console.log(JSON.stringify(
        [require.main === module, this === exports, __dirname, process.argv.slice(1), require("./beside.json"), EOL])));`;
    const hash = createHash("sha256").update(code).digest("hex");
    const app = join(home, "app");
    await writeFiles(app, { [`load/module-${hash}.js.br`]: brotliCompressSync(code), "beside.json": [1] });
    const { stdout } = await promisify(execFile)(process.execPath, [flag, script, join(app, "load"), hash]);
    expect(JSON.parse(stdout)).toEqual([true, true, app, [join(app, "module.js")], [1], "\n"]);
  });

  test("takes Pepr's flags, and builds an image for included files", async ({ expect }) => {
    const cwd = await writeShop(join(home, "flags"), "pepr", { includedFiles: ["my data/"] });
    await writeFiles(cwd, { "my data/a.wasm": "wasm", "bin/docker": '#!/bin/sh\necho "docker $*"' });
    await chmod(join(cwd, "bin/docker"), 0o755);
    const flags = "-e pepr.ts -o out -M admin -t 7 -z chart -c mine -P pull -I registry.example/team".split(" ");
    const { code, stderr } = await runCli(["build", ...flags], { cwd, env: { PATH: join(cwd, "bin") } });
    const image = "registry.example/team/custom-pepr-controller:1.2.3";
    expect(stderr).toContain(`docker build --tag ${image} `);
    expect(stderr).toContain(`docker push ${image}`);
    expect(stderr).toContain("may read and write everything");
    expect(code).toBe(0);

    const out = await readAll(join(cwd, "out"));
    expect(out).toMatchObject({
      "shop-image/app/my data/a.wasm": "wasm",
      "shop-image/Dockerfile": expect.stringContaining("COPY app/ /app/"),
    });
    expect(parse(out["zarf.yaml"]!).components).toMatchObject([
      { name: "mine", images: [image], charts: [{ localPath: "shop-chart" }] },
    ]);
    expect(parse(out["shop-chart/values.yaml"]!)).toMatchObject({
      ...{ uuid: "pepr-shop", imagePullSecrets: ["pull"], rbac: [{ resources: ["*"] }] },
      admission: { webhookTimeout: 7, image, command: [] },
    });
    const [container] = find(documents(out["pepr-module-shop.yaml"]!), "Deployment", "pepr-shop").spec.template.spec
      .containers;
    expect(container).not.toHaveProperty("command");
    expect(container.env).toContainEqual({ name: "PRICE", value: "$$5 $(MODE) $x" });
    expect(out["shop-chart/objects.json"]).toContain('"admission-mine"');
  });

  test("puts a bundle that is too big for Secrets in an image", async ({ expect }) => {
    const cwd = await writeShop(join(home, "big"), "keelson");
    const source = await readFile(join(cwd, "keelson.ts"), "utf8");
    await writeFiles(cwd, {
      "keelson.ts": `${source}\nprocess.env.BLOB = "${randomBytes(600_000).toString("base64")}";`,
    });
    const refused = await runCli(["build", "-i", "mine/shop:1"], { cwd });
    expect(refused).toMatchObject({ code: 1, stderr: expect.stringContaining("so it must be in the image") });
    expect(await readdir(cwd)).not.toContain("dist");
    const { stdout, stderr } = await runCli(["build", "-i", "mine/shop:1", "--dockerfile", "--json"], { cwd });
    expect(stderr).toMatch(/The bundle is \d+ KiB compressed, .* build dist\/shop-image and push it as mine\/shop:1/);
    const out = await readAll(join(cwd, "dist"));
    expect(Object.keys(out)).toContain(`shop-image/app/load/module-${JSON.parse(stdout).hash}.js.br`);
    expect(out["keelson-module-shop.yaml"]).not.toMatch(/kind: "Secret"|projected/);
  });

  test("names a link among the included files that leads nowhere", async ({ expect }) => {
    const cwd = await writeShop(join(home, "dangling"), "keelson", { includedFiles: ["data"] });
    await writeFiles(cwd, { "data/a.txt": "a" });
    await symlink("absent", join(cwd, "data/b.txt"));
    expect(await runCli(["build"], { cwd })).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('keelson.includedFiles includes "data/b.txt", a link that leads nowhere'),
    });
  });

  test("with --image, writes an archive that the manifests name by digest", async ({ expect }) => {
    const cwd = await writeShop(join(home, "imaged"), "keelson", { includedFiles: ["a.txt"] });
    await writeFiles(cwd, { "a.txt": "a" });
    await writeBase(join(cwd, "base"), ["linux/amd64"], {}, "node");
    const flags = ["--image=registry.example/shop:1", "--base-image=./base", "--json"];
    const { stdout, stderr } = await runCli(["build", ...flags], { cwd, env: { XDG_CACHE_HOME: cwd } });
    expect(stderr).not.toContain("warning");
    expect(stderr).toContain("needs Zarf 0.76 or later");
    const { image, files: written } = JSON.parse(stdout);
    const [{ digest }] = JSON.parse(await run("tar", "-xOf", join(cwd, "dist/shop-image.tar"), "index.json")).manifests;
    expect([image, written.at(-1)]).toEqual([`registry.example/shop@${digest}`, "dist/shop-image.tar"]);
    const out = await readAll(join(cwd, "dist"));
    for (const name of ["keelson-module-shop.yaml", "shop-chart/values.yaml", "zarf.yaml"])
      expect(out[name]).toContain(image);
    expect(out["keelson-module-shop.yaml"]).not.toMatch(/kind: "Secret"|projected/);
  });

  test.for([
    ["bare", [], "has no node executable for amd64"],
    ["old", ["NODE_VERSION=20.9.0"], "has Node 20.9.0"],
  ] as const)("refuses a base that cannot run the module: %s", async ([name, Env, message], { expect }) => {
    const cwd = await writeShop(join(home, `base-${name}`), "keelson");
    await writeBase(join(cwd, "base"), ["linux/amd64"], { Env });
    const flags = ["--image=registry.example/shop:1", "--base-image=./base", "--no-type-check"];
    const refused = await runCli(["build", ...flags], { cwd, env: { XDG_CACHE_HOME: cwd } });
    expect(refused).toMatchObject({ code: 1, stderr: expect.stringContaining(message) });
    expect(await readdir(cwd)).not.toContain("dist");
  });

  test("lists every module of a folder in its kustomization, and leaves a hand-written one alone", async ({
    expect,
  }) => {
    const out = join(home, "gitops");
    const path = join(out, "kustomization.yaml");
    const cwd = await writeShop(join(home, "second"), "pepr", { includedFiles: ["package.json"] });
    const build = () =>
      runCli(["build", "-o", out, "--namespace=keelson-system", "-i", "mine:1", "--dockerfile"], { cwd });
    await writeFiles(out, {
      "keelson-module-shop.yaml": files["keelson-module-shop.yaml"]!,
      "kustomization.yaml": `\ufeff${files["kustomization.yaml"]!.replaceAll("\n", "\r\n")}`,
      "quota.yaml": "",
    });
    const { stderr } = await build();
    expect(parse(await readFile(path, "utf8")).resources).toEqual([
      "keelson-module-shop.yaml",
      "pepr-module-shop.yaml",
    ]);
    expect(stderr).toContain("several modules hold the Namespace keelson-system;");
    expect(stderr).toContain("leaves out quota.yaml,");

    const own = "resources: [quota.yaml]\n";
    await writeFiles(out, { "kustomization.yaml": own });
    const again = await build();
    expect(again).toMatchObject({ code: 0, stdout: expect.not.stringContaining("kustomization") });
    expect(again.stderr).toContain("no build wrote it; add pepr-module-shop.yaml to its resources");
    expect(await readFile(path, "utf8")).toBe(own);
  });

  test("writes only a library with --no-embed", async ({ expect }) => {
    const { stdout, stderr } = await runCli(["build", "-n", "-o", "lib", "-t", "5"], { cwd: join(home, "shop") });
    expect(stdout).toBe("lib/keelson.js\nlib/keelson.js.map\n");
    expect(stderr).toContain("--timeout has no effect with --no-embed");
  });

  test.for([
    [
      "type error",
      [],
      {},
      { "tsconfig.json": { compilerOptions: { types: [], lib: ["es5"] } }, "keelson.ts": 'const n: number = "x";' },
      "found 1 error",
    ],
    [
      "ignored namespace",
      [],
      {},
      {
        "keelson.ts":
          'import { Capability, Module } from "keelson"; new Module({ keelson: { uuid: "shop", onError: "reject" } }, [(c => (c.When(require("keelson").a.Pod).IsCreated().InNamespace("b").Watch(() => {}), c))(new Capability({ name: "c", namespaces: ["a"] }))]);',
      },
      'InNamespace names "b"',
    ],
    ["missing file", [], { includedFiles: ["absent"] }, {}, 'includedFiles lists "absent", which does not exist'],
    ["outside file", [], { includedFiles: ["../shop"] }, {}, "is not inside the module's folder"],
    ["variable", [], { env: { KEELSON_CONCURRENCY: "many" } }, {}, "KEELSON_CONCURRENCY must be a whole number"],
    ["strict", [], { strict: true, validationMode: {} }, {}, 'write "validationModes"'],
    ["hidden file", [], { includedFiles: ["webhooks"] }, { "webhooks/a": "a" }, "a volume over /app/webhooks"],
    ["long variable", [], { env: { LONG: "x".repeat(140_000) } }, {}, "env.LONG is over the 128 KiB"],
    ["push", ["--push"], {}, {}, "--push needs --image"],
    ["image", ["--image", "Team/app"], {}, {}, "a repository has lowercase letters"],
    ["timeout", ["-t", "31"], {}, {}, "from 1 to 30"],
    ["namespace", ["--namespace", "A b"], {}, {}, "--namespace must be"],
    ["registry", ["-r", "Iron Bank"], {}, {}, "--custom-image"],
  ] as const)("refuses in one line, writing nothing: %s", async ([name, flags, block, extra, message], { expect }) => {
    const cwd = await writeShop(join(home, name), "keelson", block);
    await writeFiles(cwd, extra);
    const { code, stderr } = await runCli(["build", ...flags], { cwd });
    expect(stderr.trimEnd().split("\n").at(-1)).toContain(message);
    expect(code).toBe(1);
    expect(await readdir(cwd)).not.toContain("dist");
  });
});

describe.concurrent("the module is loaded with the variables of its pods", slow, () => {
  const write = (name: string, env: object, code: string) =>
    writeModule(join(home, name), {
      "package.json": { keelson: { uuid: "env", onError: "reject", env } },
      "keelson.ts": `
        import { a, Capability, Module } from "keelson";
        import manifest from "./package.json";
        const rules = new Capability({ name: "rules" });
        rules.When(a.Secret).IsCreated().Alias("no").Validate(it => it.Deny("no"));
        ${code}
        new Module(manifest, [rules]);`,
    });

  test("the block's count, and the shell's overrides only exempt namespaces from the webhooks", async ({ expect }) => {
    const code = 'if (process.env.OPERATE) rules.When(a.Service).IsCreated().InNamespace("a").Reconcile(() => {});';
    const cwd = await write("switched", { OPERATE: "yes", NODE_OPTIONS: "--require /app/absent.js" }, code);
    const env = {
      ...{ KEELSON_VALIDATION_MODES: "no=warn", KEELSON_LEADER_ELECTION: "false" },
      PEPR_ADDITIONAL_IGNORED_NAMESPACES: "a",
    };
    const { stdout, stderr } = await runCli(["describe", "--json"], { cwd, env });
    const { bindings, webhooks, permissions } = JSON.parse(stdout);
    expect.soft(bindings).toMatchObject([{ mode: "enforce" }, { action: "reconcile" }]);
    expect.soft(webhooks[0].namespaceSelector.matchExpressions[0].values).toContain("a");
    expect
      .soft(permissions.flatMap(({ resources }) => resources))
      .toEqual(expect.arrayContaining(["services", "pods"]));
    expect(stderr).toContain("KEELSON_VALIDATION_MODES is set here, but does not reach the pods");

    // The pods plan their own entries, so the manifests have to tell them.
    await runCli(["build", "--no-type-check"], { cwd, env });
    const manifests = documents(await readFile(join(cwd, "dist/keelson-module-env.yaml"), "utf8"));
    const { data } = find(manifests, "ConfigMap", "keelson-env-webhooks");
    expect(JSON.parse(data["webhooks.json"]).planned.exempt).toEqual(["a"]);
  });

  test("but not those that another tool will fill in", async ({ expect }) => {
    const env = { ZARF: "###ZARF_VAR_HOME###", KUBELET: "$(HOME)", FLUX: "${HOME}", HELM: "{{ .Release.Namespace }}" };
    const code = `for (const name of ${JSON.stringify(Object.keys(env))})
      rules.When(a.Service).IsCreated().InNamespace(process.env[name] ?? "apps").Watch(() => {});`;
    const { stdout } = await runCli(["describe", "--json"], { cwd: await write("unfilled", env, code) });
    expect(JSON.parse(stdout).bindings.slice(1)).toMatchObject(Array(4).fill({ filters: { namespaces: ["apps"] } }));
  });

  test("or without them, with a warning, if they make sense only in a pod", async ({ expect }) => {
    const code = 'require("node:fs").readFileSync(process.env.SETTINGS ?? "package.json");';
    const cwd = await write("podbound", { SETTINGS: "/app/absent.json" }, code);
    const described = await runCli(["describe"], { cwd });
    expect(described).toMatchObject({
      code: 0,
      stderr: expect.stringMatching(/loads only without keelson.env.*ENOENT/),
    });
  });
});

test("keelson describe shows what gets past a rule, and the rule to add", slow, async ({ expect }) => {
  const cwd = await writeShop(join(home, "side-doors"), "keelson");
  const source = await readFile(join(cwd, "keelson.ts"), "utf8");
  const more = `When(a.Deployment).IsUpdated().Alias("cap").Validate(request => request.Approve());
    new PeprModule`;
  await writeFiles(cwd, { "keelson.ts": source.replace("new PeprModule", more) });
  const { stdout } = await runCli(["describe"], { cwd });
  expect(stdout).toMatch(
    /cap +validate +UPDATE of deployments, deployments.status if labels, .* as apps.v1;.* refused/,
  );
  expect(stdout).toContain("cap does not see deployments/scale, which changes the replicas");
  expect(stdout).toContain('add When(a.Deployment).IsUpdated().SubResource("scale").Validate(');
});

test("keelson describe prints modes by namespace, and where exceptions are", async ({ expect }) => {
  const modes = [
    { mode: "enforce", namespaceLabels: { tier: "prod" } },
    { mode: "warn", namespaces: ["a", "b"] },
    { mode: "audit" },
  ];
  const block = { validationModes: { pinned: modes }, exceptions: { namespace: "waivers" } };
  const cwd = await writeShop(join(home, "rollout"), "keelson", block);
  await writeFiles(cwd, {
    "rollout.ts": `
      import { a, Capability, Module } from "keelson";
      import manifest from "./package.json";
      const rules = new Capability({ name: "rules" });
      rules.When([a.Pod, a.Job]).IsCreatedOrUpdated().Alias("pinned").Validate(it => it.Approve());
      new Module(manifest, [rules]);`,
  });
  const { stdout, stderr } = await runCli(["describe", "-e", "rollout.ts"], { cwd });
  expect(stdout, stderr).toMatch(
    /FITS\npinned +enforce +labelled tier=prod\npinned +warn +a or b\npinned +audit +anywhere else\n\n/,
  );
  expect(stdout).toMatch(/pinned +validate .* refused where enforced/);
  expect(stdout).toMatch(/validate +jobs.batch, .* Fail .*; only labelled tier=prod/);
  expect(stdout).toContain("The PolicyExceptions in waivers can lift");
});

test("keelson describe prints a binding's relations", async ({ expect }) => {
  const cwd = await writeShop(join(home, "related"), "keelson");
  const more = `When(a.Service).IsCreated().References(a.Secret, () => "a").Watches(a.Node, () => []).Reconcile(() => {});`;
  const source = await readFile(join(cwd, "keelson.ts"), "utf8");
  await writeFiles(cwd, { "keelson.ts": source.replace("new PeprModule", `${more} new PeprModule`) });
  expect((await runCli(["describe"], { cwd })).stdout).toMatch(
    /Service +v1 +CREATE +reconcile, references Secret, watches Node/,
  );
});

test("keelson describe prints bindings, webhooks and permissions", async ({ expect }) => {
  const { stdout } = await runCli(["describe"], { cwd: join(home, "shop") });
  expect(stdout).toMatch(
    /shop\/Site\/reconcile +Site +v1 +CREATEORUPDATE +reconcile, finalize, owns ConfigMap +in keelson-apps/,
  );
  expect(stdout).toMatch(
    /keelson-shop.keelson.dev +validate +configmaps +CREATE +Fail +not kube-system.*only keelson-apps/,
  );
  expect(stdout).toMatch(
    /shop\/ConfigMap\/validate +validate +CREATE of configmaps as v1; only in keelson-apps +refused/,
  );
  expect(stdout).toMatch(/shop\/Site\/finalizer +mutate +CREATE, UPDATE of sites .*without the finalizer +let through/);
  expect(stdout).toMatch(/sites.keelson.example.com\/status +patch +cluster/);
  expect(stdout).not.toContain("\u001b");
});
