import type { Mode } from "@keelson/admission";
import { profiles, type Flavor } from "@keelson/compat";
import type { NamespaceMode } from "@keelson/policy";
import * as v from "valibot";
import { readModes } from "./modes.js";
import { admissionPodKeys, readPod, watcherPodKeys, type PodConfig } from "./pods.js";
import { checked, ConfigurationError } from "./refuse.js";
import { anyObject, dnsLabel, flag, listOf, mapOf, nonEmptyText, oneOf, scalarText } from "./schemas.js";
import { optionalSection, section, text, unknownKeysIn, wholeNumber } from "./schemas.js";

export { modes } from "./modes.js";
export const failurePolicies = ["Fail", "Ignore"] as const;
export const reinvocationPolicies = ["Never", "IfNeeded"] as const;
export const logLevels = ["trace", "debug", "info", "warn", "error", "fatal", "silent"] as const;

export type FailurePolicy = (typeof failurePolicies)[number];
export type ReinvocationPolicy = (typeof reinvocationPolicies)[number];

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
  /** Which block it came from. `profileOf` gives what follows from that. */
  flavor: Flavor;
  id: string;
  version: string;
  description: string;
  onError: "reject" | "audit" | "ignore";
  webhookTimeoutSeconds: number;
  ignoredNamespaces: { admission: string[]; watch: string[] };
  additionalWebhooks: { namespace: string; failurePolicy: FailurePolicy }[];
  /** By `Alias`. */
  validationModes: Record<string, Mode>;
  /** By `Alias`, those of the block's `validationModes` that are lists. The first entry that fits decides. */
  namespaceModes?: Record<string, NamespaceMode[]>;
  /** Where the PolicyExceptions are that the module honours. */
  exceptions?: { namespace: string };
  /** Whether the leading watcher keeps a PolicyReport on each object. */
  reports?: boolean;
  leaderElection: boolean;
  /** Whether every watcher replica works, each on its share of the objects. */
  sharding?: boolean;
  logLevel: (typeof logLevels)[number];
  env: Record<string, string>;
  namespaceLabels: Record<string, string>;
  rbacMode: "admin" | "scoped";
  rbac: PolicyRule[];
  /** Whether derived rules go into Roles, where the module names its namespaces. */
  namespacedRbac: boolean;
  includedFiles: string[];
  /** Turns on the safer defaults that could stop a module which was written without them. */
  strict?: boolean;
  /** Whether `Finalize` also adds its finalizer as an object arrives. Absent counts as true. */
  finalizeAtAdmission?: boolean;
  /** For each `Mutate` that names none. Absent counts as `Never`. */
  reinvocationPolicy?: ReinvocationPolicy;
  /** Whether admission replicas put back webhook configurations that were deleted. */
  restoreWebhooks?: boolean;
  /** With `external`, someone else installs them. Absent counts as `managed`. */
  crds?: "managed" | "external";
  /** By Deployment. */
  pods?: { admission: PodConfig; watcher: PodConfig };
  /** With false, the platform chooses the pods' user and group. Absent counts as true. */
  fixedUserIds?: boolean;
  /** With false, no installer writes the Namespace. Absent counts as true. */
  createNamespace?: boolean;
  /** What the block holds and nothing reads, each with the keys that may stand in its place. */
  unknownKeys?: { path: string; known: string[] }[];
}

const ignoring = { alwaysIgnore: section({ namespaces: listOf(dnsLabel()) }) };

const ruleKeys = ["verbs", "apiGroups", "resources", "resourceNames", "nonResourceURLs"];
const policyRule = v.pipe(
  anyObject,
  v.record(v.picklist(ruleKeys, `named one of ${ruleKeys.join(", ")}`), listOf(text)),
  v.transform(rule => rule as unknown as PolicyRule),
);

const logLevel = v.pipe(
  v.nullish(text, ""),
  v.transform(level => level.toLowerCase() || "info"),
  oneOf(logLevels),
);

