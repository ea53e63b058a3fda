import { factsOf, type History } from "../history.js";
import { stallsIn } from "../stalls.js";
import { groupBy, type Findings } from "./check.js";

const leaseMs = 15_000;
/** A leader pauses this long before anyone may take over. One that has lost more time than that is not fenced. */
const marginMs = 5000;

/**
 * A violation is a call that starts, or ends unaborted, after another replica has taken the lead. A scheduled time
 * that runs twice.
 *
 * It cannot see: a process that stalled for 5 s within the last 15, which Leases do not fence; clocks that differ.
 */
export function oneLeader(history: History): Findings {
  const stalled = stallsIn(history);
  const facts = factsOf(history, "leading", "call", "return", "scheduled").sort((a, b) => a.at - b.at);
  const violations = new Set<string>();
  let leader: string | undefined;
  let takeovers = 0;
  for (const fact of facts) {
    const { by, at } = fact;
    if (fact.type === "leading") {
      if (leader !== undefined && leader !== by) takeovers++;
      leader = by;
    } else if (by !== leader && !(fact.type === "return" && fact.outcome === "aborted")) {
      if (stalled([by], at - leaseMs, at) < marginMs) violations.add(`${by} worked while ${leader ?? "nobody"} led`);
    }
  }

  const runs = factsOf(history, "scheduled");
  for (const [due, same] of groupBy(runs, run => run.due)) {
    if (same.length > 1) violations.add(`the job due at ${due} was run by ${same.map(({ by }) => by).join(" and ")}`);
  }
  return { evidence: { takeovers, "scheduled runs": runs.length }, violations: [...violations], pending: [] };
}
