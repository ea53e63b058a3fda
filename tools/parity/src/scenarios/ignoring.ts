import assert from "node:assert/strict";
import { until } from "../../../bench/src/api.js";
import { ready } from "../../../bench/src/contenders.js";
import { type Observations, reported } from "../observations.js";
import type { Stage } from "../stage.js";
import { registerWebhooks } from "../webhooks.js";

const list = (name: string): object => ({ alwaysIgnore: { namespaces: [name] } });
const sides = { admission: list("by-admission"), watch: list("by-watch") };
const variable = " by-variable,, by-variable-too ";
const runs = {
  "top-level": { settings: { ...sides, ...list("by-top") }, variable: undefined },
  "top-level-and-variable": { settings: { ...sides, ...list("by-top") }, variable },
  "sides-and-variable": { settings: sides, variable },
};
const listed = ["by-top", "by-admission", "by-watch", "by-variable", "by-variable-too"];
const actions = ["Mutate", "Validate", "Watch", "Reconcile"];
const calls = ["ServiceAccount", "Namespace"].flatMap(kind => actions.map(action => `${action} ${kind}`));

/** Changes each namespace and an object inside it, under each way to ignore some. */
export async function ignoring(stage: Stage): Promise<Observations> {
  const observations: Observations = {};
  await stage.namespaces("first", ...listed, "last");
  for (const [run, { settings, variable }] of Object.entries(runs)) {
    const env = { RUN: run, SETTINGS: JSON.stringify(settings), PEPR_ADDITIONAL_IGNORED_NAMESPACES: variable };
    const module = await stage.start("ignoring", { role: "dev", env });
    await ready(stage.contender, module);
    await registerWebhooks(stage, module, ["serviceaccounts", "namespaces"]);

    const seenBy = (call: string): string[] => (reported(module.output())[call] ?? []) as string[];
    const change = async (namespace: string): Promise<void> => {
      const [path, labels] = [`/api/v1/namespaces/${namespace}`, { [run]: "" }];
      await stage.api("PATCH", path, { metadata: { labels } });
      await stage.api("POST", `${path}/serviceaccounts`, { metadata: { name: run, labels } });
    };
    const mark = async (namespace: string): Promise<void> => {
      await change(namespace);
      const isSeen = async (): Promise<boolean> => calls.every(call => seenBy(call).includes(namespace));
      await until(`every action to see ${namespace}`, isSeen, 100);
    };
    await mark("first");
    for (const namespace of listed) await change(namespace);
    await mark("last");

    for (const call of calls) {
      const ignored = listed.filter(namespace => !seenBy(call).includes(namespace));
      assert.notDeepEqual(ignored, [], `${call} ignores nothing on ${stage.contender} in ${run}`);
      observations[`${run}: ignored by ${call}`] = ignored;
    }
    await stage.clear();
  }
  return observations;
}
