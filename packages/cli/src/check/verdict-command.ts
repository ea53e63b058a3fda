import type { Command } from "commander";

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
  // It stands if `run` throws.
  process.exitCode = 2;
  process.exitCode = await run();
}
