import { inspect } from "node:util";
import { Database, limits, openStore } from "@keelson/store";
import { describe, vi } from "vitest";
import { serviceAccount, uniqueName, patience } from "../../../tools/test-support/src/index.js";
import { bucketsIn, contents, holdWatch, increment, isWatch, isWrite, neighbours, range, test } from "./support.js";

describe.concurrent("lost replies", () => {
  test("three replicas that each add 1 a hundred times end at 300", async ({ replica, expect }) => {
    const replicas = await Promise.all(range(3).map(() => replica()));
    // Without its watch, a replica learns of its own commit only by reading the receipt.
    await holdWatch(replicas[0]!);
    const results = await Promise.all(
      replicas.map(async ({ store, link }) => {
        const values = [];
        for (const round of range(20)) {
          if (round % 4 === 0) link.dropReply({ match: isWrite });
          const added = await Promise.all(range(5).map(() => store.update("n", increment)));
          values.push(...added.map(Number));
        }
        return values;
      }),
    );
    expect(results.flat().sort((a, b) => a - b)).toEqual(range(300).map(n => n + 1));
    expect((await replica()).store.getItem("n")).toBe("300");
    expect(replicas[0]!.database.stats.retries).toBeGreaterThanOrEqual(5);
  });

  test("a write whose reply was lost is not applied again over a later one", async ({ replica, expect }) => {
    const [a, b] = await Promise.all([replica(), replica()]);
    await holdWatch(a);
    a.link.dropReply({ match: isWrite });
    a.link.respondWith(503, { match: isWrite });
    const written = a.store.setItemAndWait("k", "earlier");
    await expect.poll(() => b.store.getItem("k")).toBe("earlier");
    await b.store.setItemAndWait("k", "later");
    a.link.heal();
    await written;
    await a.store.fresh();
    expect(a.store.getItem("k")).toBe("later");
  });

  test("a pending update is shown once when the watch is faster than the reply", async ({ replica, expect }) => {
    const { store, link } = await replica();
    link.delay(600_000, { match: isWrite });
    const seen = new Promise(resolve => store.subscribe(() => resolve(store.getItem("n"))));
    const updated = store.update("n", increment);
    expect([store.getItem("n"), await seen, await updated]).toEqual(["1", "1", "1"]);
  });

  test("when 32 other writers have pushed its receipt out, the outcome is unknown", async ({
    replica,
    namespace,
    expect,
  }) => {
    const [a, b] = await Promise.all([replica(), replica()]);
    await holdWatch(a);
    a.link.dropReply({ match: isWrite });
    a.link.respondWith(503, { match: request => !request.watch });
    const outcome = a.store.update("n", increment).catch((error: unknown) => error);
    await expect.poll(() => b.store.getItem("n")).toBe("1");
    a.link.cut();
    a.link.respondWith(503);
    for (let writers = 0; writers < 32; writers++) {
      const other = await openStore({ client: b.client, namespace, name: "db", store: "main" });
      await other.update("n", increment).then(() => other.close());
    }
    a.link.heal();
    a.link.respondWith(503, { match: request => request.watch });
    expect(await outcome).toMatchObject({ code: "OutcomeUnknown", key: "n" });
    expect((await replica()).store.getItem("n")).toBe("33");
  });
});

