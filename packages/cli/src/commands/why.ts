import type { Command } from "commander";
import { addClusterOptions } from "../cluster.js";
import { examples } from "../help.js";
import type { WhyOptions } from "../why/why.js";

export function register(program: Command): void {
  addClusterOptions(program.command("why"), false)
    .description("Ask the running modules what they did with an object, and why")
    .argument("<kind/name>", "the object, as kubectl names it")
    .argument("[name]", "the name, if it is not joined to the kind")
    .option("-n, --namespace <name>", "the object's namespace (default: the context's)")
    .option("--module <id>", "ask only the module with this identifier")
    .option("--module-namespace <name>", "where the modules run (default: keelson-system and pepr-system)")
    .option("--json", "print each replica's answer as JSON")
    .addHelpText("after", examples("keelson why deployment/shop -n apps", "keelson why sites.example.com/blog --json"))
    .action(async (object: string, name: string | undefined, options: WhyOptions) =>
      (await import("../why/why.js")).why(name === undefined ? object : `${object}/${name}`, options),
    );
}
