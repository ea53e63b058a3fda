import assert from "node:assert/strict";
import { api } from "../api.js";
import { median, type Budget } from "../scenario.js";
import { configMapData } from "../stage.js";

const count = 200;
const characters = 2000;
const warmUps = 8;
const pairs = 20;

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
    const namespace = `recorded-${stage.id()}`;
    await stage.fill(namespace, { count, label: "records", characters });
    const env = { NAMESPACE: namespace, KEELSON_NAMESPACE: namespace };
    const program = await stage.start("keelson", "records", { role: "watcher", env });
    let last = await program.ask<Totals>("after", count);

    /** Updates every object, so that each record has two states to compare. Gives µs for each run. */
    async function turn(recording: boolean): Promise<number> {
      await program.ask("record", recording);
      const before = last;
      const data = { ...configMapData(0, characters), index: String(before.runs) };
      let next = 0;
      const update = async (): Promise<void> => {
        while (next < count) {
          const name = `map-${next++}`;
          const object = { apiVersion: "v1", kind: "ConfigMap", metadata: { name }, data };
          await api(stage.cluster, "PATCH", `/api/v1/namespaces/${namespace}/configmaps/${name}`, object);
        }
      };
      await Promise.all(Array.from({ length: 16 }, update));
      last = await program.ask<Totals>("after", before.runs + count);
      assert.equal(last.runs - before.runs, count);
      assert.equal(last.withPaths - before.withPaths, recording ? count : 0, "records with their paths");
      return ((last.cpuMs - before.cpuMs) * 1000) / count;
    }

    for (let at = 0; at < warmUps; at++) await turn(true);
    // Short turns, in changing order, so that a busy moment of the machine falls on both.
    const measured = [];
    for (let at = 0; at < pairs; at++) {
      const [first, second] = [await turn(at % 2 === 0), await turn(at % 2 === 1)];
      measured.push(at % 2 === 0 ? { on: first, off: second } : { on: second, off: first });
    }
    return {
      without: median(measured.map(({ off }) => off)),
      with: median(measured.map(({ on }) => on)),
      ratio: median(measured.map(({ on, off }) => on / off)),
    };
  },
};
