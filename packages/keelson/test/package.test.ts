import { execFile } from "node:child_process";
import { mkdir, readFile, symlink, writeFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { glob } from "tinyglobby";
import { describe } from "vitest";
import { test } from "../../../tools/test-support/src/index.js";
import manifest from "../package.json" with { type: "json" };

const folder = fileURLToPath(new URL("..", import.meta.url));
const compilers = {
  5: createRequire(import.meta.url).resolve("typescript/bin/tsc"),
  6: `${folder}/../../node_modules/typescript/bin/tsc`,
};

const peprExports =
  "PeprModule Capability PeprMutateRequest PeprValidateRequest K8s RegisterKind fetch kind a fetchStatus Log R sdk PeprUtils metricsCollector";

/** A CommonJS project in which `pepr` is an alias of this package, and a way to run Node there. */
async function aliased(directory: string, files: Record<string, string>) {
  await mkdir(`${directory}/node_modules`);
  await symlink(folder, `${directory}/node_modules/pepr`);
  for (const name of ["@types", "kubernetes-fluent-client"]) {
    await symlink(`${folder}/../../node_modules/${name}`, `${directory}/node_modules/${name}`);
  }
  for (const [name, text] of Object.entries({ "package.json": "{}", ...files }))
    await writeFile(`${directory}/${name}`, text);
  return (...args: string[]) =>
    promisify(execFile)(process.execPath, args, { cwd: directory }).catch(
      error => error as { stdout: string; stderr: string },
    );
}

const typed = `
import { a, Capability, PeprValidateRequest, WatchEvent } from "pepr";
import { WatchEventArgs } from "pepr/dist/lib/processors/watch-processor";
import { AdmissionRequest } from "pepr/src/lib/common-types";
import { MutateResponse, ValidateResponse } from "pepr/src/lib/k8s";
import { offline } from "pepr/testing";

const rules = new Capability({ name: "rules", description: "" });
rules.When(a.Pod).IsCreated().Validate((pod: PeprValidateRequest<a.Pod>) => pod.Approve());
export const pods = (list: WatchEventArgs<WatchEvent.LIST, typeof a.Pod>): a.Pod[] => list.items;
export const allowed = (response: MutateResponse | ValidateResponse): boolean => response.allowed;

// Each of these would pass if its import had quietly become "any".
// @ts-expect-error
rules.When(a.Pod).IsCreated().Mutate(pod => pod.Raw.spec.nonsense);
// @ts-expect-error
export const request: AdmissionRequest = 1;
// @ts-expect-error
export const response: ValidateResponse = 1;
// @ts-expect-error
export const attempts: WatchEventArgs<WatchEvent.RECONNECT, typeof a.Pod> = "1";
// @ts-expect-error
offline(1);
`;

describe.concurrent("as an alias of pepr", () => {
  test.for([
    [5, "--module commonjs --moduleResolution node"],
    [5, "--module node16 --moduleResolution node16"],
    [6, "--module commonjs --moduleResolution node --ignoreDeprecations 6.0 --skipLibCheck"],
    [6, "--module node16 --moduleResolution node16 --skipLibCheck"],
  ] as const)(
    "its types resolve for CommonJS on TypeScript %s with %s",
    async ([major, flags], { directory, expect }) => {
      const node = await aliased(directory, { "pepr.ts": typed });
      expect((await node(compilers[major], "--version")).stdout).toContain(`Version ${major}.`);
      const common = "--noEmit --skipDefaultLibCheck --target es2022 --esModuleInterop --types node pepr.ts";
      expect(await node(compilers[major], ...`${flags} ${common}`.split(" "))).toMatchObject({
        stdout: "",
        stderr: "",
      });
    },
  );

  test("require() and import give the same plain exports, Pepr's among them", async ({ directory, expect }) => {
    const source = `
      const required = { ...require("pepr") };
      require("pepr/src/lib/k8s");
      import("pepr").then(imported => {
        const same = Object.keys(imported).filter(name => imported[name] !== undefined && imported[name] === required[name]);
        console.log(JSON.stringify([...same, typeof require("pepr/testing").offline]));
      });`;
    const node = await aliased(directory, { "main.js": source });
    expect(JSON.parse((await node("main.js")).stdout)).toEqual(
      expect.arrayContaining([...peprExports.split(" "), "function"]),
    );
  });

  test("a user's test can mock it and keep the rest", async ({ directory, expect }) => {
    const source = `
      import { K8s, kind } from "pepr";
      vi.mock("pepr", async original => ({ ...(await original()), K8s: () => "mocked" }));
      test("mock", () => expect([K8s(), kind.Pod.name]).toEqual(["mocked", "V1Pod"]));`;
    const node = await aliased(directory, { "mock.test.mjs": source });
    const { stdout } = await node(
      `${folder}/../../node_modules/vitest/vitest.mjs`,
      "run",
      "--globals",
      "--reporter=json",
    );
    expect(stdout).toContain('"numPassedTests":1,"numFailedTests":0');
  });

  test("importing it loads neither the CLI, the test helpers nor the control plane", async ({ directory, expect }) => {
    const node = await aliased(directory, {
      "hooks.mjs": `
        import { writeSync } from "node:fs";
        export const load = (url, context, next) => (writeSync(1, url + "\\n"), next(url, context));`,
      "main.mjs":
        'import { register } from "node:module"; register("./hooks.mjs", import.meta.url); await import("pepr");',
    });
    const loaded = new Set((await node("main.mjs")).stdout.match(/(?<=\/packages\/)[\w-]+(?=\/dist\/)/g));
    expect(loaded).toContain("module");
    expect(["cli", "testing", "control-plane"].filter(name => loaded.has(name))).toEqual([]);
  });

  test("no declaration holds the default event map of @types/node 20, which later ones refuse", async ({ expect }) => {
    const files = await glob("*/dist/*.d.ts", { cwd: `${folder}/..`, absolute: true });
    expect(files.length).toBeGreaterThan(0);
    for (const file of files) expect(await readFile(file, "utf8"), file).not.toContain("<[never]>");
  });

  test.for(["keelson", "pepr"] as const)("it has the executable %s", async (name, { expect }) => {
    const { stdout } = await promisify(execFile)(`${folder}/${manifest.bin[name]}`, ["--version"]);
    expect(stdout).toBe(`${manifest.version}\n`);
  });
});
