import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, readdirSync, statSync } from "node:fs";
import nodeModule from "node:module";
import { dirname } from "node:path";
import { createInterface } from "node:readline";
import { confirm, plain, print, UserError } from "../output.js";
import { executableOf } from "../run.js";

/** Runs the command line of kubernetes-fluent-client. */
export async function kfc(args: readonly string[], options: { yes?: boolean }): Promise<void> {
  const [command, source = ""] = args;
  if (command !== undefined && !/^(crd|crd-manifests|help|-.*)$/.test(command)) {
    throw new UserError(`kfc has the commands crd and crd-manifests; received "${command}"`);
  }
  // The generator would go on to ask the current cluster for a CRD of that name.
  if (/\.(ya?ml|json)$/.test(source) && !URL.canParse(source) && !existsSync(source)) {
    throw new UserError(`There is no file ${source}; give a CRD's file, its URL, or its name in the cluster`);
  }
  const inUse = args
    .slice(2)
    .find(arg => existsSync(arg) && statSync(arg).isDirectory() && readdirSync(arg).length > 0);
  if (inUse) await confirm(`Overwrite generated files in ${inUse}?`, options);

  const folder = dirname(nodeModule.createRequire(import.meta.url).resolve("kubernetes-fluent-client/package.json"));
  const child = spawn(
    process.execPath,
    [executableOf(folder, "kubernetes-fluent-client"), ...(command ? args : ["--help"])],
    {
      stdio: ["ignore", "pipe", "inherit"],
    },
  );
  // Its `crd` command reports a failure only in what it prints, and exits 0.
  let failure: string | undefined;
  createInterface({ input: child.stdout }).on("line", line => {
    if (line.startsWith("❌")) failure = line.slice(1).trim();
    else if (/Generated 0 files/.test(line)) failure = `${source} holds no CustomResourceDefinition with a schema`;
    else print(plain(line));
  });
  const [code] = await once(child, "close");
  if (failure !== undefined || code !== 0) throw new UserError(failure ?? "kubernetes-fluent-client failed; see above");
}
