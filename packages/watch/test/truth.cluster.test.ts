import { a } from "@keelson/client";
import { describe, expect } from "vitest";
import { ManualClock } from "../../../tools/test-support/src/index.js";
import { contents, fastClock, lists, record, test, watches } from "./support.js";

describe.concurrent("a kind that cannot be watched is listed again and again", () => {
  test.for([
    [405, undefined],
    [403, expect.stringMatching(/^permission to watch configmaps in test-/)],
    [400, expect.any(String)],
    [500, expect.any(String)],
  ])("after %i", async ([status, waitingFor], { watch, maps, link, expect }) => {
    link.respondWith(status, { match: watches });
    const watcher = watch({ clock: fastClock(10) }).start();
    const seen = record(watcher);
    await watcher.synced();
    await maps.create("a");
    await expect.poll(() => seen).toEqual(["ADDED a=1"]);
    await maps.remove("a");
    await expect.poll(() => seen).toEqual(["ADDED a=1", "DELETED a=1"]);
    expect(watcher.waitingFor).toEqual(waitingFor);
  });

  test("as are the server's ComponentStatuses, which have no versions either", async ({ watch, link, expect }) => {
    const kind = { group: "", version: "v1", kind: "ComponentStatus" };
    const listed = conditions => JSON.stringify({ metadata: {}, items: [{ metadata: { name: "etcd" }, conditions }] });
    // The real list would have the server probe components that are not this test's.
    for (const status of ["True", "True"])
      link.respondWith(200, { match: lists, times: 1, body: listed([{ status }]) });
    link.respondWith(200, { match: lists, body: listed([{ status: "False" }]) });
    const watcher = watch({ kind, clock: fastClock(10) }).start();
    const seen = record(watcher);
    await expect.poll(() => seen).toEqual(["ADDED etcd", "MODIFIED etcd"]);
    expect([link.requests.find(watches).status, watcher.waitingFor]).toEqual([405, undefined]);
  });
});

describe.concurrent("fresh({ name })", () => {
  test("makes sure of one object in one request, and its late events reach listeners alone", async ({
    follow,
    maps,
    link,
    expect,
  }) => {
    await maps.create("deleted");
    const { watcher, seen } = await follow({ clock: new ManualClock() });
    const read = new Set();
    link.delay(Infinity, { match: watches });
    for (const name of ["brief", "changed", "unasked"]) await maps.create(name);
    await maps.update("changed", "2");
    for (const name of ["brief", "deleted"]) await maps.remove(name);
    for (const name of ["brief", "changed", "deleted"]) await watcher.fresh({ name });
    expect([contents(watcher.cache.list()), link.requests.filter(lists).length]).toEqual([["changed=2"], 3]);

    watcher.subscribe(() => read.add(contents(watcher.cache.list()).join()));
    link.heal();
    await expect.poll(() => seen).toHaveLength(7);
    expect([...read]).toEqual(["changed=2", "changed=2,unasked=1"]);
  });

  test("rejects when it cannot, and says why", async ({ follow, watch, link, expect }) => {
    const clock = new ManualClock();
    const { watcher } = await follow({ clock });
    await expect(watcher.fresh({ name: undefined })).rejects.toThrow("must be a non-empty string; received undefined");
    const everywhere = watch({ kind: a.LimitRange, namespace: undefined }).start();
    await expect(everywhere.fresh({ name: "a", timeoutMs: 60_000 })).rejects.toThrow("needs the namespace of a");
    link.respondWith(403, { match: lists, times: 1 });
    await expect(watcher.fresh({ name: "a" })).rejects.toMatchObject({ cause: { status: 403 } });
    link.delay(Infinity, { match: lists });
    const late = watcher.fresh({ name: "a", timeoutMs: 100 }).catch(error => error.message);
    await clock.advance(100);
    expect(await late).toMatch(/is fresh within 100 ms/);
  });
});

test.concurrent(
  "a narrow view on a wide watch lists only its own objects to be fresh",
  async ({ pool, maps, namespace, link, expect }) => {
    const wide = pool.feed(a.ConfigMap, { namespaces: [namespace] }).view();
    const narrow = pool.feed(a.ConfigMap, { namespaces: [namespace], labels: { on: "" } }).view();
    pool.start();
    await pool.synced();
    link.delay(Infinity, { match: watches });
    await maps.create("passing", "1", { on: "yes" });
    await maps.update("passing", "2", { on: null });
    await narrow.fresh({ timeoutMs: 60_000 });
    expect(link.requests.findLast(lists).query.get("labelSelector")).toBe("on");

    const read = [];
    pool.watchers[0].subscribe(() => read.push([narrow, wide].map(({ cache }) => contents(cache.list()).join())));
    link.heal();
    await expect
      .poll(() => read)
      .toEqual([
        ["", "passing=1"],
        ["", "passing=2"],
      ]);
  },
);

test.concurrent("the server sends only metadata if no feed needs more", async ({ pool, maps, namespace, expect }) => {
  await maps.create("a");
  const feed = pool.feed(a.ConfigMap, { namespaces: [namespace] }, { metadataOnly: true });
  pool.start();
  await pool.synced();
  const bare = { apiVersion: "v1", kind: "ConfigMap", metadata: expect.objectContaining({ name: "a" }) };
  expect([feed.peek("a", namespace), pool.watchers[0].cache.get("a")]).toEqual([bare, bare]);
});
