import { median, type ComparisonRow, type Samples } from "../scenario.js";
import { measured, type Results } from "./results.js";
import { amount, times } from "./tables.js";
import { compare, valuesOf } from "./verdicts.js";

const sides = [
  { side: "pepr", name: "Pepr", colour: "#d98a2b" },
  { side: "keelson", name: "Keelson", colour: "#1f6fd0" },
  { side: "bare", name: "Bare", colour: "#a9b0b8" },
];
const panel = { width: 440, height: 104, barsAt: 62, longestBar: 270, barHeight: 15, barStep: 20 };
const margin = 20;

function text(x: number, y: number, content: string, attributes = ""): string {
  return `<text x="${x}" y="${y}"${attributes}>${content}</text>`;
}

/** One row of the table, on a linear scale of its own that starts at zero. */
function drawPanel(row: ComparisonRow, samples: Samples): string[] {
  const values = sides.map(({ side }) => median(valuesOf(samples[side], row)));
  const bars = sides.flatMap(({ name, colour }, index) => {
    const y = 24 + index * panel.barStep;
    const width = Math.max(1, Math.round((panel.longestBar * values[index]!) / Math.max(...values)));
    return [
      text(0, y + 12, name),
      `<rect x="${panel.barsAt}" y="${y}" width="${width}" height="${panel.barHeight}" fill="${colour}"/>`,
      text(panel.barsAt + width + 6, y + 12, amount(values[index]!, row.unit)),
    ];
  });
  const ratio = `${times(compare(row, samples).ratio)} ${row.unit === "/s" ? "as many" : "less"}`;
  const title = `${row.label} <tspan dx="6" fill="${sides[1]!.colour}">${ratio}</tspan>`;
  return [text(0, 14, title, ' font-weight="bold"'), ...bars];
}

/** The rows that have a target, in two columns. The white ground keeps it readable on a dark page. */
export function chart(results: Results): string {
  const panels = measured("comparison", results).flatMap(({ rows, samples }) =>
    rows.filter(({ target }) => target !== undefined).map(row => drawPanel(row, samples)),
  );
  const width = 2 * (panel.width + margin);
  const height = Math.ceil(panels.length / 2) * panel.height + margin;
  const placed = panels.map((parts, index) => {
    const at = `${margin + (index % 2) * panel.width} ${margin + Math.floor(index / 2) * panel.height}`;
    return `<g transform="translate(${at})">${parts.join("")}</g>`;
  });
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}" viewBox="0 0 ${width} ${height}" font-family="Helvetica, Arial, sans-serif" font-size="13" fill="#1f2328">`,
    "<title>Pepr, Keelson and a bare Node program doing the same work</title>",
    `<rect width="${width}" height="${height}" fill="#fff"/>`,
    ...placed,
    "</svg>\n",
  ].join("\n");
}
