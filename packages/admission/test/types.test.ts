import { fileURLToPath } from "node:url";
import ts from "typescript";
import { expect, test } from "vitest";

const path = (relative: string) => fileURLToPath(new URL(relative, import.meta.url));

test("handlers written for Pepr compile against the request classes", () => {
  const fixture = path("fixtures/pepr-style.ts");
  const program = ts.createProgram([fixture], {
    strict: true,
    module: ts.ModuleKind.NodeNext,
    lib: ["lib.es2023.d.ts"],
    types: [],
    paths: { "@keelson/admission": [path("../src/index.ts")] },
  });
  const problems = program.getSemanticDiagnostics(program.getSourceFile(fixture));
  expect(problems.map(({ messageText }) => ts.flattenDiagnosticMessageText(messageText, "\n"))).toEqual([]);
});
