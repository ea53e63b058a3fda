import { readFile, stat } from "node:fs/promises";
import { buffer } from "node:stream/consumers";
import type { KubernetesObject } from "@keelson/client";
import { checkException, exceptionKind } from "@keelson/policy";
import { decode } from "../files.js";
import { messageOf, progress } from "../output.js";
import { InputError, isMapping, readDocuments, type Documents } from "./documents.js";
import { excluding } from "./exclude.js";
import { manifestsIn } from "./files.js";
import { whyMisspelt } from "./spelling.js";
import { isOfKind, podTemplateOf } from "./workloads.js";

/** An object, and where it came from if that was a file. */
export interface Subject {
  object: KubernetesObject;
  file?: string;
  line?: number;
  /** Of a workload's pod template. */
  templateLine?: number;
}

/** Something that could not be read, so that the verdict is incomplete. */
export interface Fault {
  message: string;
  file?: string;
  line?: number;
}

const reasons: Record<string, string> = {
  ENOENT: "there is no such file or folder",
  ELOOP: "it is a link that leads back to itself",
  EACCES: "you may not read it",
};

/** Reads files, folders and `-`. A fault in one file or document does not hide the others. */
export async function readInputs(
  paths: readonly string[],
  exclude: readonly string[] = [],
): Promise<{ subjects: Subject[]; faults: Fault[] }> {
  const subjects: Subject[] = [];
  const faults: Fault[] = [];
  const blame = (file: string, error: unknown): void => {
    const message = reasons[(error as NodeJS.ErrnoException).code ?? ""] ?? messageOf(error);
    faults.push({ file, line: error instanceof InputError ? error.line : undefined, message });
  };

  const take = (file: string, bytes: Uint8Array, isNamed: boolean): void => {
    const { values, lineOf } = readDocuments(decode(bytes));
    const manifests = isNamed ? values : values.filter(claimsToBeManifest);
    if (manifests.length < values.length) progress(`Skipped what is not a Kubernetes object in ${file}`);
    for (const value of manifests.flatMap(each => itemsOf(each))) {
      try {
        const object = objectOf(value, lineOf);
        subjects.push({ object, file, line: lineOf(value), templateLine: lineOf(podTemplateOf(object)) });
      } catch (error) {
        blame(file, error);
      }
    }
  };
  const visit = async (path: string, isNamed: boolean): Promise<void> => {
    const file = path === "-" ? "<stdin>" : path;
    try {
      if (path === "-") return take(file, await buffer(process.stdin), true);
      if (!isNamed) return take(file, await readFile(path), false);
      const isExcluded = excluding(exclude, path);
      if (isExcluded(path)) return;
      if (!(await stat(path)).isDirectory()) return take(file, await readFile(path), true);
      for (const found of await manifestsIn(path, blame, progress, isExcluded)) await visit(found, false);
    } catch (error) {
      blame(file, error);
    }
  };
  for (const path of new Set(paths)) await visit(path, true);
  return { subjects, faults };
}

/** A folder may also hold Helm's values and charts, a kustomization or a package.json. */
function claimsToBeManifest(value: unknown): boolean {
  if (!isMapping(value) || String(value.apiVersion).startsWith("kustomize.config.k8s.io/")) return false;
  if ("apiVersion" in value) return "kind" in value || "metadata" in value;
  // Values may have a `kind`. With a name or items too, it is a manifest that has lost its first line.
  return "kind" in value && (Array.isArray(value.items) || (isMapping(value.metadata) && "name" in value.metadata));
}

/** To kubectl, an object of any kind is a list if it has `items`. Those of a `PodList` need not name their kind. */
function itemsOf(value: unknown): unknown[] {
  if (!isMapping(value) || typeof value.kind !== "string") return [value];
  if (value.items === null && value.kind.endsWith("List")) return [];
  if (!Array.isArray(value.items)) return [value];
  const implied = { apiVersion: value.apiVersion, kind: value.kind.replace(/List$/, "") };
  return value.items.flatMap(item => itemsOf(isMapping(item) && !item.kind ? Object.assign(item, implied) : item));
}

function objectOf(value: unknown, lineOf: Documents["lineOf"]): KubernetesObject {
  if (!isMapping(value)) {
    const found = Array.isArray(value) ? "a list; wrap the objects in a kind: List" : `a ${typeof value}`;
    throw new InputError(`a document must be a Kubernetes object; found ${found}`);
  }
  const missing = ["apiVersion", "kind"].filter(key => typeof value[key] !== "string" || value[key] === "");
  if (missing.length > 0) throw new InputError(`the object has no ${missing.join(" and no ")}`, lineOf(value));
  const misspelt = whyMisspelt(value as { apiVersion: string; kind: string });
  if (misspelt) throw new InputError(misspelt, lineOf(value));

  // These are what the bindings' filters read, and where the API server refuses `version: 1.0` or `debug: yes`.
  const needTexts = (path: string, holder: unknown, keys?: string[]): void => {
    if (holder == null) return;
    if (!isMapping(holder)) throw new InputError(`${path} must be a mapping`, lineOf(value));
    const key = (keys ?? Object.keys(holder)).find(each => holder[each] != null && typeof holder[each] !== "string");
    if (key === undefined) return;
    throw new InputError(`${path}.${key} must be text, but reads as a ${typeof holder[key]}; quote it`, lineOf(holder));
  };
  const owners = { metadata: value.metadata, "the pod template's metadata": podTemplateOf(value)?.metadata };
  for (const [path, metadata] of Object.entries(owners)) {
    needTexts(path, metadata, ["name", "namespace"]);
    if (isMapping(metadata)) for (const key of ["labels", "annotations"]) needTexts(`${path}.${key}`, metadata[key]);
  }
  if (value.apiVersion === "v1" && (value.kind === "Secret" || value.kind === "ConfigMap")) {
    for (const key of ["data", "stringData"]) needTexts(key, value[key]);
  }
  try {
    if (isOfKind(value, exceptionKind)) checkException(value);
  } catch (error) {
    throw new InputError(messageOf(error), lineOf(value));
  }
  return value;
}
