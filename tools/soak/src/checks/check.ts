import type { History } from "../history.js";

export interface Findings {
  /** How many times the check met each thing that it judges. A run in which one of them is 0 has shown nothing. */
  evidence: Record<string, number>;
  /** What nothing later can put right. */
  violations: string[];
  /** What has yet to happen. These become violations if the module does not settle. */
  pending: string[];
}

export type Check = (history: History) => Findings;

export function groupBy<T, K>(items: readonly T[], keyOf: (item: T) => K): Map<K, T[]> {
  const groups = new Map<K, T[]>();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key)!.push(item);
  }
  return groups;
}