describe.concurrent("outages", () => {
  test("writes are kept, read back and retried, and closing flushes them", async ({ replica, expect }) => {
    const { store, link, database, lines } = await replica();
    lines.length = 0;
    link.cut({ newConnections: true });
    store.setItem("k", "hunter2");
    const updated = store.update("n", increment);
    await expect.poll(() => database.stats.retries).toBeGreaterThan(4);
    expect(contents(store)).toEqual({ k: "hunter2", n: "1" });
    expect(database.stats.pendingWrites).toBe(2);
    const closed = database.close();
    await expect(store.setItemAndWait("late", "x")).rejects.toMatchObject({ code: "Closed" });
    link.heal();
    await closed;
    expect(await updated).toBe("1");
    expect(contents((await replica()).store)).toEqual({ k: "hunter2", n: "1" });
    expect(lines.filter(line => line.includes("keeps its writes"))).toHaveLength(1);
    expect(lines.join()).not.toContain("hunter2");
  });

  test("a write on a connection that went silent is sent again", async ({ replica, expect }) => {
    const { store, link } = await replica();
    await store.update("n", increment);
    link.freeze();
    expect(await store.update("n", increment)).toBe("2");
  });

  test.for([401, 403, 404, 429, 500, 503])("HTTP %i is retried", async (status, { replica, expect }) => {
    const { store, link, database } = await replica();
    link.respondWith(status, {
      match: request => isWrite(request) && request.path.includes("/storebuckets"),
      times: 3,
    });
    await store.setItemAndWait("k", "v");
    expect(database.stats.retries).toBeGreaterThan(0);
    expect(contents((await replica()).store)).toEqual({ k: "v" });
  });

  test.for(["removeItem", "clear", "update", "fresh"] as const)(
    "%s does not take a 404 for the whole kind, as from a starting server, for an empty store",
    async (method, { replica, expect }) => {
      const { store, link, database } = await replica();
      await store.setItemAndWait("k", "v");
      link.respondWith(404, { match: request => !request.watch });
      let ended = false;
      const call = async () => {
        await store[method]("k", () => null);
        await store.flush();
        ended = true;
        return contents(store);
      };
      const seen = call();
      await expect.poll(() => ended || database.stats.retries > 2).toBe(true);
      link.heal();
      const expected = method === "fresh" ? { k: "v" } : {};
      expect([await seen, contents((await replica()).store)]).toEqual([expected, expected]);
      expect(database.stats.lostBuckets).toBe(0);
    },
  );

  test("closing with a deadline fails what is left, and says which may have landed", async ({ replica, expect }) => {
    const { store, link, database, lines } = await replica();
    link.cut({ newConnections: true });
    const sent = store.setItemAndWait("k", "1").catch((error: unknown) => error);
    await expect.poll(() => database.stats.retries).toBeGreaterThan(0);
    const unsent = store.setItemAndWait("k", "2").catch((error: unknown) => error);
    const fresh = store.fresh().catch((error: unknown) => error);
    store.clear();
    const deadline = new AbortController();
    const closed = database.close({ signal: deadline.signal });
    deadline.abort();
    await Promise.all([closed, store.flush()]);
    expect([await sent, await unsent, await fresh]).toMatchObject([
      { code: "OutcomeUnknown" },
      { code: "Closed" },
      { code: "Closed" },
    ]);
    expect(database.stats).toMatchObject({ pendingWrites: 0, failedWrites: 3 });
    expect(lines.filter(line => line.includes("write failed"))).toHaveLength(1);
  });

  test("without permission to list it says so, and openStore can give up", async ({
    replica,
    cluster,
    namespace,
    expect,
  }) => {
    await replica();
    const { database, client } = await replica({
      account: url => serviceAccount(cluster, namespace, "nobody", { url }),
      start: false,
    });
    database.start();
    await expect.poll(() => database.waitingFor).toContain("permission to read and write storebuckets.keelson.dev");
    await expect(openStore({ client, namespace, name: "db", signal: AbortSignal.timeout(50) })).rejects.toThrow(
      'Gave up waiting for store "db"',
    );
    expect(() => new Database({ client, namespace: "Team A", name: "db" })).toThrow('received "Team A"');
  });

  test("writes wait for a namespace that is missing", async ({ replica, api, expect }) => {
    const namespace = uniqueName("later");
    const { store, lines } = await replica({ namespace });
    const written = store.setItemAndWait("k", "v");
    await expect.poll(() => lines.join()).toContain(`the namespace ${namespace}, which does not exist`);
    await api("POST", "/api/v1/namespaces", { metadata: { name: namespace } });
    await written;
    expect(contents((await replica({ namespace })).store)).toEqual({ k: "v" });
  });
});

