import type { Command } from "commander";
import { addClusterOptions } from "../cluster.js";
import { examples } from "../help.js";
import type { MonitorOptions } from "../monitor/monitor.js";

export function register(program: Command): void {
  addClusterOptions(program.command("monitor"), "look only in this namespace")
    .description("Follow admission decisions, and the runs of watchers that log at debug")
    .argument("[id]", "only the module with this identifier")
    .option("--json", "print one JSON line per decision")
    .option("--runs", "with --json, also one line per run")
    .addHelpText("after", examples("keelson monitor", "keelson monitor demo --json"))
    .action(async (id: string | undefined, options: MonitorOptions) =>
      (await import("../monitor/monitor.js")).monitor(id, options),
    );
}
