import { Database, limits, Store } from "@keelson/store";
import { describe } from "vitest";
import { bucketsIn, contents, increment, isWrite, meter, neighbours, range, test } from "./support.js";

const MiB = 1024 * 1024;
const waits = ({ database }) => database.stats.budgetWaitSeconds > 0;
/** What comes in between `startedAt` and now: half of the budget in 5 minutes. */
const income = (budgetBytes, startedAt) => ((budgetBytes / 2) * (performance.now() - startedAt)) / 300_000;

describe.concurrent("the budget for etcd", () => {
  test("is shared by replicas and their successors, starves no other store, and loses nothing", async ({
    replica,
    cluster,
    namespace,
    onTestFinished,
    expect,
  }) => {
    const budgetBytes = 12 * MiB;
    const version = 270_000;
    const [counter, ballast] = neighbours(2);
    const replicas = await Promise.all(range(3).map(() => replica({ budgetBytes })));
    const etcd = await meter(cluster, namespace);
    onTestFinished(etcd.stop);
    const startedAt = performance.now();
    await replicas[0].store.setItemAndWait(ballast, "x".repeat(200_000));

    let counted = 0;
    async function countUntilHeld(each) {
      while (!waits(each)) {
        counted++;
        const { writes } = each.database.stats;
        void each.store.update(counter, increment);
        await expect.poll(() => waits(each) || each.database.stats.writes > writes, { interval: 2 }).toBe(true);
      }
    }
    await Promise.all(replicas.map(countUntilHeld));
    const written = await etcd.bytes();
    expect(written).toBeGreaterThan(budgetBytes / 2 - version);
    expect(written).toBeLessThan(budgetBytes / 2 + income(budgetBytes, startedAt) + 6 * version);
    expect(replicas[0].lines.filter(line => /^warn .*used up their budget/.test(line))).not.toEqual([]);

    // The busy store's next turn is half a minute away, and this one does not queue behind it.
    const quiet = replicas[0].database.store("quiet");
    const slow = replicas[0].store.update(counter, increment).then(() => "busy");
    expect(await Promise.race([slow, quiet.setItemAndWait("k", "v").then(() => "quiet")])).toBe("quiet");

    const merged = range(500).map(() => replicas[1].store.update(counter, increment));
    counted += 501;
    await Promise.all(replicas.map(({ database }) => database.close()));
    expect(new Set(await Promise.all(merged)).size).toBe(500);
    const closed = await etcd.bytes();
    expect(closed - written).toBeLessThan(income(budgetBytes, startedAt) + 6 * version);
    const reported = replicas.reduce((sum, { database }) => sum + database.stats.writtenBytes, 0);
    expect(reported / closed).toBeGreaterThanOrEqual(1);
    expect(reported / closed).toBeLessThan(1.05);

    const successor = await replica({ budgetBytes });
    expect(successor.store.getItem(counter)).toBe(String(counted));
    await countUntilHeld(successor);
    expect((await etcd.bytes()) - closed).toBeLessThan(income(budgetBytes, startedAt) + 3 * version);
    await successor.database.close();
  });

  test("logs a set that fails after it has merged into an awaited one", async ({ replica, expect }) => {
    const [key, ...others] = neighbours(5);
    const { store, database, lines } = await replica({ budgetBytes: 1024 });
    await Promise.all(others.map(other => store.setItemAndWait(other, "x".repeat(250_000))));
    store.setItem(others[0], "y".repeat(250_000));
    await expect.poll(() => waits({ database })).toBe(true);
    const awaited = store.setItemAndWait(key, "small");
    store.setItem(key, "x".repeat(250_000));
    database.drain();
    await expect(awaited).rejects.toMatchObject({ code: "TooLarge" });
    await expect.poll(() => lines.filter(line => /^error .*TooLarge/s.test(line))).toHaveLength(1);
  });

  test("lets a larger write through, and then merges more writes than may wait, in order", async ({
    replica,
    expect,
  }) => {
    const [a, b, c, d] = neighbours(4);
    const { store, database, link } = await replica({ budgetBytes: 1024 });
    await store.setItemAndWait(a, "x".repeat(100_000));
    store.setItem(d, "cleared");
    await expect.poll(() => waits({ database })).toBe(true);

    store.setItem(c, "cleared");
    store.clear();
    store.setItem(c, "kept");
    store.setItem(b, "1");
    const first = store.setItemAndWait(b, "10");
    const updated = store.update(b, increment);
    store.setItem(b, "20");
    const last = limits.pendingWrites + 10;
    for (let n = 1; n <= last; n++) {
      store.setItem(a, String(n));
      if (n % 50_000 === 0) expect(store.getItem(a)).toBe(String(n));
    }
    const expected = { [a]: String(last), [b]: "20", [c]: "kept" };
    expect(contents(store)).toEqual(expected);
    expect(link.requests.filter(isWrite)).toHaveLength(1);

    database.drain();
    await store.flush();
    expect([await first, await updated]).toEqual(["ok", "11"]);
    expect(database.stats).toMatchObject({ writes: last + 9, failedWrites: 0, pendingWrites: 0 });
    expect(contents((await replica()).store)).toEqual(expected);
  });

  test("once spent, gives every bucket its turn beside a busy one, whatever another clock said", async ({
    replica,
    api,
    cluster,
    namespace,
    onTestFinished,
    expect,
  }) => {
    await (await replica()).store.setItemAndWait("n", "0");
    const [{ metadata }] = (await api("GET", bucketsIn(namespace))).items;
    const annotations = { "keelson.dev/budget-full-at": "2999-01-01T00:00:00Z" };
    await api("PATCH", `${bucketsIn(namespace)}/${metadata.name}`, { metadata: { annotations } });
    const etcd = await meter(cluster, namespace);
    onTestFinished(etcd.stop);

    const budgetBytes = 60 * MiB;
    const startedAt = performance.now();
    const { store, database } = await replica({ budgetBytes, store: new Store("main") });
    let done = false;
    const all = Promise.all(range(20).map(n => store.setItemAndWait(`key-${n}`, "x".repeat(15_000))));
    void all.then(() => (done = true));
    while (!done) await store.update("n", increment);
    // A second's leeway, and one version.
    expect(await etcd.bytes()).toBeLessThan(income(budgetBytes, startedAt - 1000) + 45_000);
    expect(database.stats.failedWrites).toBe(0);
  });

  test("is not charged for writes that the server refuses", async ({ replica, expect }) => {
    const { store, link, database } = await replica({ budgetBytes: 100_000 });
    link.respondWith(422, { match: isWrite, times: 3 });
    for (const n of range(3)) {
      await expect(store.setItemAndWait(`k${n}`, "x".repeat(100_000))).rejects.toMatchObject({ code: "Refused" });
    }
    await store.setItemAndWait("k", "v");
    expect(database.stats.budgetWaitSeconds).toBe(0);
  });

  test.for([0, -1, NaN, "1Gi"])("of %s is refused", async (budgetBytes, { replica, expect }) => {
    const { client } = await replica({ start: false });
    expect(() => new Database({ client, namespace: "a", name: "b", budgetBytes })).toThrow(
      /^budgetBytes must be a number of at least 1024; received /,
    );
  });
});
