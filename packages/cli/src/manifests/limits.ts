import { gzipSync } from "node:zlib";
import type { ClusterObject } from "./plan.js";
import { toDocuments } from "./yaml.js";

export const kibibytes = (bytes: number): string => `${Math.ceil(bytes / 1024)} KiB`;

/** `kubectl apply` copies an object into its annotations, which hold 256 KiB. Other tools add a few of their own. */
const maxAppliedBytes = 254 * 1024;

/** Helm keeps a release gzipped and then in base64, in a Secret of 1 MiB. What is spared here is for the user's values. */
export const maxReleaseBytes = (768 - 16) * 1024;

/** As Go writes JSON, with six characters for each of < > and &. */
function jsonOf(value: unknown): string {
  return JSON.stringify(value).replace(/[<>&]/g, character => `\\u00${character.charCodeAt(0).toString(16)}`);
}

export function bytesOf(object: object): number {
  return Buffer.byteLength(jsonOf(object));
}

export function canApply(object: ClusterObject): boolean {
  return bytesOf(object) + bytesOf(object.metadata.annotations ?? {}) <= maxAppliedBytes;
}

/** Of the record that Helm keeps: a chart's files in base64, and the objects that they gave. */
export function releaseBytes(files: string[], objects: ClusterObject[]): number {
  const record = [...files.map(file => Buffer.from(file).toString("base64")), toDocuments(objects)];
  return gzipSync(jsonOf(record)).length;
}

/** The CRD as `kubectl apply` accepts it: whole, or else without its schemas' descriptions, or else not at all. */
export function appliable(crd: ClusterObject): ClusterObject[] {
  if (canApply(crd)) return [crd];
  const brief = structuredClone(crd);
  const { versions } = brief.spec as { versions: { schema?: { openAPIV3Schema?: Schema } }[] };
  for (const { schema } of versions) dropDescriptions(schema?.openAPIV3Schema);
  return canApply(brief) ? [brief] : [];
}

interface Schema {
  description?: string;
  properties?: Record<string, Schema>;
  items?: Schema;
  additionalProperties?: Schema | boolean;
}

/** It follows the schema, because a property or a default may be named "description" too. */
function dropDescriptions(schema: Schema | boolean | undefined): void {
  if (typeof schema !== "object") return;
  delete schema.description;
  [...Object.values(schema.properties ?? {}), schema.items, schema.additionalProperties].forEach(dropDescriptions);
}
