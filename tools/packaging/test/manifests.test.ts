import { readFileSync } from "node:fs";
import { isBuiltin } from "node:module";
import { join } from "node:path";
import { globSync } from "tinyglobby";
import ts from "typescript";
import { expect, test } from "vitest";
import { packages, readJson, root, sourceFiles } from "./support.js";

const rootManifest = readJson(root, "package.json");
const keelson = packages.find(({ id }) => id === "keelson").manifest;

/** The packages that a package's built code and declarations name. */
function importsOf({ folder, manifest }) {
  const files = globSync(
    manifest.files.map(name => `${name}/**/*.{js,ts,cts}`),
    { cwd: folder, absolute: true },
  );
  expect(files).toContain(join(folder, "dist/index.d.ts"));
  const specifiers = files.flatMap(file => {
    // The scanner overlooks `export * as name from`.
    const text = readFileSync(file, "utf8").replace(/^export \* as /gm, "import * as ");
    const required = text.matchAll(/createRequire\d*\([\w.]+\)(?:\.resolve)?\("([^"]+)"\)/g);
    return [
      ...ts.preProcessFile(text).importedFiles.map(({ fileName }) => fileName),
      ...[...required].map(([, name]) => name),
    ];
  });
  const outside = specifiers.filter(specifier => !specifier.startsWith(".") && !isBuiltin(specifier));
  return new Set(outside.map(specifier => /^(@[^/]+\/)?[^/]+/.exec(specifier)[0]));
}

test.for(packages)("$id depends on exactly what its built code and declarations import", each => {
  const declared = Object.keys(each.manifest.dependencies ?? {}).map(name => name.replace(/^@types\//, ""));
  expect(importsOf(each)).toEqual(new Set(declared));
});

test("the root depends on what the packages do, in the same versions", () => {
  const ranges = manifest => Object.entries(manifest.dependencies ?? {}).map(([name, range]) => `${name} ${range}`);
  const wanted = packages.flatMap(({ manifest }) => ranges(manifest)).filter(range => !range.startsWith("@keelson/"));
  expect(new Set(ranges(rootManifest))).toEqual(new Set(wanted));
});

test("the root offers what the keelson package does", () => {
  const offer = ({ name, version, engines, main, types, exports, typesVersions, bin }) =>
    JSON.stringify({ name, version, engines, main, types, exports, typesVersions, bin: Object.keys(bin) }, null, 1);
  expect(offer(rootManifest)).toBe(offer(keelson).replaceAll("./types/", "./dist/"));
});

test("no lockfile names a registry", async () => {
  const lockfiles = (await sourceFiles()).filter(file => file.endsWith("package-lock.json"));
  expect(lockfiles).toContain("package-lock.json");
  const sources = lockfiles.flatMap(file =>
    Object.entries(readJson(root, file).packages).map(([path, { resolved }]) => `${file} ${path} ${resolved}`),
  );
  expect(sources.filter(source => source.includes("://"))).toEqual([]);
});
