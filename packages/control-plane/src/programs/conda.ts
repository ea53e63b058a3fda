import { join } from "node:path";
import { fillCache } from "./cache.js";
import { cacheDirectory, findIn, isExecutable, type Lookup, pathDirectories } from "./lookup.js";

const installTimeoutMs = 15 * 60_000;

/** Where the programs of these packages are, once installed. */
export function condaDirectory(packages: readonly string[], env: NodeJS.ProcessEnv): string {
  const name = packages.map(spec => encodeURIComponent(spec.replace("=", "-"))).join("_");
  return join(cacheDirectory(env), "conda-forge", `${name}-${process.platform}-${process.arch}`, "bin");
}

/** Installs with the first of micromamba, mamba and conda that succeeds. The error says what each one did. */
export async function installFromConda(
  packages: readonly string[],
  programs: readonly string[],
  lookup: Lookup,
): Promise<void> {
  const { env, progress, signal } = lookup;
  // Their shell set-up defines a function and these variables, and may leave PATH alone.
  const announced = [env.MAMBA_EXE, env.CONDA_EXE].filter(path => path !== undefined && isExecutable(path));
  const onPath = ["micromamba", "mamba", "conda"].map(name => findIn(pathDirectories(env), name));
  const installers = new Set([...onPath, ...announced].filter(path => path !== undefined));
  if (installers.size === 0) throw new Error("none of micromamba, mamba and conda is installed");

  const failures: string[] = [];
  for (const installer of installers) {
    progress.write(`Installing ${packages.join(", ")} from conda-forge with ${installer} (needed only once)\n`);
    try {
      return await install(installer, packages, programs, lookup);
    } catch (error) {
      signal?.throwIfAborted();
      failures.push(`${installer}: ${(error as Error).message}`);
    }
  }
  throw new Error(failures.join("\n"));
}

function install(
  installer: string,
  packages: readonly string[],
  programs: readonly string[],
  { env, signal }: Lookup,
): Promise<void> {
  return fillCache(join(condaDirectory(packages, env), ".."), programs, async (draft, workspace) => {
    signal?.throwIfAborted();
    const flags = ["--yes", "--quiet", "--prefix", draft, "--override-channels", "--channel", "conda-forge"];
    const child = workspace.run(installer, ["create", ...flags, ...packages], {
      ...env,
      // Installers that share a package cache can corrupt it.
      CONDA_PKGS_DIRS: join(workspace.directory, "packages"),
      CONDA_REGISTER_ENVS: "false",
    });
    const kill = (): void => void child.kill();
    const timer = setTimeout(kill, installTimeoutMs);
    signal?.addEventListener("abort", kill);
    const { status, output } = await child.exited;
    signal?.removeEventListener("abort", kill);
    clearTimeout(timer);
    if (status !== 0) throw new Error(`exited (${status}): ${output.trim()}`);
  });
}
