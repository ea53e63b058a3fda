import { execFile } from "node:child_process";
import { existsSync } from "node:fs";
import { chmod, cp, readdir, readFile, symlink } from "node:fs/promises";
import { delimiter, join } from "node:path";
import { promisify } from "node:util";
import { describe } from "vitest";
import { test } from "../../../tools/test-support/src/index.js";
import { readProject, typeCheck } from "../src/project/index.js";
import { root, runCli, slow, writeFiles, writeModule } from "./support.js";

const run = promisify(execFile);
const read = (...path: string[]) => readFile(join(...path), "utf8");
const checkout = `file:${join(root, "packages/keelson")}`;

/** Tests reach no registry, so this stands in for npm, and notes where and how it was called. */
async function recordNpm(directory: string) {
  await writeFiles(directory, { "bin/npm": `#!/bin/sh\necho "$(basename "$PWD") $*" >> '${directory}/npm.log'\n` });
  await chmod(`${directory}/bin/npm`, 0o755);
  return { ...process.env, PATH: `${directory}/bin${delimiter}${process.env.PATH}` };
}

/** Lays Keelson out as npm does after installing it from these sources, and gives its executable. */
async function installed(directory: string, sources: Record<string, string | undefined>) {
  const entries = Object.entries(sources).map(([name, resolved]) => [
    `node_modules/${name}`,
    { version: "0.1.0", resolved },
  ]);
  await writeFiles(directory, { "node_modules/.package-lock.json": { packages: Object.fromEntries(entries) } });
  for (const part of ["bin", "package.json"]) {
    await cp(`${root}/packages/keelson/${part}`, `${directory}/node_modules/keelson/${part}`, { recursive: true });
  }
  await symlink(`${root}/node_modules/@keelson`, `${directory}/node_modules/@keelson`);
  return `${directory}/node_modules/keelson/bin/keelson.js`;
}

describe.concurrent("init", slow, () => {
  test("makes a module that type-checks, is formatted, passes its tests and judges its samples", async ({
    directory,
    expect,
  }) => {
    const description = 'It says "hi"\n${and} `more`';
    const env = await recordNpm(directory);
    const { code } = await runCli(["init", "--name", "My Démo", "-d", description, "--yes"], { cwd: directory, env });
    expect(code).toBe(0);
    const cwd = `${directory}/my-demo`;
    expect(await read(directory, "npm.log")).toBe("my-demo install --no-audit --no-fund\n");
    expect(existsSync(`${cwd}/.git`)).toBe(true);
    expect(JSON.parse(await read(cwd, "package.json"))).toMatchObject({
      description,
      keelson: { uuid: "my-demo", onError: "reject" },
      dependencies: { keelson: checkout },
    });

    await symlink(`${root}/node_modules`, `${cwd}/node_modules`);
    const flags = ["--reporter=json", "--no-cache", `--testTimeout=${slow.timeout}`];
    const [tests, check, format] = await Promise.all([
      run(process.execPath, [`${root}/node_modules/vitest/vitest.mjs`, "run", ...flags], { cwd }),
      runCli(["check", "samples"], { cwd }),
      runCli(["format", "--validate-only"], { cwd }),
      typeCheck(readProject({ directory: cwd })),
    ]);
    expect(tests.stdout).toContain('"numPassedTests":3,"numFailedTests":0');
    expect(check.stdout).toContain("3 objects: 1 denied, 1 mutated");
    expect(format).toMatchObject({ code: 0 });
  });

  test.for([
    [
      "git",
      { keelson: "git+https://example.com/keelson.git#abc" },
      { keelson: "git+https://example.com/keelson.git#abc" },
    ],
    [
      "a registry",
      { keelson: "https://example.com/keelson/-/keelson-0.1.0.tgz", "@keelson/cli": undefined },
      { keelson: "^0.1.0" },
    ],
    [
      "tarballs",
      { keelson: "file:k.tgz", "@keelson/cli": "file:c.tgz" },
      { keelson: "file:HERE/k.tgz", "@keelson/cli": "file:HERE/c.tgz" },
    ],
  ] as const)("depends on the source of a copy from %s", async ([, sources, expected], { directory, expect }) => {
    await run(process.execPath, [await installed(directory, sources), "init", "-n", "demo", "-s"], { cwd: directory });
    const { dependencies } = JSON.parse((await read(directory, "demo/package.json")).replaceAll(directory, "HERE"));
    expect(dependencies).toEqual(expected);
  });

  test("refuses bad answers and a folder in use, and writes nothing", async ({ directory, expect }) => {
    await writeFiles(directory, { "used/mine.txt": "mine" });
    const attempts = [[], ["-n", "used"], ["-n", "a", "-u", "u".repeat(37)], ["-n", "a", "-e", "deny"]];
    const results = await Promise.all(attempts.map(args => runCli(["init", "-s", ...args], { cwd: directory })));
    expect(results.map(({ code, stderr }) => `${code} ${stderr}`)).toEqual([
      "1 error: The module needs a name; pass --name\n",
      "1 error: used exists and is not an empty folder; choose another --name, or remove it\n",
      "1 error: --uuid may have 36 characters; received 37\n",
      '1 error: --error-behavior must be one of "reject", "audit", "ignore"; received "deny"\n',
    ]);
    expect(await readdir(directory, { recursive: true })).toEqual(["used", "used/mine.txt"]);
  });
});

