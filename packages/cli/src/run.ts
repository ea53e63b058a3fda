import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { readJson } from "./files.js";
import { UserError } from "./output.js";

/** Runs a program without a shell, and says whether it succeeded. It prints straight to this process's streams. */
export async function succeeds(program: string, args: readonly string[], cwd: string): Promise<boolean> {
  try {
    const [code] = await once(spawn(program, args, { cwd, stdio: ["ignore", "inherit", "inherit"] }), "close");
    return code === 0;
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== "ENOENT") throw error;
    throw new UserError(`${program} is not on the PATH; install it`);
  }
}

/** The script behind a package's executable, for Node to run. */
export function executableOf(folder: string, name: string): string {
  const { bin } = readJson<{ bin: string | Record<string, string> }>(join(folder, "package.json"));
  return join(folder, typeof bin === "string" ? bin : (bin[name] ?? ""));
}
