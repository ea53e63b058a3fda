import { execFile } from "node:child_process";
import { createRequire } from "node:module";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { expect, test } from "vitest";

test("callbacks infer their object's type, and a wrong chain does not compile", async () => {
  const tsc = createRequire(import.meta.url).resolve("typescript/bin/tsc");
  const project = fileURLToPath(new URL("types", import.meta.url));
  const result = await promisify(execFile)(process.execPath, [tsc, "--project", project]).catch(error => error);
  expect({ output: result.stdout, code: result.code ?? 0 }).toEqual({ output: "", code: 0 });
});
