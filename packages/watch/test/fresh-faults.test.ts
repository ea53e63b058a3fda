import { a, Client } from "@keelson/client";
import { createLink, startControlPlane, type ControlPlane } from "@keelson/control-plane";
import { WatchPool } from "@keelson/watch";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { apiFor, defineKind, ManualClock, uniqueName, until } from "../../../tools/test-support/src/index.js";
import { configMaps, watches, watching } from "./support.js";

let plane: ControlPlane;
beforeAll(async () => void (plane = await startControlPlane()));
afterAll(() => plane.stop());

async function viewOf(kind, clock?, labels?) {
  const link = await createLink(plane);
  const pool = new WatchPool({ client: new Client({ kubeconfig: link.kubeconfig }), clock });
  onTestFinished(() => pool.stop().then(() => link.close()));
  const view = pool.feed(kind, { namespaces: ["default"], labels }).view();
  pool.start();
  await pool.synced();
  await watching(link);
  return { link, pool, ...view };
}

/** Gives a way to raise the server's version through another kind. */
async function churnOf(name: string) {
  const api = apiFor(plane);
  await api("POST", "/api/v1/namespaces/default/secrets", { metadata: { name } });
  return async (times: number) => {
    for (let n = 0; n < times; n++)
      await api("PATCH", `/api/v1/namespaces/default/secrets/${name}`, { stringData: { n: `${n}` } });
  };
}

/** Lets time pass until a pause lasts for at least 2.5 s. */
function backedOff(clock: ManualClock, failures: () => number) {
  return until(async () => failures() > 6 || void (await clock.advance(1000)));
}

/** Gives `fresh()` less time than such a pause has left. */
async function freshInHalfASecond(fresh: () => Promise<void>, clock: ManualClock) {
  const confirmed = fresh();
  // It gives the watch this long.
  await until(() => clock.pending.includes(300));
  await clock.advance(500);
  await confirmed;
}

test.for([{ name: "map" }, {}])(
  "fresh(%j) holds a write that was acknowledged after a restore",
  { timeout: 120_000 },
  async given => {
    const name = uniqueName("map");
    const api = apiFor(plane);
    const maps = configMaps(api, "default");
    await maps.create(name, "snapshot");
    const churn = await churnOf(name);
    const snapshot = await plane.snapshot();
    await churn(100);
    await maps.update(name, "undone");
    const { link, cache, fresh } = await viewOf(a.ConfigMap);
    link.cut({ newConnections: true });
    await plane.restore(snapshot);
    await maps.update(name, "acknowledged");
    await churn(200);
    link.heal();

    await fresh({ ...(given.name && { name }), timeoutMs: 60_000 });
    expect(cache.get(name).data.v).toBe("acknowledged");
  },
);

test("fresh() notices a restore that only brought objects back or took them away", { timeout: 180_000 }, async () => {
  const api = apiFor(plane);
  const path = "/api/v1/namespaces/default/configmaps";
  const create = (name: string, group: string) => api("POST", path, { metadata: { name, labels: { group } } });
  const churn = await churnOf("churn");
  for (const group of ["named", "swapped", "back"]) await create(`${group}-old`, group);
  const snapshot = await plane.snapshot();
  for (const group of ["named", "swapped", "back"]) await api("DELETE", `${path}/${group}-old`);
  for (const group of ["swapped", "gone"]) await create(`${group}-new`, group);
  const views = await Promise.all(
    ["named", "swapped", "back", "gone"].map(async group => ({
      ...(await viewOf(a.ConfigMap, undefined, { group })),
      given: group === "named" ? { name: "named-old" } : {},
    })),
  );
  for (const { link } of views) link.cut({ newConnections: true });
  await plane.restore(snapshot);
  await churn(60);
  await create("back-later", "back");
  await create("gone-later", "gone");

  const names = views.map(async ({ link, cache, fresh, given }) => {
    link.heal();
    await fresh({ ...given, timeoutMs: 60_000 });
    return cache.list().map(({ metadata }) => metadata.name);
  });
  expect((await Promise.all(names)).map(each => each.sort())).toEqual([
    ["named-old"],
    ["swapped-old"],
    ["back-later", "back-old"],
    ["gone-later"],
  ]);
});

test("fresh() does not sit out the backoff of a CRD that has been installed again", async () => {
  const api = apiFor(plane);
  const widget = await defineKind(plane);
  const clock = new ManualClock();
  const { pool, cache, fresh } = await viewOf(widget, clock);
  await api("DELETE", `/apis/apiextensions.k8s.io/v1/customresourcedefinitions/${widget.plural}.${widget.group}`);
  const { events } = pool.watchers[0];
  let failures = 0;
  events.on("failed", failed => (failures = failed.failures));
  await backedOff(clock, () => failures);
  await defineKind(plane, widget);
  const { apiVersion, kind } = widget;
  await api("POST", `/apis/${apiVersion}/namespaces/default/widgets`, { apiVersion, kind, metadata: { name: "w" } });

  await freshInHalfASecond(fresh, clock);
  expect(cache.get("w")).toBeDefined();
});

test("fresh() lists a kind that it may not watch", async () => {
  const { link, pool, cache, fresh } = await viewOf(a.ConfigMap);
  link.respondWith(403, { match: watches });
  link.cut();
  await expect.poll(() => pool.watchers[0]!.waitingFor).toMatch(/permission to watch/);
  await configMaps(apiFor(plane), "default").create("unwatched");
  await fresh();
  expect(cache.get("unwatched")).toBeDefined();
});

test("fresh() does not sit out the pause before the list that stands in for a forbidden watch", async () => {
  const clock = new ManualClock();
  const { link, pool, cache, fresh } = await viewOf(a.ConfigMap, clock);
  const { events } = pool.watchers[0];
  let failures = 0;
  events.on("failed", failed => (failures = failed.failures));
  link.respondWith(403, { match: watches });
  link.cut();
  await backedOff(clock, () => failures);
  // Step from one pause to the next, until a list is due after it.
  let listedAt = Infinity;
  events.on("listed", () => (listedAt = clock.monotonic()));
  while (clock.monotonic() - listedAt < 10_000) {
    const before = failures;
    await clock.advance(Math.max(...clock.pending));
    await until(() => failures > before);
  }
  await configMaps(apiFor(plane), "default").create("paused");

  await freshInHalfASecond(fresh, clock);
  expect(cache.get("paused")).toBeDefined();
});

test("fresh() does not sit out the backoff of an outage, for a kind that it may not watch", async () => {
  const clock = new ManualClock();
  const { link, pool, cache, fresh } = await viewOf(a.ConfigMap, clock);
  const watcher = pool.watchers[0]!;
  link.respondWith(403, { match: watches });
  link.cut();
  await until(async () => watcher.waitingFor?.includes("permission") || void (await clock.advance(1000)));
  link.cut({ newConnections: true });
  let failures = 0;
  watcher.events.on("failed", ({ step }) => step === "list" && failures++);
  watcher.relist();
  await backedOff(clock, () => failures);
  link.heal();
  await configMaps(apiFor(plane), "default").create("meanwhile");

  await freshInHalfASecond(fresh, clock);
  expect(cache.get("meanwhile")).toBeDefined();
});
