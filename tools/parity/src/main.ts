import { installPepr } from "../../bench/src/contenders.js";
import { handOver } from "./hand-over/hand-over.js";
import { type ScenarioName, scenarios, sideBySide } from "./side-by-side.js";

/** The hand-over needs Linux, and the right to listen on port 443 of a loopback address. */
const parts = [...Object.keys(scenarios), "hand-over"];
const chosen = process.argv.length > 2 ? process.argv.slice(2) : parts;
const unknown = chosen.find(part => !parts.includes(part));
if (unknown !== undefined) {
  console.error(`Usage: npm run parity -- [part...], where a part is one of ${parts.join(", ")}; received ${unknown}`);
  process.exit(2);
}

installPepr();
const compared = Object.keys(scenarios).filter(name => chosen.includes(name)) as ScenarioName[];
const problems = compared.length > 0 ? await sideBySide(compared) : [];
for (const problem of problems) console.log(problem);
if (chosen.includes("hand-over")) await handOver();
console.log(`problems=${problems.length}`);
process.exitCode = problems.length > 0 ? 1 : 0;
