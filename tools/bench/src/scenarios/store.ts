import assert from "node:assert/strict";
import { ready } from "../contenders.js";
import type { Program } from "../program.js";
import { median, type Comparison, type Growth } from "../scenario.js";
import type { Side, Stage } from "../stage.js";

async function replica(stage: Stage, side: Side, id: string): Promise<Program> {
  const program = await stage.start(side, side === "bare" ? "bare-client" : "store", { env: { ID: id } });
  if (side !== "bare") await ready(side, program);
  return program;
}

const write = (writer: Program, value: string): Promise<{ startedAt: number; acknowledgedAt: number }> =>
  writer.ask("write", value);

/** Repeats `once` for a second, and at least one time, after a run that does not count. */
async function repeat<T>(once: () => Promise<T>): Promise<T[]> {
  await once();
  const results: T[] = [];
  const endsAt = performance.now() + 1000;
  while (performance.now() < endsAt) results.push(await once());
  return results;
}

export const store: Comparison = {
  kind: "comparison",
  name: "store",
  sides: ["pepr", "keelson", "bare"],
  rows: [
    { label: "A store write: acknowledged", figure: "acknowledged", unit: "ms", target: 200 },
    { label: "A store write: seen on another replica", figure: "seen", unit: "ms", target: 100 },
  ],
  async measure(stage, side) {
    const id = stage.id();
    const [writer, reader] = await Promise.all([replica(stage, side, id), replica(stage, side, id)]);
    if (side === "bare") await reader.ask("follow");
    const writes = await repeat(async () => {
      const value = stage.id();
      await reader.ask("expect", value);
      const { startedAt, acknowledgedAt } = await write(writer, value);
      return { acknowledged: acknowledgedAt - startedAt, seen: (await reader.ask<number>("seen")) - startedAt };
    });
    return {
      acknowledged: median(writes.map(({ acknowledged }) => acknowledged)),
      seen: median(writes.map(({ seen }) => seen)),
    };
  },
};

export const keys: Growth = {
  kind: "growth",
  name: "keys",
  title: "5,000 and 50,000 store keys of 1 kB",
  rows: [
    { label: "Writing them all at once", figure: "burst", unit: "s", limit: 10 },
    { label: "Peak memory added by that", figure: "burstPeak", unit: "MB", limit: 10 },
    { label: "One more write", figure: "write", unit: "ms", limit: 10 },
    { label: "CPU added by loading them", figure: "load", unit: "s", limit: 10 },
    { label: "Peak memory added by loading them", figure: "loadPeak", unit: "MB", limit: 10 },
  ],
  async measure(stage, size) {
    const count = size === "small" ? 5000 : 50_000;
    const id = stage.id();
    const writer = await replica(stage, "keelson", id);
    const empty = await writer.usage();
    const startedAt = performance.now();
    await writer.ask("fill", count);
    const burst = (performance.now() - startedAt) / 1000;
    const burstPeak = (await writer.usage()).peakMb - empty.peakMb;

    const reader = await replica(stage, "keelson", id);
    const loaded = await reader.usage();
    const load = (loaded.cpuMs - empty.cpuMs) / 1000;
    const loadPeak = loaded.peakMb - empty.peakMb;
    assert.equal(await reader.ask("intact", count), count);
    // Last, so that the watch has finished echoing the burst.
    const writes = await repeat(() => write(writer, stage.id()));
    return {
      burst,
      burstPeak,
      load,
      loadPeak,
      write: median(writes.map(each => each.acknowledgedAt - each.startedAt)),
    };
  },
};
