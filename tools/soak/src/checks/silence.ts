import { campaignName, factsOf, type History } from "../history.js";
import { stallsIn } from "../stalls.js";
import type { Findings } from "./check.js";

const deadlineMs = 15_000;

/**
 * A violation is no new request for a frozen watch within 15 s. During an outage, staleness at 0, `/healthz` failing,
 * or an admission replica unready. A process that exits, never catches up, or does not shut down cleanly on SIGTERM.
 *
 * It cannot see: the view's watch, which `fresh()` keeps reconnecting. A watcher's three store watches share a path,
 * and the first to return counts.
 */
export function noticesSilence(history: History): Findings {
  const stalled = stallsIn(history);
  const silences = factsOf(history, "silence");
  const outages = factsOf(history, "outage");
  const violations = factsOf(history, "crash").map(({ process, status }) => `${process} ended by itself (${status})`);
  for (const { process, status } of factsOf(history, "badStop")) {
    violations.push(`${process} did not shut down cleanly within its grace period (${status})`);
  }

  for (const { process, path, at, until, replaced } of silences) {
    // The link lives in the campaign's process, so its stalls hold up a new connection too.
    const runningMs = until - at - stalled([process, campaignName], at, until);
    if (runningMs <= deadlineMs) continue;
    const what = replaced ? "replaced its dead watch of" : "still had not replaced its dead watch of";
    violations.push(`${process} ${what} ${path} after ${(runningMs / 1000).toFixed(1)} s, not counting stalls`);
  }
  for (const { process, behind, healthy, ready, admission } of outages) {
    if (!behind) violations.push(`${process} was cut off, and did not say that all its watches were behind`);
    if (!healthy) violations.push(`${process} failed /healthz while it was cut off`);
    if (admission && !ready) violations.push(`${process} failed /readyz while it was cut off`);
  }
  const laggards = factsOf(history, "ending").at(-1)?.laggards ?? [];
  return {
    evidence: {
      "dead connections replaced": silences.filter(({ replaced }) => replaced).length,
      outages: outages.length,
    },
    violations,
    pending: laggards.map(process => `${process} has not caught up`),
  };
}
