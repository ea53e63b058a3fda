import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { format, resolveConfig } from "prettier";
import { chart } from "./chart.js";
import { measured, type Results } from "./results.js";
import { headline, sections } from "./tables.js";

/** The page's figures are from the oldest Node that is supported. Those from the one that pods run have a section. */
const resultsFiles: Record<string, string> = { 20: "tools/bench/results.json", 24: "tools/bench/results-24.json" };

function replaceSection(page: string, name: string, text: string): string {
  const [opening, closing] = [`<!-- bench:${name} -->`, `<!-- /bench:${name} -->`];
  const [start, end] = [page.indexOf(opening), page.indexOf(closing)];
  if (start < 0 || end < start) throw new Error(`There are no markers ${opening} and ${closing} to write between`);
  return `${page.slice(0, start)}${opening}\n\n${text}\n\n${page.slice(end)}`;
}

/** Adds `latest` to the recorded results, and redraws the docs from those, so that what did not run keeps its figures. */
export async function writeResults(root: string, latest: Results, nodeVersion: string): Promise<void> {
  const resultsFile = resultsFiles[parseInt(nodeVersion)];
  if (!resultsFile) throw new Error(`--write records runs on Node 20 and 24; this is Node ${nodeVersion}`);
  const read = (path: string): Promise<string> => readFile(join(root, path), "utf8");
  const results = { ...(JSON.parse(await read(resultsFile)) as Results), ...latest };
  const filepath = join(root, resultsFile);
  const brief = (_key: string, value: unknown): unknown =>
    typeof value === "number" ? Number(value.toPrecision(6)) : value;
  await writeFile(
    filepath,
    await format(JSON.stringify(results, brief), { ...(await resolveConfig(filepath)), filepath }),
  );

  let page = await read("docs/performance.md");
  if (resultsFile === resultsFiles[24]) {
    const text = sections(results)
      .map(([, section]) => section)
      .join("\n\n");
    return writeFile(join(root, "docs/performance.md"), replaceSection(page, "node24", text));
  }
  for (const [name, text] of sections(results)) page = replaceSection(page, name, text);
  await writeFile(join(root, "docs/performance.md"), page);
  if (measured("comparison", results).length > 0) await writeFile(join(root, "docs/performance.svg"), chart(results));
  const text = headline(results);
  if (text) await writeFile(join(root, "README.md"), replaceSection(await read("README.md"), "headline", text));
}
