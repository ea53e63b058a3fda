import type { Logger } from "pino";
import { BindingIndex } from "../plan/binding-index.js";
import type { Definition } from "../plan/definition.js";
import { isAdmission, type Entry } from "../plan/entries.js";
import { namespaceOf, whyNotRequest } from "../plan/matcher.js";
import { failurePoliciesOf } from "../plan/modes.js";
import { zoneAt } from "../plan/zones.js";
import type { Preparations } from "./prepared-admission.js";

/**
 * A review does not carry its namespace's labels, and a watch of them can lag behind the request that follows a change.
 * So the Namespace is read anew for each review that may depend on it. Undefined if none can.
 */
export function namespaceRefresher(definition: Definition, log: Logger): Preparations["refresh"] {
  const readers = definition.entries
    .filter(entry => isAdmission(entry) && entry.namespaceView)
    .map(entry => ({ entry }));
  if (readers.length === 0) return undefined;
  const index = new BindingIndex(readers);

  return async (phase, request, timeoutMs) => {
    const waiting = index
      .about(request)
      .map(({ entry }) => entry)
      .filter(entry => entry.action === phase && whyNotRequest(entry, request) === undefined);
    const name = waiting[0] && namespaceOf(waiting[0], request);
    if (!name) return;
    try {
      await Promise.all(
        [...new Set(waiting.map(entry => entry.namespaceView!))].map(view => view.fresh({ name, timeoutMs })),
      );
    } catch (cause) {
      goByLastLabels(waiting, definition, { uid: request.uid, namespace: name, err: cause }, log);
    }
  };
}

/**
 * For a namespace that could not be read. It throws if one of the bindings may fail closed there: a review that fails
 * leaves it to the API server, whose selectors know the namespace's labels.
 */
export function goByLastLabels(
  entries: readonly Entry[],
  definition: Definition,
  failure: { uid: string; namespace: string; err: unknown },
  log: Logger,
): void {
  const zone = zoneAt(definition, failure.namespace);
  if (entries.some(entry => failurePoliciesOf(entry, zone, []).policies.includes("Fail"))) {
    throw new Error(`Cannot read the labels of the namespace ${failure.namespace}`, { cause: failure.err });
  }
  log.warn(failure, "Going by a namespace's last known labels");
}
