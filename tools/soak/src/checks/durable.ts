import { factsOf, type History } from "../history.js";
import { decodeCounts } from "../names.js";
import { groupBy, type Findings } from "./check.js";

/**
 * A violation is counter values that do not form one chain, with each increment once. A process that misses its own
 * write. A final store, loaded afresh, with less than was acknowledged or more than was begun.
 *
 * It cannot see: loss of etcd's data; removals; a write that the server refuses for good; a set that is undone and
 * then overwritten.
 */
export function durable(history: History): Findings {
  const acknowledged = factsOf(history, "acknowledged");
  const updates = acknowledged.filter(({ counts }) => counts);
  const ownReads = factsOf(history, "ownRead");
  const doomed = factsOf(history, "doomedWrite");
  const violations: string[] = [];
  const pending: string[] = [];

  // If updates are atomic, their results form one chain, in which each adds to all that came before it.
  const chain = updates
    .map(({ by, n, counts = {} }) => ({ by, n, counts, total: Object.values(counts).reduce((a, b) => a + b, 0) }))
    .sort((a, b) => a.total - b.total);
  for (const [index, { by, n, counts, total }] of chain.entries()) {
    if (counts[by] !== n) violations.push(`after ${n} increments by ${by}, the counter held ${counts[by]} of them`);
    const before = chain[index - 1];
    if (!before) continue;
    if (total === before.total || Object.entries(before.counts).some(([name, count]) => (counts[name] ?? 0) < count)) {
      violations.push(`increment ${n} by ${by} did not build on increment ${before.n} by ${before.by}`);
    }
  }
  const failures = factsOf(history, "writeFailed");
  for (const { by, key, n, found } of ownReads) {
    // Reads do not show a write that has failed, as one does at once when the store is closing.
    if (found === n - 1 && failures.some(failure => failure.by === by && failure.key === key && failure.n === n))
      continue;
    if (found !== n) violations.push(`${by} made write ${n} to ${key}, and then read write ${found}`);
  }
  for (const { by, key, n, code } of failures) {
    // The only causes that this workload has: a shutdown, and a lost reply whose receipt has gone.
    if (code !== "Closed" && code !== "OutcomeUnknown")
      violations.push(`write ${n} by ${by} to ${key} failed: ${code}`);
  }
  for (const { by, rejected } of doomed) if (!rejected) violations.push(`${by} acknowledged an update that threw`);

  const ending = factsOf(history, "ending").at(-1);
  const series = groupBy(factsOf(history, "write", "acknowledged"), ({ by, key }) => `${by}/${key}`);
  for (const facts of series.values()) {
    if (!ending) break;
    const { by, key } = facts[0]!;
    const least = facts.findLast(({ type, at }) => type === "acknowledged" && at < ending.at)?.n ?? 0;
    const most = facts.findLast(({ type, at }) => type === "write" && at < ending.until)?.n ?? 0;
    const stored = decodeCounts(ending.store[key])[by] ?? 0;
    const problem = `${key} holds ${stored} of the writes by ${by}, which had ${least} acknowledged and ${most} begun`;
    if (stored < least) violations.push(problem);
    // The report of a write that has just begun may still be on its way.
    else if (stored > most) pending.push(problem);
  }

  return {
    evidence: {
      "acknowledged updates": updates.length,
      "acknowledged sets": acknowledged.length - updates.length,
      "own reads": ownReads.length,
      "failing writes beside them": doomed.length,
    },
    violations,
    pending,
  };
}
