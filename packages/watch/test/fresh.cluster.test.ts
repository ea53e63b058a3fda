import { getEventListeners } from "node:events";
import fc from "fast-check";
import { describe } from "vitest";
import { ManualClock } from "../../../tools/test-support/src/index.js";
import { contents, lists, test, watches } from "./support.js";

const patient = { timeoutMs: 60_000 };

describe.concurrent("after fresh(), the cache holds every acknowledged write", () => {
  test("under a lagging watch, with deletions, recreations and label changes", async ({
    follow,
    maps,
    link,
    expect,
  }) => {
    const { watcher } = await follow({ labelSelector: "in=yes" });
    link.delay(25, { match: watches });
    const write = fc.tuple(fc.constantFrom("a", "b", "c", "d"), fc.constantFrom("yes", "yes", "no", "remove"));
    const rounds = fc.sample(fc.array(write, { minLength: 1, maxLength: 3 }), { seed: 5, numRuns: 100 });
    const server = new Map();
    let version = 0;

    for (const writes of rounds) {
      for (const [name, label] of writes) {
        if (label === "remove" && server.delete(name)) await maps.remove(name);
        else server.set(name, await maps[server.has(name) ? "update" : "create"](name, `${++version}`, { in: label }));
      }
      await watcher.fresh(patient);
      const selected = [...server.values()].filter(object => object.metadata.labels.in === "yes");
      expect(contents(watcher.cache.list())).toEqual(contents(selected));
    }
  });

  test("a deletion that only the count reveals", async ({ follow, maps, link, expect }) => {
    for (const name of ["old", "recent"]) await maps.create(name);
    const clock = new ManualClock();
    const { watcher } = await follow({ clock });
    link.delay(Infinity, { match: watches });
    await maps.remove("old");
    let read;
    void watcher.fresh().then(() => (read = contents(watcher.cache.list())));
    await expect.poll(() => read !== undefined || clock.pending.includes(300)).toBe(true);
    link.heal();
    await expect.poll(() => read).toEqual(["recent=1"]);
  });

  test("a watch that passes the version of a long list spares its other pages", async ({
    follow,
    maps,
    link,
    expect,
  }) => {
    for (let from = 0; from < 520; from += 20) {
      await Promise.all(Array.from({ length: 20 }, (_, n) => maps.create(`map-${from + n}`)));
    }
    const { watcher } = await follow({ clock: new ManualClock() });
    const laterPages = request => request.query.has("continue");
    const valueWhenFresh = () => watcher.fresh().then(() => watcher.cache.get("map-0").data.v);

    link.clearRequests();
    link.delay(Infinity, { match: watches });
    await maps.update("map-0", "2");
    const behind = valueWhenFresh();
    await expect.poll(() => link.requests.find(laterPages)?.status).toBe(200);
    link.heal();
    expect(await behind).toBe("2");

    link.clearRequests();
    link.delay(Infinity, { match: lists });
    const passed = valueWhenFresh();
    await expect.poll(() => link.requests.find(lists)?.status).toBe(200);
    await maps.update("map-0", "3");
    await expect.poll(() => watcher.cache.get("map-0").data.v).toBe("3");
    link.heal();
    expect([await passed, link.requests.filter(laterPages)]).toEqual(["3", []]);
  });

  test("callers who arrive during a list share the next one", async ({ follow, maps, link, expect }) => {
    const { watcher } = await follow({ clock: new ManualClock() });
    link.delay(Infinity);
    const early = watcher.fresh();
    await expect.poll(() => link.requests.find(lists)?.status).toBe(200);
    await maps.create("a");
    const late = Array.from({ length: 200 }, () => watcher.fresh().then(() => watcher.cache.size));

    link.delay(0, { match: lists });
    await early;
    link.heal();
    expect(new Set(await Promise.all(late))).toEqual(new Set([1]));
    expect(link.requests.filter(lists)).toHaveLength(2);
  });

  test("late events of an object that came and went reach listeners, but not readers", async ({
    follow,
    maps,
    link,
    expect,
  }) => {
    const { watcher, seen } = await follow({ clock: new ManualClock(), indexes: { all: () => "all" } });
    const { cache } = watcher;
    const read = [];
    watcher.subscribe(() => read.push([cache.get("a")?.data.v, cache.size, cache.byIndex("all", "all").length]));
    link.delay(Infinity, { match: watches });
    await maps.create("a");
    await maps.update("a", "2");
    await maps.remove("a");
    await watcher.fresh();
    await maps.create("a", "3");

    link.heal();
    await expect.poll(() => seen).toEqual(["ADDED a=1", "MODIFIED a=2", "DELETED a=2", "ADDED a=3"]);
    expect(read).toEqual([...Array(3).fill([undefined, 0, 0]), ["3", 1, 1]]);
  });

  test("an earlier caller's list does not bring an object back", async ({
    follow,
    maps,
    api,
    namespace,
    link,
    expect,
  }) => {
    const clock = new ManualClock();
    const { watcher, seen } = await follow({ clock });
    const read = [];
    watcher.subscribe(() => queueMicrotask(() => read.push(watcher.cache.get("a"))));
    link.delay(Infinity, { match: watches });
    await maps.create("a");
    // The list's version must be past the object's.
    await api("POST", `/api/v1/namespaces/${namespace}/secrets`, { metadata: { name: "other" } });
    const earlier = watcher.fresh();
    await expect.poll(() => clock.pending).toContain(300);
    await maps.remove("a");
    await watcher.fresh();

    // In small pieces, so that a reader gets a turn between the two events.
    link.fragment(64);
    link.delay(0, { match: watches });
    await earlier;
    await expect.poll(() => seen).toEqual(["ADDED a=1", "DELETED a=1"]);
    expect(read).toEqual([undefined, undefined]);
  });

  test("a relist that is older does not bring an object back", async ({ follow, maps, link, expect }) => {
    const { watcher, seen } = await follow({ clock: new ManualClock() });
    link.delay(Infinity);
    await maps.create("a");
    watcher.relist();
    await expect.poll(() => link.requests.find(lists)?.status).toBe(200);
    const older = link.requests.find(lists);
    await maps.remove("a");
    link.delay(0, { match: request => lists(request) && request !== older });
    await watcher.fresh();

    link.delay(0, { match: lists });
    await expect.poll(() => seen).toEqual(["ADDED a=1"]);
    expect(watcher.cache.list()).toEqual([]);
    link.heal();
    await expect.poll(() => seen).toEqual(["ADDED a=1", "DELETED a=1"]);
  });

  test("a frozen watch is reconnected after 300 ms", async ({ follow, maps, link, expect }) => {
    const clock = new ManualClock();
    const { watcher } = await follow({ clock });
    await clock.advance(1000);
    link.freeze();
    await maps.create("a");
    const fresh = watcher.fresh();
    await expect.poll(() => clock.pending).toContain(300);
    await clock.advance(300);
    await fresh;
    expect(watcher.cache.size).toBe(1);
  });

  test("steady callers do not starve a watch that lags by more than 300 ms", async ({ follow, maps, link, expect }) => {
    const { watcher } = await follow();
    link.delay(700, { match: watches });
    await maps.create("a");
    const callers = [];
    await expect.poll(() => (callers.push(watcher.fresh(patient)), watcher.cache.size), { interval: 100 }).toBe(1);
    await Promise.all(callers);
    expect(link.requests.filter(watches).length).toBeLessThanOrEqual(3);
  });

  test("a list that hangs holds up nobody after its own callers have left", async ({ follow, link, expect }) => {
    const { watcher } = await follow({ clock: new ManualClock() });
    const abort = new AbortController();
    link.delay(Infinity, { match: request => request === link.requests.find(lists) });
    const first = watcher.fresh({ signal: abort.signal }).catch(error => error.name);
    await expect.poll(() => link.requests.find(lists)?.status).toBe(200);
    const second = watcher.fresh();
    abort.abort();
    expect(await Promise.all([first, second])).toEqual(["AbortError", undefined]);
  });

  test("also when it is called before the first list, and its own list fails at first", async ({
    watch,
    maps,
    link,
    expect,
  }) => {
    await maps.create("a");
    link.respondWith(500, { match: lists, times: 3 });
    const watcher = watch().start();
    await watcher.fresh(patient);
    expect(watcher.cache.size).toBe(1);
  });
});

