import { crc32 } from "node:zlib";
import { factsOf, type Fact, type History } from "../history.js";
import { anchor, leaderShard, namespaces } from "../names.js";
import { groupBy, type Check, type Findings } from "./check.js";

/** Worked out here from the documented rule, so that a module which breaks it is found out. */
export function shardOf(namespace: string, name: string): number {
  return crc32(`${namespace}/${name}`) % 256;
}

/** Undefined for a fact that is about no one shard. */
function subjectOf(fact: Fact): number | undefined {
  switch (fact.type) {
    case "note":
      return shardOf(namespaces.notes, fact.name);
    case "call":
    case "return":
      return shardOf(
        fact.route === "site" || fact.route === "cleanUp" ? namespaces.sites : namespaces.notes,
        fact.name,
      );
    case "shown":
    case "wrote":
    case "woken":
      return shardOf(namespaces.grants, anchor);
    case "scheduled":
      return leaderShard;
    default:
      return undefined;
  }
}

/** To a check, each shard is a module without shards, whose leader is the shard's holder. */
export function byShard(check: Check): Check {
  return history => {
    if (!factsOf(history, "leading").some(({ shards }) => shards)) return check(history);
    const all = historiesOf(history).map(check);
    const evidence: Findings["evidence"] = {};
    for (const [what, count] of all.flatMap(each => Object.entries(each.evidence))) {
      evidence[what] = (evidence[what] ?? 0) + count;
    }
    const once = (key: "violations" | "pending"): string[] => [...new Set(all.flatMap(each => each[key]))];
    return { evidence, violations: once("violations"), pending: once("pending") };
  };
}

function historiesOf(history: History): History[] {
  const order = new Map(history.map((fact, at) => [fact, at]));
  const subjects = groupBy(history, subjectOf);
  const common = factsOf(history, "leading", "paused", "stall", "historyLost", "ending");
  return [...subjects].flatMap(([shard, own]) => {
    if (shard === undefined) return [];
    const relevant = common.filter(fact => !("shards" in fact) || (fact.shards?.includes(shard) ?? true));
    return [[...own, ...relevant].sort((a, b) => order.get(a)! - order.get(b)!)];
  });
}
