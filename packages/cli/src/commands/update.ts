import type { Command } from "commander";
import { examples } from "../help.js";
import type { UpdateOptions } from "../scaffold/update.js";

export function register(program: Command): void {
  program
    .command("update")
    .description("Install Keelson anew in the module, or in place of Pepr")
    .option("-s, --skip-template-update", "leave .gitignore and the editor's files alone")
    .option("-y, --yes", "do not ask first")
    .addHelpText("after", examples("keelson update --yes"))
    .action(async (options: UpdateOptions) => (await import("../scaffold/update.js")).update(options));
  program
    .command("update-templates", { hidden: true })
    .description("Bring .gitignore and the editor's files up to date")
    .addHelpText("after", examples("keelson update-templates"))
    .action(async () => (await import("../scaffold/update.js")).updateTemplates());
}
