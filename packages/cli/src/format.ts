import { readdirSync } from "node:fs";
import { progress, UserError } from "./output.js";
import { findPackage } from "./project/packages.js";
import { readProject } from "./project/project.js";
import { executableOf, succeeds } from "./run.js";

/** Uses the module's own Prettier, and its own ESLint if it has a configuration for that. */
export async function format({ validateOnly }: { validateOnly?: boolean }): Promise<void> {
  const { directory } = readProject({ directory: process.cwd() });
  const lints = readdirSync(directory).some(name => /^(eslint\.config\.|\.eslintrc)/.test(name));
  const steps = [
    ...(lints
      ? [{ name: "eslint", args: [...(validateOnly ? [] : ["--fix"]), "--ignore-pattern", "dist/", "**/*.ts"] }]
      : []),
    { name: "prettier", args: [validateOnly ? "--check" : "--write", "**/*.{ts,mts,cts}", "!dist/**"] },
  ].map(step => {
    const folder = findPackage(step.name, directory);
    if (!folder) throw new UserError(`format needs ${step.name}; run npm install --save-dev ${step.name}`);
    return { ...step, script: executableOf(folder, step.name) };
  });

  const failed: string[] = [];
  for (const { name, script, args } of steps) {
    progress(`Running ${name}`);
    if (!(await succeeds(process.execPath, [script, ...args], directory))) failed.push(name);
  }
  const fix = validateOnly ? "run keelson format" : "mend what is listed above";
  if (failed.length > 0) throw new UserError(`${failed.join(" and ")} found problems; ${fix}`);
}
