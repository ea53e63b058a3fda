import { execFile } from "node:child_process";
import { createRequire } from "node:module";
import { join } from "node:path";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { filesOf, folderWith } from "./folders.js";
import { pages, root } from "./pages.js";

test("the TypeScript in the docs compiles against the built packages", async () => {
  const config = { extends: join(root, "tsconfig.base.json"), compilerOptions: { noUncheckedIndexedAccess: false } };
  const files = pages.flatMap(filesOf);
  expect(files.map(([name]) => name)).toContain("README.md/block-1.ts");
  const directory = await folderWith([...files, ["tsconfig.json", JSON.stringify(config)]]);

  const tsc = createRequire(import.meta.url).resolve("typescript/bin/tsc");
  const result = await promisify(execFile)(process.execPath, [tsc], { cwd: directory }).catch(error => error);
  expect({ output: result.stdout, code: result.code ?? 0 }).toEqual({ output: "", code: 0 });
});
