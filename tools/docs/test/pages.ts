import { globSync } from "tinyglobby";
import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";

export const root = fileURLToPath(new URL("../../../", import.meta.url));

export const pages = globSync("**/*.md", { cwd: root, ignore: ["**/node_modules", "**/dist", "**/fixtures"] }).map(
  path => ({ path, text: readFileSync(root + path, "utf8") }),
);
