import { execFile } from "node:child_process";
import { cp, mkdir, readFile, symlink } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { build } from "esbuild";
import { describe, expect } from "vitest";
import { kubeconfig, save, test, trusting } from "./support.js";

const modules = fileURLToPath(new URL("../../../node_modules", import.meta.url));

async function node(directory, cluster, ...args) {
  // Shorter than the time for which idle connections are kept, so a program that they hold open fails.
  const options = { cwd: directory, env: { KUBECONFIG: cluster.kubeconfig }, timeout: 45_000 };
  const { stdout, stderr } = await promisify(execFile)(process.execPath, args, options).catch(error => {
    throw new Error(error.message + error.stdout);
  });
  return stdout + stderr;
}

describe.concurrent("the built package", () => {
  const program = 'K8s(a.Namespace).Get("default").then(({ kind }) => console.log(kind));';

  test("can be required, loads neither library's index, and lets the process end", async ({ directory, cluster }) => {
    await symlink(modules, join(directory, "node_modules"));
    await save(directory, "main.cjs", `const { K8s, a } = require("@keelson/client"); ${program}`);
    const loaded = `const session = new (require("node:inspector").Session)(); session.connect();
      session.on("Debugger.scriptParsed", ({ params }) => console.log(params.url));
      process.on("beforeExit", () => session.post("Debugger.enable"));`;
    await save(directory, "loaded.cjs", loaded);
    const [kind, ...files] = (await node(directory, cluster, "-r", "./loaded.cjs", "main.cjs")).split("\n");
    expect(kind).toBe("Namespace");
    expect(files.filter(file => file.includes("/client-node/"))).toHaveLength(47);
    expect(files.filter(file => /fluent-client\/.*index\.js|Warning/.test(file))).toEqual([]);
  });

  test("lets the process end when a credential plugin is missing", async ({ directory, cluster }) => {
    await symlink(modules, join(directory, "node_modules"));
    const file = await save(directory, "config", kubeconfig(trusting(cluster), { exec: { command: "./absent" } }));
    const main = 'require("@keelson/client").defaultClient().target().catch(error => console.log(error.message))';
    expect(await node(directory, { kubeconfig: file }, "-e", main)).toContain("was not found");
  });

  test("exports the fluent client's own classes, registry and enum", async ({ directory, cluster }) => {
    await symlink(modules, join(directory, "node_modules"));
    const main = `import assert from "node:assert";
      import * as ours from "@keelson/client";
      import * as theirs from "kubernetes-fluent-client";
      import { WatchPhase } from "kubernetes-fluent-client/dist/fluent/shared-types.js";
      assert.deepStrictEqual({ ...ours.a }, { ...theirs.kind });
      console.log(ours.a === ours.kind, ours.RegisterKind === theirs.RegisterKind, ours.WatchPhase === WatchPhase);`;
    expect(await node(directory, cluster, await save(directory, "main.mjs", main))).toBe("true true true\n");
  });

  test("knows a kind registered with the program's own copy of the fluent client", async ({ directory, cluster }) => {
    const copy = join(directory, "node_modules/kubernetes-fluent-client");
    await mkdir(join(copy, "dist"), { recursive: true });
    for (const file of ["package.json", "dist/kinds.js"])
      await cp(join(modules, "kubernetes-fluent-client", file), join(copy, file));
    await symlink(join(modules, "@keelson"), join(directory, "node_modules/@keelson"));
    const main = `import * as ours from "@keelson/client";
      import { RegisterKind } from "kubernetes-fluent-client/dist/kinds.js";
      class Space {}
      RegisterKind(Space, { group: "", version: "v1", kind: "Namespace" });
      console.log(RegisterKind === ours.RegisterKind, (await ours.K8s(Space).Get("default")).kind);`;
    expect(await node(tmpdir(), cluster, await save(directory, "main.mjs", main))).toBe("false Namespace\n");
    expect(await node(directory, cluster, "--input-type=module", "-e", main)).toBe("false Namespace\n");
  });

  test.for(["esm", "cjs"] as const)("can be bundled again as %s", async (format, { directory, cluster }) => {
    const outfile = join(directory, format === "esm" ? "bundle.mjs" : "bundle.cjs");
    const banner = 'import { createRequire } from "node:module"; const require = createRequire(import.meta.url);';
    const { warnings } = await build({
      stdin: { contents: `import { K8s, a } from "@keelson/client"; ${program}`, resolveDir: modules },
      banner: { js: format === "esm" ? banner : "" },
      bundle: true,
      keepNames: true,
      platform: "node",
      tsconfigRaw: {},
      format,
      outfile,
    });
    expect(warnings).toEqual([]);
    expect(await readFile(outfile, "utf8")).not.toContain("CoreV1Api");
    expect(await node(directory, cluster, outfile)).toBe("Namespace\n");
  });

  test("declares kinds as types, and refuses a wrong chain", async ({ directory }) => {
    await symlink(modules, join(directory, "node_modules"));
    const main = `import { a, kind, K8s, WatchPhase } from "@keelson/client";
      import type * as theirs from "kubernetes-fluent-client";
      import type { WatchPhase as TheirPhase } from "kubernetes-fluent-client/dist/fluent/shared-types.js";
      const pod: a.Pod = await K8s(kind.Pod).InNamespace("n").WithField("spec.nodeName", "x").Get("p");
      export const same: [kind.Pod, theirs.kind.Pod, TheirPhase] = [pod, pod, WatchPhase.Added];
      await K8s(a.NetworkPolicy).Apply({ spec: { ingress: [{ from: [{ podSelector: {} }] }] } });
      // @ts-expect-error
      K8s(a.Pod).InNamespace("n").Apply(pod);
      // @ts-expect-error
      K8s(a.Pod).WithField("spec.typo", "x");
      // @ts-expect-error
      export const wrong: a.Pod = { spec: { containers: 1 } };`;
    const options = [
      "--noEmit",
      "--strict",
      "--skipLibCheck",
      "--module",
      "nodenext",
      "--lib",
      "es2023",
      "--types",
      "node",
    ];
    const tsc = join(modules, "typescript/bin/tsc");
    const args = [tsc, ...options, await save(directory, "main.mts", main)];
    const result = await promisify(execFile)(process.execPath, args, { cwd: directory }).catch(error => error);
    expect({ output: result.stdout, code: result.code ?? 0 }).toEqual({ output: "", code: 0 });
  });
});
