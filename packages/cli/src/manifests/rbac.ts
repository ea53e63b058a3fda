import { identityRules } from "@keelson/certificates";
import { peprStoreRules } from "@keelson/compat";
import {
  clusterRolesOf,
  identityNamesOf,
  type DescribedKind,
  type Description,
  type PolicyRule,
} from "@keelson/module";
import { storeCrd, storeRules } from "@keelson/store";
import { isNeeded } from "./plan.js";

const follow = ["get", "list", "watch"];
const everything = [...follow, "create", "delete", "patch", "update"];

/** The rules of each ClusterRole in `clusterRolesOf`. Only `declared` is the chart's `rbac` value. */
export function clusterRules(description: Description): Record<keyof ReturnType<typeof clusterRolesOf>, PolicyRule[]> {
  const { config } = description;
  return {
    declared: config.rbacMode === "admin" ? [{ apiGroups: ["*"], resources: ["*"], verbs: everything }] : config.rbac,
    derived: derivedRules(description),
    webhooks: identityRules(identityNamesOf(config)).cluster,
  };
}

/** What Keelson needs in the module's own namespace. */
export function namespaceRules(description: Description): { store: PolicyRule[]; identity: PolicyRule[] } {
  const { config, names } = description;
  // Pepr's replicas go on writing their store until the upgrade has replaced them.
  const pepr = peprStoreRules.map(rule => ({ ...rule, verbs: [...rule.verbs, "create", "patch"] }));
  const leases = { apiGroups: ["coordination.k8s.io"], resources: ["leases"] };
  const election = [
    { ...leases, verbs: ["create"] },
    { ...leases, resourceNames: [names.lease], verbs: [...follow, "patch"] },
  ];
  return {
    store: [
      ...storeRules,
      ...(config.flavor === "pepr" ? pepr : []),
      ...(isNeeded("watcher", description) ? election : []),
    ],
    identity: identityRules(identityNamesOf(config)).namespace,
  };
}

function derivedRules({ bindings, views, crds }: Description): PolicyRule[] {
  const rules = new Map<string, PolicyRule>();
  const grant = ({ group, plural }: Pick<DescribedKind, "group" | "plural">, verbs: string[], sub = ""): void => {
    const key = `${group} ${plural}${sub}`;
    const all = new Set([...(rules.get(key)?.verbs ?? []), ...verbs]);
    rules.set(key, { apiGroups: [group], resources: [plural + sub], verbs: [...all].sort() });
  };

  for (const { kind } of views) grant(kind, ["list", "watch"]);
  for (const { action, kind, finalizer, owns, watches } of bindings) {
    if (action !== "watch" && action !== "reconcile") continue;
    grant(kind, finalizer ? ["list", "watch", "patch"] : ["list", "watch"]);
    if (action === "watch") continue;
    grant(kind, ["get"]);
    grant(kind, ["patch"], "/status");
    grant({ group: "events.k8s.io", plural: "events" }, ["create", "patch"]);
    // Some clusters ask for it before a child may block its owner's deletion.
    if (owns.length > 0) grant(kind, ["update"], "/finalizers");
    for (const child of owns) grant(child, [...follow, "create", "patch", "delete"]);
    for (const related of watches) grant(related.kind, ["list", "watch"]);
  }
  return [
    ...[...rules.keys()].sort().flatMap(key => rules.get(key) ?? []),
    {
      apiGroups: ["apiextensions.k8s.io"],
      resources: ["customresourcedefinitions"],
      resourceNames: [storeCrd, ...crds].flatMap(({ metadata }) => metadata?.name ?? []),
      verbs: ["create", "get", "patch"],
    },
  ];
}
