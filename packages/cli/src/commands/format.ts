import type { Command } from "commander";
import { examples } from "../help.js";

export function register(program: Command): void {
  program
    .command("format")
    .description("Lint and format the module with its own ESLint and Prettier")
    .option("-v, --validate-only", "change nothing, and fail if something would change")
    .addHelpText("after", examples("keelson format --validate-only"))
    .action(async (options: { validateOnly?: boolean }) => (await import("../format.js")).format(options));
}
