import type { Command } from "commander";
import { messageOf, UserError } from "../output.js";

/** What `check` and `audit` share. For both, exit code 1 means a denial and nothing else. */
export function addPolicyOptions(command: Command): Command {
  return command
    .option("-e, --entry-point <file>", "the module's entry point (default: keelson.ts, or pepr.ts)")
    .option("--module-namespace <name>", "where the module runs (default: keelson-system, or pepr-system)")
    .option("--json", "print the results as JSON")
    .exitOverride(error => {
      error.exitCode &&= 2;
      throw error;
    });
}

export async function giveVerdict(run: () => Promise<number>): Promise<void> {
  process.exitCode = await run().catch((cause: unknown) => {
    throw Object.assign(new UserError(messageOf(cause), 2), { cause });
  });
}
