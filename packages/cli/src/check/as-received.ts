import type { a, KubernetesObject } from "@keelson/client";
import { isNamespaced } from "@keelson/module";
import { foldStringData } from "@keelson/testing";
import { isMapping } from "./documents.js";
import { groupOf, isOfKind } from "./workloads.js";

type Metadata = NonNullable<KubernetesObject["metadata"]>;

const textMaps = ["labels", "annotations", "data", "stringData"];

/**
 * Makes manifests into what a webhook would receive, as far as filters and common policies can tell: namespaces
 * settled, nulls gone, a Secret's `stringData` in `data`. A custom kind is namespaced unless one of `crds` says not.
 */
export function asReceived(
  crds: readonly Partial<a.CustomResourceDefinition>[],
  defaultNamespace: string,
): (manifest: KubernetesObject) => KubernetesObject {
  return manifest => {
    const kind = { group: groupOf(manifest), kind: manifest.kind };
    const isBuiltIn = isNamespaced(kind, []) !== undefined;
    // Outside its metadata, a custom kind's fields are its own, whatever they are called.
    const object = withoutNulls(manifest, isBuiltIn ? textMaps : []) as KubernetesObject;
    const metadata = (object.metadata = withoutNulls(manifest.metadata ?? {}, textMaps) as Metadata);
    if (isNamespaced(kind, crds) === false) delete metadata.namespace;
    else metadata.namespace ||= defaultNamespace;

    if (isOfKind(object, { group: "", kind: "Namespace" }) && metadata.name) {
      metadata.labels = { ...metadata.labels, "kubernetes.io/metadata.name": metadata.name };
    }
    return foldStringData(object);
  };
}

/** In a map of texts, the server reads null as the empty text. */
function withoutNulls(value: unknown, maps: readonly string[], name = ""): unknown {
  if (Array.isArray(value)) return value.map(item => withoutNulls(item, maps));
  if (!isMapping(value)) return value;
  const pairs = Object.entries(value).filter(([, item]) => item !== null || maps.includes(name));
  return Object.fromEntries(pairs.map(([key, item]) => [key, withoutNulls(item ?? "", maps, key)]));
}
