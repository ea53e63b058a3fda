import { selectorsOf } from "@keelson/client";
import { metadataOf, type Metadata } from "../objects.js";

/** A value of undefined or "" asks only that the key exists. */
export type Labels = Record<string, string | undefined>;

export interface Scope {
  /** Absent or empty: everywhere. Ignored for cluster-scoped kinds. */
  namespaces?: readonly string[];
  labels?: Labels;
  name?: string;
}

const labelName = /^[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?$/;
const labelPrefix = /^(?=.{1,253}$)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$/;
const nameRule = `up to 63 letters, digits, "-", "_" or ".", starting and ending with a letter or digit`;

/** The selector that asks for all of these labels. Throws for a key or value that no object could have. */
export function labelSelector(labels: Labels): string | undefined {
  const terms = Object.entries(labels).map(([key, value]) => {
    const slash = key.indexOf("/");
    if (!labelName.test(key.slice(slash + 1)) || (slash >= 0 && !labelPrefix.test(key.slice(0, slash)))) {
      throw new RangeError(
        `A label key must be ${nameRule}, after an optional prefix such as "example.com/"; received ${JSON.stringify(key)}`,
      );
    }
    if (value === undefined || value === "") return key;
    if (typeof value !== "string" || !labelName.test(value)) {
      throw new RangeError(`The label ${key} must be a string of ${nameRule}; received ${JSON.stringify(value)}`);
    }
    return `${key}=${value}`;
  });
  return terms.join(",") || undefined;
}

/** Throws for a scope that would match nothing, or more than was meant. */
export function checkScope({ namespaces = [], labels = {} }: Scope): void {
  if (!Array.isArray(namespaces)) {
    throw new TypeError(`namespaces must be a list of names; received ${JSON.stringify(namespaces)}`);
  }
  namespaces.forEach(checkNamespace);
  labelSelector(labels);
}

/** The server would answer a name that no namespace can have with an empty list, for ever. */
export function checkNamespace(namespace: unknown): void {
  if (typeof namespace === "string" && /^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$/.test(namespace)) return;
  throw new RangeError(
    `A namespace must be up to 63 lowercase letters, digits or inner "-"; received ${JSON.stringify(namespace)}`,
  );
}

/** Decides as the server would, given the scope's selectors. */
export function matcherFor(scope: Scope): (object: unknown) => boolean {
  const selects = selectorOf(scope);
  return object => selects(metadataOf(object));
}

export function selectorOf({ namespaces = [], labels = {}, name }: Scope): (metadata: Metadata) => boolean {
  const wanted = { ...labels };
  return ({ name: actualName, namespace, labels: actual = {} }) => {
    if (name && actualName !== name) return false;
    if (namespace && namespaces.length > 0 && !namespaces.includes(namespace)) return false;
    for (const key in wanted) {
      if (!Object.hasOwn(actual, key) || (wanted[key] && actual[key] !== wanted[key])) return false;
    }
    return true;
  };
}

/** The narrowest selectors that still let through everything in any of the scopes. */
export function sharedSelectors(scopes: readonly Scope[]): { labelSelector?: string; fieldSelector?: string } {
  const [{ labels = {}, name } = {}] = scopes;
  const shared = Object.entries(labels)
    .filter(([key]) => scopes.every(scope => Object.hasOwn(scope.labels ?? {}, key)))
    .map(([key, value]) => [key, scopes.every(scope => scope.labels?.[key] === value) ? value : undefined]);
  const fields = name && scopes.every(scope => scope.name === name) ? { "metadata.name": name } : undefined;
  return {
    labelSelector: labelSelector(Object.fromEntries(shared)),
    fieldSelector: selectorsOf({ fields }).fieldSelector,
  };
}
