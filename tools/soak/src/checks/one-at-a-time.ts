import { factsOf, type Fact, type History } from "../history.js";
import { stallsIn } from "../stalls.js";
import { groupBy, type Findings } from "./check.js";
import { changeFinder, termsOf } from "./terms.js";

type Step = Fact<"call" | "return">;

/** A note fails at most twice, so its longest backoff is 1 s. The rest is room for the calls queued ahead of it. */
const dueMs = 10_000;

/**
 * A violation is calls for one name that overlap or go backwards. A repeat after success or a permanent failure. A
 * retry or change left undone for 10 s by a leader that works on.
 *
 * It cannot see: timeouts, wider `queueBy`, and backoff beyond two failures.
 */
export function oneAtATime(history: History): Findings {
  const changeOf = changeFinder(history);
  const stalled = stallsIn(history);
  const evidence = { reconciles: 0, retries: 0, "permanent failures": 0 };
  const violations = overlaps(history);
  const pending: string[] = [];

  const terms = termsOf(history);
  for (const term of terms) {
    const { process, facts } = term;
    const calls = factsOf(facts, "call");
    const pauses = factsOf(facts, "paused");
    /** Work that is still undone is a violation if the term went on working, unpaused, for long enough. */
    const undone = ({ at }: Step, problem: string): void => {
      const pausedAt = pauses.find(pause => pause.at > at)?.at ?? Infinity;
      const workedUntil = calls.findLast(call => call.at < pausedAt)?.at ?? at;
      if (workedUntil - at - stalled([process], at, workedUntil) > dueMs) violations.push(problem);
      else if (term === terms.at(-1)) pending.push(problem);
    };

    const steps = factsOf(facts, "call", "return").filter(step => step.route === "reconcile" && changeOf(step));
    for (const [name, ofName] of groupBy(steps, step => step.name)) {
      for (const [index, step] of ofName.entries()) {
        const { seq } = changeOf(step)!;
        const before = ofName[index - 1];
        if (step.type === "return") {
          if (step.outcome === "permanent") evidence["permanent failures"]++;
          if (step.outcome !== "failed" || index < ofName.length - 1) continue;
          undone(step, `${process} never retried change ${seq} of ${name}`);
          continue;
        }
        evidence.reconciles++;
        // A call that an earlier term began can return in this one.
        if (before?.type !== "return" || (index === 1 && before.outcome === "aborted")) continue;
        const previous = changeOf(before)!.seq;
        if (seq < previous) violations.push(`${process} reconciled change ${seq} of ${name} after change ${previous}`);
        if (seq !== previous || before.outcome === "aborted") continue;
        if (before.outcome === "failed") evidence.retries++;
        else violations.push(`${process} repeated change ${seq} of ${name}, whose outcome was ${before.outcome}`);
      }
    }

    const reconciled = new Set(steps.map(changeOf));
    for (const call of calls.filter(call => call.route === "watch" && !reconciled.has(changeOf(call)))) {
      undone(call, `${process} watched change ${changeOf(call)?.seq} of ${call.name}, and never reconciled it`);
    }
  }
  return { evidence, violations, pending };
}

/** Within a process, whatever its terms. Clean-ups and namesakes take their turn like any other call. */
function overlaps(history: History): string[] {
  const running = new Set<string>();
  return factsOf(history, "call", "return").flatMap(({ type, by, route, name }) => {
    if (route === "watch" || route === "resume") return [];
    const key = `${by}/${name}`;
    const overlapping = type === "call" && running.has(key);
    if (type === "call") running.add(key);
    else running.delete(key);
    return overlapping ? `${by} ran two handlers for ${name} at once` : [];
  });
}
