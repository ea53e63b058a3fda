import type { Command } from "commander";

/** In the order of `--help`. Each registers its flags, and loads its code only when it runs. */
export const commands: readonly { register(program: Command): void }[] = [];
