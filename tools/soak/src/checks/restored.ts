import { factsOf, type History } from "../history.js";
import type { Findings } from "./check.js";

/**
 * A violation is whatever the module still owed when patience ran out, a process that ended, or two increments that were
 * begun after a restore and built on the same count.
 *
 * It cannot see deletions that the restore made, which a new leader is not owed.
 */
export function recovers(history: History): Findings {
  const restores = factsOf(history, "restored");
  const [{ at: firstAt = Infinity } = {}] = factsOf(history, "restoring");
  const crashes = factsOf(history, "crash").filter(({ at }) => at > firstAt);
  const violations = [
    ...restores.flatMap(({ problems }) => problems),
    ...crashes.map(({ process }) => `${process} ended`),
  ];
  let increments = 0;
  for (const { since, at: until } of restores) {
    const facts = factsOf(history, "write", "acknowledged").filter(
      ({ key, at }) => key === "counter" && at > since && at < until,
    );
    const begun = new Set(factsOf(facts, "write").map(({ by, n }) => `${by}/${n}`));
    const totals = factsOf(facts, "acknowledged")
      .filter(({ by, n }) => begun.has(`${by}/${n}`))
      .map(({ counts = {} }) => Object.values(counts).reduce((sum, count) => sum + count, 0));
    increments += totals.length;
    if (new Set(totals).size < totals.length) violations.push("an increment after a restore was lost");
  }
  return { evidence: { restores: restores.length, "increments after them": increments }, violations, pending: [] };
}
