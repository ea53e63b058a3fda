import { isDeepStrictEqual } from "node:util";
import type { Observations } from "./observations.js";

/** Pepr's value, then Keelson's. */
export type Pair = [pepr: unknown, keelson: unknown];

/** By a sentence of the migration guide, the places where it shows, each with both values. */
export type Deliberate = Record<string, Record<string, Pair>>;

type Played = [pepr: Observations, keelson: Observations];

const absent = "<absent>";

/** The innermost places at which the two differ. Lists count as one value, unless they are equally long lists of objects. */
export function differences(pepr: unknown, keelson: unknown, path: string[] = []): [string, Pair][] {
  if (isDeepStrictEqual(pepr, keelson)) return [];
  if (!(isRecord(pepr) && isRecord(keelson)) && !areParallel(pepr, keelson)) {
    return [[path.join(" > "), [pepr === undefined ? absent : pepr, keelson === undefined ? absent : keelson]]];
  }
  const [left, right] = [pepr, keelson] as [Observations, Observations];
  return Object.keys({ ...left, ...right }).flatMap(key => differences(left[key], right[key], [...path, key]));
}

/** What is wrong: a difference that is not listed, or has other values, and a listed one that was not found. */
export function problemsOf(found: [string, Pair][], deliberate: Deliberate): string[] {
  const listed = new Map(Object.values(deliberate).flatMap(places => Object.entries(places)));
  const show = ([pepr, keelson]: Pair): string =>
    `\n  Pepr:    ${JSON.stringify(pepr)}\n  Keelson: ${JSON.stringify(keelson)}`;
  const unexpected = found
    .filter(([place, pair]) => !isDeepStrictEqual(listed.get(place), pair))
    .map(([place, pair]) => `${listed.has(place) ? "Listed with other values" : "Not listed"}: ${place}${show(pair)}`);
  const gone = [...listed.keys()].filter(place => !found.some(([other]) => other === place));
  return [...unexpected, ...gone.map(place => `Listed, but no longer differs: ${place}`)];
}

/** Takes out what modules/probe.js says of failures, which is wrong even where both frameworks agree. */
export function checkFailures(pepr: Observations, keelson: Observations): { compared: Played; problems: string[] } {
  const [left, right] = [failuresOf(pepr), failuresOf(keelson)];
  const problems = [
    ...left.undeclared.map(text => `Undeclared failure on Pepr: ${text}`),
    ...right.undeclared.map(text => `Undeclared failure on Keelson: ${text}`),
    ...left.succeeded
      .filter(name => right.succeeded.includes(name))
      .map(name => `Declared to fail, but succeeds on both: ${name}`),
  ];
  return { compared: [left.rest, right.rest], problems };
}

function failuresOf(observations: Observations): { undeclared: string[]; succeeded: string[]; rest: Observations } {
  const {
    "undeclared failures": undeclared = [],
    "declared failures that succeeded": succeeded = [],
    ...rest
  } = observations;
  return { undeclared: undeclared as string[], succeeded: succeeded as string[], rest };
}

function isRecord(value: unknown): value is Observations {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

function areParallel(left: unknown, right: unknown): boolean {
  return Array.isArray(left) && Array.isArray(right) && left.length === right.length && left.some(isRecord);
}
