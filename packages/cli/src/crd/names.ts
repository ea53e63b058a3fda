import { UserError } from "../output.js";

export interface CrdNames {
  group: string;
  domain: string;
  version: string;
  kind: string;
  plural: string;
  shortName?: string;
  scope: string;
}

const label = [
  /^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$/,
  "lowercase letters, digits and inner hyphens, after a letter",
] as const;
const subdomain = [
  /^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$/,
  "a lowercase DNS name",
] as const;
const rules: Record<keyof CrdNames, readonly [RegExp, string]> = {
  kind: [/^[A-Z][A-Za-z0-9]{0,58}$/, "letters and digits after a capital, such as Site"],
  group: subdomain,
  domain: subdomain,
  version: label,
  plural: label,
  shortName: label,
  scope: [/^(Namespaced|Cluster)$/, "Namespaced or Cluster"],
};

/** These become paths, source code and a CRD's names. `subject` words where a value came from. */
export function checkNames(names: Partial<CrdNames>, subject: (key: string) => string): CrdNames {
  for (const [key, [pattern, allowed]] of Object.entries(rules)) {
    const value = names[key as keyof CrdNames];
    if (value === undefined ? key === "shortName" : pattern.test(value)) continue;
    throw new UserError(`${subject(key)} must be ${allowed}; received ${JSON.stringify(value) ?? "none"}`);
  }
  return names as CrdNames;
}

export function pluralOf(kind: string): string {
  const singular = kind.toLowerCase();
  if (/(s|x|z|ch|sh)$/.test(singular)) return `${singular}es`;
  return /[^aeiou]y$/.test(singular) ? `${singular.slice(0, -1)}ies` : `${singular}s`;
}
