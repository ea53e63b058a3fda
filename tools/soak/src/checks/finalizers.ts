import { factsOf, type History } from "../history.js";
import { groupBy, type Findings } from "./check.js";

/**
 * A violation is an object that is gone before a clean-up succeeded, or never goes.
 *
 * It cannot see: a release that is early by less than the time between two lists, about 0.4 s; shared finalizer names;
 * a finalizer added during the deletion's own request.
 */
export function finalizersHold(history: History): Findings {
  const cleanUps = factsOf(history, "return").filter(({ route }) => route === "cleanUp");
  const cleanUpsOf = groupBy(cleanUps, ({ uid }) => uid);
  const held = factsOf(history, "siteDeleted").filter(({ held }) => held);
  // A site that was reconciled had its finalizer then, whatever its deletion found.
  const reconciled = factsOf(history, "call").filter(({ route }) => route === "site");
  const guarded = new Set([...held, ...reconciled].map(({ uid }) => uid));
  const gone = factsOf(history, "siteGone").filter(({ uid }) => guarded.has(uid));
  const goneUids = new Set(gone.map(({ uid }) => uid));

  return {
    evidence: {
      "finalized objects": gone.length,
      "failed clean-ups": cleanUps.filter(({ outcome }) => outcome === "failed").length,
    },
    violations: gone
      .filter(({ uid, at }) => !cleanUpsOf.get(uid)?.some(run => run.outcome === "succeeded" && run.at < at))
      .map(({ name }) => `${name} went before its clean-up had succeeded`),
    pending: held.filter(({ uid }) => !goneUids.has(uid)).map(({ name }) => `${name} is still terminating`),
  };
}
