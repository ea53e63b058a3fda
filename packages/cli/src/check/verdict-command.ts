import { InvalidArgumentError, Option, type Command } from "commander";
import { messageOf, UserError } from "../output.js";

/** What `check` and `audit` share. For both, exit code 1 means a denial, or a warning if asked, and nothing else. */
export function addPolicyOptions(command: Command, excludable: string): Command {
  return command
    .option(
      "-e, --entry-point <file>",
      "the module's entry point, or its built bundle (default: keelson.ts, or pepr.ts)",
    )
    .option(
      "--module-namespace <name>",
      "where the module runs (default: keelson-system or pepr-system, unless audit finds it elsewhere)",
    )
    .addOption(new Option("--format <format>", "how to print the results").choices(["text", "json", "junit", "sarif"]))
    .addOption(new Option("--json", "the same as --format json").conflicts("format"))
    .addOption(new Option("--fail-on <level>", "what gives exit code 1 (default: deny)").choices(["deny", "warn"]))
    .option("--exclude <glob>", `leave out ${excludable}; may be repeated`, addGlob)
    .exitOverride(error => {
      error.exitCode &&= 2;
      throw error;
    });
}

function addGlob(glob: string, earlier: string[] = []): string[] {
  if (/^[./]*$/.test(glob)) throw new InvalidArgumentError("Give a name or a pattern.");
  return [...earlier, glob];
}

export function checkGrouping(text: string): string {
  if (/^(namespace|label:[\w./-]+)$/.test(text)) return text;
  throw new InvalidArgumentError("Give namespace, or label:KEY, such as label:team.");
}

export async function giveVerdict(run: () => Promise<number>): Promise<void> {
  process.exitCode = await run().catch((cause: unknown) => {
    throw Object.assign(new UserError(messageOf(cause), 2), { cause });
  });
}
