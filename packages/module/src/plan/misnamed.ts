import { isBuiltInGroup } from "./built-in.js";
import type { Declared, DescribedBinding, DescribedKind } from "./description.js";
import type { Remark } from "./mistakes.js";
import { knownPlural } from "./plurals.js";

/** The kinds of Kubernetes whose alpha and beta versions are gone, by group. One that is not listed gets no finding. */
const settledKinds = Object.entries({
  "":
    "Binding ConfigMap Endpoints Event LimitRange Namespace Node PersistentVolume PersistentVolumeClaim Pod " +
    "PodTemplate ReplicationController ResourceQuota Secret Service ServiceAccount",
  "admissionregistration.k8s.io": "MutatingWebhookConfiguration ValidatingWebhookConfiguration",
  "apiextensions.k8s.io": "CustomResourceDefinition",
  "apiregistration.k8s.io": "APIService",
  apps: "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet",
  autoscaling: "HorizontalPodAutoscaler",
  batch: "CronJob Job",
  "certificates.k8s.io": "CertificateSigningRequest",
  "coordination.k8s.io": "Lease",
  "discovery.k8s.io": "EndpointSlice",
  "events.k8s.io": "Event",
  "networking.k8s.io": "Ingress IngressClass NetworkPolicy",
  "node.k8s.io": "RuntimeClass",
  policy: "PodDisruptionBudget",
  "rbac.authorization.k8s.io": "ClusterRole ClusterRoleBinding Role RoleBinding",
  "scheduling.k8s.io": "PriorityClass",
  "storage.k8s.io": "CSIDriver CSINode CSIStorageCapacity StorageClass VolumeAttachment",
}).flatMap(([group, kinds]) =>
  kinds.split(" ").map(kind => ({ group, kind, versions: group === "autoscaling" ? ["v2", "v1"] : ["v1"] })),
);

/** For an identity that no cluster serves, and that is surely meant for one of Kubernetes' own kinds. */
export function misnamed({ crds }: Pick<Declared, "crds">, given: DescribedKind): Remark[] {
  if (crds.some(({ spec }) => spec.group === given.group && spec.names.kind === given.kind)) return [];
  const namesakes = settledKinds.filter(({ kind }) => spellingsOf(kind).includes(given.kind.trim().toLowerCase()));
  const meant =
    namesakes.find(({ group }) => group === given.group) ??
    namesakes.find(({ group }) => stemOf(group) === stemOf(given.group) && /\.k8s\.io$/.test(given.group)) ??
    (canBeCustom(given.group) ? undefined : namesakes[0]);
  if (!meant) return [];

  const version = given.version && !meant.versions.includes(given.version) ? meant.versions[0] : given.version;
  const right = { group: meant.group, version, kind: meant.kind };
  const wrong = (["group", "version", "kind"] as const).filter(key => right[key] !== given[key]);
  if (wrong.length === 0) return [];
  const apiVersion = [given.group, given.version].filter(Boolean).join("/") || "the core group";
  return [
    [
      `Kubernetes serves no ${JSON.stringify(given.kind)} in ${apiVersion}`,
      `write ${wrong.map(key => `${key}: ${JSON.stringify(right[key])}`).join(", ")}`,
    ],
  ];
}

const subResourceChains = new Map([
  ["Eviction", 'When(a.Pod).IsCreated().SubResource("eviction")'],
  ["Scale", 'When(a.Deployment).IsUpdated().SubResource("scale")'],
  ["PodExecOptions", 'When(a.Pod).IsConnected().SubResource("exec")'],
  ["PodAttachOptions", 'When(a.Pod).IsConnected().SubResource("attach")'],
  ["PodPortForwardOptions", 'When(a.Pod).IsConnected().SubResource("portforward")'],
]);

/** For a rule whose version or plural no request has. Unlike a watch, a webhook gets no error for that. */
export function misaddressed({ crds }: Pick<Declared, "crds">, { kind, event, filters }: DescribedBinding): Remark[] {
  const { group, version, plural } = kind;
  if (version && !/^[a-z][-a-z0-9]*$/.test(version)) {
    return [[`${JSON.stringify(version)} is no version`, 'write one such as "v1", or leave it out for all']];
  }
  // The kind of a subresource is not that of its resource.
  const isPlain = event !== "CONNECT" && filters.subResource === undefined;
  const chain = isPlain && !canBeCustom(group) && subResourceChains.get(kind.kind);
  if (chain) return [[`the kind ${kind.kind} is sent only to a subresource`, `write ${chain}`]];
  const right = (isPlain && knownPlural({ group, kind: kind.kind }, crds)) || plural.trim().toLowerCase().split(".")[0];
  if (plural === "*" || plural === right) return [];
  return [[`no request for a ${kind.kind} names ${JSON.stringify(plural)}`, `write plural: "${right}"`]];
}

/** In lower case, with what people take for its plural or singular. */
function spellingsOf(kind: string): string[] {
  const name = kind.toLowerCase();
  return [name, `${name}s`, `${name}es`, name.replace(/y$/, "ies"), name.replace(/s$/, "")];
}

function stemOf(group: string): string {
  return group.split(".")[0] || "core";
}

/** The group of a CRD is a domain name with a dot in it. */
function canBeCustom(group: string): boolean {
  return /^[a-z0-9-]+(\.[a-z0-9-]+)+$/.test(group) && !isBuiltInGroup(group);
}
