// The commands that change a cluster's CRDs in ways that no starting process will.
import { silentLogger, type Client } from "@keelson/client";
import { laterRelease, pruneCrd, retireVersions, strandedVersions } from "@keelson/kinds";
import type { Crd, MigrateOptions } from "@keelson/kinds";
import { releaseOf, type Description } from "@keelson/module";
import { connect, type ClusterOptions } from "../cluster.js";
import { confirm, count, messageOf, print, progress, UserError, warn } from "../output.js";
import { describeProject, readProject } from "../project/index.js";
import { changesBetween, liveCrds, liveAndDroppedCrds, namesake, showChanges } from "./changes.js";

export interface AlterOptions extends ClusterOptions {
  entryPoint?: string;
  rate?: number;
  yes?: boolean;
}

const commands = {
  migrate: {
    run: retireVersions,
    question: "Rewrite the objects of %s, and stop serving the versions that this build lacks",
  },
  prune: { run: pruneCrd, question: "Make %s exactly what this build declares, and lose the values of removed fields" },
};

export async function alter(command: keyof typeof commands, options: AlterOptions): Promise<void> {
  const description = await describeProject(readProject({ directory: process.cwd(), entry: options.entryPoint }));
  const { client, context, server } = await connect(options);
  try {
    const live = await liveCrds(client, description.crds);
    const crds = description.crds.filter(crd => namesake(crd, live));
    if (crds.length === 0) throw new UserError(`The context ${context} has none of the module's CRDs`);
    const changes = changesBetween(live, crds);
    if (changes.length > 0) showChanges(changes);
    const { run, question } = commands[command];
    await confirm(
      `${question.replace("%s", count(crds.length, "CRD"))}, in the context ${context} (${server})?`,
      options,
    );
    for (const crd of crds) {
      await runOn(run, crd, client, description, options.rate);
      print(`${command === "prune" ? "Pruned" : "Migrated"} ${crd.metadata.name}`);
    }
  } finally {
    await client.close();
  }
}

async function runOn(
  run: (options: MigrateOptions) => Promise<void>,
  crd: Crd,
  client: Client,
  description: Description,
  perSecond?: number,
): Promise<void> {
  const name = crd.metadata?.name;
  const logger = { ...silentLogger, info: (_: unknown, message?: string) => progress(`${name}: ${message}`) };
  await run({ client, crd, release: releaseOf(description), perSecond, logger }).catch((error: unknown) => {
    const advice = "The release that has all of its versions must be running; mend that, and run this again";
    throw new UserError(`Could not migrate ${name}: ${messageOf(error)}. ${advice}`);
  });
}

/** What a deployment does before it changes anything: it shows breaking changes to the CRDs, and asks. */
export async function reviewCrds(client: Client, description: Description, options: { yes?: boolean }): Promise<void> {
  if (description.config.crds === "external") return;
  const live = await liveAndDroppedCrds(client, description);
  const breaking = changesBetween(live, description.crds).filter(each => each.breaking);
  for (const crd of description.crds) {
    const found = namesake(crd, live);
    const later = laterRelease(crd, found, releaseOf(description));
    if (!found || !later || changesBetween([found], [crd]).length === 0) continue;
    warn(`${crd.metadata.name} keeps the schema of the later release ${later}; to change that, raise the version`);
  }
  if (breaking.length === 0) return;
  showChanges(breaking);
  progress("What is removed stays in the cluster, with its values, until you run keelson crd prune or delete its CRD");
  await confirm(`Deploy with ${count(breaking.length, "breaking change")}?`, options);
}

/** Moves objects out of the versions that the module cannot convert, while the release that can is still running. */
export async function retireStranded(client: Client, description: Description): Promise<void> {
  if (description.config.crds === "external") return;
  const live = await liveCrds(client, description.crds);
  for (const crd of description.crds) {
    const found = namesake(crd, live);
    if (found && strandedVersions(crd, found).length > 0) await runOn(retireVersions, crd, client, description);
  }
}
