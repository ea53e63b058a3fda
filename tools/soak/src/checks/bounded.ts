import { factsOf, type History } from "../history.js";
import type { Findings } from "./check.js";

const mostMB = 350;
/** A verdict, or a refusal for want of room or of speed. */
const expected = ["200", "408", "503"];

/**
 * A violation is under overload: a peak of 350 MB, a failed `/healthz`, no verdict on a small review or on any large
 * one, or a caller left without an answer.
 *
 * It cannot see: how long a probe takes; overload of a watcher; the store's writes to etcd.
 */
export function bounded(history: History): Findings {
  const overloads = factsOf(history, "overload");
  const violations: string[] = [];
  for (const { process, statuses, healthz, small, peakMB } of overloads) {
    const accuse = (what: string): unknown => violations.push(`under overload, ${process} ${what}`);
    if (!(peakMB < mostMB)) accuse(peakMB ? `took ${peakMB} MB` : "ended");
    if (healthz !== 200) accuse("failed /healthz");
    if (small !== 200) accuse("gave no verdict on a small review");
    if (!statuses[200]) accuse("gave no verdict on any large review");
    for (const [status, count] of Object.entries(statuses).filter(([status]) => !expected.includes(status))) {
      accuse(status === "0" ? `left ${count} reviews unanswered` : `answered ${count} reviews with ${status}`);
    }
  }
  const evidence = {
    overloads: overloads.length,
    "probes under load": overloads.filter(({ wasBusy }) => wasBusy).length,
    "reviews refused": overloads.reduce((sum, { statuses }) => sum + (statuses[503] ?? 0), 0),
    "reviews dropped": overloads.reduce((sum, { dropped }) => sum + dropped, 0),
  };
  return { evidence, violations, pending: [] };
}
