import { randomUUID } from "node:crypto";
import type { AdmissionRequest } from "@keelson/admission";
import { copy, type KubernetesObject } from "@keelson/client";
import { defaultPlural, knownPlural, operationOfSubResource, type Definition } from "@keelson/module";

export interface AdmitOptions<T = KubernetesObject> {
  /** Default: what the subresource takes, or `UPDATE` with an `oldObject`, or `CREATE`. For `DELETE`, the object is the one being deleted. */
  operation?: AdmissionRequest["operation"];
  /** For an update. Default: the object itself. */
  oldObject?: T;
  /** Default: a user called `test-user`. */
  userInfo?: AdmissionRequest["userInfo"];
  dryRun?: boolean;
  /** Give a verdict even if some bindings cannot judge the object, such as those on another version of its kind. */
  partial?: boolean;
  /** Run no mutation, and validate the object as it is. */
  asIs?: boolean;
  /** Add to `handled` the `message` and `mode` of each binding that denied or failed, and the `warnings` that each gave. */
  explain?: boolean;
  /** The workload whose controller makes the object, so that an exception for that workload covers it. */
  madeBy?: KubernetesObject;
  /** The object exists already, so its owner references are believed. Their workloads must be among `objects`. */
  stored?: boolean;
  /** Such as `pods/exec` or `deployments/scale`. */
  resource?: string;
  /** The resource's. Default: that of the module's rules on it, or else the object's. */
  group?: string;
  /** For an object that does not carry it itself, such as a `PodExecOptions`. */
  name?: string;
  /** Default: the object's, or else `default` for a namespaced kind. */
  namespace?: string;
}

export function groupVersionOf({ apiVersion = "" }: KubernetesObject): { group: string; version: string } {
  const slash = apiVersion.indexOf("/");
  return { group: apiVersion.slice(0, Math.max(slash, 0)), version: apiVersion.slice(slash + 1) };
}

export function checkTyped(what: string, object: KubernetesObject): asserts object is { kind: string } & typeof object {
  if (typeof object?.apiVersion !== "string" || typeof object.kind !== "string") {
    throw new TypeError(`${what} needs apiVersion and kind, such as { apiVersion: "v1", kind: "Pod" }`);
  }
}

/** A Scale or an Eviction is not of its resource's group, which only the module's rules can tell. */
function groupOf({ entries }: Definition, plural: string, objectsGroup: string): string {
  const groups = entries.flatMap(({ kind }) => (kind.plural === plural ? kind.group : []));
  return groups.includes(objectsGroup) ? objectsGroup : (groups[0] ?? objectsGroup);
}

/** The request that the API server would send for `object`, but without its defaults. */
export function requestFor(definition: Definition, object: KubernetesObject, options: AdmitOptions): AdmissionRequest {
  checkTyped("The object", object);
  const kind = { ...groupVersionOf(object), kind: object.kind };
  const [plural = knownPlural(kind, definition.crds) ?? defaultPlural(kind), subResource] =
    options.resource?.split("/") ?? [];
  const { oldObject, dryRun = false } = options;
  const operation =
    options.operation ?? operationOfSubResource.get(subResource ?? "") ?? (oldObject ? "UPDATE" : "CREATE");
  const group = options.group ?? (subResource ? groupOf(definition, plural, kind.group) : kind.group);
  const resource = { group, version: kind.version, resource: plural };
  const stored = { CREATE: null, CONNECT: null, UPDATE: oldObject ?? object, DELETE: object }[operation];
  const name = options.name ?? object.metadata?.name ?? "";
  const isNamespace = group === "" && plural === "namespaces";
  return {
    ...{ uid: randomUUID(), kind, resource, subResource, operation, dryRun },
    ...{ requestKind: kind, requestResource: resource, requestSubResource: subResource },
    name,
    namespace: isNamespace ? name : options.namespace,
    userInfo: options.userInfo ?? { username: "test-user", groups: ["system:authenticated"] },
    // The server sends nulls, which Pepr's types do not admit.
    object: copy(operation === "DELETE" ? null : object) as KubernetesObject,
    oldObject: copy(stored) as KubernetesObject,
  };
}
