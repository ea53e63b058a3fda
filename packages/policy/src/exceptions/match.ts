import { hasLabels, type Labels } from "../labels.js";
import { hasExpired, type ExceptionMatch, type PolicyException } from "./kind.js";
import { makerKinds } from "./makers.js";

/** An object, as far as an exception's `match` goes. */
export interface Candidate {
  group: string;
  kind: string;
  /** Empty for an object in no namespace. A Namespace's is its name. */
  namespace: string;
  /** Empty until the server has made it from `generateName`. */
  name: string;
  generateName?: string;
  labels?: Labels;
}

/** Where an index keeps an exception, so that a request reads only those for its own rule and namespace. */
export function exceptionKeys({ spec: { rules, match } }: PolicyException): string[] {
  const { namespaces } = match;
  const places = !namespaces || namespaces.some(each => each.includes("*")) ? ["*"] : namespaces;
  return places.flatMap(place => rules.map(rule => `${place}/${rule}`));
}

/** The keys of the exceptions that could lift a rule in a namespace. */
export function exceptionKeysFor(rule: string, namespace: string): string[] {
  return [`${namespace}/${rule}`, `*/${rule}`];
}

/**
 * An exception among these that is for the object, or for a workload that made it. `makers` may cost requests, so it
 * is called only if an exception could be for one of them.
 */
export async function exceptionFor(
  exceptions: readonly PolicyException[],
  object: Candidate,
  makers: () => Promise<readonly Candidate[]>,
  now = Date.now(),
): Promise<PolicyException | undefined> {
  const near = exceptions
    .filter(each => !hasExpired(each, now) && !each.metadata?.deletionTimestamp)
    .filter(({ spec }) => fitsAny(spec.match.namespaces, object.namespace))
    // So that every replica names the same one.
    .sort((one, other) => (one.metadata!.name! < other.metadata!.name! ? -1 : 1));
  const direct = near.find(({ spec }) => matches(spec.match, object));
  const forWorkloads = near.filter(({ spec }) => makerKinds.some(kind => isOfKinds(spec.match.kinds, kind)));
  if (direct || forWorkloads.length === 0) return direct;
  const workloads = await makers();
  return forWorkloads.find(({ spec }) => workloads.some(workload => matches(spec.match, workload)));
}

function matches({ names, kinds, labels }: ExceptionMatch, object: Candidate): boolean {
  // Only a star can stand for the part of a name that the server has yet to make up.
  const name = object.name || (object.generateName ? `${object.generateName}\0` : "");
  return isOfKinds(kinds, object) && fitsAny(names, name) && hasLabels(object.labels, labels ?? undefined);
}

export function isOfKinds(
  kinds: readonly string[] | undefined,
  { group, kind }: { group: string; kind: string },
): boolean {
  return !kinds || kinds.includes(kind) || kinds.includes(`${kind}.${group}`);
}

function fitsAny(patterns: readonly string[] | undefined, text: string): boolean {
  return !patterns || (text !== "" && patterns.some(pattern => fits(pattern, text)));
}

/** Not a regular expression, which many stars could keep busy for minutes. */
function fits(pattern: string, text: string): boolean {
  const [first, ...middle] = pattern.split("*") as [string, ...string[]];
  const last = middle.pop();
  if (last === undefined) return text === first;
  if (!text.startsWith(first)) return false;
  let at = first.length;
  for (const part of middle) {
    const found = text.indexOf(part, at);
    if (found < 0) return false;
    at = found + part.length;
  }
  return text.slice(at).endsWith(last);
}
