import { limits, openStore, Store, storeRules } from "@keelson/store";
import { describe } from "vitest";
import { serviceAccount } from "../../../tools/test-support/src/index.js";
import { bucketsIn, contents, holdWatch, increment, isWrite, neighbours, range, test } from "./support.js";

describe.concurrent("reading and writing", () => {
  test("a write is read back at once, outlives the process, and reaches other replicas", async ({
    replica,
    expect,
  }) => {
    const [a, b] = await Promise.all([replica(), replica()]);
    const snapshots: unknown[] = [];
    b.store.subscribe(data => snapshots.push(data));
    const written = a.store.setItemAndWait("color", "red");
    expect(contents(a.store)).toEqual({ color: "red" });
    expect(await written).toBe("ok");
    await a.stop();
    expect(contents((await replica()).store)).toEqual({ color: "red" });
    await expect.poll(() => snapshots).toEqual([{ "v2-color": "red" }]);
    expect(await b.store.removeItemAndWait("color")).toBe("ok");
    await expect.poll(() => snapshots.at(-1)).toEqual({});
  });

  test("an awaited write has reached the replica's own subscribers", async ({ replica, expect }) => {
    const a = await replica();
    await holdWatch(a);
    let told;
    a.store.subscribe(data => (told = data));
    await a.store.setItemAndWait("k", "1");
    expect(told).toEqual({ "v2-k": "1" });
    await a.store.update("k", increment);
    expect(told).toEqual({ "v2-k": "2" });
    await a.store.removeItemAndWait("k");
    expect(told).toEqual({});
  });

  test("a write needs one request, and neither a timer nor the watch", async ({ replica, namespace, expect }) => {
    const a = await replica();
    await holdWatch(a);
    const clock = { now: Date.now, monotonic: () => 0, setTimeout: () => () => {} };
    const timeless = await openStore({ client: a.client, namespace, name: "timeless", clock });
    await timeless.setItemAndWait("k", "1");
    await timeless.setItemAndWait("k", "2");
    const requests = a.link.requests.filter(request => isWrite(request) && request.path.includes("/storebuckets"));
    expect(requests.map(request => request.method)).toEqual(["POST", "PUT"]);
    await timeless.close();
  });

  test("writes that arrive during a request share the next one", async ({ replica, expect }) => {
    const { store, link } = await replica();
    const [first, ...others] = neighbours(5);
    await store.setItemAndWait(first, "0");
    link.clearRequests();
    link.respondWith(503, { match: isWrite });
    store.setItem(first, "1");
    await expect.poll(() => link.requests.some(isWrite)).toBe(true);
    for (const key of others) await new Promise(resolve => setImmediate(() => resolve(store.setItem(key, "1"))));
    link.heal();
    await store.flush();
    // The watch can acknowledge a write before its reply, so the last one may have no status yet.
    expect(link.requests.filter(request => isWrite(request) && request.status !== 503)).toHaveLength(2);
  });

  test("one process's changes keep their order, clear() included", async ({ replica, expect }) => {
    const { store } = await replica();
    await store.setItemAndWait("before", "x");
    for (const value of ["A", "B", "A"]) store.setItem("aba", value);
    const updates = [store.update("aba", value => `${value}!`)];
    store.clear();
    updates.push(store.update("before", value => `was ${value}`));
    for (const value of ["A", "B", "A"]) store.setItem("after", value);
    store.setItem("gone", "x");
    store.removeItem("gone");
    updates.push(store.update("after", value => `${value}!`));
    const expected = { before: "was null", after: "A!" };
    expect(contents(store)).toEqual(expected);
    expect(await Promise.all(updates)).toEqual(["A!", "was null", "A!"]);
    await store.flush();
    expect(contents((await replica()).store)).toEqual(expected);
  });

  test("removing an absent key, or clearing an empty store, writes nothing", async ({ replica, expect }) => {
    const { store, link, database } = await replica();
    link.clearRequests();
    await store.removeItemAndWait("absent");
    store.clear();
    await store.flush();
    expect(link.requests.filter(isWrite)).toEqual([]);

    const [absent, other] = neighbours(2);
    store.removeItem(absent);
    await store.setItemAndWait(other, "kept");
    expect(contents((await replica()).store)).toEqual({ [other]: "kept" });
    expect(database.stats).toMatchObject({ writes: 4, failedWrites: 0, pendingWrites: 0 });
  });

  test("the last write wins although the writer's copy lags", async ({ replica, expect }) => {
    const [a, b] = await Promise.all([replica(), replica()]);
    await a.store.setItemAndWait("same", "mine");
    await holdWatch(a);
    for (const key of ["same", "unseen", "counter"]) await b.store.setItemAndWait(key, "7");
    expect(contents(a.store)).toEqual({ same: "mine" });

    await a.store.setItemAndWait("same", "mine");
    await a.store.removeItemAndWait("unseen");
    expect(await a.store.update("counter", value => value!.repeat(2))).toBe("77");
    await b.store.fresh();
    expect(contents(b.store)).toEqual({ same: "mine", counter: "77" });

    await b.store.setItemAndWait("in another bucket", "x");
    a.store.clear();
    await a.store.flush();
    await b.store.fresh();
    expect(b.store.keys()).toEqual([]);
  });

  test("fresh() catches up without the watch, and late events never go back in time", async ({ replica, expect }) => {
    const [a, b] = await Promise.all([replica(), replica()]);
    await holdWatch(a);
    for (const value of ["1", "2", "3"]) await b.store.setItemAndWait("k", value);
    await Promise.all([a.store.fresh(), a.store.fresh()]);
    expect(a.store.getItem("k")).toBe("3");

    await a.store.setItemAndWait("k", "4");
    await b.store.setItemAndWait("marker", "x");
    const seen = new Set<string | undefined>();
    a.store.subscribe(data => seen.add(data["v2-k"]));
    a.link.fragment(64);
    a.link.heal();
    await expect.poll(() => (seen.add(a.store.getItem("k")!), a.store.getItem("marker"))).toBe("x");
    expect([...seen]).toEqual(["4"]);
  });

  test("an update whose function reads its own key is applied once", async ({ replica, expect }) => {
    const { store } = await replica();
    const append = (letter: string) => store.update("list", () => (store.getItem("list") ?? "") + letter);
    expect(await append("a")).toBe("a");
    const both = Promise.all([append("b"), append("c")]);
    expect(store.getItem("list")).toBe("abc");
    expect(await both).toEqual(["ab", "abc"]);
    expect(contents((await replica()).store)).toEqual({ list: "abc" });
  });

  test("an update whose function misbehaves fails alone", async ({ replica, expect }) => {
    const { store } = await replica();
    const [key, other] = neighbours(2);
    const mine = new Error("mine");
    const results = Promise.allSettled([
      store.update(key, increment),
      store.update(key, () => {
        throw mine;
      }),
      store.update(key, (async () => Promise.reject(new Error("async"))) as never),
      store.update(key, (() => 5) as never),
      store.update(key, (() => {}) as never),
      store.update(key, () => "x".repeat(limits.valueBytes + 1)),
      store.update(key, value => increment(store.getItem(other) ?? value)),
      store.update(other, () => null),
    ]);
    expect(store.getItem(key)).toBe("2");
    expect((await results).map(result => (result.status === "fulfilled" ? result.value : result.reason))).toEqual([
      "1",
      mine,
      ...["a promise", "number", "undefined"].map(
        received =>
          new TypeError(
            `Store "main", key "${key}": update's function must return a string or null, synchronously; received ${received}`,
          ),
      ),
      expect.objectContaining({ code: "TooLarge", key }),
      "2",
      null,
    ]);
    expect(contents((await replica()).store)).toEqual({ [key]: "2" });
  });

  test("any string is a key or a value", async ({ replica, expect }) => {
    const texts = ["https://a.example/b?c=d#e", "~1", "a/b", "__proto__", "constructor", "\0", "🦀", "", " \n"];
    texts.push("k".repeat(1000), "\ud800", "\udc00", "\ufffd", "\ufeff", '"\\', "v2-x", "\u2028", "é", "e\u0301");
    const pairs = texts.map((text, index) => [text, texts[(index + 1) % texts.length]!] as const);
    const html = "<".repeat(limits.valueBytes);
    const { store } = await replica();
    await Promise.all([...pairs, ["html", html]].map(([key, value]) => store.setItemAndWait(key!, value!)));

    const reader = (await replica()).store;
    expect(new Map(reader.keys().map(key => [key, reader.getItem(key)]))).toEqual(new Map([...pairs, ["html", html]]));
    expect(reader.getItem("toString")).toBeNull();
    expect(await new Promise(resolve => reader.onReady(resolve))).toMatchObject({ "v2-__proto__": "constructor" });
  });

  test("stores and databases of any name are isolated", async ({ replica, expect }) => {
    const names = ["a", "a-b", "A", "a b", "", "🦀", "\ud800", "\udc00", "x".repeat(5000), `${"x".repeat(76)}-y`];
    const { database } = await replica();
    await Promise.all(names.map(name => database.store(name).setItemAndWait("b-k", name)));
    await (await replica({ name: "db-a", store: new Store("b") })).store.setItemAndWait("other", "x");
    await (await replica({ name: "Ω/".repeat(500), store: new Store("a") })).store.setItemAndWait("other", "x");
    database.store("a").clear();
    await database.flush();

    const reader = (await replica()).database;
    expect(reader.storeNames()).toEqual(names.slice(1).sort());
    for (const name of names) expect(contents(reader.store(name))).toEqual(name === "a" ? {} : { "b-k": name });
  });

  test("a store made at import time can be attached to one database, then to another", async ({ replica, expect }) => {
    const store = new Store("main");
    const loads: unknown[] = [];
    store.onReady(data => loads.push(data));
    store.setItem("early", "yes");
    const first = await replica({ store });
    await store.flush();
    await replica({ store, name: "another" });
    expect(store.keys()).toEqual([]);
    expect(contents(first.database.store("main"))).toEqual({ early: "yes" });
    expect(loads).toEqual([{}, {}]);
  });

  test("storeRules are permission enough", async ({ replica, cluster, namespace, expect }) => {
    await replica();
    const { store } = await replica({
      account: url => serviceAccount(cluster, namespace, "scoped", { rules: storeRules, url }),
    });
    await store.setItemAndWait("k", "1");
    expect(await store.update("k", increment)).toBe("2");
    store.clear();
    await store.flush();
    expect((await replica()).store.keys()).toEqual([]);
  });

  test("others' labels and annotations on a bucket survive a write", async ({ replica, api, namespace, expect }) => {
    const { store } = await replica();
    await store.setItemAndWait("k", "1");
    const path = `${bucketsIn(namespace)}/${(await api("GET", bucketsIn(namespace))).items[0].metadata.name}`;
    const metadata = { labels: { backup: "daily" }, annotations: { note: "keep" } };
    await api("PATCH", path, { metadata });
    await store.setItemAndWait("k", "2");
    expect(await api("GET", path)).toMatchObject({ metadata, commit: 2 });
  });
});

