import type { Command } from "commander";
import { addClusterOptions } from "../cluster.js";
import type { UuidOptions } from "../deploy/uuid.js";
import { examples } from "../help.js";

export function register(program: Command): void {
  addClusterOptions(program.command("uuid"), "look only in this namespace")
    .description("List the modules that are deployed in a cluster")
    .argument("[id]", "only the module with this identifier")
    .option("--json", "print JSON")
    .addHelpText("after", examples("keelson uuid"))
    .action(async (id: string | undefined, options: UuidOptions) =>
      (await import("../deploy/uuid.js")).listModules(id, options),
    );
}
