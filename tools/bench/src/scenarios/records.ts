import assert from "node:assert/strict";
import { api, inParallel } from "../api.js";
import type { Budget } from "../scenario.js";
import { configMapData } from "../stage.js";

const count = 200;
const characters = 2000;
const warmUps = 10;
const turns = 25;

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
      ["", "true"].map(async RECORDS => {
        const namespace = `recorded-${stage.id()}`;
        await stage.fill(namespace, { count, label: "records", characters });
        const env = { RECORDS, NAMESPACE: namespace, KEELSON_NAMESPACE: namespace };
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
    const before = totals;
    await update(turns);
    const added = (key: keyof Totals): number[] => totals.map((each, side) => each[key] - before[side]![key]);
    assert.deepEqual(added("runs"), [turns * count, turns * count]);
    assert.deepEqual(added("withPaths"), [0, turns * count], "records with their paths");
    const [without, withRecords] = added("cpuMs").map(ms => (ms * 1000) / (turns * count)) as [number, number];
    return { without, with: withRecords, ratio: withRecords / without };
  },
};
