import { Option, type Command } from "commander";
import { addClusterOptions, homeHelp } from "../cluster.js";
import { examples } from "../help.js";
import type { StoreOptions } from "../store/actions.js";

const actions = (): Promise<typeof import("../store/actions.js")> => import("../store/actions.js");

export function register(program: Command): void {
  const store = program
    .command("store")
    .description("List, get, export and import a module's stored data")
    .addHelpText("after", examples("keelson store list", "keelson store export -o backup.json"));
  const database = new Option("--database <name>", "the capabilities' data, or Keelson's own state")
    .choices(["store", "schedule", "progress"])
    .default("store");
  const command = (usage: string, description: string, example: string): Command =>
    addClusterOptions(store.command(usage), homeHelp)
      .description(description)
      .option("--module <name>", "keelson-<uuid> or pepr-<uuid> (default: the module in this folder)")
      .addOption(database)
      .addHelpText("after", examples(`keelson store ${example}`));

  command("list [capability]", "List keys and the sizes of their values", "list --module keelson-demo")
    .option("--json", "print the list as JSON")
    .action(async (capability: string | undefined, options: StoreOptions) =>
      (await actions()).list(capability, options),
    );
  command("get <capability> <key>", "Print one value", "get greeter greetings")
    .option("--json", "print the value as JSON")
    .action(async (capability: string, key: string, options: StoreOptions) =>
      (await actions()).get(capability, key, options),
    );
  command("export [capability]", "Print keys and values as JSON", "export -o backup.json")
    .option("-o, --output <file>", "write to a file that only you can read")
    .option("--json", "an export is always JSON")
    .action(async (capability: string | undefined, options: StoreOptions) =>
      (await actions()).exportStores(capability, options),
    );
  command("import <file>", "Write an export, or - for standard input, to the cluster", "import backup.json --yes")
    .option("--replace", "also remove the keys that the file lacks, from the capabilities that it names")
    .option("--budget <MiB>", "what it may add to etcd's history in 5 minutes (default: 256)")
    .option("-y, --yes", "do not ask first")
    .action(async (file: string, options: StoreOptions) => (await actions()).importStores(file, options));
}
