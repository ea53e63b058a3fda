import type { KubernetesObject } from "@keelson/client";
import { isNamespaced, type Definition, type Entry } from "@keelson/module";
import { groupVersionOf, type AdmitOptions } from "./request.js";

/** The namespace that `object` is in. As with kubectl, a namespaced object that names none is in `default`. */
export function homeOf(definition: Definition, object: KubernetesObject, options: AdmitOptions): string | undefined {
  const { entries, crds } = definition;
  const group = options.group ?? groupVersionOf(object).group;
  // The object of a subresource, such as a NodeProxyOptions, does not say what it belongs to.
  const [plural] = options.resource?.split("/") ?? [];
  const inGroup = entries.filter(each => each.kind.group === group);
  const kind = inGroup.find(each => plural && each.kind.plural === plural)?.kind.kind ?? object.kind;
  const namespaced = isNamespaced({ group, kind }, crds);
  if (namespaced === false) return undefined;
  const named = options.namespace ?? (object.metadata?.namespace || options.oldObject?.metadata?.namespace);
  // Of someone else's custom kind, only the module's filters tell the scope.
  const needsOne = namespaced ?? inGroup.some(each => each.kind.kind === kind && goesByNamespace(each));
  return named ?? (needsOne ? "default" : undefined);
}

function goesByNamespace({ reach, filters }: Entry): boolean {
  const { namespacePatterns, notNamespaces = [], namespaceLabels } = filters;
  return reach.length + namespacePatterns.length + notNamespaces.length > 0 || namespaceLabels !== undefined;
}

/** Before any webhook sees an object, the API server writes its namespace in, or takes that of a cluster-scoped one out. */
export function placedIn<T extends KubernetesObject>(namespace: string | undefined, object: T): T {
  if (!object.metadata || Boolean(namespace) === Boolean(object.metadata.namespace)) return object;
  const metadata = { ...object.metadata, namespace };
  if (!namespace) delete metadata.namespace;
  return { ...object, metadata };
}

/** Undoes `placedIn`, so that a result differs from what was `given` only by the mutations. */
export function unplaced<T extends KubernetesObject>(given: T, namespace: string | undefined, result: T): T {
  if (placedIn(namespace, given) === given || result.metadata?.namespace !== namespace) return result;
  return placedIn(given.metadata?.namespace, result);
}
