import { Client } from "@keelson/client";
import { Scheduler } from "@keelson/controller";
import { openStore } from "@keelson/store";
import { expect, vi } from "vitest";
import { test, patience } from "../../../tools/test-support/src/index.js";
import { ManualClock } from "../../../tools/test-support/src/manual-clock.js";

async function replica({ link, namespace, onTestFinished }, clock) {
  const client = new Client({ kubeconfig: link.kubeconfig });
  const store = await openStore({ client, namespace, name: "schedule" });
  const scheduler = new Scheduler({ clock });
  onTestFinished(async () => {
    await scheduler.stop();
    await store.close();
    await client.close();
  });
  return { scheduler, store };
}

test("replicas whose schedules share a store run each time once, through lost replies", async ({
  link,
  namespace,
  onTestFinished,
}) => {
  const clock = new ManualClock();
  const runs: number[] = [];
  const run = () => runs.push(clock.monotonic() / 1_000);
  const schedule = { name: "job", every: 20, unit: "seconds", completions: 5, run } as const;
  const replicas = [];
  for (let index = 0; index < 3; index++) {
    const { scheduler, store } = await replica({ link, namespace, onTestFinished }, clock);
    scheduler.add(schedule, store);
    replicas.push({ scheduler, store });
  }

  for (const { scheduler } of replicas) scheduler.activate();
  for (let round = 0; round < 5; round++) {
    await expect.poll(() => clock.pending).toEqual([20_000, 20_000, 20_000]);
    link.dropReply({ match: ({ method }) => method !== "GET", times: round % 3 || 3 });
    await clock.advance(20_000);
    await vi.waitUntil(() => runs.length > round, patience);
  }
  await Promise.all(replicas.map(({ scheduler }) => scheduler.stop()));
  expect(runs).toEqual([20, 40, 60, 80, 100]);
  const { store } = replicas[0]!;
  await store.fresh();
  expect(JSON.parse(store.getItem("job")!).completions).toBe(0);
});

test("a run whose claim is saved late uses no completion, although its state was read meanwhile", async ({
  link,
  namespace,
  onTestFinished,
}) => {
  const hour = 3_600_000;
  const clock = new ManualClock();
  const runs: number[] = [];
  const run = () => runs.push(clock.monotonic() / hour);
  const { scheduler, store } = await replica({ link, namespace, onTestFinished }, clock);
  scheduler.add({ name: "job", every: 1, unit: "hour", completions: 1, run }, store);
  scheduler.activate();
  await expect.poll(() => clock.pending).toHaveLength(1);

  link.clearRequests();
  link.respondWith(503, { match: ({ method }) => method !== "GET" });
  await clock.advance(hour);
  await vi.waitUntil(() => link.requests.some(({ status }) => status === 503), patience);
  await clock.advance(hour / 4);
  // Any other schedule whose name falls in the same bucket reads it too.
  store.getItem("job");
  link.heal();
  await expect.poll(() => clock.pending).toHaveLength(1);
  expect(JSON.parse(store.getItem("job")!).completions).toBe(1);
  await clock.advance(0.75 * hour);
  await expect.poll(() => runs).toEqual([2]);
});
