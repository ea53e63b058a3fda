// Changesets versions only workspaces. The root, which a git URL installs as keelson, has to follow.
import { execSync } from "node:child_process";
import { readFileSync } from "node:fs";

const { version } = JSON.parse(readFileSync("packages/keelson/package.json", "utf8"));
execSync(`npm pkg set version=${version}`, { stdio: "inherit" });