// These keep the event loop busy, so they run alone.
describe("limits", () => {
  test("a key or value past its limit is refused, and nothing is sent", async ({ replica, expect }) => {
    const { store, link, lines, database } = await replica();
    await store.setItemAndWait("k".repeat(limits.keyBytes), "v".repeat(limits.valueBytes));
    link.clearRequests();
    await expect(store.setItemAndWait("k".repeat(limits.keyBytes + 1), "")).rejects.toThrow(
      /key "k{120}…": a key may take 4096 bytes; received 4097$/,
    );
    await expect(store.setItemAndWait("wide", "🦀".repeat(65_537))).rejects.toMatchObject({ code: "TooLarge" });
    store.setItem("quiet", "hunter2".repeat(40_000));
    expect(store.getItem("quiet")).toBeNull();
    await store.flush();
    expect(link.requests.filter(request => !request.watch)).toEqual([]);
    expect(database.stats.failedWrites).toBe(3);
    expect(lines.filter(line => line.startsWith("error"))).toEqual([expect.stringContaining('key "quiet"')]);
    expect(lines.join()).not.toContain("hunter2");
  });

  test("a full bucket refuses only the key that does not fit", async ({ replica, expect }) => {
    const { store, database } = await replica();
    const keys = neighbours(6);
    const sizes = [260_000, 260_000, 260_000, 260_000, 260_000, 8000];
    const results = await Promise.allSettled(keys.map((key, at) => store.setItemAndWait(key, "x".repeat(sizes[at]!))));
    expect(results.filter(result => result.status === "rejected")).toEqual([
      { status: "rejected", reason: expect.objectContaining({ code: "TooLarge", key: keys[4] }) },
    ]);
    expect(store.getItem(keys[4])).toBeNull();
    expect((await replica()).store.keys().sort()).toEqual(keys.toSpliced(4, 1).sort());
    expect(database.stats).toMatchObject({ writes: 5, failedWrites: 1 });
  });

  test("a store past its total is refused before sending", async ({ replica, expect }) => {
    const { store, link } = await replica();
    // What is on its way counts too, so this needs no 64 MiB in etcd.
    link.cut({ newConnections: true });
    const value = "x".repeat(260_000);
    const refusal = await Promise.race(
      range(275).map(n => store.setItemAndWait(`big${n}`, value).catch((error: Error) => error)),
    );
    expect(refusal).toMatchObject({ code: "TooLarge", message: expect.stringContaining("a store may take 67108864") });
  });

  test("5,000 keys of 1 kB go out in one burst, a request per bucket", async ({ replica, expect }) => {
    const { store, link, database } = await replica();
    link.clearRequests();
    const valueOf = (n: number) => String(n).padEnd(1000, "x");
    for (const n of range(5000)) store.setItem(`key-${n}`, valueOf(n));
    await store.flush();
    expect(database.stats).toMatchObject({ writes: 5000, failedWrites: 0 });
    expect(link.requests.filter(isWrite).length).toBeLessThanOrEqual(256 + 2 * database.stats.retries);
    const reader = (await replica()).store;
    expect(range(5000).filter(n => reader.getItem(`key-${n}`) === valueOf(n))).toHaveLength(5000);
  });
});
