import type { GroupVersionKind } from "kubernetes-fluent-client";

/** By kind: the field that the generated types spell with an underscore. No other key there can have that spelling. */
const RENAMED: Record<string, string> = { "networking.k8s.io/NetworkPolicy": "from", "/LimitRange": "default" };

/**
 * An object or a patch as the server is to get it. It is a copy, since the caller may edit its own while the write waits.
 * The server would drop the types' spelling without a word, and an ingress rule with no `from` allows everyone.
 */
export function asSent<T>({ group, kind }: GroupVersionKind, body: T): T {
  const field = RENAMED[`${group ?? ""}/${kind}`];
  const rename = (key: string, value: unknown): unknown => {
    // The operations of a JSON Patch. Anywhere else, `path` is a key that a user chose.
    if (key === "" && Array.isArray(value)) {
      for (const step of value) if (step?.path?.startsWith?.("/spec/")) step.path = step.path.replace("/_", "/");
    }
    if (typeof value !== "object" || !value || !(`_${field}` in value)) return value;
    const { [`_${field}`]: given, ...rest } = value as Record<string, unknown>;
    return { ...rest, [field!]: given ?? rest[field!] };
  };
  return JSON.parse(JSON.stringify(body), field ? rename : undefined) as T;
}
