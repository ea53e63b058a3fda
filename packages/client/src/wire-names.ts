import type { Resource } from "./resource.js";

/** By resource: a list in `spec`, and the field of its items that the generated types spell with an underscore. */
const RENAMED: Record<string, readonly [list: string, field: string]> = {
  "networking.k8s.io/networkpolicies": ["ingress", "from"],
  "/limitranges": ["limits", "default"],
};

/** The server would drop the types' spelling without a word, and an ingress rule with no `from` allows everyone. */
export function withWireNames({ group, plural }: Resource, object: { spec?: Record<string, unknown> }): object {
  const [list, field] = RENAMED[`${group}/${plural}`] ?? [];
  const items = list && object.spec?.[list];
  if (!list || !field || !Array.isArray(items)) return object;
  const renamed = items.map(({ [`_${field}`]: value, ...item }: Record<string, unknown>) => ({
    ...item,
    [field]: value ?? item[field],
  }));
  return { ...object, spec: { ...object.spec, [list]: renamed } };
}
