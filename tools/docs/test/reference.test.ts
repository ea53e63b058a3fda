import { readFileSync } from "node:fs";
import { inertVariables } from "@keelson/compat";
import { ConfigurationError, readConfig } from "@keelson/module";
import { globSync } from "tinyglobby";
import { expect, test } from "vitest";
import { valuesSchema } from "../../../packages/cli/src/manifests/schema.js";
import { root } from "./pages.js";

const read = (path: string) => readFileSync(root + path, "utf8");
const sorted = (names: Iterable<string>) => [...names].sort();

/** The names in the first column of the tables under a heading, subsections included. */
function listedIn(page: string, heading: string): string[] {
  const section = read(page)
    .split(/^## /m)
    .find(text => text.startsWith(`${heading}\n`));
  if (!section) throw new Error(`${page} has no heading "${heading}"`);
  const cells = section.match(/^\|[^|]*/gm) ?? [];
  return cells.flatMap(cell => [...cell.matchAll(/`([^`]+)`/g)].map(([, name]) => name));
}

/** Beside an unknown key, `readConfig` names those that may stand there. It names none where `path` is no section. */
function keysAt(path: string[]): string[] {
  // The second is for `exceptions`, which is refused without its namespace.
  for (const probe of [{ "?": true }, { "?": true, namespace: "a" }]) {
    const block = path.reduceRight<object>((value, key) => ({ [key]: value }), probe);
    try {
      const { unknownKeys } = readConfig({ keelson: { uuid: "a", onError: "reject", ...block } });
      return unknownKeys.find(key => key.path === [...path, "?"].join("."))?.known ?? [];
    } catch (error) {
      if (!(error instanceof ConfigurationError)) throw error;
    }
  }
  return [];
}

function blockKeys(path: string[] = []): string[] {
  const keys = keysAt(path);
  return keys.length > 0 ? keys.flatMap(key => blockKeys([...path, key])) : [path.join(".")];
}

function valuesOf(schema: { properties?: object }): string[] {
  return Object.entries(schema.properties ?? {}).flatMap(([key, child]) =>
    child.properties ? valuesOf(child).map(name => `${key}.${name}`) : [key],
  );
}

const code = globSync("packages/*/src/**/*.ts", { cwd: root })
  .map(path => read(path).replace(/^\s*(\/\/|\/?\*).*$/gm, ""))
  .join("\n");
const prefixed = new Set(code.match(/\b(KEELSON|PEPR)_[A-Z_]+\b/g));
const inert = inertVariables(Object.fromEntries([...prefixed].map(name => [name, "1"])));

test("the configuration page lists exactly the keys of the block", () => {
  expect(sorted(listedIn("docs/configuration.md", "Keys"))).toEqual(sorted(blockKeys()));
});

test("the configuration page lists exactly the variables that users may set", () => {
  const listed = listedIn("docs/configuration.md", "Variables");
  // A name such as LOG_LEVEL cannot be told from other constants, so it is only checked to be in the code.
  const unprefixed = listed.filter(name => !/^(KEELSON|PEPR)_/.test(name) && code.includes(`"${name}"`));
  const names = [...prefixed, ...unprefixed];
  const twins = names.flatMap(name => (name.startsWith("KEELSON_") ? [] : `KEELSON_${name.replace(/^PEPR_/, "")}`));
  const internal = names.filter(name => name.startsWith("KEELSON_BUILT_WITHOUT_"));
  const unlisted = new Set([...twins, ...inert, ...internal]);
  expect(sorted(listed)).toEqual(sorted(names.filter(name => !unlisted.has(name))));
});

test("the page for Pepr's users names the variables that have no effect", () => {
  expect(inert).not.toEqual([]);
  for (const name of inert) expect(read("docs/from-pepr.md")).toContain(`\`${name}\``);
});

test("the chart's page lists exactly its values", () => {
  const under = (heading: string) => listedIn("docs/chart-values.md", heading);
  const listed = [
    ...under("For the module"),
    ...under("Under `admission` and `watcher`").flatMap(name => [`admission.${name}`, `watcher.${name}`]),
    ...under("Under `admission` only").map(name => `admission.${name}`),
  ];
  const addedByHelm = ["global", "bundle"];
  expect(sorted([...listed, ...addedByHelm])).toEqual(sorted(valuesOf(valuesSchema as object)));
});
