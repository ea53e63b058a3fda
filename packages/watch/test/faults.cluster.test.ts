import { inspect } from "node:util";
import { a, Client } from "@keelson/client";
import { NotSyncedError } from "@keelson/watch";
import { describe } from "vitest";
import { defineKind, ManualClock, serviceAccount, uniqueName } from "../../../tools/test-support/src/index.js";
import { editQueries } from "../../../tools/test-support/src/watches.js";
import { contents, fastClock, lists, record, test, watches, watching } from "./support.js";

const inStream = code => `${JSON.stringify({ type: "ERROR", object: { kind: "Status", code, message: "no" } })}\n`;
const tooLarge = JSON.stringify({ kind: "Status", code: 504, message: "Timeout: Too large resource version: 9" });

describe.concurrent("while the server has the history, every change arrives once and in order", () => {
  test("it lists, then watches from the list's version with bookmarks", async ({ watch, maps, link, expect }) => {
    await maps.create("a");
    const watcher = watch();
    const changes = [];
    let listed;
    watcher.subscribe(change => changes.push(change));
    watcher.events.on("listed", list => (listed = list.resourceVersion));
    await watcher.start().synced();
    await maps.update("a", "2");
    await maps.remove("a");

    await expect
      .poll(() => changes)
      .toMatchObject([
        { type: "ADDED", initial: true, object: { kind: "ConfigMap", apiVersion: "v1", data: { v: "1" } } },
        { type: "MODIFIED", initial: false, object: { data: { v: "2" } }, previous: { data: { v: "1" } } },
        { type: "DELETED", initial: false, object: { data: { v: "2" } } },
      ]);
    const query = Object.fromEntries(link.requests.find(watches).query);
    expect(query).toMatchObject({ resourceVersion: listed, allowWatchBookmarks: "true" });
  });

  const refuse = (status, options?) => link => link.respondWith(status, { match: watches, times: 2, ...options });
  test.for([
    ["a reset", () => {}],
    ["a lost reply", link => link.dropReply({ times: 2 })],
    ["429 in plain text", refuse(429, { body: "Too many requests", headers: { "content-type": "text/plain" } })],
    ["401", refuse(401)],
    ["404", refuse(404)],
    ["500", refuse(500)],
    ["an error inside the stream", refuse(200, { body: inStream(500) })],
    ["a watch that ends at once", refuse(200, { body: "" })],
    ["a stream that ends inside a line", refuse(200, { body: '{"type":"ADDED","obj' })],
    ["a proxy's page in place of events", refuse(200, { body: "<html>\n" })],
  ])("after %s", async ([, fault], { follow, maps, link, expect }) => {
    const { watcher, seen } = await follow();
    fault(link);
    link.cut();
    await maps.create("a");
    await maps.update("a", "2");
    await maps.remove("a");
    await maps.create("b");

    await expect.poll(() => seen).toEqual(["ADDED a=1", "MODIFIED a=2", "DELETED a=2", "ADDED b=1"]);
    expect(watcher.state).toMatchObject({ relists: 0, behindSince: undefined, lastError: undefined });
    expect(watcher.state.restarts).toBeGreaterThan(0);
  });

  test("lines and characters may be split across chunks", async ({ follow, maps, link, expect }) => {
    const text = "é漢😀\u2028".repeat(5);
    await maps.create("listed", text);
    const { watcher, seen } = await follow();
    link.fragment(3);
    await maps.create("watched", text);
    await expect.poll(() => seen).toEqual([`ADDED listed=${text}`, `ADDED watched=${text}`]);

    await maps.update("listed", `${text}!`);
    watcher.relist();
    await expect.poll(() => watcher.state.relists).toBe(1);
    expect(contents(watcher.cache.list())).toEqual([`listed=${text}!`, `watched=${text}`]);
  });

  test("Retry-After is honoured", async ({ watch, link, expect }) => {
    const clock = new ManualClock();
    link.respondWith(429, { match: watches, times: 1, headers: { "retry-after": "4" } });
    const watcher = watch({ clock }).start();
    await expect.poll(() => watcher.state.lastError?.status).toBe(429);
    expect(clock.pending).toEqual([4000]);
  });
});

