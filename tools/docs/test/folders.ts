import { mkdir, mkdtemp, rm, symlink, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { onTestFinished } from "vitest";
import { root } from "./pages.js";

const manifest = { type: "module", keelson: { uuid: "docs", onError: "reject" } };

/** Each page is a folder. A block whose first line is a comment with a file name is that file; the rest stand alone. */
export function filesOf({ path, text }) {
  const blocks = [...text.matchAll(/^```ts\n(.*?)^```$/gms)].map(([, code], index) => {
    const [, name = `block-${index + 1}.ts`] = /^\/\/ ([\w./-]+\.ts)\b/.exec(code) ?? [];
    return [join(path, name), code];
  });
  return [[join(path, "package.json"), JSON.stringify(manifest)], ...blocks];
}

/** A folder with these files and the built packages, for as long as the test runs. */
export async function folderWith(files: string[][]) {
  const directory = await mkdtemp(join(tmpdir(), "keelson-docs-"));
  onTestFinished(() => rm(directory, { recursive: true }));
  await symlink(join(root, "node_modules"), join(directory, "node_modules"));
  for (const [name, content] of files) {
    await mkdir(dirname(join(directory, name)), { recursive: true });
    await writeFile(join(directory, name), content);
  }
  return directory;
}
