import { inspect } from "node:util";
import type { Filters } from "kubernetes-fluent-client/dist/fluent/shared-types.js";

/** As in `WithLabel("tier in (web, cache)")`, whose commas separate values and not conditions. */
const setCondition = /^[\w./-]+ +(not)?in *\([\w., -]*\)$/;

function checkKey(what: string, key: string): string {
  if (key.trim() !== "" && !key.includes(",")) return key;
  throw new TypeError(`A ${what} must not be empty or hold a comma; received ${inspect(key)}`);
}

function label([key, value]: [string, string | undefined]): string {
  if (!value) return setCondition.test(key) ? key : checkKey("label's key", key);
  // Selectors have no escape for these, and a value must not be able to add conditions of its own.
  if (/^[\w.-]+$/.test(value)) return `${checkKey("label's key", key)}=${value}`;
  throw new TypeError(
    `The value of label ${key} may hold only letters, digits, "-", "_" and "."; received ${inspect(value)}`,
  );
}

function field([key, value]: [string, string]): string {
  return `${checkKey("field's path", key)}=${String(value).replace(/[\\,=]/g, "\\$&")}`;
}

/** The server-side selectors for a chain's filters. */
export function selectorsOf(filters: Filters): {
  labelSelector: string | undefined;
  fieldSelector: string | undefined;
} {
  return {
    labelSelector:
      Object.entries(filters.labels ?? {})
        .map(label)
        .join(",") || undefined,
    fieldSelector:
      Object.entries(filters.fields ?? {})
        .map(field)
        .join(",") || undefined,
  };
}
