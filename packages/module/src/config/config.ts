import type { Mode } from "@keelson/admission";
import {
  ConfigurationError,
  dnsLabel,
  flag,
  listOf,
  mapOf,
  nonEmptyText,
  oneOf,
  section,
  text,
  wholeNumber,
} from "./refuse.js";

export const modes: readonly Mode[] = ["enforce", "warn", "audit"];
export const logLevels = ["trace", "debug", "info", "warn", "error", "fatal", "silent"] as const;

/** `keelson-<id>-watcher` names a Service, which may have 63 characters. */
const longestId = 47;

/** A module's `package.json`. Its block is checked when it is read, so JSON's loose types are accepted. */
export interface Manifest {
  version?: string;
  description?: string;
  keelson?: object;
  pepr?: object;
}

export interface PolicyRule {
  verbs: string[];
  apiGroups?: string[];
  resources?: string[];
  resourceNames?: string[];
  nonResourceURLs?: string[];
}

/** A manifest's block, checked and with every default filled in. */
export interface Config {
  /** Which block it came from. That picks the names which reach the cluster. */
  flavor: "keelson" | "pepr";
  id: string;
  version: string;
  description: string;
  onError: "reject" | "audit" | "ignore";
  webhookTimeoutSeconds: number;
  ignoredNamespaces: { admission: string[]; watch: string[] };
  additionalWebhooks: { namespace: string; failurePolicy: "Fail" | "Ignore" }[];
  /** By `Alias`. */
  validationModes: Record<string, Mode>;
  leaderElection: boolean;
  logLevel: (typeof logLevels)[number];
  env: Record<string, string>;
  namespaceLabels: Record<string, string>;
  rbacMode: "admin" | "scoped";
  rbac: PolicyRule[];
  /** Whether derived rules go into Roles, where the module names its namespaces. */
  namespacedRbac: boolean;
  includedFiles: string[];
}

/** Throws a `ConfigurationError` for a bad value. Unknown keys are tolerated, because real Pepr modules have them. */
export function readConfig(manifest: Manifest): Config {
  const root = section("The module's package.json", manifest);
  if ((root.keelson == null) === (root.pepr == null)) {
    const found = root.keelson == null ? "neither" : "both";
    throw new ConfigurationError(`package.json must hold either a "keelson" block or a "pepr" block; it has ${found}`);
  }
  const flavor = root.keelson == null ? "pepr" : "keelson";
  const block = section(flavor, root[flavor]);
  const key = (name: string): string => `${flavor}.${name}`;

  const everywhere = ignoredIn(flavor, block);
  const ignored = (side: string): string[] => {
    const own = ignoredIn(key(side), section(key(side), block[side]));
    return everywhere.length > 0 ? [...everywhere] : own;
  };

  return {
    flavor,
    id: dnsLabel(key("uuid"), block.uuid, longestId),
    version: text("version", root.version ?? "0.0.0"),
    description: text("description", root.description ?? ""),
    onError: oneOf(key("onError"), block.onError, ["reject", "audit", "ignore"]),
    webhookTimeoutSeconds: wholeNumber(key("webhookTimeout"), block.webhookTimeout ?? 10, 1, 30),
    ignoredNamespaces: { admission: ignored("admission"), watch: ignored("watch") },
    additionalWebhooks: additionalWebhooks(key("additionalWebhooks"), block.additionalWebhooks),
    validationModes: mapOf(key("validationModes"), block.validationModes, (at, mode) => oneOf(at, mode, modes)),
    leaderElection: flag(key("leaderElection"), block.leaderElection ?? true),
    logLevel: oneOf(key("logLevel"), text(key("logLevel"), block.logLevel || "info").toLowerCase(), logLevels),
    env: mapOf(key("env"), block.env, scalarText),
    namespaceLabels: mapOf(
      key("customLabels.namespace"),
      section(key("customLabels"), block.customLabels).namespace,
      scalarText,
    ),
    rbacMode: oneOf(key("rbacMode"), block.rbacMode ?? (flavor === "pepr" ? "admin" : "scoped"), ["admin", "scoped"]),
    rbac: listOf(key("rbac"), block.rbac, policyRule),
    namespacedRbac: flag(key("namespacedRbac"), block.namespacedRbac ?? false),
    includedFiles: listOf(key("includedFiles"), block.includedFiles, nonEmptyText),
  };
}

function ignoredIn(key: string, holder: Record<string, unknown>): string[] {
  const { namespaces } = section(`${key}.alwaysIgnore`, holder.alwaysIgnore);
  return listOf(`${key}.alwaysIgnore.namespaces`, namespaces, dnsLabel);
}

function additionalWebhooks(key: string, value: unknown): Config["additionalWebhooks"] {
  const webhooks = listOf(key, value, additionalWebhook);
  // Each becomes an entry named after its namespace, and the API server refuses two of one name.
  const namespaces = webhooks.map(({ namespace }) => namespace);
  const repeated = namespaces.find((namespace, index) => namespaces.indexOf(namespace) < index);
  if (repeated) throw new ConfigurationError(`${key} lists the namespace "${repeated}" twice; keep one`);
  return webhooks;
}

function additionalWebhook(key: string, value: unknown): Config["additionalWebhooks"][number] {
  const { namespace, failurePolicy } = section(key, value);
  return {
    namespace: dnsLabel(`${key}.namespace`, namespace),
    failurePolicy: oneOf(`${key}.failurePolicy`, failurePolicy, ["Fail", "Ignore"]),
  };
}

/** People leave the quotes off `8080` and `true`, and mean the text. */
function scalarText(key: string, value: unknown): string {
  return typeof value === "number" || typeof value === "boolean" ? String(value) : text(key, value);
}

function policyRule(key: string, value: unknown): PolicyRule {
  const fields = Object.entries(section(key, value)).map(([name, list]) => [
    oneOf(`Each key of ${key}`, name, ["verbs", "apiGroups", "resources", "resourceNames", "nonResourceURLs"]),
    listOf(`${key}.${name}`, list, text),
  ]);
  const rule = Object.fromEntries(fields) as PolicyRule;
  if (!rule.verbs?.length) throw new ConfigurationError(`${key}.verbs must list at least one verb; it lists none`);
  return rule;
}
