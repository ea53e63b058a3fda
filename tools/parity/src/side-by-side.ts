import { startControlPlane } from "@keelson/control-plane";
import { type Contender, prepareCluster } from "../../bench/src/contenders.js";
import { checkFailures, differences, problemsOf } from "./compare.js";
import { deliberate } from "./deliberate.js";
import { type Observations, steady } from "./observations.js";
import { admission } from "./scenarios/admission.js";
import { ignoring } from "./scenarios/ignoring.js";
import { client, fluentWatch, library, queues, state } from "./scenarios/standalone.js";
import { watcher } from "./scenarios/watcher.js";
import { type Scenario, Stage } from "./stage.js";

export const scenarios = {
  library,
  client,
  "fluent-watch": fluentWatch,
  admission,
  watcher,
  queues,
  ignoring,
  state,
} satisfies Record<string, Scenario>;
export type ScenarioName = keyof typeof scenarios;

/** Plays the scenarios on both frameworks, and gives what is wrong. */
export async function sideBySide(names: ScenarioName[]): Promise<string[]> {
  const [pepr, keelson] = await Promise.all([play("pepr", names), play("keelson", names)]);
  return names.flatMap(name => {
    const { compared, problems: failures } = checkFailures(pepr[name] ?? {}, keelson[name] ?? {});
    const found = differences(...compared);
    const problems = [...failures, ...problemsOf(found, deliberate[name])];
    const observations = new Set(compared.flatMap(Object.keys)).size;
    console.log(`${name}: ${observations} observations, ${found.length} differences, ${problems.length} problems`);
    return problems.map(problem => `${name}: ${problem}`);
  });
}

async function play(contender: Contender, names: ScenarioName[]): Promise<Record<string, Observations>> {
  const cluster = await startControlPlane();
  const stage = new Stage(contender, cluster);
  try {
    await Promise.all([prepareCluster(cluster), stage.defineKind("Widget"), stage.defineKind("Gizmo")]);
    const played: Record<string, Observations> = {};
    for (const name of names) {
      console.error(`Running ${name} on ${contender}`);
      played[name] = steady(await scenarios[name](stage));
      await stage.clear();
    }
    return played;
  } finally {
    await stage.clear().finally(() => cluster.stop());
  }
}
