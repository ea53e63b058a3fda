import { mayBeRevision } from "@keelson/policy";
import { isNamespace } from "./built-in.js";
import type { DescribedBinding } from "./description.js";
import { distinct } from "./lists.js";
import { serverPattern } from "./patterns.js";
import { changeSpec, guardedMetadata, type RequestSort } from "./requests.js";

// Filters as CEL, for the API server. Each test here has its twin in `matcher.ts`, which stays the judge: a test may
// let through what the matcher then skips, and never the reverse. No test can fail to evaluate.

/** JSON's strings and lists are CEL's too, but for half a surrogate pair, which no request can hold either. */
export function literal(value: string | readonly unknown[]): string {
  return JSON.stringify(value, (_key, item: unknown) =>
    typeof item === "string" ? Buffer.from(item).toString() : item,
  );
}

export function all(tests: readonly string[]): string {
  return tests.length === 0 ? "true" : tests.join(" && ");
}

export function any(tests: readonly string[]): string {
  return tests.length === 0 ? "false" : tests.length === 1 ? tests[0]! : `(${tests.join(" || ")})`;
}

export function isAmong(subject: string, values: readonly string[]): string {
  const [only, ...more] = distinct(values).sort();
  return only !== undefined && more.length === 0
    ? `${subject} == ${literal(only)}`
    : `${subject} in ${literal(distinct(values).sort())}`;
}

export const requestNamespace = 'request.?namespace.orValue("")';

/** A request for `proxy` names its object as `name`, `name:port` or `scheme:name:port`. */
const connectedName = 'request.name.split(":")[request.name.split(":").size() / 3]';

/** What must all hold for a request of this sort to match. The labels of its namespace are left to a selector. */
export function testsOf(
  binding: DescribedBinding,
  { operation, subResource, onlyIfMetadataChanges }: RequestSort,
): string[] {
  const { kind, reach, filters, addsFinalizer } = binding;
  const { notNamespaces = [], withoutLabels = [], oldOrNewLabels = {}, notUsers = [], notGroups = [] } = filters;
  const object = operation === "DELETE" ? "oldObject" : "object";
  const name =
    operation === "CONNECT"
      ? connectedName
      : `(${object}.?metadata.?name.orValue("") != "" ? ${object}.metadata.name : request.?name.orValue(""))`;
  const namespace = isNamespace(kind) ? '""' : requestNamespace;
  const namespacePatterns = filters.namespacePatterns.map(serverPattern);
  const namePattern = filters.namePattern && serverPattern(filters.namePattern);
  const holders = operation === "UPDATE" ? ["object", "oldObject"] : [object];
  // A pod keeps its metadata in those requests, and admission goes by that, whatever the client has sent.
  const mayBeKept = subResource === "*" || changeSpec.includes(subResource);
  const ofMetadata = (test: (holder: string) => string): string => any((mayBeKept ? holders : [object]).map(test));

  return [
    // A Namespace is in no namespace, although a selector takes it to be in itself.
    isNamespace(kind) && (filters.namespaces.length > 0 || filters.namespaceLabels) && "false",
    reach.length > 0 && isAmong(isNamespace(kind) ? name : namespace, reach),
    notNamespaces.length > 0 && `!(${isAmong(namespace, notNamespaces)})`,
    namespacePatterns.length > 0 &&
      namespacePatterns.every(pattern => pattern !== undefined) &&
      any(namespacePatterns.map(pattern => `${namespace}.matches(${literal(pattern)})`)),
    filters.name !== undefined && isAmong(name, [filters.name]),
    namePattern && any([`${name}.matches(${literal(namePattern)})`, `${name}.matches("[^ -~]")`]),
    ...Object.entries(filters.labels).map(pair => ofMetadata(holder => holds(holder, "labels", ...pair))),
    ...Object.entries(oldOrNewLabels).map(pair => any(holders.map(holder => holds(holder, "labels", ...pair)))),
    ...withoutLabels.map(key => ofMetadata(holder => `!${holds(holder, "labels", key)}`)),
    ...Object.entries(filters.annotations).map(pair => ofMetadata(holder => holds(holder, "annotations", ...pair))),
    filters.deletionTimestamp && (operation === "DELETE" ? "false" : any(holders.map(isTerminating))),
    notUsers.length > 0 && `!(${isAmong('request.userInfo.?username.orValue("")', notUsers)})`,
    notGroups.length > 0 && `!request.userInfo.?groups.orValue([]).exists(group, ${isAmong("group", notGroups)})`,
    onlyIfMetadataChanges && any(guardedMetadata.map(([field, empty]) => changes(field, empty))),
    binding.workload && mayBeRevision(kind) && operation !== "DELETE" && isNoRevision(binding, operation),
    addsFinalizer && lacksFinalizer(addsFinalizer),
    addsFinalizer && operation === "UPDATE" && `!${isTerminating("oldObject")}`,
  ].filter(test => typeof test === "string");
}

function holds(object: string, map: "labels" | "annotations", key: string, value = ""): string {
  const found = `${object}.?metadata.?${map}[?${literal(key)}]`;
  return value === "" ? `${found}.hasValue()` : `${found}.orValue("") == ${literal(value)}`;
}

function isNoRevision({ action }: DescribedBinding, operation: RequestSort["operation"]): string {
  const isFree = "!object.?metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false))";
  const isEdited = "object.?spec.?template.orValue({}) != oldObject.?spec.?template.orValue({})";
  return action === "validate" && operation === "UPDATE" ? any([isFree, isEdited]) : isFree;
}

function changes(field: string, empty: object): string {
  const valueIn = (object: string): string => `${object}.?metadata.?${field}.orValue(${JSON.stringify(empty)})`;
  return `${valueIn("object")} != ${valueIn("oldObject")}`;
}

function isTerminating(object: string): string {
  return `${object}.?metadata.?deletionTimestamp.hasValue()`;
}

function lacksFinalizer({ name, marker }: NonNullable<DescribedBinding["addsFinalizer"]>): string {
  const marked = marker ? [holds("object", "annotations", marker)] : [];
  return `!(${all([`${literal(name)} in object.?metadata.?finalizers.orValue([])`, ...marked])})`;
}
