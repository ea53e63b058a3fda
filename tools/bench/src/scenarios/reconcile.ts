import assert from "node:assert/strict";
import { api, ensureNamespace } from "../api.js";
import type { Comparison } from "../scenario.js";
import { configMapData } from "../stage.js";

const count = 1000;
const characters = 200;

interface Secret {
  metadata: { name: string };
  data: Record<string, string>;
}

export const reconcile: Comparison = {
  kind: "comparison",
  name: "reconcile",
  sides: ["pepr", "keelson", "bare"],
  rows: [
    { label: "1,000 reconciles that each apply", figure: "rate", unit: "/s", target: 4 },
    { label: "1,000 reconciles: CPU each", figure: "cpu", unit: "ms", target: 6 },
  ],
  async measure(stage, side) {
    await stage.fill("sources", { count, label: "reconcile", characters });
    const target = stage.id();
    await ensureNamespace(stage.cluster, target);

    const options = { role: "watcher", env: { COUNT: String(count), TARGET: target } } as const;
    const program = await stage.start(side, side === "bare" ? "bare-client" : "reconcile", options);
    const { elapsedMs, cpuMs, retries } = await program.ask<{ elapsedMs: number; cpuMs: number; retries: number }>(
      side === "bare" ? "reconcile" : "finished",
    );
    if (side !== "pepr") assert.equal(retries, 0, "an apply failed");

    const { items } = await api<{ items: Secret[] }>(stage.cluster, "GET", `/api/v1/namespaces/${target}/secrets`);
    assert.equal(items.length, count);
    for (const { metadata, data } of items) {
      const decoded = Object.fromEntries(Object.entries(data).map(([key, value]) => [key, atob(value)]));
      assert.deepEqual(decoded, configMapData(Number(metadata.name.replace("map-", "")), characters));
    }
    return { rate: (count * 1000) / elapsedMs, cpu: cpuMs / count, retries };
  },
};
