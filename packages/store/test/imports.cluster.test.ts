import { importSnapshot, limits, Store } from "@keelson/store";
import { describe } from "vitest";
import { contents, holdWatch, increment, isWrite, neighbours, test } from "./support.js";

const at = (version: number, pairs: Record<string, string>, id = "first", createdAt = 1000) => ({
  source: { id, createdAt, version },
  pairs: new Map(Object.entries(pairs)),
});

describe.concurrent("importSnapshot", () => {
  test("keys follow the source until a user writes or removes them", async ({ replica, expect }) => {
    const { store } = await replica();
    const first = { changed: "1", dropped: "1", written: "1", same: "1", removed: "1", elsewhere: "1", kept: "1" };
    await importSnapshot(store, at(1, first));
    expect(contents(store)).toEqual(first);
    for (const key of ["written", "kept", "own"]) store.setItem(key, "mine");
    store.setItem("same", "1");
    store.removeItem("removed");
    store.removeItem("on its way");
    await store.flush();
    // A process that imports nothing, such as a command-line tool.
    await (await replica()).store.removeItemAndWait("elsewhere");

    const restarted = await replica();
    const later = ["changed", "added", "written", "same", "removed", "elsewhere", "own", "on its way"];
    await importSnapshot(restarted.store, at(2, Object.fromEntries(later.map(key => [key, "2"]))));
    const expected = { changed: "2", added: "2", written: "mine", kept: "mine", own: "mine", same: "1" };
    expect(contents(restarted.store)).toEqual(expected);
  });

  test("cleared keys stay away, and new ones still arrive", async ({ replica, expect }) => {
    const { store } = await replica();
    await importSnapshot(store, at(1, { a: "1", b: "1" }));
    store.clear();
    await store.flush();
    const restarted = await replica();
    await importSnapshot(restarted.store, at(2, { a: "1", b: "2", c: "2" }));
    expect(contents(restarted.store)).toEqual({ c: "2" });
  });

  test("a lagging replica never imports an older value over a newer one", async ({ replica, expect }) => {
    const [ahead, behind] = await Promise.all([replica(), replica()]);
    await importSnapshot(behind.store, at(1, { k: "1", back: "A", dropped: "1" }));
    await holdWatch(behind);
    await ahead.store.fresh();
    await importSnapshot(ahead.store, at(3, { k: "3", back: "A" }));
    await ahead.stop();
    await importSnapshot(behind.store, at(2, { k: "2", back: "B", dropped: "2" }));
    expect(contents((await replica()).store)).toEqual({ k: "3", back: "A" });
  });

  test("a key that only a lagging replica saw is removed by one that knows better", async ({ replica, expect }) => {
    const [ahead, behind] = await Promise.all([replica(), replica()]);
    await importSnapshot(ahead.store, at(3, {}));
    await importSnapshot(behind.store, at(2, { brief: "2" }));
    await expect.poll(() => behind.store.keys()).toEqual([]);
  });

  test("a source that was made anew removes nothing, and its predecessor no longer counts", async ({
    replica,
    expect,
  }) => {
    const { store } = await replica();
    await importSnapshot(store, at(9, { a: "old", b: "old" }));
    await importSnapshot(store, at(1, { b: "new" }, "second", 2000));
    await importSnapshot(store, at(2, { b: "new" }, "second", 2000));
    await importSnapshot(store, at(10, { a: "stale", b: "stale" }));
    expect(contents(store)).toEqual({ a: "old", b: "new" });
  });

  test("repeating an import writes nothing", async ({ replica, expect }) => {
    await importSnapshot((await replica()).store, at(4, { a: "1", b: "2" }));
    const { store, link } = await replica();
    await importSnapshot(store, at(4, { a: "1", b: "2" }));
    expect(link.requests.filter(isWrite)).toEqual([]);
  });

  test("past 512 removals a bucket takes no new keys, and brings none back", async ({ replica, expect }) => {
    const { store } = await replica();
    const [followed, fresh, removed, ...many] = neighbours(515);
    await importSnapshot(store, at(1, { [followed]: "1", [removed]: "1" }));
    for (const key of [removed, ...many]) store.removeItem(key);
    await store.flush();
    const restarted = await replica();
    await importSnapshot(restarted.store, at(2, { [followed]: "2", [fresh]: "2", [removed]: "2" }));
    expect(contents(restarted.store)).toEqual({ [followed]: "2" });
  });

  test("a value may fill a bucket; a larger one is reported, and the rest arrive", async ({ replica, expect }) => {
    const { store, lines, database } = await replica();
    const [huge, large, small] = neighbours(3);
    const pairs = { [huge]: "x".repeat(limits.bucketBytes), [large]: "x".repeat(600_000), [small]: "x" };
    await importSnapshot(store, at(1, pairs));
    expect(store.keys().sort()).toEqual([large, small].sort());
    expect(database.stats.failedWrites).toBe(1);
    expect(lines.filter(line => line.startsWith("error"))).toEqual([expect.stringContaining(`key "${huge}"`)]);
  });

  test("`before` is repeated until it works, ahead of early writes and onReady", async ({ replica, expect }) => {
    const store = new Store("main");
    const ready = new Promise(resolve => store.onReady(resolve));
    const counted = store.update("n", increment);
    store.removeItem("unwanted");
    const { database } = await replica({ store, start: false });
    const waitingFor: unknown[] = [];
    database.start({
      async before() {
        if (waitingFor.push(database.waitingFor) === 1) throw new Error("not yet");
        await importSnapshot(store, at(1, { n: "41", unwanted: "x" }));
      },
    });
    expect(await ready).toEqual({ "v2-n": "41", "v2-unwanted": "x" });
    expect(await counted).toBe("42");
    expect(contents(store)).toEqual({ n: "42" });
    expect(waitingFor).toEqual(['store "db": its import', 'store "db": its import']);
  });
});
