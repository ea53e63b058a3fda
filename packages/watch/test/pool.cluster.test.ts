import { getEventListeners, once } from "node:events";
import { a, Client } from "@keelson/client";
import { Watcher, WatchPool } from "@keelson/watch";
import { describe } from "vitest";
import { defineKind, ManualClock, serviceAccount, uniqueName, until } from "../../../tools/test-support/src/index.js";
import { relist } from "../../../tools/test-support/src/watches.js";
import { configMaps, contents, lists, record, test, told, watches, watching } from "./support.js";

const names = pool => pool.watchers.map(watcher => watcher.name);

async function anotherNamespace(api) {
  const name = uniqueName("other");
  await api("POST", "/api/v1/namespaces", { metadata: { name } });
  return name;
}

describe.concurrent("a pool", () => {
  test("serves feeds of one kind from one list, watch and cache, in subscription order", async ({
    pool,
    api,
    maps,
    namespace,
    link,
    expect,
  }) => {
    const other = await anotherNamespace(api);
    const everywhere = pool.feed(a.ConfigMap, { labels: { [namespace]: "" } });
    const here = pool.feed(
      { group: "", version: "v1", kind: "ConfigMap" },
      { namespaces: [namespace], labels: { [namespace]: "x", tier: "web" } },
    );
    const order = [];
    const listen = (feed, id) => feed.subscribe(change => order.push(`${id} ${change.object.metadata.name}`));
    listen(here, 1);
    listen(everywhere, 2);
    const leave = listen(here, 3);
    pool.start();
    listen(everywhere, 4);
    await pool.synced();

    const labels = { [namespace]: "x", tier: "web" };
    await maps.create("a", "1", labels);
    await expect.poll(() => order).toEqual(["1 a", "2 a", "3 a", "4 a"]);
    leave();
    await configMaps(api, other).create("b", "1", labels);
    await maps.create("c", "1", labels);
    await expect.poll(() => order.slice(4)).toEqual(["2 b", "4 b", "1 c", "2 c", "4 c"]);
    expect(here.peek("a", namespace)).toBe(everywhere.peek("a", namespace));
    expect([here.peek("b", other), contents(here.peekAll())]).toEqual([undefined, ["a=1", "c=1"]]);
    expect(names(pool)).toEqual([`ConfigMap (${namespace})`]);
    expect(new Set(link.requests.filter(request => lists(request) || request.watch).map(({ path }) => path))).toEqual(
      new Set(["/api/v1/configmaps"]),
    );
  });

  test("reports gained and lost labels exactly as the server's selector does", async ({
    pool,
    follow,
    maps,
    namespace,
    expect,
  }) => {
    const detailed = source => {
      const seen = [];
      source.subscribe(change => seen.push([told(change), change.object]));
      return seen;
    };
    const { watcher } = await follow({ labelSelector: "tier=web" });
    const fromServer = detailed(watcher);
    const fromFeed = detailed(pool.feed(a.ConfigMap, { namespaces: [namespace], labels: { tier: "web" } }));
    const inherited = record(pool.feed(a.ConfigMap, { namespaces: [namespace], labels: { constructor: "" } }));
    const named = record(pool.feed(a.ConfigMap, { namespaces: [namespace], name: "b" }));
    pool.start();
    await pool.synced();

    await maps.create("a", "1");
    for (const [v, tier] of Object.entries({ 2: "web", 3: "web", 4: "db", 5: "web", 6: null })) {
      await maps.update("a", v, { tier });
    }
    await maps.remove("a");
    await maps.create("b", "1", { tier: "web" });
    await maps.remove("b");
    await expect
      .poll(() => fromFeed.map(([line]) => line))
      .toEqual(["ADDED a=2", "MODIFIED a=3", "DELETED a=3", "ADDED a=5", "DELETED a=5", "ADDED b=1", "DELETED b=1"]);
    await expect.poll(() => fromServer).toEqual(fromFeed);
    expect([inherited, named]).toEqual([[], ["ADDED b=1", "DELETED b=1"]]);
  });

  test("needs only a namespaced Role, and a forbidden namespace holds up no other", async ({
    cluster,
    api,
    maps,
    namespace,
    expect,
    onTestFinished,
  }) => {
    const other = await anotherNamespace(api);
    const rules = [{ apiGroups: [""], resources: ["configmaps"], resourceNames: ["a"], verbs: ["list", "watch"] }];
    const { kubeconfig } = await serviceAccount(cluster, namespace, "reader", { rules });
    const pool = new WatchPool({ client: new Client({ kubeconfig }) });
    onTestFinished(() => pool.stop());
    const allowed = pool.feed(a.ConfigMap, { namespaces: [namespace], name: "a" });
    const both = pool.feed(a.ConfigMap, { namespaces: [namespace, other], name: "a" });
    const seen = record(both);
    pool.start();

    await allowed.synced();
    await maps.create("a");
    await expect.poll(() => seen).toEqual(["ADDED a=1"]);
    await expect.poll(() => pool.watchers.map(watcher => watcher.state.lastError?.status)).toEqual([undefined, 403]);
    expect([allowed.isSynced, both.isSynced]).toEqual([true, false]);
    await pool.stop();
    await expect(both.synced()).rejects.toThrow(/stopped before/);
  });

  test("watches a cluster-scoped kind once, whatever namespaces its feeds name", async ({
    pool,
    namespace,
    link,
    expect,
  }) => {
    const feeds = [["x", "y"], ["z"]].map(namespaces => pool.feed(a.Namespace, { namespaces, name: namespace }));
    const seen = feeds.map(feed => record(feed));
    pool.start();
    await pool.synced();
    expect(seen).toEqual([[`ADDED ${namespace}`], [`ADDED ${namespace}`]]);
    expect(feeds[1].peek(namespace, "z").kind).toBe("Namespace");
    expect(names(pool)).toEqual([`Namespace (metadata.name=${namespace})`]);
    await watching(link);
    expect(new Set(link.requests.filter(watches).map(({ path }) => path))).toEqual(new Set(["/api/v1/namespaces"]));
  });

  test("runs 30 watchers without a warning, and its signal stops them all", async ({
    cluster,
    api,
    namespace,
    expect,
    onTestFinished,
  }) => {
    const warnings = [];
    const onWarning = warning => warnings.push(warning);
    process.on("warning", onWarning);
    onTestFinished(() => void process.off("warning", onWarning));
    const abort = new AbortController();
    const client = new Client({ kubeconfig: cluster.kubeconfig });
    const pool = new WatchPool({ client, signal: abort.signal });
    const { resources } = await api("GET", "/api/v1");
    const kinds = resources.filter(({ namespaced, verbs }) => namespaced && verbs.includes("watch")).slice(0, 2);
    const namespaces = [namespace, ...Array.from({ length: 14 }, (_, index) => `${namespace}-${index}`)];
    const feeds = kinds.map(({ kind }) => pool.feed({ group: "", version: "v1", kind }, { namespaces }));
    const seen = record(feeds[kinds.findIndex(({ kind }) => kind === "ConfigMap")]);
    pool.start();
    await Promise.all(pool.watchers.map(watcher => once(watcher.events, "connected")));
    await configMaps(api, namespace).create("a");

    await expect.poll(() => seen).toEqual(["ADDED a=1"]);
    expect(pool.watchers).toHaveLength(30);
    abort.abort();
    expect(pool.watchers.filter(watcher => watcher.state.behindSince === undefined)).toEqual([]);
    expect([warnings, getEventListeners(abort.signal, "abort")]).toEqual([[], []]);
  });
});

