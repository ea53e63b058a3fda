import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { api, until } from "../api.js";
import type { Program } from "../program.js";
import type { Budget } from "../scenario.js";
import type { Stage } from "../stage.js";
import { fillInventory, inventoryCount } from "./watch.js";

const windowMs = 5000;

interface State {
  runs: number;
  waiting: number;
  working: number;
  moving: number;
}

const sum = (values: number[]): number => values.reduce((total, value) => total + value, 0);
const statesOf = (replicas: Program[]): Promise<State[]> => Promise.all(replicas.map(each => each.ask<State>("state")));

async function startGroup(stage: Stage, size: number, label: string): Promise<Program[]> {
  const env = { ID: stage.id(), LABEL: label, KEELSON_NAMESPACE: "default" };
  const options = { role: "watcher", env, nodeArguments: ["--expose-gc"] } satisfies Parameters<Stage["start"]>[2];
  const replicas = await Promise.all(Array.from({ length: size }, () => stage.start("keelson", "sharded", options)));
  const isEven = ({ working, moving }: State): boolean => working === 256 / size && moving === 0;
  await until("equal shares", async () => (await statesOf(replicas)).every(isEven), 200);
  return replicas;
}

/** The group's rate while it has a backlog, and then the most that a replica holds at rest. */
async function work(stage: Stage, replicas: Program[], emptyMb: number): Promise<{ rate: number; heldMb: number }> {
  const runs = async (): Promise<number> => sum((await statesOf(replicas)).map(({ runs }) => runs));
  const [before, startedAt] = [await runs(), performance.now()];
  await sleep(windowMs);
  const rate = (((await runs()) - before) * 1000) / (performance.now() - startedAt);

  await Promise.all(replicas.map(each => each.ask("hurry")));
  await until("the backlog to go", async () => (await statesOf(replicas)).every(({ waiting }) => waiting === 0), 200);
  assert.ok((await runs()) >= inventoryCount, "an object got no run");
  const held = await Promise.all(replicas.map(each => each.ask<number>("heldMb")));
  return { rate, heldMb: Math.max(...held) - emptyMb };
}

/** Stops the first replica. In seconds: until the others work on its shards, and for how much of that nobody does. */
async function stopOne([leaver, ...others]: Program[]): Promise<{ stop: number; gap: number }> {
  const stoppedAt = performance.now();
  let gaveAt = stoppedAt;
  // If the others take too long to load, it stops without handing over.
  const note = (): unknown => (gaveAt = performance.now());
  leaver!.ask("gave").then(note, note);
  // Commands are taken in order, so it is now listening.
  await leaver!.ask("state");
  const exited = leaver!.stop("SIGTERM");
  await until(
    "the others to take over",
    async () => sum((await statesOf(others)).map(each => each.working)) === 256,
    20,
  );
  const now = performance.now();
  await exited;
  return { stop: (now - stoppedAt) / 1000, gap: (now - gaveAt) / 1000 };
}

/** Changes one of the objects ten times a second, until `work` has ended. */
async function whileEditing<T>({ cluster }: Stage, work: () => Promise<T>): Promise<T> {
  let isOver = false;
  const edit = async (): Promise<void> => {
    while (!isOver) {
      const metadata = { name: "map-0", annotations: { edited: randomUUID() } };
      const path = "/api/v1/namespaces/inventory/configmaps/map-0";
      await Promise.all([api(cluster, "PATCH", path, { apiVersion: "v1", kind: "ConfigMap", metadata }), sleep(100)]);
    }
  };
  const [result] = await Promise.all([work().finally(() => (isOver = true)), edit()]);
  return result;
}

export const shards: Budget = {
  kind: "budget",
  name: "shards",
  title: "50,000 objects of 2 kB in shards",
  rows: [
    { label: "Reconciles of 50 ms, 4 at a time, on one replica", figure: "oneRate", unit: "/s" },
    { label: "On four replicas, over that", figure: "speedUp", unit: "", least: 3.5 },
    { label: "Memory that one replica holds for them", figure: "oneHeld", unit: "MB" },
    { label: "The most that one of four holds, over that", figure: "share", unit: "", most: 0.4 },
    { label: "From SIGTERM until the others work on its shards", figure: "stop", unit: "s" },
    { label: "Of that, the time for which nobody does", figure: "gap", unit: "s", most: 2 },
    { label: "That time for one of three, while no object changes", figure: "quietGap", unit: "s", most: 2 },
  ],
  async measure(stage) {
    await fillInventory(stage);
    const emptyMb = await (await startGroup(stage, 1, "none"))[0]!.ask<number>("heldMb");
    await stage.clear();
    const one = await work(stage, await startGroup(stage, 1, "sync"), emptyMb);
    await stage.clear();
    const replicas = await startGroup(stage, 4, "sync");
    const four = await work(stage, replicas, emptyMb);

    const { stop, gap } = await whileEditing(stage, () => stopOne(replicas));
    const { gap: quietGap } = await stopOne(replicas.slice(1));
    return {
      oneRate: one.rate,
      speedUp: four.rate / one.rate,
      oneHeld: one.heldMb,
      share: four.heldMb / one.heldMb,
      stop,
      gap,
      quietGap,
    };
  },
};
