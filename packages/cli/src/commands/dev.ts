import { Option, type Command } from "commander";
import { addClusterOptions, homeHelp } from "../cluster.js";
import type { DevOptions } from "../dev/dev.js";
import { examples } from "../help.js";

export function register(program: Command): void {
  const command = program
    .command("dev")
    .description("Run the module on an embedded control plane, and reload it on each edit")
    .option("-e, --entry-point <file>", "the module's entry point (default: keelson.ts, or pepr.ts)")
    .option("--cluster", "use your own cluster; --kubeconfig and --context imply it")
    .option("-H, --host <name>", "under which your cluster reaches this machine (default: host.k3d.internal)")
    .addOption(
      new Option(
        "--permissions <whose>",
        "those that its manifests give it, or your own (default: generated for a strict module)",
      ).choices(["generated", "own"]),
    )
    .option("-y, --yes", "do not ask before using your cluster");
  addClusterOptions(command, homeHelp)
    .addHelpText("after", examples("keelson dev", "keelson dev --context kind-kind --host host.docker.internal"))
    .action(async (options: DevOptions) => (await import("../dev/dev.js")).dev(options));
}
