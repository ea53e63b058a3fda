import { existsSync } from "node:fs";
import { appendFile, mkdir, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";

export function json(value: unknown): string {
  return `${JSON.stringify(value, null, 2)}\n`;
}

const ignored = ["node_modules", "dist"];

const settings = {
  "editor.defaultFormatter": "esbenp.prettier-vscode",
  "editor.formatOnSave": true,
  "typescript.tsdk": "node_modules/typescript/lib",
};

const snippet = (prefix: string, ...body: string[]): object => ({ scope: "typescript", prefix, body });
const snippets = {
  Validate: snippet(
    "validate",
    "When(a.${1:Pod})",
    "  .IsCreatedOrUpdated()",
    "  .Validate(request => {",
    "    $0",
    "    return request.Approve();",
    "  });",
  ),
  Mutate: snippet("mutate", "When(a.${1:Pod})", "  .IsCreated()", "  .Mutate(request => {", "    $0", "  });"),
  Reconcile: snippet(
    "reconcile",
    "When(a.${1:ConfigMap})",
    "  .IsCreatedOrUpdated()",
    "  .Reconcile(async (object, phase, log, context) => {",
    "    $0",
    "  });",
  ),
};

/**
 * Writes the files that are the same in every module, and names those that changed. Only the snippets are Keelson's to
 * rewrite: editor settings are added where there are none, and `.gitignore` gains the lines that it lacks.
 */
export async function writeTooling(directory: string): Promise<string[]> {
  const changed: string[] = [];
  const read = (name: string): Promise<string> | string =>
    existsSync(join(directory, name)) ? readFile(join(directory, name), "utf8") : "";
  const write = async (name: string, text: string): Promise<void> => {
    await writeFile(join(directory, name), text);
    changed.push(name);
  };

  await mkdir(join(directory, ".vscode"), { recursive: true });
  if (!(await read(".vscode/settings.json"))) await write(".vscode/settings.json", json(settings));
  if ((await read(".vscode/keelson.code-snippets")) !== json(snippets))
    await write(".vscode/keelson.code-snippets", json(snippets));

  const gitignore = await read(".gitignore");
  const lines = gitignore.split("\n").map(line => line.trim().replace(/^\/|\/$/g, ""));
  const missing = ignored.filter(name => !lines.includes(name)).map(name => `${name}/\n`);
  if (missing.length > 0) {
    await appendFile(join(directory, ".gitignore"), (/[^\n]$/.test(gitignore) ? "\n" : "") + missing.join(""));
    changed.push(".gitignore");
  }
  return changed;
}
