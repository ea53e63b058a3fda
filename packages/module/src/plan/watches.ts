import { isNamespaced } from "./built-in.js";
import type { Declared, DescribedBinding, DescribedKind, DescribedSelection } from "./description.js";

/** Objects that some reader needs in the cache. Readers of one kind share their watches. */
export interface PlannedWatch {
  /** The binding's name, or for a view its capability's, or "reports". */
  reader: string;
  purpose: "view" | "binding" | "children" | "referenced" | "related" | "reported";
  kind: DescribedKind;
  /** Empty for all, and wherever the kind may have no namespaces. */
  namespaces: readonly string[];
  labels?: Record<string, string>;
}

export function watchesOf({ views, bindings, crds }: Declared): PlannedWatch[] {
  type Selected = Pick<PlannedWatch, "kind" | "namespaces" | "labels">;
  const selected = ({ kind, namespace, labels }: DescribedSelection): Selected => ({
    ...{ kind, labels },
    namespaces: namespace !== undefined && isNamespaced(kind, crds) !== false ? [namespace] : [],
  });

  return [
    ...views.map((view): PlannedWatch => ({ reader: view.capability, purpose: "view", ...selected(view) })),
    ...bindings.filter(isWatched).flatMap((binding): PlannedWatch[] => {
      const { name: reader, kind, filters, owns, references = [], watches } = binding;
      const namespaces = namespacesOf(binding, crds);
      const near = (other: DescribedKind): readonly string[] => (isNamespaced(other, crds) === false ? [] : namespaces);
      return [
        { reader, purpose: "binding", kind, namespaces, labels: filters.labels },
        ...owns.map((child): PlannedWatch => ({ reader, purpose: "children", kind: child, namespaces: near(child) })),
        ...references.map((named): PlannedWatch => ({
          ...{ reader, purpose: "referenced", ...selected(named) },
          // Unlike a child, what a namespaced parent names may be cluster-scoped, and no Role lets it read that.
          ...(named.namespace === undefined && isNamespaced(named.kind, crds) && { namespaces }),
        })),
        ...watches.map((related): PlannedWatch => ({ reader, purpose: "related", ...selected(related) })),
      ];
    }),
  ];
}

export function isWatched({ action, idle }: { action: string; idle?: boolean }): boolean {
  return (action === "watch" || action === "reconcile") && !idle;
}

/** A capability's namespaces apply to bindings on any kind, so only InNamespace vouches for an unknown one. */
export function namespacesOf({ kind, filters, reach }: DescribedBinding, crds: Declared["crds"]): readonly string[] {
  return (isNamespaced(kind, crds) ?? filters.namespaces.length > 0) ? reach : [];
}
