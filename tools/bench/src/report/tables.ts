import { median, rivals, type Row } from "../scenario.js";
import { measured, type Results } from "./results.js";
import { besideBare, besideGo, compare, drift, growth, valuesOf, withinBudget } from "./verdicts.js";

const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

export const times = (ratio: number): string => `${threeDigits.format(ratio)}×`;

const percent = (share: number): string => `${Math.floor(share * 100)}%`;

export function amount(value: number, unit: Row["unit"]): string {
  return `${threeDigits.format(value)}${unit === "/s" || unit === "" ? "" : " "}${unit}`;
}

/** The median, and half the range as a share of it. */
function summary(values: number[], { unit }: Row): string {
  const spread = (Math.max(...values) - Math.min(...values)) / 2 / (median(values) || 1);
  return amount(median(values), unit) + (values.length > 1 ? ` ±${Math.round(spread * 100)}%` : "");
}

const verdict = (target: string, met: boolean): string => `${target}: ${met ? "met" : "**missed**"}`;

/** Markdown whose columns also line up in a terminal. Empty without rows. */
function table(header: string[], rows: string[][]): string {
  if (rows.length === 0) return "";
  const widths = header.map((title, column) => Math.max(title.length, ...rows.map(row => row[column]!.length)));
  const line = (cells: string[]): string =>
    `| ${cells.map((cell, column) => cell.padEnd(widths[column]!)).join(" | ")} |`;
  return [header, widths.map(width => "-".repeat(width)), ...rows].map(line).join("\n");
}

function comparisons(results: Results): string {
  const rows = measured("comparison", results).flatMap(({ rows, samples }) =>
    rows.map(row => {
      const { ratio, met } = compare(row, samples);
      const figures = ["pepr", row.of ?? "keelson", "bare"].map(side => summary(valuesOf(samples[side], row), row));
      const bare = besideBare(row, samples);
      const targets = [
        ...(met === undefined ? [] : [verdict(times(row.target!), met)]),
        ...(bare.met === undefined
          ? []
          : [`${verdict(`${percent(row.ofBare!)} of bare`, bare.met)}, at ${percent(bare.share)}`]),
      ];
      return [row.label, ...figures, times(ratio), targets.join(". ")];
    }),
  );
  return table(["Work", "Pepr", "Keelson", "Bare", "Better by", "Target"], rows);
}

function rivalries(results: Results): string {
  const rows = measured("rivalry", results).flatMap(({ rows, samples }) =>
    rows.map(row => {
      const { factor, inPod, met } = besideGo(row, samples);
      const figures = rivals.map(side => summary(valuesOf(samples[side], row), row));
      return [row.label, ...figures, `${times(factor)}; ${times(inPod)} in a pod`, verdict(times(row.most), met)];
    }),
  );
  return table(["Work", "Go", "Keelson", "In a pod", "Bare", "Keelson over Go", "Limit"], rows);
}

function growths(results: Results): string {
  const rows = measured("growth", results).flatMap(({ title, rows, samples }) =>
    rows.map((row, index) => {
      const { factor, met } = growth(row, samples);
      const figures = [samples.small, samples.large].map(each => summary(valuesOf(each, row), row));
      return [index === 0 ? title : "", row.label, ...figures, times(factor), verdict(times(row.limit), met)];
    }),
  );
  return table(["Size", "Cost", "Small", "Large", "Growth", "Limit"], rows);
}

function budgets(results: Results): string {
  const rows = measured("budget", results).flatMap(({ title, rows, samples }) =>
    rows.map((row, index) => {
      const bound = row.most ?? row.least;
      const words = `${row.least === undefined ? "" : "at least "}${amount(bound ?? 0, row.unit)}`;
      const limit = bound === undefined ? "" : verdict(words, withinBudget(row, samples));
      return [index === 0 ? title : "", row.label, summary(valuesOf(samples.keelson, row), row), limit];
    }),
  );
  return table(["Work", "Cost", "Keelson", "Limit"], rows);
}

function endurances(results: Results): string {
  const parts = measured("endurance", results).flatMap(({ rows, samples }) => {
    const { minute = NaN, objects = NaN } = samples.keelson?.at(-1) ?? {};
    const lines = rows.map(row => {
      const { early, late, rise, met } = drift(row, samples);
      const allowed = verdict(amount(row.allowance, row.unit), met);
      return [row.label, summary(early, row), summary(late, row), amount(rise, row.unit), allowed];
    });
    return [
      `In ${amount(minute, "")} minutes, ${objects.toLocaleString("en")} objects came and went.`,
      table(["Held", "Second fifth", "Last fifth", "Rise", "Allowance"], lines),
    ];
  });
  return parts.join("\n\n");
}

function hardware(results: Results): string {
  const names = new Map<string, string[]>();
  for (const { name, samples } of (["comparison", "rivalry", "growth", "budget"] as const).flatMap(kind =>
    measured(kind, results),
  )) {
    const key = `${results[name]!.machine}; rounds: ${Object.values(samples)[0]?.length}`;
    names.set(key, [...(names.get(key) ?? []), name]);
  }
  for (const { name } of measured("endurance", results)) names.set(results[name]!.machine, [name]);
  return [...names].map(([machine, list]) => `- ${machine} (${list.map(name => `\`${name}\``).join(", ")})`).join("\n");
}

/** Markdown by the name of its markers in docs/performance.md. A section of which nothing ran is left out. */
export function sections(results: Results): [name: string, text: string][] {
  const all = Object.entries({ comparisons, rivalries, growths, budgets, endurances, hardware });
  return all.map(([name, render]): [string, string] => [name, render(results)]).filter(([, text]) => text !== "");
}

export function missedTargets(results: Results): string[] {
  return [
    ...measured("comparison", results).flatMap(each =>
      each.rows.filter(row => [compare(row, each.samples).met, besideBare(row, each.samples).met].includes(false)),
    ),
    ...measured("rivalry", results).flatMap(each => each.rows.filter(row => !besideGo(row, each.samples).met)),
    ...measured("growth", results).flatMap(each => each.rows.filter(row => !growth(row, each.samples).met)),
    ...measured("budget", results).flatMap(each => each.rows.filter(row => !withinBudget(row, each.samples))),
    ...measured("endurance", results).flatMap(each => each.rows.filter(row => !drift(row, each.samples).met)),
  ].map(({ label }) => label);
}

/** For the README. Undefined until every comparison has results. */
export function headline(results: Results): string | undefined {
  const ratio = (name: string, figure: string): number => {
    const scenario = measured("comparison", results).find(each => each.name === name);
    const row = scenario?.rows.find(each => each.figure === figure);
    return scenario && row ? compare(row, scenario.samples).ratio : NaN;
  };
  // Down, to two digits, so that it never says more than was measured.
  const digits = new Intl.NumberFormat("en", { maximumSignificantDigits: 2, roundingMode: "floor" } as object);
  const rounded = (value: number): string => `${digits.format(value)}×`;
  const text =
    "**Measured beside Pepr 1.1.4**, on the same module source: " +
    `${rounded(Math.min(ratio("reviews", "mutateRate"), ratio("reviews", "validateRate")))} the reviews a second, ` +
    `${rounded(ratio("reconcile", "rate"))} the reconciles,\n` +
    `store writes acknowledged up to ${rounded(ratio("store", "acknowledged"))} sooner, ` +
    `${Math.round(100 / ratio("sync", "peak"))}% of the memory for 5,000 watched objects, and ` +
    `${Math.round(100 / ratio("start", "peak"))}% when idle.\n` +
    "[Performance](docs/performance.md) has every figure and the method.";
  return text.includes("NaN") ? undefined : text;
}
