import type { AdmissionRequest } from "@keelson/admission";
import type { KubernetesObject } from "@keelson/client";
import { keepsTemplate, whyNotWorkload } from "@keelson/policy";
import type { Phase } from "@keelson/watch";
import type { BindingEvent } from "../declare/binding.js";
import { isNamespace } from "./built-in.js";
import type { Entry } from "./entries.js";
import { operationsOf } from "./requests.js";

type Metadata = NonNullable<KubernetesObject["metadata"]>;

export const phasesOf: Record<BindingEvent, readonly Phase[]> = {
  CREATE: ["ADDED"],
  UPDATE: ["MODIFIED"],
  CREATEORUPDATE: ["ADDED", "MODIFIED"],
  DELETE: ["DELETED"],
  CONNECT: [],
};

/** Why the binding's filters skip an object of its kind, or undefined when they all hold. See also `whyNotNamespace`. */
export function whyNot(entry: Entry, metadata: Metadata = {}): string | undefined {
  const { filters, capabilityNamespaces } = entry;
  const { name = "", namespace = "" } = metadata;
  const home = isNamespace(entry.kind) ? name : namespace;

  if (entry.ignoredNamespaces.includes(home)) return `namespace "${home}" is ignored`;
  if (capabilityNamespaces.length > 0) {
    if (!capabilityNamespaces.includes(home)) return `namespace "${home}" is not among the capability's namespaces`;
    const outside = filters.namespaces.find(wanted => !capabilityNamespaces.includes(wanted));
    if (outside) return `InNamespace names "${outside}", which is not among the capability's namespaces`;
  }
  if (filters.namespaces.length > 0 && !filters.namespaces.includes(namespace)) {
    return `namespace "${namespace}" is not one of ${filters.namespaces.join(", ")}`;
  }
  if (filters.notNamespaces?.includes(namespace)) return `namespace "${namespace}" is excluded`;
  // Unlike `test`, `search` keeps no position between calls when a pattern has the g or y flag.
  if (filters.namespacePatterns.length > 0 && filters.namespacePatterns.every(each => namespace.search(each) < 0)) {
    return `namespace "${namespace}" matches none of ${filters.namespacePatterns.join(", ")}`;
  }
  if (filters.name !== undefined && name !== filters.name) return `name "${name}" is not "${filters.name}"`;
  if (filters.namePattern && name.search(filters.namePattern) < 0) {
    return `name "${name}" does not match ${String(filters.namePattern)}`;
  }
  if (filters.deletionTimestamp && !metadata.deletionTimestamp) return "it has no deletion timestamp";
  const unwanted = filters.withoutLabels?.find(key => Object.hasOwn(metadata.labels ?? {}, key));
  if (unwanted !== undefined) return `it has the label ${unwanted}`;
  return (
    whatLacks("label", filters.labels, metadata.labels) ??
    whatLacks("annotation", filters.annotations, metadata.annotations)
  );
}

/** Why the labels of this namespace, as the binding's view has them now, make it skip what is there. */
export function whyNotNamespace({ filters, namespaceView }: Entry, namespace: string): string | undefined {
  if (!filters.namespaceLabels) return undefined;
  const labels = namespace === "" ? undefined : namespaceView?.get(namespace)?.metadata?.labels;
  const lack = whatLacks("label", filters.namespaceLabels, labels);
  return lack && `for namespace "${namespace}", ${lack}`;
}

export function whatLacks(
  what: string,
  wanted: Record<string, string>,
  found?: Record<string, string>,
): string | undefined {
  for (const key in wanted) {
    if (!found || !Object.hasOwn(found, key)) return `it has no ${what} ${key}`;
    if (wanted[key] !== "" && found[key] !== wanted[key]) return `${what} ${key} is not "${wanted[key]}"`;
  }
  return undefined;
}

/**
 * Why the binding skips a request about its kind, or undefined when it matches, as far as the request can tell. Earlier
 * handlers' edits play no part.
 */