describe.concurrent("fresh() rejects", () => {
  test("when time runs out, and says why", async ({ follow, maps, link, expect }) => {
    const clock = new ManualClock();
    const { watcher } = await follow({ clock });
    link.delay(Infinity, { match: watches });
    await maps.create("a");
    const outcome = watcher.fresh({ timeoutMs: 2000 }).catch(error => error.message);
    await expect.poll(() => clock.pending).toContain(300);
    await clock.advance(2000);
    expect(await outcome).toMatch(/ConfigMap in \S+ is fresh within 2000 ms: the watch is lagging/);
  });

  test("at once when the list is forbidden", async ({ follow, link, expect }) => {
    const { watcher } = await follow({ clock: new ManualClock() });
    link.respondWith(403, { match: lists });
    await expect(watcher.fresh()).rejects.toMatchObject({ cause: { status: 403 } });
  });

  test("when versions have no order", async ({ follow, link, expect }) => {
    const { watcher } = await follow();
    link.respondWith(200, { match: lists, body: '{"metadata":{"resourceVersion":"opaque"},"items":[]}' });
    await expect(watcher.fresh(patient)).rejects.toThrow(/not ordered/);
  });

  test("on abort and on stop, and leaves nothing behind", async ({ follow, link, expect }) => {
    const clock = new ManualClock();
    const { watcher } = await follow({ clock });
    link.delay(Infinity);
    const [aborted, kept] = [new AbortController(), new AbortController()];
    const outcomes = [aborted, kept].map(({ signal }) => watcher.fresh({ signal }).catch(error => error.message));
    aborted.abort(new Error("no longer needed"));
    await watcher.stop();
    expect(await Promise.all(outcomes)).toEqual(["no longer needed", expect.stringMatching(/was stopped/)]);
    expect([clock.pending, getEventListeners(kept.signal, "abort")]).toEqual([[], []]);
    await expect(watcher.fresh()).rejects.toThrow(/not running/);
  });
});
