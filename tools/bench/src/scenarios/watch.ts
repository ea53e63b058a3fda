import assert from "node:assert/strict";
import { ready } from "../contenders.js";
import type { Program, Usage } from "../program.js";
import { median, type Comparison, type Growth } from "../scenario.js";
import type { Side, Stage } from "../stage.js";

const characters = 2000;
const first = { namespace: "inventory", count: 5000 };
const rest = { namespace: "warehouse", count: 45_000 };

export const inventoryCount = first.count + rest.count;

export async function fillInventory(stage: Stage, parts = [first, rest]): Promise<void> {
  for (const { namespace, count } of parts) await stage.fill(namespace, { count, label: "sync", characters });
}

/** Runs until five bindings have each seen every object of these parts once. */
async function synced(stage: Stage, side: Side, parts: (typeof first)[], namespace = ""): Promise<Program> {
  await fillInventory(stage, parts);
  const objects = parts.reduce((sum, { count }) => sum + count, 0);
  const indexes = parts.reduce((sum, { count }) => sum + (count * (count - 1)) / 2, 0);

  const options = { role: "watcher", env: { COUNT: String(objects), NAMESPACE: namespace } } as const;
  const program = await stage.start(side, side === "bare" ? "bare-client" : "sync", options);
  const tallies = await program.ask(side === "bare" ? "sync" : "finished");
  assert.deepEqual(tallies, Array(5).fill({ objects, indexes, characters: objects * characters }));
  return program;
}

export const sync: Comparison = {
  kind: "comparison",
  name: "sync",
  sides: ["pepr", "keelson", "bare"],
  rows: [
    { label: "Start and sync 5,000 objects: CPU", figure: "cpu", unit: "s", target: 3 },
    { label: "Start and sync 5,000 objects: peak memory", figure: "peak", unit: "MB", target: 2 },
  ],
  async measure(stage, side) {
    const { cpuMs, peakMb } = await (await synced(stage, side, [first])).usage();
    return { cpu: cpuMs / 1000, peak: peakMb };
  },
};

async function usageWithNoObjects(stage: Stage): Promise<Usage> {
  const program = await stage.start("keelson", "sync", { role: "watcher", env: { NAMESPACE: "default" } });
  await ready("keelson", program);
  return program.usage();
}

export const objects: Growth = {
  kind: "growth",
  name: "objects",
  title: "5,000 and 50,000 watched objects",
  rows: [
    { label: "CPU added by syncing", figure: "cpu", unit: "s", limit: 10 },
    { label: "Peak memory added by syncing", figure: "peak", unit: "MB", limit: 10 },
    { label: "CPU for a relist", figure: "relistCpu", unit: "s", limit: 10 },
    { label: "Peak memory added, after a relist", figure: "relistPeak", unit: "MB", limit: 10 },
  ],
  async measure(stage, size) {
    const empty = await usageWithNoObjects(stage);
    const program = await (size === "small"
      ? synced(stage, "keelson", [first], first.namespace)
      : synced(stage, "keelson", [first, rest]));
    const listed = await program.usage();
    assert.equal((await program.ask<{ missed: number }>("relist")).missed, 0);
    const relisted = await program.usage();
    return {
      ...{ cpu: (listed.cpuMs - empty.cpuMs) / 1000, peak: listed.peakMb - empty.peakMb },
      ...{ relistCpu: (relisted.cpuMs - listed.cpuMs) / 1000, relistPeak: relisted.peakMb - empty.peakMb },
    };
  },
};

export const fresh: Growth = {
  kind: "growth",
  name: "fresh",
  title: "A view of 100 and of 1,000 objects",
  rows: [{ label: "`fresh()` after a write", figure: "time", unit: "ms", limit: 10 }],
  async measure(stage, size) {
    const count = size === "small" ? 100 : 1000;
    const namespace = `view-${count}`;
    await stage.fill(namespace, { count, label: "view", characters });
    const program = await stage.start("keelson", "fresh", { env: { NAMESPACE: namespace } });
    await ready("keelson", program);
    const times: number[] = [];
    while (times.length < 15) {
      const stamp = stage.id();
      const { elapsedMs, ...found } = await program.ask<{ elapsedMs: number }>("fresh", stamp);
      assert.deepEqual(found, { stamp, size: count });
      times.push(elapsedMs);
    }
    return { time: median(times) };
  },
};
