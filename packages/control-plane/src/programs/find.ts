import { dirname, join, resolve } from "node:path";
import { condaDirectory, installFromConda } from "./conda.js";
import { downloadEnvtest, envtestDirectory, envtestPrograms, setupEnvtestCache } from "./envtest.js";
import { cacheDirectory, findIn, isExecutable, type LookupOptions, pathDirectories, withDefaults } from "./lookup.js";

/** Absolute paths. */
export interface Programs {
  etcd: string;
  apiServer: string;
  /** Only when the garbage collector was asked for. */
  controllerManager: string | undefined;
  kubectl: string | undefined;
}

const condaPackages = ["kubernetes-server=1.34.3", "kubernetes-client=1.34.3", "etcd"];
const condaPrograms = [...envtestPrograms, "kube-controller-manager"];

/**
 * Takes each program from the first place that has it: envtest's variables, the caches, PATH, conda-forge, the envtest
 * release. Nothing is installed for the sake of kubectl alone.
 *
 * The variables are `TEST_ASSET_ETCD`, `TEST_ASSET_KUBE_APISERVER`, `TEST_ASSET_KUBECTL` and
 * `TEST_ASSET_KUBE_CONTROLLER_MANAGER`. The cache is `KEELSON_CACHE_DIR`, else `keelson` in `XDG_CACHE_HOME` or
 * `~/.cache`. micromamba also notes an installation's folder in `~/.conda/environments.txt`. If no place has a program,
 * the error lists what was tried and how to supply it.
 */
export async function findPrograms(options: LookupOptions & { garbageCollector?: boolean } = {}): Promise<Programs> {
  const lookup = withDefaults(options);
  const { env, signal } = lookup;
  const needed = ["etcd", "kube-apiserver", ...(options.garbageCollector ? ["kube-controller-manager"] : [])];
  const assets = env.KUBEBUILDER_ASSETS ? [env.KUBEBUILDER_ASSETS] : [];
  const shared = setupEnvtestCache(env);
  const cached = [condaDirectory(condaPackages, env), envtestDirectory(env), ...shared.releases];
  const find = (name: string, preferred: string[] = []): string | undefined =>
    namedByVariable(name, env) ?? findIn([...assets, ...preferred, ...cached, ...pathDirectories(env)], name);
  const missing = (): string[] => needed.filter(name => !find(name));

  const tried = [
    `${needed.map(variableFor).join(", ")}; KUBEBUILDER_ASSETS (${assets[0] ?? "not set"})`,
    `the caches ${cacheDirectory(env)} and ${shared.root}`,
    `PATH (${env.PATH || "not set"})`,
  ];
  const installers = {
    "conda-forge": () => installFromConda(condaPackages, condaPrograms, lookup),
    "the envtest release": async () => {
      if (missing().includes("kube-controller-manager")) {
        throw new Error("it has no kube-controller-manager, which the garbage collector needs");
      }
      await downloadEnvtest(lookup);
    },
  };
  for (const [source, install] of Object.entries(installers)) {
    if (missing().length === 0) break;
    await install().catch((error: Error) => {
      signal?.throwIfAborted();
      tried.push(`${source}: ${error.message}`);
    });
  }

  const [etcd, apiServer, controllerManager] = needed.map(name => find(name));
  if (!etcd || !apiServer || missing().length > 0) {
    throw notFound(missing(), tried, [
      "install micromamba, mamba or conda, and run this again",
      "put the programs on PATH, or set KUBEBUILDER_ASSETS to a directory that holds them",
      `give the path of each in ${missing().map(variableFor).join(", ")}`,
    ]);
  }
  // The kubectl beside the API server has its version.
  return { etcd, apiServer, controllerManager, kubectl: find("kubectl", [dirname(apiServer)]) };
}

/** Whether the garbage collector is here or can be installed. The envtest release, which needs only Node, lacks it. */
export function hasGarbageCollector(options: LookupOptions = {}): Promise<boolean> {
  return findPrograms({ ...options, garbageCollector: true }).then(
    () => true,
    () => false,
  );
}

/**
 * The path of any other program: from PATH, or else from a conda-forge package such as "kubernetes-helm", installed in
 * the same cache. The installation is moved after it is made, which suits programs that do not record their location.
 * `accept` may turn down the one on PATH, for its version say.
 */
export async function findOrInstall(
  name: string,
  packageSpec: string,
  options: LookupOptions & { accept?(path: string): boolean | Promise<boolean> } = {},
): Promise<string> {
  if (!/^\w[\w.=<>!*,|-]*$/.test(packageSpec)) {
    throw new TypeError(`packageSpec must be like "name" or "name=1.2"; received ${JSON.stringify(packageSpec)}`);
  }
  const lookup = withDefaults(options);
  const directory = condaDirectory([packageSpec], lookup.env);
  const onPath = findIn(pathDirectories(lookup.env), name);
  if (onPath && (!options.accept || (await options.accept(onPath)))) return onPath;
  const cached = findIn([directory], name);
  if (cached) return cached;
  await installFromConda([packageSpec], [name], lookup).catch((error: Error) => {
    lookup.signal?.throwIfAborted();
    throw notFound(
      [name],
      [`PATH (${lookup.env.PATH || "not set"})`, `the cache ${directory}`, `conda-forge: ${error.message}`],
      ["install micromamba, mamba or conda, and run this again", `put ${name} on PATH`],
    );
  });
  return join(directory, name);
}

function variableFor(name: string): string {
  return `TEST_ASSET_${name.toUpperCase().replaceAll("-", "_")}`;
}

/** A variable that names no program is a mistake, and running some other version instead would hide it. */
function namedByVariable(name: string, env: NodeJS.ProcessEnv): string | undefined {
  const path = env[variableFor(name)];
  if (!path) return undefined;
  if (isExecutable(path)) return resolve(path);
  throw new Error(`${variableFor(name)} must be the path of an executable file; received ${JSON.stringify(path)}`);
}

function notFound(names: readonly string[], tried: readonly string[], remedies: readonly string[]): Error {
  const list = (items: readonly string[]): string =>
    items.map(item => `\n  - ${item.replaceAll("\n", "\n    ")}`).join("");
  return new Error(`Could not find ${names.join(", ")}. Tried:${list(tried)}\nDo one of these:${list(remedies)}`);
}
