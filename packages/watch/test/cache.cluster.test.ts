import { a } from "@keelson/client";
import { describe } from "vitest";
import { contents, record, test, told } from "./support.js";

describe.concurrent("the cache", () => {
  test("gives copies by name, in full and by index", async ({ follow, maps, namespace, expect }) => {
    await maps.create("a", "red,blue");
    await maps.create("b", "red");
    const { watcher, seen } = await follow({
      indexes: { colour: map => map.data.v.split(","), none: () => undefined },
    });
    const { cache } = watcher;
    for (const read of [cache.get("a"), ...cache.list(), ...cache.byIndex("colour", "red")]) read.data.v = "edited";
    expect(contents(cache.byIndex("colour", "red"))).toEqual(["a=red,blue", "b=red"]);
    expect([cache.get("a", namespace).data.v, cache.get("a", "other"), cache.get("c")]).toEqual([
      "red,blue",
      undefined,
      undefined,
    ]);

    await maps.update("a", "blue");
    await maps.remove("b");
    await expect.poll(() => seen).toHaveLength(4);
    expect([cache.byIndex("colour", "red"), contents(cache.byIndex("colour", "blue"))]).toEqual([[], ["a=blue"]]);
    expect(() => cache.byIndex("color", "red")).toThrow('no index named "color"; the indexes are: colour, none');
  });

  test("holds what the transform returns, and still knows each object's identity", async ({
    follow,
    maps,
    namespace,
    expect,
  }) => {
    const { metadata } = await maps.create("a");
    const { watcher, seen } = await follow({ transform: map => (delete map.metadata, { data: map.data }) });
    expect(watcher.cache.list()).toEqual([
      { data: { v: "1" }, metadata: { name: "a", namespace, uid: metadata.uid, resourceVersion: expect.any(String) } },
    ]);
    await maps.update("a", "2");
    await maps.remove("a");
    await expect.poll(() => seen).toEqual(["ADDED a=1", "MODIFIED a=2", "DELETED a=2"]);
  });

  test("keeps what a transform makes that is not JSON", async ({ follow, maps, expect }) => {
    await maps.create("a");
    const made = { at: new Date(0), keys: new Set(["v"]), bytes: Buffer.from("1") };
    const { watcher } = await follow({ transform: map => ({ ...map, made }) });
    expect(watcher.cache.get("a").made).toEqual(made);
    expect((await watcher[Symbol.asyncIterator]().next()).value.object.made).toEqual(made);
  });

  test("can be given metadata alone by the server", async ({ follow, maps, expect }) => {
    await maps.create("listed");
    const { watcher, seen } = await follow({ metadataOnly: true });
    await maps.create("watched");
    await expect.poll(() => seen).toEqual(["ADDED listed", "ADDED watched"]);
    const bare = { apiVersion: "v1", kind: "ConfigMap", metadata: expect.anything() };
    expect(watcher.cache.list()).toEqual([bare, bare]);
  });

  test("ignores the namespace for a cluster-scoped kind", async ({ follow, namespace, expect }) => {
    const { watcher } = await follow({ kind: a.Namespace, fieldSelector: `metadata.name=${namespace}` });
    expect(watcher.cache.get(namespace).kind).toBe("Namespace");
    expect(watcher.name).toBe(`Namespace (metadata.name=${namespace})`);
  });
});

