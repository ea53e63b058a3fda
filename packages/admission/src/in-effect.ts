import { isDeepStrictEqual } from "node:util";
import { copy } from "./json.js";
import type { AdmissionRequest, KubernetesObject } from "./types.js";

/** Whatever a client says of these, a pod keeps its own when its spec is changed through a subresource. */
const kept = ["labels", "annotations", "ownerReferences", "finalizers", "deletionTimestamp", "generateName"] as const;

/** The request as the API server will carry it out, where that is not what it says. Rules must go by this. */
export function inEffect(request: AdmissionRequest): AdmissionRequest {
  const { kind, subResource, object, oldObject } = request;
  if (kind.kind === "Eviction" && kind.group === "policy") {
    // `kubectl drain --dry-run=server` says so only here.
    const { deleteOptions } = (object ?? {}) as { deleteOptions?: { dryRun?: string[] } };
    return deleteOptions?.dryRun?.length ? { ...request, dryRun: true } : request;
  }
  const changesSpec = subResource === "resize" || subResource === "ephemeralcontainers";
  if (!changesSpec || kind.kind !== "Pod" || kind.group || !object || !oldObject) return request;
  const claimed = kept.filter(key => !isDeepStrictEqual(object.metadata?.[key], oldObject.metadata?.[key]));
  if (claimed.length === 0) return request;
  const stored = Object.fromEntries(claimed.map(key => [key, copy(oldObject.metadata?.[key])]));
  const metadata: KubernetesObject["metadata"] = { ...object.metadata, ...stored };
  return { ...request, object: { ...object, metadata } };
}