test.concurrent(
  "fresh() looks again for an optional kind that was absent",
  async ({ client, cluster, api, namespace, onTestFinished, expect }) => {
    const group = `${uniqueName("late")}.example.com`;
    // The clock stands still, so the pool never looks by itself.
    const pool = new WatchPool({ client, clock: new ManualClock() });
    onTestFinished(() => pool.stop());
    const feed = pool.feed({ group, version: "v1", kind: "Widget", plural: "widgets" }, {}, { optional: true });
    pool.start();
    await feed.synced();
    await feed.fresh();
    expect(feed.isAbsent).toBe(true);

    await defineKind(cluster, { group });
    const widget = { apiVersion: `${group}/v1`, kind: "Widget", metadata: { name: "w" } };
    await api("POST", `/apis/${group}/v1/namespaces/${namespace}/widgets`, widget);
    await feed.fresh();
    expect([feed.isAbsent, feed.peek("w", namespace)]).toMatchObject([false, widget]);
  },
);

test.concurrent(
  "while its kind answers 404, a view is empty only if it asked to be, and no listener hears of a deletion",
  async ({ pool, cluster, api, namespace, link, expect }) => {
    const kind = await defineKind(cluster);
    const widget = { apiVersion: kind.apiVersion, kind: "Widget", metadata: { name: "w" } };
    await api("POST", `/apis/${kind.apiVersion}/namespaces/${namespace}/widgets`, widget);
    const feeds = [{}, { optional: true }, { emptyWhileAbsent: true }].map(options => pool.feed(kind, {}, options));
    const views = feeds.map(feed => feed.view({ all: () => "" }));
    const seen = feeds.map(feed => record(feed));
    const counts = ({ cache }) => [
      ...[Number(Boolean(cache.get("w", namespace))), cache.list().length],
      ...[cache.byIndex("all", "").length, cache.size],
    ];
    const [full, empty] = [Array(4).fill(1), Array(4).fill(0)];
    const isOfKind = ({ path }) => path.endsWith("/widgets");
    link.respondWith(404, { match: isOfKind });
    pool.start();
    await feeds[1].synced();
    expect(feeds.map(feed => feed.isSynced)).toEqual([false, true, false]);
    link.heal();
    await pool.synced();
    await watching(link);

    link.respondWith(404, { match: isOfKind });
    link.cut();
    await until(() => feeds[1].isAbsent);
    expect(views.map(counts)).toEqual([full, empty, empty]);
    await expect(views[0].fresh({ timeoutMs: 60_000 })).rejects.toMatchObject({ cause: { status: 404 } });
    expect(pool.watchers[0].state.behindSince).toBeDefined();

    link.heal();
    const read = (view, only) => view.fresh({ timeoutMs: 60_000, ...only }).then(() => counts(view));
    const fresh = [read(views[0], {}), read(views[1], { name: "w", namespace }), read(views[2], {})];
    expect(await Promise.all(fresh)).toEqual([full, full, full]);
    expect(seen).toEqual(Array(3).fill(["ADDED w"]));
  },
);

