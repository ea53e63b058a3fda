// Which item of one list is which item of another.
import { isDeepStrictEqual as same } from "node:util";
import { fieldOf, isFields, own, type Schema } from "../crd.js";

/** For each item of one list, the index of the same item in the other. */
type Pairs = (number | undefined)[];
type Score = (item: unknown, other: unknown, inPlace: boolean) => number;

const equal: Score = (item, other) => Number(same(item, other));

/** For `items` that were converted from `others` and back. Each comes from one of them, however little they share. */
export function convertedFrom(items: unknown[], others: unknown[], list: Schema | undefined): Pairs {
  const alike: Score = (item, other) => sharedBy(item, other).length;
  return paired(items, others, byKeys(list) ?? [equal, alike, () => 1]);
}

/**
 * For `items` that a client made of `others`. One that nothing ties to an old item is new, and must inherit nothing.
 *
 * Without list keys, an item is tied to the one in its place, or to one with the same `name` and a value that no other
 * had.
 */
export function editedFrom(items: unknown[], others: unknown[], list: Schema | undefined): Pairs {
  const keyed = byKeys(list);
  if (keyed) return paired(items, others, keyed);
  const identifying: Score = (item, other, inPlace) => {
    if (!isFields(item) || !isFields(other) || (!inPlace && !same(item.name, other.name))) return 0;
    // Strangers share flags and defaults, and whatever two of the old items share.
    const telling = sharedBy(item, other).filter(
      key => typeof item[key] !== "boolean" && !same(item[key], fieldOf(list?.items, key)?.default),
    );
    const fits = (each: unknown): boolean => isFields(each) && telling.every(key => same(own(each, key), item[key]));
    return others.some(each => each !== other && fits(each)) ? 0 : telling.length;
  };
  return withEditsInPlace(paired(items, others, [equal, identifying]), others.length);
}

function byKeys(list: Schema | undefined): Score[] | undefined {
  const keys = list?.["x-kubernetes-list-map-keys"];
  return keys && [(item, other) => Number(sharedBy(item, other, keys).length === keys.length)];
}

function sharedBy(one: unknown, other: unknown, among?: string[]): string[] {
  if (!isFields(one) || !isFields(other)) return [];
  return (among ?? Object.keys(one)).filter(key => same(own(one, key), own(other, key)));
}

/** By each score in turn, the best pairs first. */
function paired(items: unknown[], others: unknown[], scores: Score[]): Pairs {
  const found: Pairs = items.map(() => undefined);
  const free = new Set(others.keys());
  for (const score of scores) {
    const candidates: { index: number; other: number; points: number }[] = [];
    for (const [index, item] of items.entries()) {
      if (found[index] !== undefined) continue;
      for (const other of free) {
        const points = score(item, others[other], index === other);
        if (points > 0) candidates.push({ index, other, points });
      }
    }
    for (const { index, other } of candidates.sort((one, next) => next.points - one.points)) {
      if (found[index] === undefined && free.delete(other)) found[index] = other;
    }
  }
  return found;
}

/** Pairs each run of unpaired items with as many unpaired old ones, if those stood between the same neighbours. */
function withEditsInPlace(found: Pairs, oldLength: number): Pairs {
  const all = [...found];
  let [start, oldStart] = [0, 0];
  for (const [end, oldEnd] of [...found, oldLength].entries()) {
    if (oldEnd === undefined) continue;
    const run = Array.from({ length: end - start }, (_, offset) => oldStart + offset);
    if (oldEnd - oldStart === run.length && !run.some(old => found.includes(old)))
      all.splice(start, run.length, ...run);
    [start, oldStart] = [end + 1, oldEnd + 1];
  }
  return all;
}
