import { identityRules } from "@keelson/certificates";
import { profileOf } from "@keelson/compat";
import { makerKinds } from "@keelson/policy";
import { storeRules } from "@keelson/store";
import type { PolicyRule } from "../config/config.js";
import { identityNamesOf, ticketNameOf } from "../config/names.js";
import type { Declared, DescribedKind } from "./description.js";
import { kindRules } from "./kinds.js";
import { reportCrdRules } from "./reports.js";
import { exceptable } from "./rollout.js";
import { isWatched, namespacesOf, type PlannedWatch } from "./watches.js";

export interface Permissions {
  /** The rules of each ClusterRole in `clusterRolesOf`. Only admission needs `webhooks`. */
  cluster: { declared: PolicyRule[]; derived: PolicyRule[]; webhooks: PolicyRule[] };
  /** In the module's own namespace. Only admission needs `identity`. */
  own: { store: PolicyRule[]; identity: PolicyRule[] };
  /** The derived rules that hold in one namespace only. There are none without `namespacedRbac`. */
  confined: [namespace: string, rules: PolicyRule[]][];
}

const everywhere = "";
const follow = ["get", "list", "watch"];
const everything = [...follow, "create", "delete", "deletecollection", "patch", "update"];

export function permissionsOf(
  module: Declared,
  watches: readonly PlannedWatch[],
  roles: { watcher: boolean },
): Permissions {
  const { config, names } = module;
  const derived = derivedRules(module, watches);
  const identity = identityRules(identityNamesOf(config));
  const leases = { apiGroups: ["coordination.k8s.io"], resources: ["leases"] };
  const election = [
    { ...leases, verbs: ["create"] },
    { ...leases, resourceNames: [names.lease], verbs: [...follow, "patch"] },
    // To see that no earlier watcher is left which holds no Lease.
    ...(config.leaderElection ? [{ apiGroups: [""], resources: ["pods"], verbs: ["list"] }] : []),
  ];
  const ticket = {
    apiGroups: [""],
    resources: ["configmaps"],
    resourceNames: [ticketNameOf(names.module)],
    verbs: ["get"],
  };
  return {
    cluster: {
      declared: config.rbacMode === "admin" ? [{ apiGroups: ["*"], resources: ["*"], verbs: everything }] : config.rbac,
      derived: [...(derived.get(everywhere) ?? []), ...kindRules(module), ...reportCrdRules(module)],
      webhooks: identity.cluster,
    },
    own: {
      store: [
        ...storeRules,
        ...(profileOf(config).predecessor?.storeRules ?? []),
        ...(roles.watcher ? election : []),
        ticket,
      ],
      identity: identity.namespace,
    },
    confined: [...derived].filter(([namespace]) => namespace !== everywhere),
  };
}

function derivedRules(
  { bindings, crds, config }: Declared,
  watches: readonly PlannedWatch[],
): Map<string, PolicyRule[]> {
  const rules = new Map<string, { namespace: string; rule: PolicyRule }>();
  type Resource = Pick<DescribedKind, "group" | "plural">;
  const grant = (where: readonly string[], { group, plural }: Resource, verbs: string[], sub = ""): void => {
    for (const namespace of config.namespacedRbac && where.length > 0 ? where : [everywhere]) {
      const key = `${namespace} ${group} ${plural}${sub}`;
      const all = new Set([...(rules.get(key)?.rule.verbs ?? []), ...verbs]);
      rules.set(key, { namespace, rule: { apiGroups: [group], resources: [plural + sub], verbs: [...all].sort() } });
    }
  };

  for (const { purpose, kind, namespaces } of watches) {
    grant(namespaces, kind, ["list", "watch"]);
    if (purpose === "children") grant(namespaces, kind, ["get", "create", "patch", "delete"]);
  }
  // An exception for a workload covers what its controller makes, so a rule on those reads their owners.
  for (const { kind, reach } of config.exceptions ? bindings.filter(each => exceptable([each]).length > 0) : []) {
    const nearest = makerKinds.filter(({ makes }) => makes === kind.kind);
    const further = makerKinds.filter(({ makes }) => nearest.some(maker => maker.kind === makes));
    for (const maker of [...nearest, ...further]) grant(reach, maker, ["get"]);
  }
  for (const binding of bindings.filter(isWatched)) {
    const { action, kind, finalizer, owns } = binding;
    const where = namespacesOf(binding, crds);
    if (finalizer) grant(where, kind, ["patch"]);
    // A clean-up gets the whole context, after a Watch too.
    if (action === "watch" && !finalizer) continue;
    grant(where, kind, ["get"]);
    grant(where, kind, ["patch"], "/status");
    grant(where, { group: "events.k8s.io", plural: "events" }, ["create", "patch"]);
    // Some clusters ask for it before a child may block its owner's deletion.
    if (owns.length > 0) grant(where, kind, ["update"], "/finalizers");
  }

  const byNamespace = new Map<string, PolicyRule[]>();
  for (const { namespace, rule } of [...rules.keys()].sort().flatMap(key => rules.get(key) ?? [])) {
    byNamespace.set(namespace, [...(byNamespace.get(namespace) ?? []), rule]);
  }
  return byNamespace;
}
