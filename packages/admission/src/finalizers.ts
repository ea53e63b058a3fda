import { isDeepStrictEqual } from "node:util";
import { isThenable } from "./deadline.js";
import type { AdmissionRequest, KubernetesObject } from "./types.js";

/** Modules that share a finalizer mark their objects with such an annotation, and remove the two together. */
const markerPrefix = "keelson.dev/finalizer.";

/** Whether this is an update of a terminating object that removes finalizers, and changes nothing else. */
export function onlyRemovesFinalizers({ operation, object, oldObject }: AdmissionRequest): boolean {
  if (operation !== "UPDATE" || !oldObject?.metadata?.deletionTimestamp) return false;
  const [before, after] = [oldObject.metadata.finalizers ?? [], object.metadata?.finalizers ?? []];
  if (after.length >= before.length || after.some(name => !before.includes(name))) return false;
  const dropped = Object.keys(oldObject.metadata.annotations ?? {}).filter(
    key => key.startsWith(markerPrefix) && object.metadata?.annotations?.[key] === undefined,
  );
  return isDeepStrictEqual(rest(oldObject, dropped), rest(object, []));
}

/** The update that changes nothing. A rule that objects to this objects to the object, and not to a change. */
export function asItWas(request: AdmissionRequest): AdmissionRequest {
  return { ...request, object: request.oldObject! };
}

/**
 * Such a throw comes from what the handler was given, as when it reads a field that an old object lacks. A rejection
 * does not count: it may be an outage, during which a finalizer's guard must go on denying.
 */
export function throwsAtOnce(run: () => unknown): boolean {
  try {
    const result = run();
    if (isThenable(result)) result.then(undefined, () => {});
    return false;
  } catch {
    return true;
  }
}

function rest(object: KubernetesObject, droppedAnnotations: readonly string[]): object {
  const annotations = { ...object.metadata?.annotations };
  for (const key of droppedAnnotations) delete annotations[key];
  const { name, namespace, generateName, labels, ownerReferences } = object.metadata ?? {};
  // The other metadata is the server's. It raises a Deployment's generation for the marker, and a PUT need not have any.
  return { ...object, metadata: { name, namespace, generateName, labels, ownerReferences, annotations } };
}
