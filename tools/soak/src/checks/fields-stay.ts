import { factsOf, type History } from "../history.js";
import type { Findings } from "./check.js";

/**
 * A violation is a site without the field that only the later release declares.
 *
 * It cannot see: conversion between versions, and migration.
 */
export function fieldsStay(history: History): Findings {
  const reads = factsOf(history, "sitesRead");
  const starts = factsOf(history, "fault").filter(({ sort }) => sort === "olderRelease");
  const since = Math.min(...starts.map(({ at }) => at));
  return {
    evidence: {
      "starts of the older release": starts.length,
      "sites read after one": reads.reduce((sum, { at, count }) => sum + (at > since ? count : 0), 0),
    },
    violations: [...new Set(reads.flatMap(({ lost }) => lost))].map(name => `${name} has lost its added field`),
    pending: [],
  };
}
