import { factsOf, type History } from "../history.js";
import type { Findings } from "./check.js";

/**
 * A violation is a run whose object or view is older than its own last write, or than the last leader's. A view that
 * is behind a change when a binding hears of it.
 *
 * It cannot see: writes through the context; other versions of a kind.
 */
export function neverThePast(history: History): Findings {
  const evidence = { "runs after a write": 0, "wakes beside a view": 0 };
  const violations: string[] = [];
  for (const { by, version, viewed } of factsOf(history, "woken")) {
    evidence["wakes beside a view"]++;
    if (viewed < version) violations.push(`${by} was woken by version ${version}, while its view held ${viewed}`);
  }

  // A run is owed its own process's writes, and those that any other had made when this one took the lead.
  const owed = new Map<string, number>();
  let newest = 0;
  for (const fact of factsOf(history, "leading", "wrote", "shown").toSorted((a, b) => a.at - b.at)) {
    if (fact.type === "leading") {
      if (!fact.continued) owed.set(fact.by, newest);
    } else if (fact.type === "wrote") {
      newest = Math.max(newest, fact.version);
      owed.set(fact.by, fact.version);
    } else if (owed.get(fact.by)) {
      evidence["runs after a write"]++;
      const [oldest, written] = [Math.min(fact.version, fact.viewed), owed.get(fact.by)!];
      if (oldest < written) violations.push(`${fact.by} showed a run version ${oldest}, after ${written} was written`);
    }
  }
  return { evidence, violations, pending: [] };
}
