import type { GroupVersionKind, KubernetesObject } from "@keelson/client";

export const peprStoreKind = {
  group: "pepr.dev",
  version: "v1",
  kind: "PeprStore",
  plural: "peprstores",
} satisfies GroupVersionKind;

export const peprStoreCrdName = "peprstores.pepr.dev";

/** What importing needs in the module's namespace. */
export const peprStoreRules: { apiGroups: string[]; resources: string[]; verbs: string[] }[] = [
  { apiGroups: [peprStoreKind.group], resources: [peprStoreKind.plural], verbs: ["get", "list", "watch"] },
];

export interface PeprStore extends KubernetesObject {
  data?: Record<string, unknown>;
}

export interface PeprStoreContents {
  /** Every capability that was asked for, with its keys and values. */
  capabilities: Map<string, Map<string, string>>;
  /** Keys of `data` that belong to none of them, or whose value is not a string. */
  unclaimed: string[];
}

const placeholder = "__pepr_do_not_delete__";

/**
 * Splits a PeprStore's data, keyed `<capability>-v2-<key>` or, in version 1, `<capability>-<key>`. Hyphens make that
 * ambiguous: the longest matching prefix decides, and where a key is there in both forms, version 2 wins.
 */
export function readPeprStore(object: PeprStore, capabilityNames: readonly string[]): PeprStoreContents {
  const capabilities = new Map(capabilityNames.map(name => [name, new Map<string, string>()]));
  const forms = [
    ...[...capabilities].map(([name, pairs]) => ({ prefix: `${name}-v2-`, current: true, pairs })),
    ...[...capabilities].map(([name, pairs]) => ({ prefix: `${name}-`, current: false, pairs })),
  ].sort((a, b) => b.prefix.length - a.prefix.length);

  const unclaimed: string[] = [];
  for (const [stored, value] of Object.entries(object.data ?? {})) {
    if (stored === placeholder) continue;
    const form = forms.find(({ prefix }) => stored.startsWith(prefix));
    if (!form || typeof value !== "string") {
      unclaimed.push(stored);
      continue;
    }
    const key = stored.slice(form.prefix.length);
    if (form.current || !form.pairs.has(key)) form.pairs.set(key, value);
  }
  return { capabilities, unclaimed };
}
