import { factsOf, type History } from "../history.js";
import type { Findings } from "./check.js";

/**
 * A violation is a request that a rule denies and the server admits. One that no enforcing rule is about, and that is
 * denied, or refused because no replica answers.
 *
 * It cannot see: the pods' own registration, since the campaign registers the plan's webhooks once; rules that overlap;
 * other versions of a kind; subresources.
 */
export function asWritten(history: History): Findings {
  const trials = factsOf(history, "ruled");
  const violations = trials.flatMap(({ guarded, bystanders }) => [
    ...(guarded === "admitted" ? ["an object that a rule denies was admitted"] : []),
    ...Object.entries(bystanders)
      .filter(([, ruling]) => ruling === "denied" || ruling === "unanswered")
      .map(([name, ruling]) => `a request that no enforcing rule is about (${name}) was ${ruling}`),
  ]);
  const spared = trials.filter(
    ({ guarded, bystanders }) => guarded === "unanswered" && Object.values(bystanders).every(is => is === "admitted"),
  );
  const evidence = {
    denials: trials.filter(({ guarded }) => guarded === "denied").length,
    "outages that spared the rest": spared.length,
  };
  return { evidence, violations: [...new Set(violations)], pending: [] };
}
