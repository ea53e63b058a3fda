import type { a } from "@keelson/client";

/** Kubernetes' own API groups, each with those of its kinds that belong to no namespace. */
const clusterScopedKinds = new Map(
  Object.entries({
    "": "Namespace Node PersistentVolume",
    "admissionregistration.k8s.io":
      "MutatingWebhookConfiguration ValidatingWebhookConfiguration MutatingAdmissionPolicy " +
      "MutatingAdmissionPolicyBinding ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding",
    "apiextensions.k8s.io": "CustomResourceDefinition",
    "apiregistration.k8s.io": "APIService",
    apps: "",
    autoscaling: "",
    batch: "",
    "certificates.k8s.io": "CertificateSigningRequest ClusterTrustBundle",
    "coordination.k8s.io": "",
    "discovery.k8s.io": "",
    "events.k8s.io": "",
    "flowcontrol.apiserver.k8s.io": "FlowSchema PriorityLevelConfiguration",
    "networking.k8s.io": "IngressClass IPAddress ServiceCIDR",
    "node.k8s.io": "RuntimeClass",
    policy: "",
    "rbac.authorization.k8s.io": "ClusterRole ClusterRoleBinding",
    "resource.k8s.io": "DeviceClass ResourceSlice",
    "scheduling.k8s.io": "PriorityClass",
    "storage.k8s.io": "CSIDriver CSINode StorageClass VolumeAttachment VolumeAttributesClass",
  }),
);

export function isBuiltInGroup(group: string): boolean {
  return clusterScopedKinds.has(group);
}

/** Undefined for a custom kind that none of `crds` defines, since only a cluster could tell. */
export function isNamespaced(
  { group, kind = "" }: { group: string; kind?: string },
  crds: readonly Partial<a.CustomResourceDefinition>[],
): boolean | undefined {
  const crd = crds.find(({ spec }) => spec?.group === group && spec.names?.kind === kind);
  if (crd) return crd.spec?.scope !== "Cluster";
  const builtIn = clusterScopedKinds.get(group);
  return builtIn === undefined ? undefined : !builtIn.split(" ").includes(kind);
}

/** The subresources of Kubernetes' own resources, as `<group>/<plural>`. Those that are not listed have none. */
const subResources = new Map(
  Object.entries({
    "/namespaces": "status finalize",
    "/nodes": "status proxy",
    "/persistentvolumeclaims": "status",
    "/persistentvolumes": "status",
    "/pods": "status ephemeralcontainers resize attach binding eviction exec portforward proxy",
    "/replicationcontrollers": "status scale",
    "/resourcequotas": "status",
    "/serviceaccounts": "token",
    "/services": "status proxy",
    "apiextensions.k8s.io/customresourcedefinitions": "status",
    "apiregistration.k8s.io/apiservices": "status",
    "apps/daemonsets": "status",
    "apps/deployments": "status scale",
    "apps/replicasets": "status scale",
    "apps/statefulsets": "status scale",
    "autoscaling/horizontalpodautoscalers": "status",
    "batch/cronjobs": "status",
    "batch/jobs": "status",
    "certificates.k8s.io/certificatesigningrequests": "status approval",
    "certificates.k8s.io/podcertificaterequests": "status",
    "flowcontrol.apiserver.k8s.io/flowschemas": "status",
    "flowcontrol.apiserver.k8s.io/prioritylevelconfigurations": "status",
    "networking.k8s.io/ingresses": "status",
    "networking.k8s.io/servicecidrs": "status",
    "policy/poddisruptionbudgets": "status",
    "resource.k8s.io/resourceclaims": "status",
    "storage.k8s.io/volumeattachments": "status",
  }),
);

/** Undefined for a custom kind that none of `crds` defines. */
export function subResourcesOf(
  { group, plural }: { group: string; plural?: string },
  crds: readonly Partial<a.CustomResourceDefinition>[] = [],
): string[] | undefined {
  const crd = crds.find(({ spec }) => spec?.group === group && spec.names?.plural === plural);
  if (crd) return [...new Set(crd.spec?.versions?.flatMap(({ subresources = {} }) => Object.keys(subresources)))];
  return clusterScopedKinds.has(group) ? (subResources.get(`${group}/${plural}`)?.split(" ") ?? []) : undefined;
}

export function isNamespace({ group, kind }: { group: string; kind: string }): boolean {
  return group === "" && kind === "Namespace";
}

/** In any group, the API server holds a namespace selector against the labels of such an object as it is written. */
export function passesForNamespace({ group, plural }: { group: string; plural: string }): boolean {
  return group !== "" && plural === "namespaces";
}

/** The groups under which the API server stores one and the same object, and between which it converts. */
export function groupsOf({ group, kind }: { group: string; kind: string }): string[] {
  const ofEvents = ["", "events.k8s.io"];
  return kind === "Event" && ofEvents.includes(group) ? ofEvents : [group];
}
