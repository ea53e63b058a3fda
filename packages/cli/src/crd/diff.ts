import { readFile, stat } from "node:fs/promises";
import type { Crd } from "@keelson/kinds";
import { storeCrd } from "@keelson/store";
import { readDocuments } from "../check/documents.js";
import { manifestsIn } from "../check/files.js";
import { connect, type ClusterOptions } from "../cluster.js";
import { decode } from "../files.js";
import { count, messageOf, print, printJson, UserError } from "../output.js";
import { describeProject, readProject } from "../project/index.js";
import { changesBetween, droppedCrds, liveAndDroppedCrds, showChanges } from "./changes.js";

export interface DiffOptions extends ClusterOptions {
  entryPoint?: string;
  json?: boolean;
}

/** Exits with 1 for a breaking change, and so with 2 when it cannot compare. */
export async function diff(earlier: string | undefined, options: DiffOptions): Promise<void> {
  const [before, after] = await bothSides(earlier, options).catch((error: unknown) => {
    throw new UserError(messageOf(error), 2);
  });
  const [changes, dropped] = [changesBetween(before, after), droppedCrds(before, after)];
  const breaking = changes.filter(each => each.breaking).length;
  if (options.json) printJson(changes);
  else {
    if (changes.length > 0) showChanges(changes);
    print(`${count(changes.length, "change")} in ${count(after.length + dropped.length, "CRD")}, ${breaking} breaking`);
  }
  if (breaking > 0) process.exitCode = 1;
}

async function bothSides(earlier: string | undefined, options: DiffOptions): Promise<[Crd[], readonly Crd[]]> {
  const description = await describeProject(readProject({ directory: process.cwd(), entry: options.entryPoint }));
  if (earlier !== undefined) return [await crdsIn(earlier), description.crds];
  const { client } = await connect(options);
  return [await liveAndDroppedCrds(client, description).finally(() => client.close()), description.crds];
}

async function crdsIn(path: string): Promise<Crd[]> {
  const blame = (file: string, error: unknown): never => {
    throw new UserError(`Cannot read ${file}: ${messageOf(error)}`);
  };
  const found = await stat(path).catch((error: unknown) => blame(path, error));
  const crds = new Map<string | undefined, Crd>();
  for (const file of found.isDirectory() ? await manifestsIn(path, blame, () => undefined) : [path]) {
    try {
      const text = decode(await readFile(file));
      // A build also holds a chart's templates, which are not YAML.
      if (!/\bkind["']?\s*:\s*["']?CustomResourceDefinition/.test(text)) continue;
      const objects = readDocuments(text).values.flatMap(each => (each as { items?: Crd[] }).items ?? (each as Crd));
      for (const crd of objects.filter(({ kind }) => kind === "CustomResourceDefinition")) {
        if (!Array.isArray(crd.spec?.versions) || !crd.spec.names) throw new Error("a CRD lacks its names or versions");
        if (crd.metadata?.name !== storeCrd.metadata?.name) crds.set(crd.metadata?.name, crd);
      }
    } catch (error) {
      blame(file, error);
    }
  }
  if (crds.size === 0)
    throw new UserError(`${path} holds no CRD; give an earlier build's dist folder, or a CRD's file`);
  return [...crds.values()];
}
