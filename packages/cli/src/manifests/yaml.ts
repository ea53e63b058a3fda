import { stringify } from "yaml";

/** Kubernetes and Helm read YAML 1.1, where `on` and `1_000` are not text unless they are quoted. */
export function toYaml(value: unknown): string {
  const options = { compat: "yaml-1.1", lineWidth: 0, aliasDuplicateObjects: false, blockQuote: false } as const;
  // They also take these for line breaks, or refuse them. Such text is always in double quotes, where escapes work.
  const unsafe = /[\u007f-\u009f\u2028\u2029\ufeff\ufffe\uffff]/g;
  const quoting = { defaultStringType: "QUOTE_DOUBLE", defaultKeyType: "PLAIN", doubleQuotedAsJSON: true } as const;
  return stringify(value, { ...options, ...quoting }).replace(
    unsafe,
    character => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

export function toDocuments(values: readonly unknown[]): string {
  return values.map(toYaml).join("---\n");
}
