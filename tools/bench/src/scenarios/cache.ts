import assert from "node:assert/strict";
import { api } from "../api.js";
import { podOf } from "../pod.js";
import type { Program } from "../program.js";
import { median, type Budget } from "../scenario.js";
import type { Stage } from "../stage.js";

export const podCount = 20_000;
export const podNamespace = `pods-${podCount}`;

/** Fills a namespace of their own with objects, and a parent. */
async function fill(stage: Stage, resource: string, count: number, make: (index: number) => object): Promise<void> {
  const namespace = `${resource}-${count}`;
  if (await stage.fillWith(namespace, resource, count, make)) {
    await api(stage.cluster, "POST", `/api/v1/namespaces/${namespace}/serviceaccounts`, {
      metadata: { name: "parent" },
    });
  }
}

export async function fillPods(stage: Stage): Promise<void> {
  const spec = await specOf(stage, 5800);
  const labels = { app: "shop", bench: "pods" };
  await fill(stage, "pods", podCount, index => ({ metadata: { name: `pod-${index}`, labels }, spec }));
}

/** Runs until the module has read what `fill` has made. */
async function cached(stage: Stage, resource: string, count: number): Promise<Program> {
  const env = { NAMESPACE: `${resource}-${count}`, COUNT: String(count), READS: resource };
  const program = await stage.start("keelson", "cached", { role: "watcher", env });
  assert.equal(await program.ask("finished"), count);
  return program;
}

/** The spec of a pod that has at least `bytes` once the server has added its defaults and managed fields. */
export async function specOf({ cluster }: Stage, bytes: number): Promise<object> {
  const { spec } = podOf("", "", 2000);
  const { env } = spec.containers[0] as unknown as { env: object[] };
  const pod = { metadata: { name: "pod" }, spec };
  while (JSON.stringify(await api(cluster, "POST", "/api/v1/namespaces/default/pods?dryRun=All", pod)).length < bytes) {
    env.push({ name: `EXTRA_${env.length}`, value: `value ${env.length}` });
  }
  return spec;
}

export const pods: Budget = {
  kind: "budget",
  name: "pods",
  title: "20,000 pods of 5.8 kB, for five readers",
  rows: [
    { label: "Peak memory", figure: "peak", unit: "MB", most: 270 },
    { label: "CPU, start included", figure: "cpu", unit: "s" },
    { label: "`fresh({ name })`", figure: "fresh", unit: "ms" },
  ],
  async measure(stage) {
    await fillPods(stage);
    const program = await cached(stage, "pods", podCount);
    const { peakMb, cpuMs } = await program.usage();
    const times: number[] = [];
    while (times.length < 15) times.push(await program.ask("fresh"));
    return { peak: peakMb, cpu: cpuMs / 1000, fresh: median(times) };
  },
};

function strangers(name: string, count: number, bytes: number): Budget {
  return {
    kind: "budget",
    name,
    title: `\`Owns(a.Secret)\` beside ${count.toLocaleString("en")} other Secrets of ${bytes / 1000} kB`,
    rows: [{ label: "Peak memory", figure: "peak", unit: "MB", most: 150 }],
    async measure(stage) {
      const data = { value: Buffer.alloc(bytes, "secret").toString("base64") };
      await fill(stage, "secrets", count, index => ({ metadata: { name: `other-${index}` }, data }));
      const program = await cached(stage, "secrets", count);
      return { peak: (await program.usage()).peakMb };
    },
  };
}

export const manySecrets = strangers("many-secrets", 7500, 45_000);
/** One page of these is longer than V8's longest string. */
export const largeSecrets = strangers("large-secrets", 470, 900_000);
