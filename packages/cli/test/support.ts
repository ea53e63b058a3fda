import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdir, symlink, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";

export const root = fileURLToPath(new URL("../../..", import.meta.url));
export const executable = join(root, "packages/keelson/bin/keelson.js");

/** For tests that compile and start programs, which take many times longer while other files keep the cores busy. */
export const slow = { timeout: 600_000 };

interface CliOptions {
  cwd?: string;
  env?: NodeJS.ProcessEnv;
  input?: string | Uint8Array;
}

/** Starts the built executable with no terminal and no cluster. `output` grows as it prints. */
export function startCli(args: string[], { cwd, env, input }: CliOptions = {}) {
  const child = spawn(process.execPath, [executable, ...args], {
    cwd,
    env: { ...process.env, KUBECONFIG: "/nonexistent/kubeconfig", FORCE_COLOR: undefined, NO_COLOR: undefined, ...env },
  });
  const output = { stdout: "", stderr: "" };
  child.stdout.setEncoding("utf8").on("data", chunk => (output.stdout += chunk));
  child.stderr.setEncoding("utf8").on("data", chunk => (output.stderr += chunk));
  child.stdin.on("error", () => undefined).end(input);
  const finished = once(child, "close").then(([code]) => ({ code: code as number | null, ...output }));
  return { child, output, finished };
}

/** Resolves with `{ code, stdout, stderr }`, whatever the code. */
export function runCli(args: string[], options: CliOptions = {}) {
  return startCli(args, options).finished;
}

/** Writes files, with their folders. A value that is neither text nor bytes becomes JSON. */
export async function writeFiles(directory: string, files: Record<string, unknown>) {
  for (const [name, content] of Object.entries(files)) {
    await mkdir(dirname(join(directory, name)), { recursive: true });
    const isRaw = typeof content === "string" || content instanceof Uint8Array;
    await writeFile(join(directory, name), isRaw ? content : JSON.stringify(content, null, 2));
  }
}

/** Makes `directory` a module that has Keelson installed as both `keelson` and `pepr`, and the given packages too. */
export async function writeModule(directory: string, files: Record<string, unknown>, packages: string[] = []) {
  const manifest = { name: "demo", version: "1.0.0", type: "module", keelson: { uuid: "demo", onError: "reject" } };
  await writeFiles(directory, { "package.json": manifest, ...files });
  const links = {
    pepr: "keelson",
    ...Object.fromEntries(["keelson", "@types/node", ...packages].map(name => [name, name])),
  };
  for (const [name, target] of Object.entries(links)) {
    await mkdir(dirname(join(directory, "node_modules", name)), { recursive: true });
    await symlink(join(root, "node_modules", target), join(directory, "node_modules", name));
  }
  return directory;
}
