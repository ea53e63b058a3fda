import { join } from "node:path";
import { startControlPlane } from "@keelson/control-plane";
import { installPepr, prepareCluster } from "./contenders.js";
import { readOptions, usage, type Options } from "./options.js";
import { benchDirectory } from "./program.js";
import { describeMachine, type Results } from "./report/results.js";
import { missedTargets, sections } from "./report/tables.js";
import { writeResults } from "./report/write.js";
import { rivals, type Samples, type Scenario } from "./scenario.js";
import { Stage } from "./stage.js";

async function run(scenario: Scenario, stage: Stage, options: Options): Promise<Samples> {
  if (scenario.kind === "endurance") return { keelson: await scenario.measure(stage, options.minutes) };
  const usual = { growth: ["small", "large"], budget: ["keelson"], rivalry: rivals };
  const sides = scenario.kind === "comparison" ? scenario.sides : usual[scenario.kind];
  const rounds = options.rounds ?? (scenario.kind === "comparison" ? 5 : 2);
  const samples: Samples = {};
  for (let round = 0; round < rounds; round++) {
    // Reversing every other round spreads the machine's drift over all sides.
    for (const side of round % 2 === 0 ? sides : sides.toReversed()) {
      (samples[side] ??= []).push(await scenario.measure(stage, side as never));
      await stage.clear();
    }
  }
  return samples;
}

async function runApart(scenario: Scenario, options: Options): Promise<Samples> {
  const cluster = await startControlPlane();
  const stage = new Stage(cluster, options.profiles);
  try {
    return await run(scenario, stage, options);
  } finally {
    await stage.clear();
    await cluster.stop();
  }
}

/** Gives the exit code: 1 if a scenario failed or a target was missed. */
async function main(options: Options): Promise<number> {
  if (options.selected.some(({ kind }) => kind === "comparison")) installPepr();
  const cluster = await startControlPlane();
  const stage = new Stage(cluster, options.profiles);
  const results: Results = {};
  const failed: string[] = [];
  try {
    await prepareCluster(cluster);
    const machine = await describeMachine(cluster);
    for (const scenario of options.selected) {
      const startedAt = performance.now();
      process.stderr.write(`Measuring ${scenario.name}: `);
      try {
        const measuring = scenario.kind === "rivalry" ? runApart(scenario, options) : run(scenario, stage, options);
        results[scenario.name] = { machine, samples: await measuring };
        console.error(`${Math.round((performance.now() - startedAt) / 1000)} s`);
      } catch (error) {
        failed.push(scenario.name);
        console.error("failed, so none of its figures count.", error);
      }
      await stage.clear();
    }
  } finally {
    await cluster.stop();
  }

  for (const [, text] of sections(results)) console.log(`\n${text}`);
  const missed = missedTargets(results);
  if (missed.length > 0) console.log(`\nMissed: ${missed.join("; ")}`);
  if (failed.length > 0) console.log(`\nFailed: ${failed.join(", ")}`);
  if (options.write) await writeResults(join(benchDirectory, "../.."), results, process.versions.node);
  return missed.length + failed.length > 0 ? 1 : 0;
}

try {
  const options = readOptions(process.argv.slice(2));
  if (options.help) console.log(usage);
  else process.exitCode = await main(options);
} catch (error) {
  console.error((error as Error).message);
  process.exitCode = 2;
}
