// Installs the dependencies when the lockfile has changed. It runs on a bare clone, so it imports only Node.
import { execSync } from "node:child_process";
import { createHash } from "node:crypto";
import { existsSync, readFileSync, writeFileSync } from "node:fs";

const stamp = "node_modules/.lockfile-sha256";
const wanted = createHash("sha256").update(readFileSync("package-lock.json")).digest("hex");

if (!existsSync(stamp) || readFileSync(stamp, "utf8") !== wanted) {
  console.log("Installing dependencies");
  execSync("npm ci --ignore-scripts --include=dev", { stdio: "inherit" });
  writeFileSync(stamp, wanted);
}
