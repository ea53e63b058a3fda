import { execFile } from "node:child_process";
import { existsSync } from "node:fs";
import { readdir, readFile } from "node:fs/promises";
import { promisify } from "node:util";
import { describe } from "vitest";
import { test } from "../../../tools/test-support/src/index.js";
import manifest from "../../keelson/package.json" with { type: "json" };
import { executable, root, runCli, slow, startCli, writeFiles } from "./support.js";

describe.concurrent("every command", slow, () => {
  test("has help with an example, and the manual has it and its flags", async ({ expect }) => {
    const manual = await readFile(`${root}/docs/cli.md`, "utf8");
    const visit = async (path: string[]): Promise<string[]> => {
      const { code, stdout } = await runCli([...path, "--help"]);
      expect([path, code, stdout]).toEqual([path, 0, expect.stringMatching(/\nExamples?:\n {2}\$ .*keelson /)]);
      const section = path.length > 0 ? manual.split(/^## /m).find(text => text.startsWith(`${path[0]}\n`)) : manual;
      const flags = [...stdout.matchAll(/^ {2}(?:-\w, )?(--[\w-]+)/gm)].map(([, flag]) => flag);
      expect(flags).toContain("--help");
      for (const flag of flags.filter(each => each !== "--help")) expect(section, path.join(" ")).toContain(flag);
      const names = stdout.split("\nCommands:\n")[1]?.match(/(?<=^ {2})(?!help )[a-z-]+/gm) ?? [];
      return [path.join(" "), ...(await Promise.all(names.map(name => visit([...path, name])))).flat()];
    };
    expect(await visit([])).toEqual(expect.arrayContaining(["init", "build", "store import", "crd create"]));
  });

  test("--version is the package's", async ({ expect }) => {
    expect(await runCli(["--version"])).toEqual({ code: 0, stdout: `${manifest.version}\n`, stderr: "" });
  });

  test("says that --features cannot apply, before or after the command, and goes on", async ({ directory, expect }) => {
    const args = ["--features", "a=1", "init", "-n", "demo", "-s", "--features", "b=2"];
    const { code, stderr } = await runCli(args, { cwd: directory });
    expect(stderr).toMatch(/^warning: --features a=1 has no effect.* instead\nwarning: --features b=2 .*\n$/);
    expect(code).toBe(0);
  });

  test("reports a mistake in one line, coloured only when that is wanted", async ({ directory, expect }) => {
    await writeFiles(directory, { "package.json": { keelson: { uuid: "demo", onError: "deny" } } });
    const [plain, forced, refused, misspelt] = await Promise.all([
      runCli(["format"], { cwd: directory }),
      runCli(["nonsense"], { env: { FORCE_COLOR: "1" } }),
      runCli(["nonsense"], { env: { FORCE_COLOR: "1", NO_COLOR: "1" } }),
      runCli(["chek"]),
    ]);
    expect(plain).toMatchObject({ code: 1, stdout: "" });
    expect(plain.stderr).toMatch(/^error: keelson.onError must be one of .*; received "deny" \(in .*package.json\)\n$/);
    expect(forced.stderr).toContain("\u001b[31m");
    expect(refused.stderr).not.toContain("\u001b");
    expect(misspelt.stderr).toBe("error: unknown command 'chek' (Did you mean check?) (see keelson --help)\n");
  });

  test("finishes its work when the reader of both streams has left", async ({ directory, expect }) => {
    const { child, finished } = startCli(["--features", "a=1", "init", "-n", "demo", "-s"], { cwd: directory });
    for (const stream of [child.stdout, child.stderr]) stream.destroy();
    expect(await finished).toMatchObject({ code: 0 });
    expect(await readdir(`${directory}/demo`)).toContain("package.json");
  });

  test.runIf(existsSync("/dev/full"))("says so when its results cannot be written", async ({ expect }) => {
    const run = promisify(execFile)("sh", ["-c", '"$0" "$1" --help > /dev/full', process.execPath, executable]);
    await expect(run).rejects.toMatchObject({
      code: 2,
      stderr: "error: Could not write to standard output: ENOSPC: no space left on device, write\n",
    });
  });
});
