// A run's record in words, for `dev`, `monitor` and `why`.
import type { RunRecord } from "@keelson/module";
import { oneLine } from "./output.js";

type Cause = RunRecord["causes"][number];

const verbs = { ADDED: "appeared", MODIFIED: "changed", DELETED: "went" };
const plainCauses: Partial<Record<Cause["type"], string>> = {
  start: "it was there at the start",
  requeue: "the last run asked for it",
  retry: "the last run failed",
  installation: "an optional kind came or went",
};

export function placeOf({ kind, namespace, name }: Pick<Cause, "kind" | "namespace" | "name">): string {
  return `${kind} ${namespace ? `${namespace}/` : ""}${name}`;
}

/** Such as "reconcile-site, attempt 2, waited 1 ms, took 12 ms". */
export function runSummary({ binding, attempt, waitMs, durationMs }: RunRecord): string {
  return [binding, attempt > 1 && `attempt ${attempt}`, `waited ${waitMs} ms`, `took ${durationMs} ms`]
    .filter(Boolean)
    .join(", ");
}

export function runOutcome({ outcome, error }: RunRecord): string {
  return error ? `${outcome} (${error})` : outcome;
}

/** Why it ran and what it did, as lines that are indented and safe to print. */
export function runDetails(record: RunRecord): string[] {
  const { causes, applied, unchanged, pruned, status, wrote, requeueAfterMs, keptFinalizer } = record;
  const lists = { applied, "left unchanged": unchanged, pruned, "set status": status, wrote };
  return [
    ...causes.map(cause => `because ${causeText(cause)}`),
    ...Object.entries(lists).flatMap(([did, list]) => (list ? `${did} ${list.join(", ")}` : [])),
    ...(requeueAfterMs === undefined ? [] : [`asked to run again in ${requeueAfterMs} ms`]),
    ...(keptFinalizer ? ["kept the finalizer"] : []),
  ].map(line => `    ${oneLine(line)}`);
}

function causeText(cause: Cause): string {
  const { type, phase, paths, manager, own } = cause;
  if (!phase) return plainCauses[type] ?? type;
  const subject = type === "object" ? "it" : `${type === "watched" ? "the watched" : `its ${type}`} ${placeOf(cause)}`;
  const by = own ? ", by the module's own write" : manager ? `, by ${manager}` : "";
  return `${subject} ${verbs[phase]}${paths?.length ? ` at ${paths.join(", ")}` : ""}${by}`;
}