test.concurrent(
  "the first page of a long list does not make a view fresh while it reads as empty",
  async ({ pool, maps, namespace, link, expect }) => {
    await maps.create("a", "1", { on: "1" });
    pool.feed(a.ConfigMap, { namespaces: [namespace] });
    const feed = pool.feed(a.ConfigMap, { namespaces: [namespace], labels: { on: "1" } }, { emptyWhileAbsent: true });
    const { cache, fresh } = feed.view();
    pool.start();
    const [{ resourceVersion }] = await once(pool.watchers[0].events, "listed");
    const isOfFresh = ({ query }) => query.has("labelSelector");
    link.respondWith(404, { match: request => request.path.endsWith("/configmaps") && !isOfFresh(request) });
    pool.watchers[0].relist();
    await until(() => feed.isAbsent);

    // Other tests keep raising the real version past the watch's.
    const body = JSON.stringify({ metadata: { resourceVersion, continue: "more" }, items: [] });
    link.respondWith(200, { match: isOfFresh, times: 1, body });
    link.respondWith(500, { match: ({ query }) => query.has("continue") });
    let size;
    const confirmed = fresh({ timeoutMs: 60_000 }).then(() => (size = cache.size));
    await until(() => size !== undefined || link.requests.some(({ query }) => query.has("continue")));
    link.heal();
    expect(await confirmed).toBe(1);
  },
);

test.concurrent(
  "a read by name of an object that the watch does not select hides it, and is not taken for a restore",
  async ({ pool, maps, namespace, link, expect }) => {
    await maps.create("never");
    await maps.create("left", "1", { on: "1" });
    const { cache, fresh } = pool.feed(a.ConfigMap, { namespaces: [namespace], labels: { on: "1" } }).view();
    link.delay(Infinity, { match: watches });
    pool.start();
    await pool.synced();
    await maps.update("left", "2", { on: null });
    for (const name of ["never", "left"]) await fresh({ name, timeoutMs: 60_000 });
    expect([cache.list(), cache.size, pool.watchers[0].state.relists]).toEqual([[], 0, 0]);
  },
);

test.concurrent(
  "a list tells of the last 100 replies that a change of labels has followed, and of the newest",
  async ({ pool, client, maps, namespace, link, expect }) => {
    await maps.create("a", "0");
    const feed = pool.feed(a.ConfigMap, { namespaces: [namespace] });
    link.delay(Infinity, { match: watches });
    pool.start();
    await pool.synced();
    const seen = record(feed);
    const write = (v, turn) =>
      client.patch(a.ConfigMap, { name: "a", namespace }, { metadata: { labels: { turn } }, data: { v } });
    const turns = Array.from({ length: 105 }, (_, n) => `${n + 1}`);
    for (const turn of turns) await write(turn, turn);
    await write("newest", "105");
    await relist(pool.watchers[0]);
    expect(seen).toEqual([...turns.slice(4, -1), "newest"].map(v => `MODIFIED a=${v}`));
  },
);

test.concurrent(
  "watchers and feeds keep the options that they were made with",
  async ({ client, maps, namespace, expect, onTestFinished }) => {
    for (const name of ["a", "b"]) await maps.create(name, "1", { name });
    const kind = { group: "", version: "v1", kind: "ConfigMap" };
    const options = { client, kind, namespace, labelSelector: "name=a" };
    const scope = { namespaces: [namespace], labels: { name: "a" } };
    const [wanted, ofPool] = [{ metadataOnly: false }, { client, signal: undefined }];
    const pool = new WatchPool(ofPool);
    const [watcher, feed] = [new Watcher(options).start(), pool.feed(kind, scope, wanted)];
    onTestFinished(async () => void (await Promise.all([watcher.stop(), pool.stop()])));
    [options.labelSelector, scope.labels.name, kind.kind, wanted.metadataOnly] = ["name=b", "b", "Secret", true];
    scope.namespaces[0] = "default";
    ofPool.signal = AbortSignal.abort();
    pool.start();
    await Promise.all([watcher.synced(), pool.synced()]);
    expect([contents(watcher.cache.list()), contents(feed.peekAll())]).toEqual([["a=1"], ["a=1"]]);
  },
);
