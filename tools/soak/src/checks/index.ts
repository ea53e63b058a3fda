import { factsOf, type History } from "../history.js";
import { exactPatches, wholeData } from "./admission.js";
import { asWritten } from "./as-written.js";
import { bounded } from "./bounded.js";
import { byShard } from "./by-shard.js";
import type { Check, Findings } from "./check.js";
import { confidential } from "./confidential.js";
import { converges } from "./converges.js";
import { durable } from "./durable.js";
import { fieldsStay } from "./fields-stay.js";
import { finalizersHold } from "./finalizers.js";
import { survivesMoves } from "./moves.js";
import { neverThePast } from "./never-the-past.js";
import { oneAtATime } from "./one-at-a-time.js";
import { oneLeader } from "./one-leader.js";
import { recovers } from "./restored.js";
import { noticesSilence } from "./silence.js";

export interface Verdict extends Findings {
  number: number;
  guarantee: string;
  /** The evidence of which there was none. */
  lacking: string[];
}

const checks: [number, string, Check][] = [
  [1, "A watch converges", byShard(converges)],
  [2, "Silence is noticed", noticesSilence],
  [3, "One object, one handler at a time", byShard(oneAtATime)],
  [4, "An acknowledged write is durable", durable],
  [5, "No verdict from partial data", wholeData],
  [6, "A patch changes only what a handler changed", exactPatches],
  [7, "A finalizer stays until its clean-up succeeds", finalizersHold],
  [8, "Replicas do not duplicate work", byShard(oneLeader)],
  [9, "Secret and store values never reach logs, metrics or errors", confidential],
  [10, "A handler never sees the past", byShard(neverThePast)],
  [11, "A rule is enforced as written", asWritten],
  [12, "No release loses a field", fieldsStay],
  [13, "Load cannot sink it, nor it the cluster", bounded],
];

/** One verdict for each guarantee, in their order, and one each for moves and restores if there were any. */
export function judge(history: History): Verdict[] {
  const [restoring] = factsOf(history, "restoring");
  const before = restoring ? history.filter(({ at }) => at < restoring.at) : history;
  const takings = factsOf(before, "leading");
  const sharded = takings.filter(({ shards }) => shards).length;
  const moves = sharded > 0 && byShard(survivesMoves)(before);
  // Where only some processes have shards, two of them may never meet.
  if (moves && sharded < takings.length) moves.evidence = {};
  const verdict = (number: number, guarantee: string, findings: Findings): Verdict => {
    const lacking = Object.keys(findings.evidence).filter(what => findings.evidence[what] === 0);
    return { number, guarantee, ...findings, lacking };
  };
  return [
    ...checks.map(([number, guarantee, check]) => verdict(number, guarantee, check(before))),
    ...(moves ? [verdict(1, "A watch converges, while shards move", moves)] : []),
    ...(restoring ? [verdict(1, "A watch converges, after etcd is restored", recovers(history))] : []),
  ];
}

/** Gives a violation only if the previous verdicts had it too: a fact that clears a suspicion may still be on its way. */
export function secondSighting(): (verdicts: readonly Verdict[]) => string | undefined {
  let suspected = new Set<string>();
  return verdicts => {
    const violations = verdicts.flatMap(verdict => verdict.violations);
    const confirmed = violations.find(violation => suspected.has(violation));
    suspected = new Set(violations);
    return confirmed;
  };
}
