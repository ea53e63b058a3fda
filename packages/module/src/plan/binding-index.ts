import type { AdmissionRequest } from "@keelson/admission";
import type { Entry } from "./entries.js";
import { selectsSubResource } from "./matcher.js";
import { changeMetadata, changeSpec, changesGuardedMetadata } from "./requests.js";

/** Finds the bindings that are about a request's kind, at a cost that does not grow with those on other kinds. */
export class BindingIndex<T extends { entry: Entry }> {
  readonly #all: readonly T[];
  readonly #byKind = new Map<string, T[]>();
  readonly #byResource = new Map<string, T[]>();

  constructor(bindings: readonly T[]) {
    this.#all = bindings;
    for (const binding of bindings) {
      const { group, kind, plural } = binding.entry.kind;
      const [map, key] = selectsSubResource(binding.entry)
        ? [this.#byResource, `${group}/${plural}`]
        : [this.#byKind, `${group}/${kind}`];
      map.set(key, [...(map.get(key) ?? []), binding]);
    }
  }

  /** In the order in which they were declared. */
  about(request: AdmissionRequest): readonly T[] {
    const { kind, resource, subResource } = request;
    const onKind = this.#byKind.get(`${kind.group ?? ""}/${kind.kind}`) ?? [];
    const onResource = subResource ? this.#byResource.get(`${resource?.group ?? ""}/${resource?.resource}`) : undefined;
    if (!onResource) return onKind;

    // A plain binding takes whichever subresource it is sent. But it must not start to get status updates merely
    // because another binding has asked for them.
    const askedFor = onResource.some(({ entry }) => entry.filters.subResource === subResource);
    const plain = askedFor ? onKind.filter(({ entry }) => guards(entry, request)) : onKind;
    if (plain.length === 0) return onResource;
    return this.#all.filter(binding => plain.includes(binding) || onResource.includes(binding));
  }
}

/** Whether a request for a subresource changes what a binding on the object itself is there for. */
function guards({ action, kind }: Entry, request: AdmissionRequest): boolean {
  const { subResource = "" } = request;
  // A plural such as "pods/status" is how a module written for Pepr asks for a subresource.
  if ([subResource, "*"].includes(kind.plural?.split("/")[1] ?? "")) return true;
  if (changeSpec.includes(subResource)) return true;
  return action === "validate" && changeMetadata.includes(subResource) && changesGuardedMetadata(request);
}
