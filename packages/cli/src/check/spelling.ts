import { a, modelToGroupVersionKind } from "@keelson/client";
import { groupOf } from "./workloads.js";

const builtInKinds = Object.values(a).flatMap(model => modelToGroupVersionKind(model.name) ?? []);

/** Kubernetes' own groups, each with those of its kinds that `a` lacks. `Config` is a kubeconfig's. */
const furtherKinds = new Map(
  Object.entries({
    "": "Binding ComponentStatus Config Status",
    "admissionregistration.k8s.io":
      "MutatingAdmissionPolicy MutatingAdmissionPolicyBinding ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding",
    "apiextensions.k8s.io": "ConversionReview",
    "apiregistration.k8s.io": "",
    apps: "",
    "authentication.k8s.io": "SelfSubjectReview TokenRequest",
    "authorization.k8s.io": "",
    autoscaling: "Scale",
    batch: "",
    "certificates.k8s.io": "ClusterTrustBundle PodCertificateRequest",
    "coordination.k8s.io": "Lease LeaseCandidate",
    "discovery.k8s.io": "",
    "events.k8s.io": "",
    "flowcontrol.apiserver.k8s.io": "FlowSchema PriorityLevelConfiguration",
    "networking.k8s.io": "IPAddress ServiceCIDR",
    "node.k8s.io": "",
    policy: "Eviction",
    "rbac.authorization.k8s.io": "",
    "resource.k8s.io": "DeviceClass DeviceTaintRule ResourceClaim ResourceClaimTemplate ResourceSlice",
    "scheduling.k8s.io": "PodGroup PriorityClass Workload",
    "storage.k8s.io": "CSINode CSIStorageCapacity VolumeAttributesClass",
  }),
);

/** No binding would match such an object, so it would pass every policy. */
export function whyMisspelt({ apiVersion, kind }: { apiVersion: string; kind: string }): string | undefined {
  if (!/^([a-z0-9.-]+\/)?[a-z][a-z0-9-]*$/.test(apiVersion)) {
    return `apiVersion must look like v1 or apps/v1; received "${apiVersion}"`;
  }
  if (!/^[A-Za-z][A-Za-z0-9-]*$/.test(kind)) return `kind must be letters and digits; received "${kind}"`;
  const group = groupOf({ apiVersion });
  const alike = builtInKinds.filter(known => known.kind.toLowerCase() === kind.toLowerCase());
  // A group with a dot may be a custom one, which is free to reuse a name.
  const meant = alike.find(known => known.group === group) ?? (group.includes(".") ? undefined : alike[0]);
  if (!meant) {
    if (!isLacking(apiVersion, kind)) return undefined;
    // A sound list has given way to its items by now.
    if (kind.endsWith("List")) return `a ${kind} must have its objects in items, each after a dash`;
    return `there is no ${kind} in ${apiVersion}; check the spelling of both`;
  }
  if (meant.group === group && meant.kind === kind) return undefined;
  const spelling = [meant.group, meant.version].filter(Boolean).join("/");
  return `there is no ${kind} in ${apiVersion}; write kind: ${meant.kind} and apiVersion: ${spelling}`;
}

/** Kinds come and go in alpha and beta versions, so no list of those would stay right. */
function isLacking(apiVersion: string, kind: string): boolean {
  const further = furtherKinds.get(groupOf({ apiVersion }))?.split(" ");
  return further !== undefined && !further.includes(kind) && /(^|\/)v\d+$/.test(apiVersion);
}
