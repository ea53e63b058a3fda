import { factsOf, type History } from "../history.js";
import type { Findings } from "./check.js";

/**
 * A violation is a starting replica that is ready, gives a verdict or lets its view be read before it has loaded. A
 * view that differs from the server after `fresh()`.
 *
 * It cannot see: a `fresh()` that rejects, which the guarantee allows.
 */
export function wholeData(history: History): Findings {
  const probes = factsOf(history, "probe");
  const firstReads = factsOf(history, "firstRead");
  const freshReads = factsOf(history, "freshRead");
  const violations = [
    ...probes.flatMap(({ process, ready, verdict }) => {
      if (verdict === "partial") return `${process} gave a verdict before its store and view had loaded`;
      return ready && verdict === "none" ? `${process} was ready before it could give a verdict` : [];
    }),
    ...firstReads.filter(({ whole }) => !whole).map(({ by }) => `${by} could read its view before it had loaded`),
    ...freshReads
      .filter(({ expected, found }) => expected !== found)
      .map(({ expected, found }) => `after fresh(), a view held [${found}] and the server [${expected}]`),
  ];
  const evidence = {
    "reviews refused while loading": probes.filter(({ verdict }) => verdict === "none").length,
    "first reads": firstReads.length,
    "fresh reads": freshReads.length,
  };
  return { evidence, violations, pending: [] };
}

/**
 * A violation is any other difference in what the server admits: nulls, empty values, odd keys, integers beyond 2^53,
 * binary Secret values.
 *
 * It cannot see: the patch itself, so one that rewrites a field with its own value.
 */
export function exactPatches(history: History): Findings {
  const admitted = factsOf(history, "admitted");
  const count = (wanted: string): number => admitted.filter(({ kind }) => kind === wanted).length;
  return {
    evidence: { "custom objects patched": count("Ticket"), "Secrets patched": count("Secret") },
    violations: admitted
      .filter(({ differences }) => differences.length > 0)
      .map(({ kind, differences }) => `a ${kind} is not as its handler left it, at ${differences.join(", ")}`),
    pending: [],
  };
}
