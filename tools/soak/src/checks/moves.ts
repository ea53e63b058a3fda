import { factsOf, type Fact, type History } from "../history.js";
import { stallsIn } from "../stalls.js";
import type { Findings } from "./check.js";
import { batchMs, changeFinder, termsOf } from "./terms.js";

/** A shard that takes longer than this to find its next holder may have lost the one that was ready for it. */
const moveMs = 3000;
/** Around lost history, a watch under other faults can be blind for this long. */
const blindMs = 30_000;

/**
 * For one shard's history. A violation is a deletion that no replica handled, although the shard was handed over and not
 * lost. Lost history excuses only an object so young that a holder may never have heard of it.
 *
 * It cannot see: a slow move; updates, for which the next holder's `ADDED` stands.
 */
export function survivesMoves(history: History): Findings {
  const changeOf = changeFinder(history);
  const got = new Set(factsOf(history, "call").flatMap(call => (call.route === "watch" && changeOf(call)) || []));
  const notes = factsOf(history, "note");
  const losses = factsOf(history, "historyLost");
  const isExcused = (deletion: Fact<"note">, until: number): boolean => {
    const bornAt = notes.find(({ uid }) => uid === deletion.uid)!.at;
    return losses.some(loss => loss.at < until && loss.until > deletion.at - blindMs && bornAt > loss.at - blindMs);
  };

  const terms = termsOf(history);
  const stalled = stallsIn(history);
  const violations: string[] = [];
  let inMoves = 0;
  for (const { process, facts } of terms) {
    const gaveAt = factsOf(facts, "paused").find(({ gave }) => gave)?.at ?? Infinity;
    const next = terms.find(({ ledAt }) => ledAt > gaveAt);
    // One that takes its shard back goes on with its own watch, which may be behind.
    if (next?.facts === facts) continue;
    if (!next || next.ledAt - gaveAt - stalled([process, next.process], gaveAt, next.ledAt) > moveMs) continue;
    // A call shows that a holder has begun, and so has delivered what it had noted.
    const [from, until] = [firstCallAt(facts), firstCallAt(next.facts)];
    if (until > history.at(-1)!.at - batchMs) continue;
    for (const note of notes) {
      if (note.phase !== "DELETED" || note.at < from || note.at > next.ledAt || isExcused(note, until)) continue;
      if (note.at > gaveAt) inMoves++;
      if (!got.has(note)) violations.push(`the deletion of ${note.name} was lost when ${process} handed it over`);
    }
  }
  return { evidence: { "deletions between two holders": inMoves }, violations, pending: [] };
}

function firstCallAt(facts: History): number {
  return factsOf(facts, "call")[0]?.at ?? Infinity;
}
