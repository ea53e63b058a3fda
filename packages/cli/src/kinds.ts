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