describe.concurrent("update", slow, () => {
  test("points a Pepr module at this copy, and keeps the user's own settings", async ({ directory, expect }) => {
    const env = await recordNpm(directory);
    const manifest = { pepr: { uuid: "old", onError: "audit" }, dependencies: { pepr: "1.1.4" } };
    const cwd = `${directory}/old`;
    await writeFiles(cwd, {
      ...{ "package.json": manifest, "pepr.ts": "", ".gitignore": "/dist\r\nsecrets" },
      ...{ ".vscode/settings.json": "{ /* mine */ }", ".vscode/keelson.code-snippets": "stale" },
    });
    await installed(cwd, {});
    await symlink("keelson", `${cwd}/node_modules/pepr`);

    expect((await runCli(["update"], { cwd, env })).stderr).toMatch(/^error: Install pepr@.*pass --yes/);
    expect(await runCli(["update", "--yes"], { cwd, env })).toMatchObject({ code: 0 });
    expect(await read(directory, "npm.log")).toBe(`old install --no-audit --no-fund -- pepr@${checkout}\n`);
    expect(await read(cwd, ".gitignore")).toBe("/dist\r\nsecrets\nnode_modules/\n");
    expect(await read(cwd, ".vscode/settings.json")).toBe("{ /* mine */ }");
    expect(await read(cwd, ".vscode/keelson.code-snippets")).toContain("Validate");
  });

  test("by the module's own copy fetches its declared source anew", async ({ directory, expect }) => {
    const env = await recordNpm(directory);
    const source = "git+https://example.com/keelson.git";
    const manifest = { keelson: { uuid: "demo", onError: "reject" }, dependencies: { keelson: source } };
    await writeFiles(directory, { "package.json": manifest, "keelson.ts": "" });
    const executable = await installed(directory, { keelson: `${source}#abc` });
    await run(process.execPath, [executable, "update", "-y", "-s"], { cwd: directory, env });
    expect(await read(directory, "npm.log")).toMatch(/ -- keelson@git\+https:\/\/example.com\/keelson.git\n$/);
    expect(existsSync(`${directory}/.vscode`)).toBe(false);
  });
});

describe.concurrent("format", slow, () => {
  test("validates without writing, then lints and formats", async ({ directory, expect }) => {
    const source = "let   a = 1\nexport {a}\n";
    const config = 'export default [{ files: ["**/*.ts"], rules: { "prefer-const": "error" } }];';
    await writeModule(directory, { "keelson.ts": source, "eslint.config.js": config }, ["prettier", "eslint"]);
    const validated = await runCli(["format", "-v"], { cwd: directory });
    expect(validated).toMatchObject({
      code: 1,
      stderr: expect.stringContaining("error: eslint and prettier found problems"),
    });
    expect(await read(directory, "keelson.ts")).toBe(source);
    expect(await runCli(["format"], { cwd: directory })).toMatchObject({ code: 0 });
    expect(await read(directory, "keelson.ts")).toBe("const a = 1;\nexport { a };\n");
  });

  test("names the tool to install", async ({ directory, expect }) => {
    await writeModule(directory, { "keelson.ts": "" });
    const { stderr } = await runCli(["format"], { cwd: directory });
    expect(stderr).toBe("error: format needs prettier; run npm install --save-dev prettier\n");
  });
});