describe.concurrent("when the history is lost, the net difference arrives", () => {
  test.for([
    ["410 as a status", 410, { times: 1 }],
    ["410 inside the stream", 200, { times: 1, body: inStream(410) }],
    ["a version that is too large", 504, { times: 1, body: tooLarge }],
    ["an event that the server fails to send every time", 200, { times: 3, body: inStream(500) }],
  ])("after %s", async ([, status, reply], { follow, maps, link, expect }) => {
    for (const name of ["changed", "reborn", "same", "vanished"]) await maps.create(name);
    const { watcher, seen } = await follow();
    const before = [];
    watcher.subscribe(({ object }) => before.push(object), { replay: true })();
    const caches = new Set();
    watcher.subscribe(() => caches.add(contents(watcher.cache.list()).join()));

    link.cut({ newConnections: true });
    for (const v of ["2", "3"]) await maps.update("changed", v);
    for (const name of ["fleeting", "new"]) await maps.create(name);
    for (const name of ["fleeting", "reborn", "vanished"]) await maps.remove(name);
    await maps.create("reborn", "2");
    link.heal();
    link.respondWith(status, { match: watches, ...reply });

    await expect
      .poll(() => seen.slice(4))
      .toEqual(["DELETED reborn=1", "DELETED vanished=1", "MODIFIED changed=3", "ADDED new=1", "ADDED reborn=2"]);
    expect([...caches]).toEqual(["changed=3,new=1,reborn=2,same=1"]);
    const after = [];
    watcher.subscribe(({ object }) => after.push(object), { replay: true })();
    const same = objects => objects.find(object => object.metadata.name === "same");
    expect(same(after)).toBe(same(before));
  });

  test.for(["a reconnect", "fresh()"])(
    "a server that was restored to an older version is noticed by %s",
    async (by, { follow, maps, link, expect }) => {
      const kept = await maps.create("kept");
      const lost = { metadata: { ...kept.metadata, name: "lost", uid: "lost", resourceVersion: "900000000" } };
      const beforeRestore = { metadata: { resourceVersion: "900000001" }, items: [kept, lost] };
      link.respondWith(200, { match: lists, times: 1, body: JSON.stringify(beforeRestore) });
      const { watcher, seen } = await follow();
      await maps.create("since");

      if (by === "a reconnect") link.cut();
      else {
        await watcher.fresh({ timeoutMs: 60_000 });
        expect(contents(watcher.cache.list())).toEqual(["kept=1", "since=1"]);
      }
      await expect.poll(() => seen.slice(2)).toEqual(["DELETED lost", "ADDED since=1"]);
      await maps.remove("kept");
      await expect.poll(() => seen.at(-1)).toBe("DELETED kept=1");
    },
  );

  test("endless 410s back off instead of relisting in a loop", async ({ watch, link, expect }) => {
    const clock = new ManualClock();
    link.respondWith(410, { match: watches });
    const watcher = watch({ clock }).start();
    await expect.poll(() => watcher.state.restarts).toBe(2);
    expect(clock.pending).toEqual([expect.toSatisfy(ms => ms >= 250 && ms <= 500)]);
    expect(link.requests.filter(lists)).toHaveLength(2);
  });
});

describe.concurrent("a list", () => {
  test("is paged, starts again when its token expires, and shows nothing until it is whole", async ({
    watch,
    client,
    maps,
    link,
    expect,
  }) => {
    for (const name of ["a", "b", "c"]) await maps.create(name);
    // A server may give fewer objects than were asked for, which spares this test from creating 501.
    editQueries(client, query => (query.limit === "500" ? { ...query, limit: "2" } : query));
    const laterPages = request => request.query.has("continue");
    link.respondWith(410, { match: laterPages, times: 1 });
    link.delay(Infinity, { match: request => laterPages(request) && request.status === 200 });
    const watcher = watch();
    const seen = record(watcher);
    watcher.start();

    await expect.poll(() => link.requests.some(request => laterPages(request) && request.status === 200)).toBe(true);
    expect(() => watcher.cache.list()).toThrow(NotSyncedError);
    expect(seen).toEqual([]);
    link.heal();
    await watcher.synced();
    expect([watcher.cache.size, seen.length]).toEqual([3, 3]);
  });

  test.for(["{}", "null", '{"items":[{}]}', '{"items":[{"data":{"key":hunter2'])(
    "answered with %s deletes nothing, and is not quoted",
    async (body, { follow, maps, link, logger, expect }) => {
      await maps.create("a");
      const { watcher, seen } = await follow();
      link.respondWith(200, { match: lists, times: 1, body });
      watcher.relist();
      await expect.poll(() => watcher.state.relists).toBe(1);
      expect(seen).toEqual(["ADDED a=1"]);
      expect(inspect(logger.lines, { depth: 9 })).toMatch(/not a list|not JSON|without metadata/);
      expect(inspect(logger.lines, { depth: 9 })).not.toContain("hunter2");
    },
  );
});

