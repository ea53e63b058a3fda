import { execFile } from "node:child_process";
import { cpSync, existsSync, readdirSync, readFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

export const root = fileURLToPath(new URL("../../../", import.meta.url));

export const readJson = (...path: string[]) => JSON.parse(readFileSync(join(...path), "utf8"));

/** The published packages. */
export const packages = readdirSync(join(root, "packages")).map(id => {
  const folder = join(root, "packages", id);
  return { id, folder, manifest: readJson(folder, "package.json") };
});

/** A user's shell has nothing of the checkout in it. Only where npm downloads from, and its cache, carry over. */
export const userEnv = {
  ...Object.fromEntries(
    Object.entries(process.env).filter(
      ([name]) => !/^(npm_(?!config_(registry|cache)$)|VITEST|NODE_(PATH|ENV))/.test(name),
    ),
  ),
  PATH: process.env.PATH.split(delimiter)
    .filter(folder => !folder.startsWith(root))
    .join(delimiter),
  NO_COLOR: "1",
  npm_config_prefer_offline: "true",
  npm_config_audit: "false",
  npm_config_fund: "false",
  npm_config_update_notifier: "false",
};

/** Resolves with what the command printed. If it fails, the error holds that too. */
export async function run(cwd: string, [program, ...args]: string[], env = {}) {
  const { stdout } = await promisify(execFile)(program, args, { cwd, env: { ...userEnv, ...env } }).catch(error => {
    throw new Error(`${error.message}\n${error.stdout}`);
  });
  return stdout;
}

/** The work tree's files that a commit of everything would hold. */
export async function sourceFiles() {
  const listed = await run(root, ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]);
  return listed.split("\0").filter(file => file && existsSync(join(root, file)));
}

/** Packs the built packages, and gives each one's tarball by its name. */
export async function pack(directory: string): Promise<Record<string, string>> {
  const packed = await run(root, ["npm", "pack", "--workspace=packages", "--json", `--pack-destination=${directory}`]);
  return Object.fromEntries(JSON.parse(packed).map(({ name, filename }) => [name, join(directory, filename)]));
}

/** Commits the work tree, as it is now, to a new repository, and gives its URL. */
export async function publishToGit(directory: string) {
  for (const file of await sourceFiles()) cpSync(join(root, file), join(directory, file));
  const git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"];
  for (const args of ["init --quiet", "add --all", "commit --quiet --message=Test"]) {
    await run(directory, [...git, ...args.split(" ")], { GIT_CONFIG_GLOBAL: "/dev/null" });
  }
  return `git+file://${directory}`;
}