const blockSchema = section({
  uuid: dnsLabel(longestId),
  onError: oneOf(["reject", "audit", "ignore"]),
  strict: v.nullish(flag, false),
  webhookTimeout: v.nullish(wholeNumber(1, 30), 10),
  ...ignoring,
  admission: section({ ...ignoring, ...admissionPodKeys }),
  watch: section({ ...ignoring, ...watcherPodKeys }),
  additionalWebhooks: listOf(section({ namespace: dnsLabel(), failurePolicy: oneOf(failurePolicies) })),
  validationModes: anyObject,
  exceptions: optionalSection({ namespace: dnsLabel() }),
  reinvocationPolicy: v.nullish(oneOf(reinvocationPolicies), "Never"),
  finalizeAtAdmission: v.nullish(flag, true),
  reports: v.nullish(flag),
  restoreWebhooks: v.nullish(flag, false),
  leaderElection: v.nullish(flag, true),
  sharding: v.nullish(flag),
  logLevel,
  env: mapOf(scalarText),
  customLabels: section({ namespace: mapOf(scalarText) }),
  rbacMode: v.nullish(oneOf(["admin", "scoped"])),
  rbac: listOf(policyRule),
  namespacedRbac: v.nullish(flag, false),
  crds: v.nullish(oneOf(["managed", "external"])),
  includedFiles: listOf(nonEmptyText),
  fixedUserIds: v.nullish(flag, true),
  createNamespace: v.nullish(flag, true),
});

/** Throws a `ConfigurationError` for a bad value. An unknown key is only noted, for the plan to report. */
export function readConfig(manifest: Manifest): Config {
  const root = checked("The module's package.json", anyObject, manifest);
  const [profile, second] = profiles.filter(({ name }) => root[name] != null);
  if (!profile || second) {
    const blocks = profiles.map(({ name }) => `a "${name}" block`).join(" or ");
    throw new ConfigurationError(`package.json must hold either ${blocks}; it has ${second ? "both" : "neither"}`);
  }
  const { name } = profile;
  const { validationModes, exceptions, reports, sharding, ...block } = checked(name, blockSchema, root[name]);
  const { uuid, webhookTimeout, alwaysIgnore, admission, watch, customLabels, rbacMode, crds, ...rest } = block;
  const ignored = (side: typeof watch): string[] => [
    ...(alwaysIgnore.namespaces.length > 0 ? alwaysIgnore : side.alwaysIgnore).namespaces,
  ];
  const config: Config = {
    ...rest,
    ...readModes(`${name}.validationModes`, validationModes),
    ...(exceptions && { exceptions }),
    ...(reports && { reports }),
    ...(sharding && { sharding }),
    ...(crds && { crds }),
    flavor: name,
    id: uuid,
    version: checked("version", text, root.version ?? "0.0.0"),
    description: checked("description", text, root.description ?? ""),
    webhookTimeoutSeconds: webhookTimeout,
    ignoredNamespaces: { admission: ignored(admission), watch: ignored(watch) },
    pods: { admission: readPod(`${name}.admission`, admission), watcher: readPod(`${name}.watch`, watch) },
    namespaceLabels: customLabels.namespace,
    rbacMode: rbacMode ?? profile.rbacMode,
    unknownKeys: unknownKeysIn(blockSchema, root[name]).filter(({ path }) => !profile.inertKeys.includes(path)),
  };
  refuseUnusable(config);
  if (sharding && !config.leaderElection) {
    throw new ConfigurationError(`${name}.sharding needs the Lease that ${name}.leaderElection turns off; remove one`);
  }
  return config;
}

/** What is well formed, and yet the API server would refuse. */
function refuseUnusable({ flavor, additionalWebhooks, rbac }: Config): void {
  const namespaces = additionalWebhooks.map(({ namespace }) => namespace);
  const repeated = namespaces.find((namespace, index) => namespaces.indexOf(namespace) < index);
  if (repeated) {
    throw new ConfigurationError(`${flavor}.additionalWebhooks lists the namespace "${repeated}" twice; keep one`);
  }
  const idle = rbac.findIndex(({ verbs }) => !verbs?.length);
  if (idle >= 0) {
    throw new ConfigurationError(`${flavor}.rbac[${idle}].verbs must list at least one verb; it lists none`);
  }
}
