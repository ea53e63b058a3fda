import { inspect } from "node:util";
import type { KubernetesObject } from "kubernetes-fluent-client";
import { stringifyJson } from "./json.js";
import type { DeleteOptions, ListOptions, RawRequest } from "./options.js";
import type { Resource } from "./resource.js";

export type Request = Omit<RawRequest, "path">;
export type Query = RawRequest["query"];

export interface List {
  items: KubernetesObject[] | null;
  metadata: { continue?: string; resourceVersion?: string };
}

const METADATA_ONLY = { accept: "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1, application/json" };
const APPLY = { "content-type": "application/apply-patch+yaml" };
const JSON_PATCH = { "content-type": "application/json-patch+json" };
const MERGE_PATCH = { "content-type": "application/merge-patch+json" };

/** Valid in JSON, but YAML, which is how the server reads an apply, refuses these or takes them for line breaks. */
const NOT_YAML = /[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]/g;

/** JSON escapes only a surrogate that has no partner. The first branch passes over a backslash that is itself escaped. */
const LONE_SURROGATE = /(\\\\)|\\ud[89a-f]../g;

export function checkCount(option: string, count: number): number {
  if (Number.isInteger(count) && count >= 1) return count;
  throw new RangeError(`${option} must be a whole number of at least 1; received ${inspect(count)}`);
}

export function metadataOf(object: unknown): NonNullable<KubernetesObject["metadata"]> {
  if (typeof object === "object" && object !== null) return (object as KubernetesObject).metadata ?? {};
  throw new TypeError(`Expected an object to write; received ${object === null ? "null" : typeof object}`);
}

function serialize(resource: Resource, object: unknown): string {
  const { apiVersion, kind } = object as KubernetesObject;
  return stringifyJson({
    ...(object as object),
    apiVersion: apiVersion || resource.apiVersion,
    kind: kind || resource.kind,
  });
}

export const defaultPageSize = 500;

export function page(options: ListOptions, token: string | undefined): Request {
  const { labelSelector, fieldSelector, pageSize = defaultPageSize } = options;
  return {
    method: "GET",
    query: { labelSelector, fieldSelector, limit: String(checkCount("pageSize", pageSize)), continue: token },
    headers: options.metadataOnly ? METADATA_ONLY : undefined,
  };
}

export function whole(method: "POST" | "PUT", resource: Resource, object: unknown, query: Query): Request {
  return { method, query, body: serialize(resource, object) };
}

/** With a `resourceVersion`, a repeat would conflict with its own first attempt and report a failure that was none. */
function unconditional(object: unknown): boolean {
  return !metadataOf(object).resourceVersion;
}

export function apply(resource: Resource, object: unknown, query: Query, force = false): Request {
  return {
    method: "PATCH",
    query: { fieldValidation: "Strict", force: String(force), ...query },
    headers: APPLY,
    body: serialize(resource, object)
      .replace(NOT_YAML, char => `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`)
      // YAML refuses these, and in any other write the server makes this of them.
      .replace(LONE_SURROGATE, (_, backslash?: string) => backslash ?? "\ufffd"),
    idempotent: unconditional(object),
  };
}

export function patch(change: object, query: Query): Request {
  const body = stringifyJson(change);
  if (Array.isArray(change)) return { method: "PATCH", query, body, headers: JSON_PATCH };
  return { method: "PATCH", query, body, headers: MERGE_PATCH, idempotent: unconditional(change) };
}

/** Without a uid, a repeat could delete the successor that a controller has made meanwhile. */
export function remove({ preconditions, propagationPolicy, dryRun }: DeleteOptions): Request {
  // Beside a body, the server ignores the query's `dryRun`.
  const options = { preconditions, propagationPolicy, dryRun: dryRun ? ["All"] : undefined };
  const body = JSON.stringify({ apiVersion: "v1", kind: "DeleteOptions", ...options });
  return { method: "DELETE", body, idempotent: Boolean(preconditions?.uid) && !preconditions?.resourceVersion };
}
