import { execFile } from "node:child_process";
import { mkdir, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { promisify } from "node:util";
import type { Access } from "@keelson/control-plane";
import { parseAllDocuments } from "yaml";
import { moduleVariables, writeModule } from "./contenders.js";
import { Program, type ProgramOptions } from "./program.js";
import { fixture, type Stage } from "./stage.js";

interface Manifest {
  kind: string;
  data?: Record<string, string>;
  spec: { template: { spec: { containers: { args: string[] }[] } } };
}

let built: Promise<ProgramOptions> | undefined;

/** Builds the policy module, and unpacks the manifests into what its pod would have mounted and would run. */
async function build(cluster: Access): Promise<ProgramOptions> {
  const directory = await writeModule("keelson", cluster, {
    "package.json": JSON.stringify({ type: "module", pepr: { uuid: "policy", onError: "reject" } }),
    "pepr.ts": `// @ts-nocheck\n${await fixture("policy")}`,
    "rules.js": await fixture("rules"),
  });
  const cli = join(directory, "node_modules/keelson/bin/keelson.js");
  const env = { HOME: directory, KUBECONFIG: cluster.kubeconfig };
  await promisify(execFile)(process.execPath, [cli, "build"], { cwd: directory, env });

  const text = await readFile(join(directory, "dist/pepr-module-policy.yaml"), "utf8");
  const manifests = parseAllDocuments(text).map(document => document.toJS() as Manifest);
  const mount = join(directory, "load");
  await mkdir(mount);
  for (const { data = {} } of manifests.filter(({ kind }) => kind === "Secret")) {
    for (const [name, content] of Object.entries(data)) await writeFile(join(mount, name), content, "base64");
  }
  const deployment = manifests.find(({ kind }) => kind === "Deployment");
  const [flag, launcher, , hash] = deployment?.spec.template.spec.containers[0]?.args ?? [];
  if (flag !== "-e" || !launcher || !hash)
    throw new Error("The Deployment does not run `node -e LAUNCHER DIRECTORY HASH`");
  return {
    cluster,
    directory,
    nodeArguments: [flag, launcher],
    entry: mount,
    arguments: [hash],
    env: moduleVariables(),
  };
}

export async function startShipped(stage: Stage): Promise<Program> {
  const program = stage.adopt(new Program(await (built ??= build(stage.cluster))));
  await program.answers("/readyz");
  return program;
}
