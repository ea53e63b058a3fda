import type { AdmissionRequest } from "@keelson/admission";
import { copy, type KubernetesObject } from "@keelson/client";

/** The groups and kinds for which the API server stores the metadata that comes with a status, and what it leaves out. */
const discarded = new Map<string, ("labels" | "ownerReferences")[]>([
  ["", []],
  ["/Pod", ["ownerReferences"]],
  ["apiextensions.k8s.io", []],
  ["apps", []],
  ["apps/Deployment", ["labels"]],
  ["autoscaling", []],
  ["batch", []],
  ["certificates.k8s.io", []],
  ["networking.k8s.io/Ingress", []],
  ["policy", []],
]);

/** Between the mutations and the validations, the API server drops what a write of `status` may not change. */
export function afterStatusWrite(
  { subResource, kind, oldObject }: AdmissionRequest,
  sent: KubernetesObject,
): KubernetesObject {
  if (subResource !== "status" || !oldObject || !sent) return sent;
  const stored = copy(oldObject);
  const result = taking(stored, sent, ["status"]);
  const fields = discarded.get(`${kind.group}/${kind.kind}`) ?? discarded.get(kind.group);
  return fields ? { ...result, metadata: taking(sent.metadata, stored.metadata, fields) } : result;
}

/** `base`, with these fields as `source` has them or lacks them. */
function taking(base: object = {}, source: object = {}, keys: readonly string[]): object {
  return Object.fromEntries([
    ...Object.entries(base).filter(([key]) => !keys.includes(key)),
    ...Object.entries(source).filter(([key]) => keys.includes(key)),
  ]);
}
