import assert from "node:assert/strict";
import { api, inParallel } from "../api.js";
import type { Budget } from "../scenario.js";
import { configMapData } from "../stage.js";

const count = 200;
const characters = 2000;
/** Long enough for V8 to finish optimising, which would otherwise count as a cost of each run. */
const warmUps = 30;
const turns = 3;
const swaps = 8;

type Totals = Record<"runs" | "withPaths" | "cpuMs", number>;

export const records: Budget = {
  kind: "budget",
  name: "records",
  title: "Records of runs",
  rows: [
    { label: "CPU for a reconcile of an update, without its record", figure: "without", unit: "µs" },
    { label: "CPU for a reconcile of an update, with it", figure: "with", unit: "µs" },
    { label: "With a record over without", figure: "ratio", unit: "", most: 1.05 },
  ],
  async measure(stage) {
    // Both work at once on the same updates, so that a busy moment of the machine falls on both.
    const sides = await Promise.all(
      [0, 1].map(async () => {
        const namespace = `recorded-${stage.id()}`;
        await stage.fill(namespace, { count, label: "records", characters });
        const env = { NAMESPACE: namespace, KEELSON_NAMESPACE: namespace };
        return { namespace, program: await stage.start("keelson", "records", { role: "watcher", env }) };
      }),
    );
    let runs = 0;
    const finished = (): Promise<Totals[]> => {
      runs += count;
      return Promise.all(sides.map(({ program }) => program.ask<Totals>("after", runs)));
    };
    let totals = await finished();

    /** Updates every object, so that each record has two states to compare. */
    async function update(times: number): Promise<void> {
      for (let turn = 0; turn < times; turn++) {
        const data = { ...configMapData(0, characters), index: String(runs) };
        await inParallel(2 * count, index => {
          const name = `map-${Math.floor(index / 2)}`;
          const path = `/api/v1/namespaces/${sides[(index + turn) % 2]!.namespace}/configmaps/${name}`;
          return api(stage.cluster, "PATCH", path, { apiVersion: "v1", kind: "ConfigMap", metadata: { name }, data });
        });
        totals = await finished();
      }
    }

    await update(warmUps);
    // They swap roles, since one process can be several percent luckier than another with its compiler.
    const cpuMs = { without: 0, with: 0 };
    for (let swap = 0; swap < swaps; swap++) {
      const recorder = swap % 2;
      await Promise.all(sides.map(({ program }, side) => program.ask("record", side === recorder)));
      const before = totals;
      await update(turns);
      for (const [side, { runs, withPaths, cpuMs: used }] of totals.entries()) {
        assert.equal(runs - before[side]!.runs, turns * count);
        assert.equal(withPaths - before[side]!.withPaths, side === recorder ? turns * count : 0, "records with paths");
        cpuMs[side === recorder ? "with" : "without"] += used - before[side]!.cpuMs;
      }
    }
    const each = (ms: number): number => (ms * 1000) / (swaps * turns * count);
    return { without: each(cpuMs.without), with: each(cpuMs.with), ratio: cpuMs.with / cpuMs.without };
  },
};
