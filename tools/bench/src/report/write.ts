import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { format, resolveConfig } from "prettier";
import { chart } from "./chart.js";
import { measured, type Results } from "./results.js";
import { headline, sections } from "./tables.js";

const resultsFile = "tools/bench/results.json";

function replaceSection(page: string, name: string, text: string): string {
  const [opening, closing] = [`<!-- bench:${name} -->`, `<!-- /bench:${name} -->`];
  const [start, end] = [page.indexOf(opening), page.indexOf(closing)];
  if (start < 0 || end < start) throw new Error(`There are no markers ${opening} and ${closing} to write between`);
  return `${page.slice(0, start)}${opening}\n\n${text}\n\n${page.slice(end)}`;
}

/** Adds `latest` to the recorded results, and redraws the docs from those, so that what did not run keeps its figures. */
export async function writeResults(root: string, latest: Results): Promise<void> {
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
  for (const [name, text] of sections(results)) page = replaceSection(page, name, text);
  await writeFile(join(root, "docs/performance.md"), page);
  if (measured("comparison", results).length > 0) await writeFile(join(root, "docs/performance.svg"), chart(results));
  const text = headline(results);
  if (text) await writeFile(join(root, "README.md"), replaceSection(await read("README.md"), "headline", text));
}
