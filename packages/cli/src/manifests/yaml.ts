import { Document, visit, type DocumentOptions, type SchemaOptions, type ToStringOptions } from "yaml";
import { scalarValue } from "../check/scalars.js";

type Style = DocumentOptions & SchemaOptions & ToStringOptions;

const quoted: Style = {
  ...{ compat: "yaml-1.1", lineWidth: 0, blockQuote: false },
  ...{ defaultStringType: "QUOTE_DOUBLE", defaultKeyType: "PLAIN", doubleQuotedAsJSON: true },
};

/** Kubernetes and Helm take these for line breaks, or refuse them. Only in double quotes do escapes work. */
const unsafe = /[\u007f-\u009f\u2028\u2029\ufeff\ufffe\uffff]/g;

/** They read YAML 1.1 with Go's numbers, where `on`, `1_000` and `0X1F` are not text unless they are quoted. */
export function toYaml(value: unknown, style = quoted): string {
  const document = new Document(value, { ...style, aliasDuplicateObjects: false });
  visit(document, {
    Scalar(_key, scalar) {
      const { value: text } = scalar;
      if (typeof text !== "string") return;
      if (scalarValue(text) !== text || text.search(unsafe) >= 0) scalar.type = "QUOTE_DOUBLE";
    },
  });
  return document
    .toString(style)
    .replace(unsafe, character => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

export function toDocuments(values: readonly unknown[]): string {
  return values.map(value => toYaml(value)).join("---\n");
}
