import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { api, ensureNamespace, send, until } from "../api.js";
import { apiPath, ready } from "../contenders.js";
import { podOf, reviewOf } from "../pod.js";
import type { Program } from "../program.js";
import type { Endurance, Figures } from "../scenario.js";
import type { Stage } from "../stage.js";

const namespace = "churn";
const configMaps = `/api/v1/namespaces/${namespace}/configmaps`;
const censuses = 30;
const livesAtOnce = 4;
/** At most twenty objects a second come and go. */
const lifeMs = 200;
const leastPerSecond = 8;

/** One object, under a name that is never used again: created, changed and deleted, with reviews on new connections. */
async function live({ cluster }: Stage, module: Program, name: string): Promise<void> {
  const child = `/api/v1/namespaces/${namespace}/secrets/${name}`;
  for (const version of ["1", "2"]) {
    const object = { apiVersion: "v1", kind: "ConfigMap", metadata: { name }, data: { version } };
    await api(cluster, "PATCH", `${configMaps}/${name}`, object);
    const copied = (secret?: { data: typeof object.data }): boolean => secret?.data.version === btoa(version);
    await until(
      `${child} to have version ${version}`,
      () => api<never>(cluster, "GET", child).then(copied, () => false),
      25,
    );
  }
  for (const phase of ["mutate", "validate"]) {
    const url = `https://127.0.0.1:${await module.port()}/${phase}/${apiPath}?timeout=30s`;
    const review = JSON.stringify(reviewOf(name, podOf(name, namespace, 6000)));
    const { text } = await send(url, { method: "POST", ca: cluster.tls.ca, agent: false }, review);
    assert.match(text, /"allowed":true/);
  }
  await api(cluster, "DELETE", `${configMaps}/${name}`);
}

export const churn: Endurance = {
  kind: "endurance",
  name: "churn",
  rows: [
    { label: "Heap after garbage collection", figure: "heapMb", unit: "MB", allowance: 1 },
    { label: "Sockets", figure: "sockets", unit: "", allowance: 4 },
    { label: "Listeners", figure: "listeners", unit: "", allowance: 100 },
  ],
  async measure(stage, minutes) {
    await ensureNamespace(stage.cluster, namespace);
    const env = { NAMESPACE: namespace, KEELSON_NAMESPACE: namespace };
    const module = await stage.start("keelson", "churn", { role: "dev", env, nodeArguments: ["--expose-gc"] });
    await ready("keelson", module);

    const startedAt = performance.now();
    const samples: Figures[] = [];
    let objects = 0;
    const settled = async (): Promise<boolean> => {
      const { deletions, keys } = await module.ask<Figures>("progress");
      return deletions === objects && keys === 0;
    };
    while (samples.length < censuses) {
      const endsAt = startedAt + ((samples.length + 1) * minutes * 60_000) / censuses;
      const keepLiving = async (): Promise<void> => {
        do await Promise.all([live(stage, module, `object-${++objects}`), sleep(lifeMs)]);
        while (performance.now() < endsAt);
      };
      await Promise.all(Array.from({ length: livesAtOnce }, keepLiving));
      await until("every deletion to be handled, and the store to empty", settled);
      await module.answers("/metrics");
      const census = await module.ask<Figures>("census");
      samples.push({ minute: (performance.now() - startedAt) / 60_000, objects, ...census });
    }
    const least = minutes * 60 * leastPerSecond;
    assert.ok(objects >= least, `only ${objects} objects came and went, and it takes ${least} to show a leak`);
    return samples;
  },
};
