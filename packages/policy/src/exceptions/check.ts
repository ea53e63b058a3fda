import type { KubernetesObject } from "@keelson/client";
import { emptyMatch, exceptionKind, type PolicyException } from "./kind.js";

const dateTime = /^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)$/i;

/** Throws for an exception that `kubectl apply` would be refused. Where no server checks, one could lift far too much. */
export function checkException(object: KubernetesObject): asserts object is PolicyException {
  const need = (holds: boolean, path: string, what: string, value: unknown): void => {
    if (holds) return;
    const name = JSON.stringify(object.metadata?.name);
    throw new TypeError(`In the PolicyException ${name}, ${path} ${what}; received ${JSON.stringify(value)}`);
  };
  const needKeys = (path: string, value: unknown, known: string[]): void => {
    need(isMap(value), path, "must be an object", value);
    for (const key of Object.keys(value as object)) {
      need(known.includes(key), `each key of ${path}`, `must be one of ${known.join(", ")}`, key);
    }
  };
  const needTexts = (path: string, value: unknown): void =>
    need(Array.isArray(value) && value.length > 0 && value.every(isText), path, "must list some strings", value);

  const { apiVersion, spec } = object as PolicyException;
  const served = `${exceptionKind.group}/${exceptionKind.version}`;
  need(apiVersion === served, "apiVersion", `must be ${served}`, apiVersion);
  needKeys("spec", spec, ["rules", "match", "reason", "expires"]);
  const { rules, match, reason, expires } = spec;
  needTexts("spec.rules", rules);
  needKeys("spec.match", match, ["namespaces", "names", "kinds", "labels"]);
  const named = Object.entries(match).filter(([, value]) => value != null);
  need(named.length > 0, "spec.match", emptyMatch, match);
  for (const [key, value] of named) {
    const values = isMap(value) ? Object.values(value) : [];
    const areLabels = values.length > 0 && values.every(each => typeof each === "string");
    if (key === "labels") need(areLabels, "spec.match.labels", "must map some keys to strings", value);
    else needTexts(`spec.match.${key}`, value);
  }
  need(isText(reason), "spec.reason", "must say why it is needed", reason);
  const isTime = expires == null || (dateTime.test(expires) && !Number.isNaN(Date.parse(expires)));
  need(isTime, "spec.expires", 'must be a time such as "2027-03-01T00:00:00Z"', expires);
}

function isText(value: unknown): boolean {
  return typeof value === "string" && value !== "";
}

function isMap(value: unknown): value is object {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}