export function whyNotRequest(entry: Entry, request: AdmissionRequest): string | undefined {
  const version = selectsSubResource(entry) ? request.resource.version : request.kind.version;
  if (entry.kind.version && entry.kind.version !== version) return `version ${version} is not ${entry.kind.version}`;
  if (entry.otherVersions && (request.requestResource?.version ?? version) !== version) {
    return "the request is converted for another binding, and comes again as it was sent";
  }
  return whyNotFiltered(entry, request);
}

/** The same, whichever version the request has. */
export function whyNotFiltered(entry: Entry, request: AdmissionRequest): string | undefined {
  const { event, filters, addsFinalizer } = entry;
  const { operation, userInfo } = request;
  if (!operationsOf[event].includes(operation)) return `the operation is ${operation}, not ${event}`;
  if (filters.subResource !== undefined && filters.subResource !== request.subResource) {
    return `it is not for the subresource ${filters.subResource}`;
  }
  if (filters.deletionTimestamp && operation === "DELETE") return "WithDeletionTimestamp never matches a DELETE";
  if (filters.notUsers?.includes(userInfo?.username ?? "")) return "its user is excluded";
  if (filters.notGroups?.some(group => userInfo?.groups?.includes(group))) return "a group of its user is excluded";

  const metadata = metadataOf(request);
  return (
    whyNot(entry, {
      // The object of a subresource, such as a PodExecOptions, need not say whose it is.
      name: metadata?.name || nameIn(request),
      namespace: namespaceOf(entry, request),
      labels: metadata?.labels,
      annotations: metadata?.annotations,
      deletionTimestamp: metadata?.deletionTimestamp,
    }) ??
    (filters.oldOrNewLabels && whatBothLack(filters.oldOrNewLabels, request)) ??
    (addsFinalizer && whyNoFinalizer(addsFinalizer, request)) ??
    (entry.workload && whyNotWorkload(entry.workload, entry.action === "mutate" ? "mutate" : "validate", request))
  );
}

/** Whether an update leaves a workload's pods as they are. One that brings it under the rule's filters does not count. */
export function leavesWorkload({ workload, ...entry }: Entry, request: AdmissionRequest): boolean {
  if (!workload || !keepsTemplate(workload, request)) return false;
  return whyNotFiltered(entry, { ...request, object: request.oldObject! }) === undefined;
}

export function metadataOf(request: AdmissionRequest): Metadata | undefined {
  return (request.operation === "DELETE" ? request.oldObject : request.object)?.metadata;
}

/** A request for `proxy` names its object as `name`, `name:port` or `scheme:name:port`. */
export function nameIn(request: AdmissionRequest): string {
  const name = request.name || "";
  return request.operation === "CONNECT" ? (name.split(":").at(-2) ?? name) : name;
}

/** Empty for a cluster-scoped object, although the request for a Namespace names one. */
export function namespaceOf({ kind }: Entry, request: AdmissionRequest): string {
  return isNamespace(kind) ? "" : metadataOf(request)?.namespace || request.namespace || "";
}

function whatBothLack(wanted: Record<string, string>, { object, oldObject }: AdmissionRequest): string | undefined {
  for (const [key, value] of Object.entries(wanted)) {
    const lack = whatLacks("label", { [key]: value }, object?.metadata?.labels);
    if (lack && whatLacks("label", { [key]: value }, oldObject?.metadata?.labels)) return lack;
  }
  return undefined;
}

function whyNoFinalizer(
  { name, marker }: NonNullable<Entry["addsFinalizer"]>,
  { object, oldObject, subResource }: AdmissionRequest,
): string | undefined {
  if (subResource) return "it is for a subresource";
  if (oldObject?.metadata?.deletionTimestamp) return "the object is terminating";
  const { finalizers, annotations } = object.metadata ?? {};
  return finalizers?.includes(name) && (!marker || annotations?.[marker] !== undefined)
    ? "it has the finalizer"
    : undefined;
}

/** Such a binding goes by the request's resource, since the request's kind is the subresource's own. */
export function selectsSubResource({ event, filters }: Entry): boolean {
  return event === "CONNECT" || filters.subResource !== undefined;
}
