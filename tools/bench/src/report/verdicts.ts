import {
  median,
  type BudgetRow,
  type ComparisonRow,
  type EnduranceRow,
  type Figures,
  type GrowthRow,
  type RivalryRow,
  type Row,
  type Samples,
} from "../scenario.js";

export function valuesOf(measurements: readonly Figures[] = [], { figure }: Row): number[] {
  return measurements.map(figures => figures[figure] ?? NaN);
}

/** How many times better Keelson's median is than Pepr's. `met` is undefined where nothing is asked for. */
export function compare(row: ComparisonRow, samples: Samples): { ratio: number; met: boolean | undefined } {
  const pepr = median(valuesOf(samples.pepr, row));
  const keelson = median(valuesOf(samples[row.of ?? "keelson"], row));
  const ratio = row.unit === "/s" ? keelson / pepr : pepr / keelson;
  return { ratio, met: row.target === undefined ? undefined : ratio >= row.target };
}

/** Keelson's median over another side's. */
function over(side: string, row: Row, samples: Samples, of = "keelson"): number {
  return median(valuesOf(samples[of], row)) / median(valuesOf(samples[side], row));
}

export function besideBare(row: ComparisonRow, samples: Samples): { share: number; met: boolean | undefined } {
  const share = over("bare", row, samples);
  return { share, met: row.ofBare === undefined ? undefined : share >= row.ofBare };
}

export function besideGo(row: RivalryRow, samples: Samples): { factor: number; inPod: number; met: boolean } {
  const factor = over("go", row, samples);
  return { factor, inPod: over("go", row, samples, "pod"), met: factor <= row.most };
}

export function growth(row: GrowthRow, samples: Samples): { factor: number; met: boolean } {
  const small = median(valuesOf(samples.small, row));
  const factor = median(valuesOf(samples.large, row)) / small;
  return { factor, met: small > 0 && factor <= row.limit };
}

export function withinBudget(row: BudgetRow, samples: Samples): boolean {
  const value = median(valuesOf(samples.keelson, row));
  return value <= (row.most ?? Infinity) && value >= (row.least ?? 0);
}

/** The first fifth of the samples is warm-up. This sets the second fifth against the last. */
export function drift(
  row: EnduranceRow,
  samples: Samples,
): { early: number[]; late: number[]; rise: number; met: boolean } {
  const values = valuesOf(samples.keelson, row);
  const fifth = Math.floor(values.length / 5);
  const [early, late] = [values.slice(fifth, 2 * fifth), values.slice(-fifth)];
  const rise = median(late) - median(early);
  return { early, late, rise, met: rise <= row.allowance };
}
