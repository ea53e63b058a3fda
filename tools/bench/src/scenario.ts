import type { Side, Stage } from "./stage.js";

/** One measurement's results, by name. */
export type Figures = Record<string, number>;

/** Each measurement that a scenario made, in order, by who or what was measured. */
export type Samples = Record<string, Figures[]>;

export interface Row {
  label: string;
  /** A name in `Figures`. */
  figure: string;
  unit: "/s" | "ms" | "µs" | "s" | "MB" | "";
}

export interface ComparisonRow extends Row {
  /** How many times better than Pepr Keelson must be: higher for a rate, otherwise lower. */
  target?: number;
  /** The least that Keelson's rate may be, as a share of the bare one. */
  ofBare?: number;
  /** Whose figure stands in Keelson's column. */
  of?: "shipped";
}

/** The same work on Pepr, on Keelson, and with no framework. A measurement throws if any answer is wrong. */
export interface Comparison<S extends string = Side> {
  kind: "comparison";
  name: string;
  sides: readonly S[];
  rows: readonly ComparisonRow[];
  measure(stage: Stage, side: S): Promise<Figures>;
}

export interface GrowthRow extends Row {
  /** How many times larger the figure may be at the large size. */
  limit: number;
}

export type Size = "small" | "large";

/** Keelson alone, at one size and at ten or more times that. */
export interface Growth {
  kind: "growth";
  name: string;
  title: string;
  rows: readonly GrowthRow[];
  measure(stage: Stage, size: Size): Promise<Figures>;
}

export interface EnduranceRow extends Row {
  /** How much the figure may rise, once warm, and still count as level. */
  allowance: number;
}

/** Keelson alone, sampled over a long time. Each sample also has `minute` and `objects`. */
export interface Endurance {
  kind: "endurance";
  name: string;
  rows: readonly EnduranceRow[];
  measure(stage: Stage, minutes: number): Promise<Figures[]>;
}

export interface BudgetRow extends Row {
  most?: number;
  least?: number;
}

/** Keelson alone, at one size, against a fixed limit. */
export interface Budget {
  kind: "budget";
  name: string;
  title: string;
  rows: readonly BudgetRow[];
  measure(stage: Stage): Promise<Figures>;
}

/** `pod` is Keelson with the heap that Node gives it under the default limit of 512Mi. */
export const rivals = ["go", "keelson", "pod", "bare"] as const;

export interface RivalryRow extends Row {
  /** How many times Go's figure Keelson's may be. */
  most: number;
}

/** The same job for a Go controller, for Keelson and for a bare program. It has a cluster to itself, since Go caches all of it. */
export interface Rivalry {
  kind: "rivalry";
  name: string;
  rows: readonly RivalryRow[];
  measure(stage: Stage, side: (typeof rivals)[number]): Promise<Figures>;
}

export type Scenario = Comparison<string> | Rivalry | Growth | Budget | Endurance;

export function median(values: readonly number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  const middle = (sorted.length - 1) / 2;
  return ((sorted[Math.floor(middle)] ?? NaN) + (sorted[Math.ceil(middle)] ?? NaN)) / 2;
}

export function p99(values: readonly number[]): number {
  return values.toSorted((a, b) => a - b)[Math.ceil(values.length * 0.99) - 1] ?? NaN;
}
