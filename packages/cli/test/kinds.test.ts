import { cp, readdir, readFile, symlink } from "node:fs/promises";
import { join } from "node:path";
import { a, Client } from "@keelson/client";
import { expect, vi } from "vitest";
import { test } from "../../../tools/test-support/src/index.js";
import { quickTypeCheck } from "./deploy-support.js";
import { root, runCli, slow, startCli, writeFiles } from "./support.js";

test(
  "a scaffolded operator's kind can be changed under dev, compared and pruned",
  slow,
  async ({ directory, onTestFinished }) => {
    await runCli(["init", "--name", "sites", "--operator", "--skip-post-init", "--yes"], { cwd: directory });
    const cwd = join(directory, "sites");
    await symlink(join(root, "node_modules"), join(cwd, "node_modules"));
    const read = (...path: string[]) => readFile(join(cwd, ...path), "utf8");
    const original = await read("capabilities/site.ts");
    const soon = attempt => vi.waitFor(attempt, { timeout: slow.timeout / 3, interval: 100 });

    const dev = startCli(["dev"], { cwd });
    onTestFinished(async () => void (dev.child.kill("SIGTERM"), await dev.finished));
    expect(await runCli(["build"], { cwd })).toMatchObject({ code: 0 });
    await cp(join(cwd, "dist"), join(directory, "earlier"), { recursive: true });
    expect(await read("dist/keelson-module-sites.yaml")).not.toContain("kind: CustomResourceDefinition");
    expect(await readdir(join(cwd, "dist/sites-chart"))).not.toContain("crds");

    await soon(() => expect(dev.output.stdout, dev.output.stderr).toContain("Running keelson-sites"));
    const kubeconfig = /export KUBECONFIG=(.*)/.exec(dev.output.stdout)![1];
    const client = new Client({ kubeconfig });
    onTestFinished(() => client.close());
    let reloads = 0;
    async function edit(source: string) {
      await writeFiles(cwd, { "capabilities/site.ts": source });
      reloads++;
      await soon(() => expect(dev.output.stdout.match(/Reloaded/g) ?? [], dev.output.stderr).toHaveLength(reloads));
    }
    const [v1, v2] = ["v1", "v2"].map(version => ({ group: "example.com", version, kind: "Site" }));
    const at = { name: "blog", namespace: "default" };
    const publishes = async text => {
      await soon(() => client.apply(v1, { metadata: at, spec: { pages: { home: text } } }));
      const page = { ...at, name: "blog.home" };
      await soon(async () => expect((await client.get(a.ConfigMap, page)).data).toEqual({ title: "Untitled", text }));
    };
    await publishes("one");

    const spec = /spec: z.object[^]*?\n {2}\}\),/.exec(original)![0];
    const older = `older: { v1: { ${spec} up: ({ spec }) => ({ spec }), down: ({ spec }) => ({ spec }) } },`;
    await edit(original.replace("title:", "note: z.string().optional(), title:").replace('"v1",', `"v2", ${older}`));
    await client.patch(v2, at, { spec: { note: "kept" } });
    await publishes("two");
    expect((await client.get(v2, at)).spec.note).toBe("kept");

    expect(dev.output.stderr).not.toContain("breaking");
    await edit(original.replace(".max(80)", ".max(40)"));
    const warning = "warning: A breaking change to sites.example.com: v1 spec.title maxLength changes from 80 to 40";
    await soon(() => expect(dev.output.stderr).toContain(warning));
    await publishes("three");

    const cli = (...args: string[]) => runCli(["crd", ...args], { cwd, env: { KUBECONFIG: kubeconfig } });
    const old = `kind: 'CustomResourceDefinition'\nmetadata: { name: olds.example.com }\nspec: { names: {}, versions: [] }`;
    await writeFiles(directory, {
      "quoted/old.yaml": old,
      "quoted/shared.yaml": old.replace("olds.example.com", "policyexceptions.keelson.dev"),
      "wide/old.yaml": Buffer.from(`\uFEFF${old}`, "utf16le"),
    });
    const [quoted, wide, built, missing, unasked] = await Promise.all([
      cli("diff", "../quoted"),
      cli("diff", "../wide"),
      cli("diff", "../earlier"),
      cli("diff", "samples"),
      cli("prune"),
    ]);
    expect(built).toMatchObject({
      code: 1,
      stdout: expect.stringMatching(/spec.title +maxLength changes from 80 to 40 +yes/),
    });
    expect(quoted).toMatchObject({ code: 1, stdout: expect.stringMatching(/olds.example.com +is no longer declared/) });
    expect(quoted.stdout).not.toContain("policyexceptions");
    expect(wide).toMatchObject({ code: 2, stderr: expect.stringContaining("old.yaml: it is not UTF-8 text") });
    expect(missing).toMatchObject({ code: 2, stderr: expect.stringContaining("samples holds no CRD") });
    expect(unasked).toMatchObject({ code: 1, stderr: expect.stringContaining("pass --yes") });
    const versions = async () =>
      (await client.get(a.CustomResourceDefinition, { name: "sites.example.com" })).spec.versions;
    expect(await versions()).toMatchObject([
      { name: "v1", storage: true },
      { name: "v2", served: false },
    ]);
    expect(await cli("prune", "--yes")).toMatchObject({ code: 0 });
    expect(await versions()).toHaveLength(1);
    await publishes("four");

    // The objects of the old name are left behind.
    await writeFiles(cwd, {
      "renamed.ts": (await read("keelson.ts")).replace("./capabilities/", "./renamed/"),
      "renamed/sites.ts": await read("capabilities/sites.ts"),
      "renamed/site.ts": original.replace('"example.com"', '"example.org"'),
    });
    const renamed = await cli("diff", "--json", "--entry-point", "renamed.ts");
    expect(JSON.parse(renamed.stdout), renamed.stderr).toEqual([
      { crd: "sites.example.org", change: "is added", breaking: false },
      { crd: "sites.example.com", change: "is no longer declared", breaking: true },
    ]);
    await writeFiles(cwd, { "tsconfig.json": quickTypeCheck });
    const deploy = ["deploy", "--yes", "--timeout", "0", "--entry-point", "renamed.ts"];
    const deployed = await runCli(deploy, { cwd, env: { KUBECONFIG: kubeconfig } });
    expect(deployed.stdout, deployed.stderr).toMatch(/sites.example.com +is no longer declared +yes/);
    expect(deployed.code).toBe(0);

    const sites = { name: "sites.example.com" };
    const releases = (await client.get(a.CustomResourceDefinition, sites)).metadata.annotations["keelson.dev/releases"];
    const annotations = { "keelson.dev/releases": `another@1.0.0#0 ${releases}` };
    await client.patch(a.CustomResourceDefinition, sites, { metadata: { annotations } });
    expect(await cli("diff", "--entry-point", "renamed.ts"), "when another module shares it").toMatchObject({
      code: 0,
    });

    await edit(await read("renamed/site.ts"));
    await soon(() =>
      expect(dev.output.stderr).toContain("A breaking change to sites.example.com: is no longer declared"),
    );

    const manifest = JSON.parse(await read("package.json"));
    Object.assign(manifest.keelson, { crds: "external", reports: true });
    await writeFiles(cwd, { "package.json": manifest });
    expect(await runCli(["build"], { cwd })).toMatchObject({ code: 0 });
    expect(await read("dist/keelson-module-sites.yaml")).not.toContain("customresourcedefinitions");
    expect(await cli("diff", "dist")).toMatchObject({ code: 0 });
    expect(await readdir(join(cwd, "dist/sites-crds"))).toEqual([
      "clusterpolicyreports.wgpolicyk8s.io.yaml",
      "policyreports.wgpolicyk8s.io.yaml",
      "sites.example.org.yaml",
      "storebuckets.keelson.dev.yaml",
    ]);
  },
);
