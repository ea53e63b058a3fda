import { execFileSync } from "node:child_process";
import { mkdir, mkdtemp, symlink, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import type { Access } from "@keelson/control-plane";
import { api, ensureNamespace, until } from "./api.js";
import { benchDirectory, Program, type ProgramOptions } from "./program.js";

export type Contender = "pepr" | "keelson";

export interface ModuleOptions extends Pick<ProgramOptions, "env" | "nodeArguments"> {
  /** By path. `module.js`, an ES module that imports "pepr", is the one that runs. */
  files: Record<string, string>;
  /** `admission` by default. */
  role?: "admission" | "watcher" | "dev";
}

/** Reviews go to `/mutate/${apiPath}` and `/validate/${apiPath}`. */
export const apiPath = "path";

const root = join(benchDirectory, "../..");
const packagesOf: Record<Contender, Record<string, string>> = {
  pepr: {
    pepr: join(benchDirectory, "node_modules/pepr"),
    "kubernetes-fluent-client": join(benchDirectory, "node_modules/kubernetes-fluent-client"),
  },
  keelson: {
    pepr: join(root, "packages/keelson"),
    keelson: join(root, "packages/keelson"),
    "kubernetes-fluent-client": join(root, "node_modules/kubernetes-fluent-client"),
  },
};

/** Does nothing while the installed packages match the lockfile. */
export function installPepr(): void {
  execFileSync(process.execPath, [join(root, "tools/build/install.js")], { cwd: benchDirectory, stdio: "inherit" });
}

/** Creates what Pepr's manifests would: its namespace, and its store's CRD. */
export async function prepareCluster(cluster: Access): Promise<void> {
  const name = "peprstores.pepr.dev";
  const data = { type: "object", additionalProperties: { type: "string" } };
  const schema = { openAPIV3Schema: { type: "object", properties: { data } } };
  await ensureNamespace(cluster, "pepr-system");
  await api(cluster, "PATCH", `/apis/apiextensions.k8s.io/v1/customresourcedefinitions/${name}`, {
    apiVersion: "apiextensions.k8s.io/v1",
    kind: "CustomResourceDefinition",
    metadata: { name },
    spec: {
      group: "pepr.dev",
      scope: "Namespaced",
      names: { kind: "PeprStore", plural: "peprstores", singular: "peprstore" },
      versions: [{ name: "v1", served: true, storage: true, schema }],
    },
  });
  const served = (): Promise<boolean> => api(cluster, "GET", "/apis/pepr.dev/v1/peprstores").then(Boolean, () => false);
  await until(name, served);
}

/** A directory, removed with the control plane, that holds `files` and in which "pepr" is the contender. */
export async function writeModule(
  contender: Contender,
  cluster: Access,
  files: Record<string, string>,
): Promise<string> {
  const directory = await mkdtemp(join(dirname(cluster.kubeconfig), `${contender}-`));
  await mkdir(join(directory, "node_modules"));
  for (const [name, target] of Object.entries(packagesOf[contender])) {
    await symlink(target, join(directory, "node_modules", name));
  }
  const defaults = { "package.json": '{ "type": "module" }', "tls.crt": cluster.tls.cert, "tls.key": cluster.tls.key };
  for (const [path, content] of Object.entries({ ...defaults, ...files })) {
    await mkdir(dirname(join(directory, path)), { recursive: true });
    await writeFile(join(directory, path), content);
  }
  return directory;
}

/** The variables of a module in a directory from `writeModule`. */
export function moduleVariables(role: ModuleOptions["role"] = "admission"): NodeJS.ProcessEnv {
  return {
    ...{ SSL_CERT_PATH: "tls.crt", SSL_KEY_PATH: "tls.key", PEPR_API_PATH: apiPath },
    ...(role === "dev" ? { PEPR_MODE: "dev" } : { PEPR_WATCH_MODE: String(role === "watcher") }),
  };
}

/** Starts `node module.js` on a free loopback port. The cluster must have been through `prepareCluster`. */
export async function startModule(contender: Contender, cluster: Access, options: ModuleOptions): Promise<Program> {
  const directory = await writeModule(contender, cluster, options.files);
  const env = { ...moduleVariables(options.role), ...options.env };
  return new Program({ cluster, directory, entry: "module.js", env, nodeArguments: options.nodeArguments });
}

/** Waits for the readiness probe that the contender's own manifests use. */
export function ready(contender: Contender, module: Program): Promise<void> {
  return module.answers(contender === "pepr" ? "/healthz" : "/readyz");
}
