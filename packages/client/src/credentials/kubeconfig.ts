import { existsSync, readFileSync } from "node:fs";
import { isIPv6 } from "node:net";
import { homedir } from "node:os";
import { delimiter, dirname, join, resolve } from "node:path";
import type { Cluster, User } from "@kubernetes/client-node/dist/config_types.js";
import { loadAll, YAMLException } from "js-yaml";
import { messageOf } from "../errors.js";
import type { ClientOptions } from "../options.js";
import { KubeConfig } from "./client-node.js";

export type Source = Pick<ClientOptions, "kubeconfig" | "context" | "serviceAccountDir">;

/** A user, with the fields of kubectl's that the official library drops. */
export interface FullUser extends User {
  /** The kubeconfig that defines it. */
  file?: string;
  tokenFile?: string;
  impersonate?: Impersonation;
}

export interface FullCluster extends Cluster {
  disableCompression?: boolean;
  /** What the cluster's extension for credential plugins holds. */
  pluginConfig?: unknown;
}

export interface Selection {
  context: string;
  namespace: string | undefined;
  cluster: FullCluster;
  user: FullUser;
}

interface Impersonation {
  "as-uid"?: string;
  "as-groups"?: string[];
  "as-user-extra"?: Record<string, string[]>;
}

interface Document {
  users?: { name?: string; user?: Impersonation & { tokenFile?: string; "auth-provider"?: { config?: object } } }[];
  clusters?: {
    name?: string;
    cluster?: { "disable-compression"?: boolean; extensions?: { name?: string; extension?: unknown }[] };
  }[];
}

const IN_CLUSTER = "in-cluster";
const SERVICE_ACCOUNT_DIR = "/var/run/secrets/kubernetes.io/serviceaccount";

/** Finds the cluster and user as kubectl would, except that it never falls back to localhost:8080. */
export function select(source: Source): Selection {
  // eslint-disable-next-line no-restricted-properties -- Finding credentials is the one use of the environment.
  const { KUBECONFIG, KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port } = process.env;
  const named = source.kubeconfig || KUBECONFIG;
  if (named) {
    const files = named.split(delimiter).filter(file => existsSync(file));
    if (files.length > 0) return fromFiles(files, source.context);
    throw new Error(
      `No Kubernetes credentials: ${source.kubeconfig ? "kubeconfig" : "KUBECONFIG"} names ${named}, which does not exist`,
    );
  }
  const usual = join(homedir(), ".kube", "config");
  if (existsSync(usual)) return fromFiles([usual], source.context);
  if (source.context && source.context !== IN_CLUSTER) {
    throw new Error(`No Kubernetes credentials: the context "${source.context}" needs a kubeconfig, such as ${usual}`);
  }
  const directory = source.serviceAccountDir ?? SERVICE_ACCOUNT_DIR;
  if (host && existsSync(join(directory, "token"))) return fromPod(directory, host, port || "443");
  const notAPod = host ? `there is no service-account token in ${directory}` : "KUBERNETES_SERVICE_HOST is not set";
  throw new Error(`No Kubernetes credentials: KUBECONFIG is not set, ${usual} does not exist, and ${notAPod}`);
}

function fromPod(directory: string, host: string, port: string): Selection {
  const namespaceFile = join(directory, "namespace");
  const server = `https://${isIPv6(host) ? `[${host}]` : host}:${port}`;
  return {
    context: IN_CLUSTER,
    namespace: existsSync(namespaceFile) ? readFileSync(namespaceFile, "utf8").trim() : undefined,
    cluster: { name: IN_CLUSTER, server, caFile: join(directory, "ca.crt"), skipTLSVerify: false },
    user: { name: IN_CLUSTER, tokenFile: join(directory, "token") },
  };
}

/** The first file to define a name wins, as does the first `current-context`. */
function fromFiles(files: string[], wanted: string | undefined): Selection {
  const configs = files.map(read);
  const where = `the kubeconfig ${files.join(delimiter)}`;
  function named<T extends { name: string }>(what: string, name: string, entries: T[]): T {
    const entry = entries.find(candidate => candidate.name === name);
    if (entry) return entry;
    const names = entries.map(candidate => JSON.stringify(candidate.name)).join(", ") || "none";
    throw new Error(`There is no usable ${what} ${JSON.stringify(name)} in ${where}; it has: ${names}`);
  }

  const name = wanted || configs.map(config => config.currentContext).find(Boolean);
  if (!name) throw new Error(`There is no current-context in ${where}; choose one with kubectl config use-context`);
  const context = named(
    "context",
    name,
    configs.flatMap(config => config.contexts),
  );
  return {
    context: name,
    namespace: context.namespace === undefined ? undefined : String(context.namespace),
    cluster: named(
      "cluster",
      context.cluster,
      configs.flatMap(config => config.clusters),
    ),
    user: context.user
      ? named(
          "user",
          context.user,
          configs.flatMap(config => config.users),
        )
      : { name: "anonymous" },
  };
}

/** Like kubectl, it takes the first document and lets a repeated key override. */
export function documentOf(file: string): Document {
  try {
    return (loadAll(readFileSync(file, "utf8"), null, { json: true })[0] ?? {}) as Document;
  } catch (error) {
    throw unreadable(file, error);
  }
}

/** It has no cause, since a YAML error carries the whole file, keys and tokens included. */
function unreadable(file: string, error: unknown): Error {
  const why = error instanceof YAMLException ? `${error.reason} at line ${error.mark.line + 1}` : messageOf(error);
  return new Error(`Could not read the kubeconfig ${file} as UTF-8 YAML: ${why}`);
}

function read(file: string): KubeConfig {
  const config = new KubeConfig();
  const directory = dirname(resolve(file));
  const document = documentOf(file);
  try {
    // A broken entry that nothing selects is no obstacle.
    config.loadFromString(JSON.stringify(document), { onInvalidEntry: "filter" });
    config.makePathsAbsolute(directory);
    config.users = config.users.map((user): FullUser => {
      const raw = document.users?.find(entry => entry?.name === user.name)?.user;
      const command: unknown = user.exec?.command;
      const relative = typeof command === "string" && /[/\\]/.test(command);
      return {
        ...user,
        exec: relative ? { ...user.exec, command: resolve(directory, command) } : user.exec,
        tokenFile: raw?.tokenFile && resolve(directory, raw.tokenFile),
        impersonate: raw ?? undefined,
        file,
      };
    });
    config.clusters = config.clusters.map((cluster): FullCluster => {
      const raw = document.clusters?.find(entry => entry?.name === cluster.name)?.cluster;
      const forPlugins = raw?.extensions?.find(entry => entry?.name === "client.authentication.k8s.io/exec");
      return { ...cluster, disableCompression: raw?.["disable-compression"], pluginConfig: forPlugins?.extension };
    });
    return config;
  } catch (error) {
    throw unreadable(file, error);
  }
}
