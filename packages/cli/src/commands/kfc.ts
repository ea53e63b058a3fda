import type { Command } from "commander";
import { examples } from "../help.js";

export function register(program: Command): void {
  program
    .command("kfc")
    .description("Generate classes from a CRD, with kubernetes-fluent-client")
    .argument("[args...]", "crd <source> <folder>, or crd-manifests <source> <folder>, and their flags")
    .option("-y, --yes", "do not ask before writing into a folder that has files")
    .allowUnknownOption()
    .addHelpText("after", examples("keelson kfc crd crds/site.yaml generated --yes"))
    .action(async (args: string[], options: { yes?: boolean }) => (await import("../crd/kfc.js")).kfc(args, options));
}