describe.concurrent("what is missing at first is waited for", () => {
  test("a permission", async ({ cluster, api, namespace, watch, maps, logger, expect }) => {
    const rules = [{ apiGroups: [""], resources: ["configmaps"], verbs: ["get"] }];
    const { kubeconfig } = await serviceAccount(cluster, namespace, "reader", { rules });
    const grant = verbs =>
      api("PATCH", `/apis/rbac.authorization.k8s.io/v1/namespaces/${namespace}/roles/reader`, {
        rules: [{ ...rules[0], verbs }],
      });
    await maps.create("a");
    const watcher = watch({ client: new Client({ kubeconfig }) });
    const seen = record(watcher);
    watcher.start();

    await expect.poll(() => logger.lines.length && watcher.state.restarts).toBeGreaterThan(2);
    expect(watcher.state).toMatchObject({ synced: false, behindSince: expect.any(Number), lastError: { status: 403 } });
    expect(() => watcher.cache.get("a")).toThrow(/ConfigMap in test-\w+ has not loaded yet: .*cannot list/);
    expect(logger.lines.filter(line => /forbidden/.test(line.fields.err?.message))).toHaveLength(1);

    await grant(["list"]);
    await expect.poll(() => watcher.state.lastError?.message).toMatch(/cannot watch/);
    expect(watcher.state).toMatchObject({ synced: true, behindSince: expect.any(Number) });

    await grant(["list", "watch"]);
    await maps.create("b");
    await expect.poll(() => seen).toEqual(["ADDED a=1", "ADDED b=1"]);
    expect(logger.lines.at(-1)).toMatchObject({ level: "info", message: "The watch has caught up" });
  });

  test("a CRD, also after it is deleted and created again", async ({
    cluster,
    api,
    namespace,
    watch,
    link,
    expect,
  }) => {
    const group = `${uniqueName("late")}.example.com`;
    const create = name =>
      api("POST", `/apis/${group}/v1/namespaces/${namespace}/widgets`, {
        apiVersion: `${group}/v1`,
        kind: "Widget",
        metadata: { name },
      });
    const watcher = watch({ kind: { group, version: "v1", kind: "Widget" }, clock: fastClock(3) });
    const seen = record(watcher);
    watcher.start();
    await expect.poll(() => watcher.state.lastError?.message).toMatch(/CustomResourceDefinition/);

    await defineKind(cluster, { group });
    await create("first");
    await expect.poll(() => seen).toEqual(["ADDED first"]);
    await watching(link);
    const crd = `/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.${group}`;
    await api("DELETE", crd);
    await expect.poll(() => watcher.state.lastError?.status).toBe(404);

    await defineKind(cluster, { group });
    await create("second");
    await expect.poll(() => seen).toEqual(["ADDED first", "DELETED first", "ADDED second"]);

    link.cut({ newConnections: true });
    await api("DELETE", crd);
    await expect.poll(() => api("GET", crd).catch(error => error.status)).toBe(404);
    await defineKind(cluster, { group });
    await create("third");
    link.heal();
    await expect.poll(() => seen.slice(3)).toEqual(["DELETED second", "ADDED third"]);
  });

  test("but not once the watcher is stopped", async ({ watch, link, expect }) => {
    const clock = new ManualClock();
    const abort = new AbortController();
    link.freeze({ newConnections: true });
    const watcher = watch({ kind: a.Secret, clock, signal: abort.signal }).start();
    await expect(watcher.synced(AbortSignal.abort(new Error("impatient")))).rejects.toThrow("impatient");
    await expect.poll(() => link.connections).toBe(1);
    abort.abort();
    await expect(watcher.synced()).rejects.toThrow(/Secret in .* was stopped before it had synced/);
    await watcher.stop();
    expect(clock.pending).toEqual([]);
  });
});