describe.concurrent("refusals", () => {
  test("a write that the server refuses fails alone, and its echo of the data goes nowhere", async ({
    replica,
    api,
    namespace,
    expect,
  }) => {
    const { store, database, lines } = await replica();
    const policies = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolic";
    const resourceRules = [
      { apiGroups: ["keelson.dev"], apiVersions: ["*"], operations: ["CREATE", "UPDATE"], resources: ["storebuckets"] },
    ];
    const namespaceSelector = { matchLabels: { "kubernetes.io/metadata.name": namespace } };
    const metadata = { name: namespace };
    const validations = [{ expression: "size(object.data) < 1000", messageExpression: "'echo: ' + object.data" }];
    await api("POST", `${policies}ies`, {
      metadata,
      spec: { matchConstraints: { resourceRules, namespaceSelector }, validations },
    });
    await api("POST", `${policies}ybindings`, {
      metadata,
      spec: { policyName: namespace, validationActions: ["Deny"] },
    });
    const probe = { apiVersion: "keelson.dev/v1", kind: "StoreBucket", metadata, data: "x".repeat(1000) };
    await vi.waitFor(
      () => expect(api("POST", `${bucketsIn(namespace)}?dryRun=All`, probe)).rejects.toThrow("echo: xxx"),
      { ...patience, interval: 100 },
    );

    const [a, b, c, d, e] = neighbours(5);
    const large = "hunter2".repeat(200);
    store.setItem(a, "fine");
    const refused = store.setItemAndWait(b, large).catch((error: unknown) => error);
    store.setItem(c, "fine");
    store.setItem(d, large);
    store.setItem(e, "fine");
    expect(store.getItem(d)).toBe(large);
    await store.flush();

    const expected = { [a]: "fine", [c]: "fine", [e]: "fine" };
    expect([contents(store), contents((await replica()).store)]).toEqual([expected, expected]);
    expect(await refused).toMatchObject({ code: "Refused", key: b, message: expect.stringContaining("422 Invalid") });
    expect(database.stats).toMatchObject({ writes: 3, failedWrites: 2 });
    expect(lines.filter(line => line.startsWith("error"))).toEqual([expect.stringContaining(`key "${d}"`)]);
    expect(lines.join() + inspect(await refused, { depth: 10 })).not.toMatch(/echo|hunter2|aHVudGVy/);
  });
});

describe.concurrent("objects that others touch", () => {
  test("a deleted bucket is reported, reads as absent, and takes writes", async ({
    replica,
    api,
    namespace,
    expect,
  }) => {
    const [a, lagging] = await Promise.all([replica(), replica()]);
    const [old, next, last] = neighbours(3);
    await a.store.setItemAndWait(old, "x");
    await lagging.store.fresh();
    await holdWatch(lagging);
    const events: unknown[] = [];
    a.database.on("lost", () => JSON.parse("")).on("lost", async () => JSON.parse(""));
    a.database.on("lost", event => events.push(event));
    await api("DELETE", bucketsIn(namespace));
    await expect.poll(() => events).toEqual([{ store: "main", bucket: expect.stringMatching(/^db-main-.*-00$/) }]);
    expect(a.store.keys()).toEqual([]);
    expect(a.lines.join()).toContain("its keys are lost");
    expect(a.lines.join()).toContain("A listener for lost threw");

    await lagging.store.setItemAndWait(next, "y");
    await a.store.setItemAndWait(last, "z");
    lagging.link.heal();
    await expect.poll(() => contents(lagging.store)).toEqual({ [next]: "y", [last]: "z" });
    expect(contents(a.store)).toEqual({ [next]: "y", [last]: "z" });
    expect([a.database.stats.lostBuckets, lagging.database.stats.lostBuckets]).toEqual([1, 1]);
  });

  test("a bucket that lost its labels is found by the next write", async ({ replica, api, namespace, expect }) => {
    const { store } = await replica();
    await store.update("n", increment);
    const [{ metadata }] = (await api("GET", bucketsIn(namespace))).items;
    await api("PATCH", `${bucketsIn(namespace)}/${metadata.name}`, { metadata: { labels: null } });
    await expect.poll(() => store.getItem("n")).toBeNull();
    expect(await store.update("n", increment)).toBe("2");
    expect((await replica()).store.getItem("n")).toBe("2");
  });

  const base64 = (text: string) => Buffer.from(text).toString("base64");
  test.for([
    ["a newer format", { format: 2 }, "it has format 2"],
    ["no format", { format: null }, "not a valid bucket"],
    ["data that is not JSON", { data: base64("hunter2") }, "not a valid bucket"],
    ["a number for a value", { data: base64('{"store":"main","entries":[["k",7]]}') }, "not a valid bucket"],
    ["a misplaced key", { data: base64('{"store":"main","entries":[["x","hunter2"]]}') }, "not a valid bucket"],
    ["another store's data", { data: base64('{"store":"other","entries":[]}') }, "not a valid bucket"],
    ["damaged receipts", { receipts: [null] }, "not a valid bucket"],
  ] as const)(
    "a bucket with %s is reported and left alone",
    async ([, damage, problem], { replica, api, namespace, expect }) => {
      const lagging = await replica();
      await lagging.store.setItemAndWait("k", "v");
      await holdWatch(lagging);
      const [{ metadata, format, data, receipts }] = (await api("GET", bucketsIn(namespace))).items;
      const path = `${bucketsIn(namespace)}/${metadata.name}`;
      const damaged = await api("PATCH", path, damage);

      const { store, database, lines } = await replica();
      expect([store.getItem("k"), database.stats.unreadable]).toEqual([null, 1]);
      expect(lines.filter(line => line.startsWith("error"))).toEqual([expect.stringContaining(problem)]);
      for (const writer of [store, lagging.store]) {
        await expect(writer.setItemAndWait("k", "new")).rejects.toMatchObject({ code: "Unreadable", key: "k" });
      }
      store.clear();
      await store.setItemAndWait("elsewhere", "fine");
      await store.flush();
      expect(await api("GET", path)).toEqual(damaged);
      expect(lines.join()).not.toContain("hunter2");

      await api("PATCH", path, { format, data, receipts });
      await expect.poll(() => contents(store)).toEqual({ k: "v", elsewhere: "fine" });
      expect(database.stats.unreadable).toBe(0);
    },
  );
});

