import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import nodeModule from "node:module";
import { dirname, join } from "node:path";
import { text } from "node:stream/consumers";
import { readJson } from "../files.js";
import { count, plain, UserError } from "../output.js";
import { findPackage, frameworkOf, installAdvice } from "./packages.js";
import type { Project } from "./project.js";

const checkOnly = [
  "--noEmit --emitDeclarationOnly false --composite false --incremental false --skipLibCheck --pretty false",
  // These are errors once the settings above are off.
  "--declarationMap false --declarationDir null --tsBuildInfoFile null",
].join(" ");
const withoutConfig =
  "--target es2022 --module esnext --moduleResolution bundler --resolveJsonModule --esModuleInterop --allowJs --strict false";

/** Runs the module's own TypeScript, or else Keelson's. On errors it prints them, and throws. */
export async function typeCheck(project: Project): Promise<void> {
  const { directory, entry } = project;
  frameworkOf(project);
  const compiler =
    findPackage("typescript", directory) ??
    dirname(nodeModule.createRequire(import.meta.url).resolve("typescript/package.json"));
  const { version } = readJson<{ version: string }>(join(compiler, "package.json"));
  const tsc = (args: string[]): Promise<Outcome> => run([join(compiler, "bin", "tsc"), ...args], directory);

  const target = existsSync(join(directory, "tsconfig.json"))
    ? ["--project", "."]
    : // From 6 on, it refuses a file's name when any folder above has a tsconfig.json.
      [...withoutConfig.split(" "), ...(parseInt(version) >= 6 ? ["--ignoreConfig"] : []), entry];
  const args = [...target, ...checkOnly.split(" ")];
  // A module written for TypeScript 5 may get 6 without asking for it, so it keeps the settings that it relied on.
  if (version.startsWith("6.")) {
    const { output } = await tsc([...target, "--showConfig"]);
    args.push("--ignoreDeprecations", "6.0", ...(/^\s*"types":/m.test(output) ? [] : ["--types", "*"]));
  }
  const { failed, output } = await tsc(args);
  if (!failed) return;

  process.stderr.write(plain(output));
  const missing = [...output.matchAll(/error TS2307: [^']*'([^']+)'/g)];
  const advice = new Set(missing.flatMap(([, specifier = ""]) => installAdvice(specifier, directory) ?? []));
  const errors = count(output.match(/\berror TS\d+:/g)?.length ?? 1, "error");
  throw new UserError(
    `TypeScript ${version} found ${errors}: ${[...advice].join("; ") || "mend what is listed above"}`,
  );
}

interface Outcome {
  failed: boolean;
  output: string;
}

async function run(args: string[], cwd: string): Promise<Outcome> {
  const child = spawn(process.execPath, args, { cwd, stdio: ["ignore", "pipe", "inherit"] });
  const [output, [code]] = await Promise.all([text(child.stdout), once(child, "close")]);
  return { failed: code !== 0, output };
}
