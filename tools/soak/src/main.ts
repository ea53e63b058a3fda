import { createWriteStream } from "node:fs";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { finished } from "node:stream/promises";
import { runCampaign } from "./campaign.js";
import type { Fact } from "./history.js";
import { readOptions, usage } from "./options.js";
import { report } from "./report.js";

let options: ReturnType<typeof readOptions>;
try {
  options = readOptions(process.argv.slice(2));
} catch (error) {
  console.error(`${(error as Error).message}\n${usage}`);
  process.exit(2);
}

const interrupted = new AbortController();
for (const name of ["SIGINT", "SIGTERM"]) process.on(name, () => interrupted.abort());

const directory = await mkdtemp(join(tmpdir(), `keelson-soak-${options.seed}-`));
const output = createWriteStream(join(directory, "replicas.log"));
const history: Fact[] = [];
console.log(`Injecting faults for ${options.minutes} min, with seed ${options.seed}`);
const failure = await runCampaign({
  ...options,
  history,
  log: line => void output.write(`${line}\n`),
  progress: console.log,
  signal: interrupted.signal,
}).then(
  () => undefined,
  (error: Error) => (interrupted.signal.aborted ? "it was interrupted" : error.message),
);
await finished(output.end());

const { lines, violations } = report(history, options.seed, failure);
if (violations === 0) await rm(directory, { recursive: true });
else {
  await writeFile(
    join(directory, "history.jsonl"),
    history.toSorted((a, b) => a.at - b.at).map(fact => `${JSON.stringify(fact)}\n`),
  );
  console.log(`The history and the replicas' output are in ${directory}`);
}
console.log(lines.join("\n"));
process.exitCode = violations === 0 ? 0 : 1;
