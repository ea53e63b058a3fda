import type { Command } from "commander";
import type { DescribeOptions } from "../build/describe.js";
import { examples } from "../help.js";

export function register(program: Command): void {
  program
    .command("describe")
    .description("Print the module's bindings, webhooks and permissions")
    .option("-e, --entry-point <file>", "the entry point (default: keelson.ts, or pepr.ts)")
    .option("--namespace <name>", "where the module will run (default: keelson-system, or pepr-system)")
    .option("--json", "print JSON")
    .addHelpText("after", examples("keelson describe"))
    .action(async (options: DescribeOptions) => (await import("../build/describe.js")).describe(options));
}
