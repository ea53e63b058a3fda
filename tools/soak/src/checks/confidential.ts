import { factsOf, type History } from "../history.js";
import type { Findings } from "./check.js";

/**
 * A violation is a marker that is in every Secret and store value, plain or in base64, in debug-level logs, metrics,
 * health answers or webhook errors.
 *
 * It cannot see: other encodings, and other parts of a value.
 */
export function confidential(history: History): Findings {
  const baits = (wanted: string): number => factsOf(history, "bait").filter(({ kind }) => kind === wanted).length;
  const scanned = (wanted: string): number =>
    factsOf(history, "scanned").reduce((sum, { source, count }) => sum + (source === wanted ? count : 0), 0);
  return {
    evidence: {
      "Secret values mishandled": baits("secret"),
      "store values mishandled": baits("store"),
      "log lines": scanned("log"),
      scrapes: scanned("metrics"),
      "errors and health answers": scanned("error"),
    },
    violations: factsOf(history, "leak").map(
      ({ process, source, text }) => `a value is in the ${source} output of ${process}: ${JSON.stringify(text)}`,
    ),
    pending: [],
  };
}
