import { existsSync, readFileSync } from "node:fs";
import { logLevels } from "./config.js";
import type { Names } from "./names.js";
import { ConfigurationError, dnsLabel, oneOf, text, wholeNumber } from "./refuse.js";
import { trueOrFalse, variable } from "./variables.js";

/** `dev` does the work of both `admission` and `watcher`; `build` only reports its bindings. */
export type Role = "admission" | "watcher" | "dev" | "build";

/** How one process runs a module. */
export interface Settings {
  role: Role;
  namespace: string;
  port: number;
  /** Every interface when undefined. */
  host: string | undefined;
  keepAliveTimeoutMs: number | undefined;
  headersTimeoutMs: number | undefined;
  /** About how much memory the reviews in flight may hold. */
  reviewMemoryBytes?: number;
  /** How long reviews are still served after SIGTERM, while the Service forgets this pod. */
  shutdownDelayMs: number;
  queueBy: "kindNsName" | "kindNs" | "kind" | "global";
  concurrency: number | undefined;
  /** What all of the module's replicas may write to etcd through its stores in any 5 minutes. */
  storeBudgetMiB?: number;
  /** A run that has lasted this long is named in a warning. */
  longRunMs?: number;
  /** Places the process among the module's releases, in place of package.json's version. */
  releaseVersion?: string;
  /** The label selector of the pods that must have ended before this one stands for election. */
  unelectedPods?: string;
}

const podNamespaceFile = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";
const hourMs = 3_600_000;

/** Throws a `ConfigurationError` for a bad variable. */
export function readSettings(env: NodeJS.ProcessEnv, names: Names): Settings {
  const number = (name: string, least: number, most: number): number | undefined =>
    variable(env, name, (key, value) => wholeNumber(key, value, least, most));
  // The logger has fallen back to info by now, since a bad level must not make importing Keelson throw.
  variable(env, "LOG_LEVEL", (key, value) => oneOf(key, value.toLowerCase(), logLevels));

  const role = readRole(env);
  const reviewMemoryMiB = number("KEELSON_REVIEW_MEMORY_MIB", 1, 1000);
  return {
    role,
    namespace: variable(env, "KEELSON_NAMESPACE", dnsLabel) ?? podNamespace(env) ?? names.defaultNamespace,
    // Not KEELSON_PORT: Kubernetes sets that itself in every pod beside a Service called "keelson".
    port: number("KEELSON_LISTEN_PORT", 0, 65_535) ?? 3000,
    host: variable(env, "KEELSON_LISTEN_HOST", text),
    keepAliveTimeoutMs: number("PEPR_KEEP_ALIVE_TIMEOUT_MS", 1, hourMs),
    headersTimeoutMs: number("PEPR_HEADERS_TIMEOUT_MS", 1, hourMs),
    reviewMemoryBytes: reviewMemoryMiB && reviewMemoryMiB * 1024 * 1024,
    shutdownDelayMs: number("KEELSON_SHUTDOWN_DELAY_MS", 0, hourMs) ?? (role === "admission" ? 5000 : 0),
    queueBy:
      variable(env, "PEPR_RECONCILE_STRATEGY", (key, value) =>
        oneOf(key, value, ["kindNsName", "kindNs", "kind", "global"]),
      ) ?? "kindNsName",
    concurrency: number("KEELSON_CONCURRENCY", 1, 10_000),
    storeBudgetMiB: number("KEELSON_STORE_BUDGET_MIB", 1, 1_048_576),
    longRunMs: number("KEELSON_LONG_RUN_MS", 100, 24 * hourMs),
    releaseVersion: variable(env, "KEELSON_RELEASE_VERSION", text),
    unelectedPods: variable(env, "KEELSON_UNELECTED_PODS", text),
  };
}

export const certificateVariables = ["SSL_CERT_PATH", "SSL_KEY_PATH"] as const;

/** The variables about the webhooks' path and certificate that can be checked without opening a file. */
export function readIdentityVariables(env: NodeJS.ProcessEnv): { path?: string; trustDelayMs?: number } {
  return {
    path: variable(env, "PEPR_API_PATH", secretPath),
    trustDelayMs: variable(env, "KEELSON_TRUST_DELAY_MS", (key, value) => wholeNumber(key, value, 0, hourMs)),
  };
}

/** This is the one refusal that does not show the value. */
export function secretPath(key: string, path: string): string {
  if (/^[\w.~-]*$/.test(path.trim())) return path.trim();
  throw new ConfigurationError(`${key} must hold only letters, digits and the characters "_", ".", "~", "-"`);
}

function readRole(env: NodeJS.ProcessEnv): Role {
  const mode = variable(env, "PEPR_MODE", (key, value) => oneOf(key, value, ["dev", "build"]));
  const watching = variable(env, "PEPR_WATCH_MODE", trueOrFalse);
  return mode ?? (watching ? "watcher" : "admission");
}

/** A process with a kubeconfig of its own talks to that cluster, where its pod's namespace means nothing. */
function podNamespace(env: NodeJS.ProcessEnv): string | undefined {
  if (env.KUBECONFIG || !env.KUBERNETES_SERVICE_HOST || !existsSync(podNamespaceFile)) return undefined;
  return readFileSync(podNamespaceFile, "utf8").trim();
}
