import { execFile } from "node:child_process";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { filesOf, folderWith } from "./folders.js";
import { pages, root } from "./pages.js";

test("the manual's tests pass, and so do its examples that assert something", async () => {
  const files = pages.filter(({ path }) => path.startsWith("docs/")).flatMap(filesOf);
  const asserting = files.filter(([, code]) => code.includes('"node:assert/strict"')).map(([name]) => name);
  const runner = `
    import { test } from "vitest";
    ${asserting.map(name => `test("${name}", () => import("./${name}"));`).join("\n")}`;
  const cwd = await folderWith([...files, ["examples.test.ts", runner]]);

  const flags = ["--testTimeout=200000", "--maxWorkers=1", "--no-cache", "--reporter=json", "--outputFile=result.json"];
  const vitest = join(root, "node_modules/vitest/vitest.mjs");
  await promisify(execFile)(process.execPath, [vitest, "run", ...flags], { cwd }).catch(() => {});
  const { testResults, numPassedTests } = JSON.parse(await readFile(join(cwd, "result.json"), "utf8"));
  expect(testResults.filter(({ status }) => status !== "passed")).toEqual([]);
  expect(testResults.map(({ name }) => name).join()).toMatch(/(?=.*first-policy)(?=.*first-operator)/);
  expect(numPassedTests).toBeGreaterThan(asserting.length);
});
