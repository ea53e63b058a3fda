import { inspect } from "node:util";
import { Command, CommanderError, InvalidArgumentError, Option } from "commander";
import { commands } from "./commands/index.js";
import { examples } from "./help.js";
import { reportError, UserError, warn } from "./output.js";
import { version } from "./version.js";

/** Runs one command as this process's job, and sets `process.exitCode`. */
export async function main(args: readonly string[]): Promise<void> {
  outliveOutput();
  try {
    await createProgram().parseAsync(args, { from: "user" });
  } catch (error) {
    if (!(error instanceof CommanderError)) reportError(error);
    if (process.env.KEELSON_DEBUG) process.stderr.write(`${inspect(error)}\n`);
    process.exitCode = error instanceof UserError || error instanceof CommanderError ? error.exitCode : 1;
  }
}

/** A command goes on whatever becomes of its output, so that it leaves nothing half done and gives its verdict. */
function outliveOutput(): void {
  let lost: Error | undefined;
  process.stderr.on("error", () => undefined);
  process.stdout.on("error", (error: NodeJS.ErrnoException) => {
    // A reader such as `head` has seen enough.
    if (error.code !== "EPIPE") lost ??= error;
  });
  process.on("exit", () => {
    if (!lost) return;
    reportError(`Could not write to standard output: ${lost.message}`);
    process.exitCode = 2;
  });
}

function createProgram(): Command {
  const program = new Command("keelson")
    .description("Kubernetes admission webhooks and operators in TypeScript")
    .version(version, "-V, --version", "print Keelson's version")
    // `crd create` has a --version of its own.
    .enablePositionalOptions()
    .exitOverride()
    .addHelpText("after", examples("keelson init --name demo --yes", "keelson dev", "keelson help check"));
  for (const command of commands) command.register(program);
  equip(program, "keelson");
  return program;
}

function equip(command: Command, path: string): void {
  const features = new Option("--features <name=value,...>", "Pepr's feature flags, of which Keelson has none");
  command
    .addOption(features.argParser(ignoreFeatures).hideHelp(command.parent !== null))
    .configureOutput({ outputError: text => reportError(`${text.replace(/^error: /, "")} (see ${path} --help)`) });
  for (const child of command.commands) equip(child, `${path} ${child.name()}`);
}

function ignoreFeatures(list: string): string {
  if (!list.split(",").every(pair => /^[^=]+=.+$/.test(pair))) throw new InvalidArgumentError("Give name=value pairs.");
  warn(`--features ${list} has no effect: Keelson has no feature flags; configure the module in package.json instead`);
  return list;
}
