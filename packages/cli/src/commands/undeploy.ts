import type { Command } from "commander";
import { addClusterOptions } from "../cluster.js";
import type { UndeployOptions } from "../deploy/undeploy.js";
import { examples } from "../help.js";

export function register(program: Command): void {
  addClusterOptions(program.command("undeploy"))
    .description("Remove the module from a cluster, webhooks first, and keep its data")
    .option("-e, --entry-point <file>", "the entry point (default: keelson.ts, or pepr.ts)")
    .option("--purge", "also delete its stored data, CRDs and namespace, except what another module shares")
    .option("-y, --yes", "do not ask")
    .option("--json", "print what was deleted, kept and left with a finalizer as JSON")
    .addHelpText("after", examples("keelson undeploy --context staging --yes"))
    .action(async (options: UndeployOptions) => (await import("../deploy/undeploy.js")).undeploy(options));
}
