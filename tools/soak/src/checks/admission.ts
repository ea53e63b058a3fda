import { factsOf, type History } from "../history.js";
import type { Findings } from "./check.js";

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