describe.concurrent("listeners", () => {
  test("a listener, transform or index that throws is logged, and stops nothing", async ({
    watch,
    maps,
    logger,
    expect,
  }) => {
    const fail = () => {
      throw new Error("bug");
    };
    await maps.create("a");
    const watcher = watch({ transform: fail, indexes: { broken: fail, sound: map => map.data.v } });
    watcher.subscribe(fail);
    watcher.subscribe(async () => fail());
    watcher.events.on("listed", fail);
    const seen = record(watcher);
    await watcher.start().synced();
    await maps.update("a", "2");

    await expect.poll(() => seen).toEqual(["ADDED a=1", "MODIFIED a=2"]);
    expect(contents(watcher.cache.byIndex("sound", "2"))).toEqual(["a=2"]);
    const errors = logger.lines.filter(line => line.level === "error").map(line => line.message.split(" threw")[0]);
    expect(errors.sort()).toEqual([
      ...Array(4).fill("A listener"),
      'A listener for "listed"',
      ...Array(2).fill('The index "broken"'),
      ...Array(2).fill("The transform"),
    ]);
  });

  test("a failing listener for an event keeps it from no other", async ({ watch, logger, expect }) => {
    const watcher = watch();
    const heard: string[] = [];
    watcher.events.on("listed", () => JSON.parse("")).on("listed", async () => JSON.parse(""));
    watcher.events.once("listed", () => heard.push("listed"));
    await watcher.start().synced();
    await expect.poll(() => logger.lines.filter(line => line.level === "error")).toHaveLength(2);
    expect([heard, watcher.events.listenerCount("listed")]).toEqual([["listed"], 2]);
  });

  // The run fails on a rejection that nothing handles.
  test("an async transform or index is logged, and its rejection ends nothing", async ({
    watch,
    maps,
    logger,
    expect,
  }) => {
    const fail = (async () => JSON.parse("")) as never;
    await maps.create("a");
    const watcher = watch({ transform: fail, indexes: { broken: fail } });
    await watcher.start().synced();
    expect(contents(watcher.cache.list())).toEqual(["a=1"]);
    expect(logger.lines.filter(line => line.level === "error")).toHaveLength(2);
  });

  test("one that stops the watcher during its replay hears no more", async ({ watch, maps, expect }) => {
    await Promise.all([maps.create("a"), maps.create("b")]);
    const watcher = watch();
    await watcher.start().synced();
    let calls = 0;
    watcher.subscribe(() => void (calls++, watcher.stop()), { replay: true });
    expect(calls).toBe(1);
  });

  test("one that joins during a list hears of each object once, and one that leaves hears no more", async ({
    watch,
    maps,
    expect,
  }) => {
    for (const name of ["a", "b"]) await maps.create(name);
    const watcher = watch();
    const joined = [];
    const leave = watcher.subscribe(() => {
      joined.push(record(watcher, { replay: true }));
      leave();
    });
    await watcher.start().synced();
    await maps.create("c");
    await expect.poll(() => joined).toEqual([["ADDED a=1", "ADDED b=1", "ADDED c=1"]]);
  });
});

describe.concurrent("a loop", () => {
  const take = async (loop, count) => {
    const changes = [];
    while (changes.length < count) changes.push((await loop.next()).value);
    return changes;
  };

  test("starts the watcher, gets its own copies, and stops the watcher when it leaves", async ({
    watch,
    maps,
    expect,
  }) => {
    await maps.create("a");
    const watcher = watch();
    const seen = [];
    for await (const change of watcher) {
      seen.push(told(change));
      change.object.data.v = "edited";
      if (change.type === "MODIFIED") break;
      expect(watcher.cache.get("a").data.v).toBe("1");
      await maps.update("a", "2");
    }
    expect(seen).toEqual(["ADDED a=1", "MODIFIED a=2"]);
    await expect(watcher.fresh()).rejects.toThrow(/not running/);
    expect(watcher.state.behindSince).toEqual(expect.any(Number));
  });

  test("leaves a started watcher running, even while it waits, and ends when that stops", async ({
    follow,
    maps,
    expect,
  }) => {
    const { watcher, seen } = await follow({ backlog: 1 });
    const left = watcher[Symbol.asyncIterator]();
    const waiting = left.next();
    await left.return();
    expect(await waiting).toEqual({ done: true });
    for (const name of ["a", "b", "c"]) await maps.create(name);
    await expect.poll(() => seen).toHaveLength(3);
    expect(watcher.overflows).toBe(0);

    const other = watcher[Symbol.asyncIterator]();
    await take(other, 3);
    const last = other.next();
    await watcher.stop();
    expect([await last, await watcher[Symbol.asyncIterator]().next()]).toEqual([{ done: true }, { done: true }]);
  });

  test("gets every change within its backlog, and past it the net difference, logged and counted", async ({
    follow,
    maps,
    logger,
    expect,
  }) => {
    for (const name of ["changed", "reborn", "same", "vanished"]) await maps.create(name);
    const { watcher, seen } = await follow({ backlog: 3 });
    const loop = watcher[Symbol.asyncIterator]();
    for (const v of ["2", "3", "4"]) await maps.update("changed", v);
    await expect.poll(() => seen).toHaveLength(7);
    expect((await take(loop, 7)).map(told)).toEqual(seen);
    expect(watcher.overflows).toBe(0);

    for (const v of ["5", "6", "7"]) await maps.update("changed", v);
    await maps.create("fleeting");
    await maps.update("vanished", "2");
    for (const name of ["fleeting", "reborn", "vanished"]) await maps.remove(name);
    await maps.create("reborn", "2");
    await maps.update("reborn", "3");
    await expect.poll(() => seen).toHaveLength(17);
    const net = await take(loop, 4);
    expect(net.map(told)).toEqual(["MODIFIED changed=7", "DELETED vanished=2", "DELETED reborn=1", "ADDED reborn=3"]);
    expect(net.map(change => change.previous?.data.v)).toEqual(["4", "1", "1", undefined]);
    expect(watcher.overflows).toBe(1);
    expect(logger.lines.filter(line => line.fields.backlog === 3)).toMatchObject([{ level: "warn" }]);

    await maps.create("next");
    expect((await take(loop, 1)).map(told)).toEqual(["ADDED next=1"]);
  });
});
