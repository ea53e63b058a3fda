import { execFile } from "node:child_process";
import { mkdir, mkdtemp, rm, symlink, writeFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { pages, root } from "./pages.js";

const manifest = { type: "module", keelson: { uuid: "docs", onError: "reject" } };

/** Each page is a folder. A block whose first line is a comment with a file name is that file; the rest stand alone. */
function filesOf({ path, text }) {
  const blocks = [...text.matchAll(/^```ts\n(.*?)^```$/gms)].map(([, code], index) => {
    const [, name = `block-${index + 1}.ts`] = /^\/\/ ([\w./-]+\.ts)\b/.exec(code) ?? [];
    return [join(path, name), code];
  });
  return [[join(path, "package.json"), JSON.stringify(manifest)], ...blocks];
}

test("the TypeScript in the docs compiles against the built packages", async ({ onTestFinished }) => {
  const directory = await mkdtemp(join(tmpdir(), "keelson-docs-"));
  onTestFinished(() => rm(directory, { recursive: true }));
  await symlink(join(root, "node_modules"), join(directory, "node_modules"));
  const config = { extends: join(root, "tsconfig.base.json"), compilerOptions: { noUncheckedIndexedAccess: false } };
  const files = pages.flatMap(filesOf);
  expect(files.map(([name]) => name)).toContain("README.md/block-1.ts");
  for (const [name, content] of [...files, ["tsconfig.json", JSON.stringify(config)]]) {
    await mkdir(dirname(join(directory, name)), { recursive: true });
    await writeFile(join(directory, name), content);
  }

  const tsc = createRequire(import.meta.url).resolve("typescript/bin/tsc");
  const result = await promisify(execFile)(process.execPath, [tsc], { cwd: directory }).catch(error => error);
  expect({ output: result.stdout, code: result.code ?? 0 }).toEqual({ output: "", code: 0 });
});
