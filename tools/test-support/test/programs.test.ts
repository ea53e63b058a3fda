import { symlink } from "node:fs/promises";
import { join } from "node:path";
import { vi } from "vitest";
import { condaProgram, test } from "../src/index.js";

test("a program on PATH counts only in the version asked for", async ({ directory, expect, onTestFinished }) => {
  const node = join(directory, "node");
  await symlink(process.execPath, node);
  const env = { PATH: directory, KEELSON_CACHE_DIR: directory, MAMBA_EXE: "", CONDA_EXE: "" };
  for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
  onTestFinished(() => void vi.unstubAllEnvs());
  const major = parseInt(process.versions.node);

  expect(await condaProgram("node", "nodejs")).toBe(node);
  expect(await condaProgram("node", `nodejs=${major}`)).toBe(node);
  await expect(condaProgram("node", `nodejs=${major + 1}`)).rejects.toThrow("Could not find node");
});
