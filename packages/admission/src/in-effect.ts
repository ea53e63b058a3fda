import { isDeepStrictEqual } from "node:util";
import { copy } from "./json.js";
import type { AdmissionRequest, KubernetesObject } from "./types.js";

interface Container {
  name?: string;
  resources?: unknown;
  resizePolicy?: unknown;
}

interface Spec {
  containers?: Container[];
  initContainers?: Container[];
  ephemeralContainers?: unknown;
  resources?: unknown;
}

type Pod = KubernetesObject & { spec?: Spec; status?: unknown };

/** Whatever a client says of these, a pod keeps its own when its spec is changed through a subresource. */
const kept = ["labels", "annotations", "ownerReferences", "finalizers", "deletionTimestamp"] as const;

/** By subresource, the spec that the API server makes of the stored one and the one that was sent. */
const specs = new Map<string | undefined, (stored: Spec, sent: Spec) => Spec>([
  ["ephemeralcontainers", (stored, sent) => taking(stored, sent, ["ephemeralContainers"])],
  ["resize", resized],
]);

/** The request as the API server will carry it out, where that is not what it says. Rules must go by this. */
export function inEffect(request: AdmissionRequest): AdmissionRequest {
  const { kind, subResource, object, oldObject } = request;
  if (kind.kind === "Eviction" && kind.group === "policy") {
    // `kubectl drain --dry-run=server` says so only here.
    const { deleteOptions } = (object ?? {}) as { deleteOptions?: { dryRun?: string[] } };
    return deleteOptions?.dryRun?.length ? { ...request, dryRun: true } : request;
  }
  const specOf = specs.get(subResource);
  if (!specOf || kind.kind !== "Pod" || kind.group || !object || !oldObject) return withStoredDeletion(request);
  const [sent, stored] = [object as Pod, copy(oldObject) as Pod];
  const pod: Pod = {
    ...taking(sent, stored, ["status"]),
    metadata: taking(sent.metadata ?? {}, stored.metadata ?? {}, kept),
    ...(sent.spec && { spec: specOf(stored.spec ?? {}, sent.spec) }),
  };
  return isDeepStrictEqual(pod, sent) ? request : { ...request, object: pod };
}

/** No write makes an object terminating, or ends that. But an apply that creates may say so, and a PUT need not. */
function withStoredDeletion(request: AdmissionRequest): AdmissionRequest {
  const { operation, object, oldObject } = request;
  const [sent, stored] = [object?.metadata, oldObject?.metadata];
  // An apply leaves managedFields. Without them it is a test's request, which may mean a terminating object.
  const isMadeUp = operation === "CREATE" && sent?.deletionTimestamp && sent.managedFields;
  const isLeftOut = stored?.deletionTimestamp && !sent?.deletionTimestamp;
  if (!sent || !(isMadeUp || isLeftOut)) return request;
  return { ...request, object: { ...object, metadata: taking(sent, stored ?? {}, ["deletionTimestamp"]) } };
}

function resized(stored: Spec, sent: Spec): Spec {
  const spec = taking(stored, sent, ["resources", "containers", "initContainers"]);
  for (const list of ["containers", "initContainers"] as const) {
    const [before, after] = [stored[list], sent[list]];
    // The server refuses any other list, so that must reach it as it is.
    if (!after || before?.length !== after.length || after.some(({ name }, at) => name !== before[at]!.name)) continue;
    spec[list] = after.map((container, at) => taking(before[at]!, container, ["resources", "resizePolicy"]));
  }
  return spec;
}

/** `base`, with these fields as `source` has them or lacks them. */
function taking<T extends object>(base: T, source: T, keys: readonly (keyof T)[]): T {
  const result = { ...base };
  for (const key of keys) {
    if (source[key] === undefined) delete result[key];
    else result[key] = source[key];
  }
  return result;
}
