import { inspect } from "node:util";

/** A kind as the server serves it. */
export interface Resource {
  group: string;
  version: string;
  kind: string;
  apiVersion: string;
  plural: string;
  namespaced: boolean;
}

export interface Place {
  namespace?: string;
  name?: string;
  subresource?: string;
}

/** Escaping cannot save a slash or a dot segment: the server decodes a path before it routes it. */
export function segment(what: string, value: unknown): string {
  if (typeof value !== "string" || value === "" || value === "." || value === ".." || value.includes("/")) {
    throw new TypeError(
      `${what} must be a non-empty string without "/", and not "." or ".."; received ${inspect(value)}`,
    );
  }
  return encodeURIComponent(value);
}

export function apiPath(group: string, version: string): string {
  return `${group ? `/apis/${segment("group", group)}` : "/api"}/${segment("version", version)}`;
}

/** The escaped path of a collection, object or subresource. Throws for a name that would address something else. */
export function resourcePath(resource: Resource, at: Place = {}): string {
  let path = apiPath(resource.group, resource.version);
  if (resource.namespaced && at.namespace) path += `/namespaces/${segment("namespace", at.namespace)}`;
  path += `/${resource.plural}`;
  if (at.name !== undefined || at.subresource) path += `/${segment("name", at.name)}`;
  if (at.subresource) path += `/${segment("subresource", at.subresource)}`;
  return path;
}

const DECIMAL = /^[1-9][0-9]*$/;

/** Negative when `a` is older, 0 when equal, positive when newer; undefined when they differ and have no order. */
export function compareResourceVersions(a: string, b: string): number | undefined {
  if (a === b) return 0;
  if (!DECIMAL.test(a) || !DECIMAL.test(b)) return undefined;
  return Math.sign(a.length - b.length) || (a < b ? -1 : 1);
}
