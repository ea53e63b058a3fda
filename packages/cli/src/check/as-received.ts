import type { a, KubernetesObject } from "@keelson/client";
import { isMapping } from "./documents.js";
import { isOfKind } from "./workloads.js";

const clusterScopedKinds: Record<string, string> = {
  "": "Namespace Node PersistentVolume",
  "admissionregistration.k8s.io":
    "MutatingWebhookConfiguration ValidatingWebhookConfiguration MutatingAdmissionPolicy " +
    "MutatingAdmissionPolicyBinding ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding",
  "apiextensions.k8s.io": "CustomResourceDefinition",
  "apiregistration.k8s.io": "APIService",
  "certificates.k8s.io": "CertificateSigningRequest ClusterTrustBundle",
  "flowcontrol.apiserver.k8s.io": "FlowSchema PriorityLevelConfiguration",
  "networking.k8s.io": "IngressClass IPAddress ServiceCIDR",
  "node.k8s.io": "RuntimeClass",
  "rbac.authorization.k8s.io": "ClusterRole ClusterRoleBinding",
  "resource.k8s.io": "DeviceClass ResourceSlice",
  "scheduling.k8s.io": "PriorityClass",
  "storage.k8s.io": "CSIDriver CSINode StorageClass VolumeAttachment VolumeAttributesClass",
};
const textMaps = ["labels", "annotations", "data", "stringData"];

/**
 * Makes manifests into what a webhook would receive, as far as filters and common policies can tell: namespaces
 * settled, nulls gone, a Secret's `stringData` in `data`. A custom kind is namespaced unless one of `crds` says not.
 */
export function asReceived(
  crds: readonly Partial<a.CustomResourceDefinition>[],
  defaultNamespace: string,
): (manifest: KubernetesObject) => KubernetesObject {
  const clusterScoped = [
    ...Object.entries(clusterScopedKinds).flatMap(([group, kinds]) => kinds.split(" ").map(kind => ({ group, kind }))),
    ...crds.flatMap(({ spec }) => (spec?.scope === "Cluster" ? [{ group: spec.group, kind: spec.names?.kind }] : [])),
  ];
  return manifest => {
    const object = withoutNulls(manifest) as a.Secret;
    const metadata = (object.metadata ??= {});
    if (clusterScoped.some(kind => isOfKind(object, kind))) delete metadata.namespace;
    else metadata.namespace ||= defaultNamespace;

    if (isOfKind(object, { group: "", kind: "Namespace" }) && metadata.name) {
      metadata.labels = { ...metadata.labels, "kubernetes.io/metadata.name": metadata.name };
    }
    if (isOfKind(object, { group: "", kind: "Secret" }) && object.stringData) {
      const encoded = Object.entries(object.stringData).map(([key, text]) => [
        key,
        Buffer.from(text).toString("base64"),
      ]);
      object.data = { ...object.data, ...(Object.fromEntries(encoded) as Record<string, string>) };
      delete object.stringData;
    }
    return object;
  };
}

/** In a map of texts, the server reads null as the empty text. */
function withoutNulls(value: unknown, name = ""): unknown {
  if (Array.isArray(value)) return value.map(item => withoutNulls(item));
  if (!isMapping(value)) return value;
  const pairs = Object.entries(value).filter(([, item]) => item !== null || textMaps.includes(name));
  return Object.fromEntries(pairs.map(([key, item]) => [key, withoutNulls(item ?? "", key)]));
}