// These keep the event loop busy, so they run alone.
describe("the backlog", () => {
  test("past the bound on count a write is refused at once, and the earlier ones land", async ({ replica, expect }) => {
    const { store, link, database, lines } = await replica();
    link.cut({ newConnections: true });
    for (let n = 1; n <= limits.pendingWrites + 500; n++) store.setItem("k", String(n));
    await expect(store.setItemAndWait("more", "x")).rejects.toMatchObject({ code: "BacklogFull", key: "more" });
    expect(contents(store)).toEqual({ k: "100000" });
    link.heal();
    await store.flush();
    expect(database.stats).toMatchObject({ writes: 100_000, failedWrites: 501, pendingWrites: 0 });
    expect(lines.filter(line => line.includes("write failed")).length).toBeLessThan(100);
    await store.setItemAndWait("more", "x");
    expect(contents((await replica()).store)).toEqual({ k: "100000", more: "x" });
  });

  test("the bound on bytes holds before the store has loaded too", async ({ replica, expect }) => {
    const { store, database } = await replica({ start: false });
    const value = "x".repeat(limits.valueBytes - 1);
    for (let n = 0; n < limits.pendingBytes / limits.valueBytes; n++) store.setItem("k", value);
    await expect(store.setItemAndWait("k", "")).rejects.toMatchObject({ code: "BacklogFull" });
    await database.close();
    expect(database.stats).toMatchObject({ pendingWrites: 0, failedWrites: 513 });
  });
});

test.concurrent(
  "a late event does not bring back a key that fresh() found gone",
  async ({ replica, api, namespace, expect }) => {
    const [late, other] = [await replica(), await replica()];
    await holdWatch(late);
    await late.store.setItemAndWait("token", "revoked");
    await api("DELETE", bucketsIn(namespace));
    await late.store.fresh();
    expect(late.store.getItem("token")).toBeNull();

    await other.store.setItemAndWait("marker", "last");
    late.link.delay(0, { match: isWatch });
    await expect.poll(() => contents(late.store)).toEqual({ marker: "last" });
    expect(late.database.stats.lostBuckets).toBe(1);
  },
);
