import fc from "fast-check";

/** In their place, KEELSON_SEEDS=200 gives seeds 1 to 200, and KEELSON_SEEDS=17-17 only that one. */
export function seedsUpTo(usual: number): number[] {
  const [last, first = 1] = (process.env.KEELSON_SEEDS ?? `${usual}`).split("-").map(Number).reverse();
  return Array.from({ length: last! - first + 1 }, (_, at) => first + at);
}

/** Picks a key as often as its weight says, as in `{ edit: 4, remove: 1 }`. */
export function weighted(weights: Record<string, number>): fc.Arbitrary<string> {
  return fc.constantFrom(...Object.entries(weights).flatMap(([each, weight]) => Array<string>(weight).fill(each)));
}
