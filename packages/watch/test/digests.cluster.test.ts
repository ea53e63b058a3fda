import { a, Client } from "@keelson/client";
import { WatchPool } from "@keelson/watch";
import { describe } from "vitest";
import { lists, record, test as base, watches } from "./support.js";

const writes = ({ method }) => method !== "GET";

/** `late` goes through the link, where its watches are held, and `prompt` does not. */
const test = base.extend<{ pair }>({
  async pair({ pool, cluster, namespace, link, maps }, use) {
    await Promise.all([maps.create("a"), maps.create("b")]);
    const client = new Client({ kubeconfig: cluster.kubeconfig });
    const other = new WatchPool({ client });
    const [late, prompt] = [pool, other].map(each => each.feed(a.ConfigMap, { namespaces: [namespace] }));
    const secrets = pool.feed(a.Secret, { namespaces: [namespace] });
    const services = other.feed(a.Service, { namespaces: [namespace] });
    const seen = record(prompt);
    const digests = () => other.digests([prompt, services]);
    link.delay(Infinity, { match: watches });
    for (const each of [pool, other]) each.start();
    await Promise.all([pool.synced(), other.synced()]);
    await use({ late, secrets, seen, isAlike: (feed = late) => pool.alike([feed], digests()).has(feed) });
    await other.stop();
    await client.close();
  },
});

describe.concurrent("digests", () => {
  test.for([
    ["a creation", maps => maps.create("c"), "ADDED c=1"],
    ["an update", maps => maps.update("a", "2"), "MODIFIED a=2"],
    ["a deletion", maps => maps.remove("a"), "DELETED a=1"],
    ["a namesake", maps => maps.remove("a").then(() => maps.create("a", "3")), "ADDED a=3"],
  ])("tell a pool that lacks %s, until it has that", async ([, change, last], { pair, maps, link, expect }) => {
    expect(pair.isAlike()).toBe(true);
    await change(maps);
    await expect.poll(() => pair.seen).toContain(last);
    expect(pair.isAlike()).toBe(false);
    link.heal();
    await expect.poll(() => pair.isAlike()).toBe(true);
  });

  test("do not take one empty kind for another", async ({ pair, expect }) => {
    expect(pair.isAlike(pair.secrets)).toBe(false);
  });

  test("do not let one of a kind's two watches vouch for the other", async ({ pool, namespace, expect }) => {
    const [declared, preferred] = [{ version: "v1" }, {}].map(version =>
      pool.feed({ group: "apps", kind: "Deployment", ...version }, { namespaces: [namespace] }),
    );
    pool.start();
    await pool.synced();
    expect([...pool.alike([declared, preferred], pool.digests([declared]))].map(feed => feed === declared)).toEqual([
      true,
    ]);
  });

  test("keep an object that the other pool saw come and go from being read", async ({
    pair,
    maps,
    link,
    namespace,
    expect,
  }) => {
    await maps.create("brief");
    await maps.remove("brief");
    await expect.poll(() => pair.seen).toContain("DELETED brief=1");
    expect(pair.isAlike()).toBe(true);
    const read = [];
    pair.late.subscribe(() => read.push(pair.late.get("brief", namespace)));
    link.heal();
    await expect.poll(() => read).toEqual([undefined, undefined]);
  });

  test("differ where two objects' changes would cancel in a sum of plain checksums", async ({
    pool,
    client,
    link,
    namespace,
    expect,
    onTestFinished,
  }) => {
    const other = new WatchPool({ client });
    onTestFinished(() => other.stop());
    const uids = ["ee3f7a1c-79ed-496e-91eb-b32b6de37d99", "413ab933-08b3-472e-b72a-599f6b7ff37c"];
    const load = async (into, version) => {
      const items = uids.map((uid, at) => ({
        metadata: { namespace, name: uid, uid, resourceVersion: `${version + at}` },
      }));
      const body = JSON.stringify({ metadata: { resourceVersion: `${version + 1}` }, items });
      link.respondWith(200, { match: lists, times: 1, body });
      const feed = into.feed(a.ConfigMap, { namespaces: [namespace] });
      into.start();
      await feed.synced();
      return feed;
    };
    link.delay(Infinity, { match: watches });
    const late = await load(pool, 148780);
    const ahead = await load(other, 152908);
    expect(pool.alike([late], other.digests([ahead])).size).toBe(0);
  });

  test.for(["a generated name", "a collection", "a timeout"])(
    "vouch for nothing until the next list after a write of unknown outcome: %s",
    async (how, { pair, pool, client, maps, link, namespace, expect }) => {
      // Another pool that is just as late has been told the same.
      const vouches = () => pool.alike([pair.late], pool.digests([pair.late])).size > 0;
      const create = metadata => client.create(a.ConfigMap, { metadata: { namespace, ...metadata } });
      await expect(create({ name: "a" })).rejects.toThrow("409");
      await expect.poll(vouches).toBe(true);

      if (how === "a timeout") link.respondWith(504, { match: writes });
      else link.dropReply({ match: writes, times: Infinity });
      const sent =
        how === "a collection"
          ? client.deleteMatching(a.ConfigMap, { namespace, retry: false, fieldSelector: "metadata.name=a" })
          : create(how === "a timeout" ? { name: "c" } : { generateName: "c" });
      await expect(sent).rejects.toThrow(/504|may have been made/);
      // The server can finish a write after it has answered 504.
      if (how === "a timeout") await maps.create("c");
      await expect.poll(() => pair.seen).toHaveLength(3);
      expect(vouches()).toBe(false);
      for (const watcher of pair.late.watchers) watcher.relist();
      await expect.poll(vouches).toBe(true);
    },
  );

  test.for([
    ["a 500 is looked up", "500", true],
    ["a lost reply's look-up is refused", "may have been made", false],
  ])(
    "vouch only for a failed write that has been read back: %s",
    async ([, failure, isRead], { pair, pool, client, link, namespace, expect }) => {
      let taken;
      client.onWrite(write => (taken = pool.taken(write)));
      if (isRead) link.respondWith(500, { match: writes });
      else link.dropReply({ match: writes });
      if (!isRead) link.respondWith(404, { match: ({ query }) => query.has("fieldSelector") });
      const sent = client.patch(a.ConfigMap, { namespace, name: "a" }, { data: { v: "2" } }, { retry: false });
      await expect(sent).rejects.toThrow(failure);
      await taken;
      expect(pool.alike([pair.late], pool.digests([pair.late])).size > 0).toBe(isRead);
    },
  );

  test("vouch for nothing while a write without an author, such as a finalizer's, is being looked up", async ({
    pair,
    pool,
    client,
    link,
    namespace,
    expect,
  }) => {
    link.delay(Infinity, { match: request => !writes(request) });
    link.dropReply({ match: writes });
    const sent = client.patch(a.ConfigMap, { namespace, name: "a" }, { data: { v: "2" } }, { retry: false });
    await expect(sent).rejects.toThrow("may have been made");
    expect(pool.alike([pair.late], pool.digests([pair.late])).size).toBe(0);
    link.heal();
    await expect.poll(() => pool.alike([pair.late], pool.digests([pair.late])).size).toBe(1);
  });

  test("pass on what a late pool has only confirmed, but not to a wider feed", async ({
    pair,
    pool,
    client,
    maps,
    link,
    namespace,
    expect,
    onTestFinished,
  }) => {
    const next = new WatchPool({ client });
    onTestFinished(() => next.stop());
    const [same, narrow] = [{}, { labels: { x: "" } }].map(more =>
      next.feed(a.ConfigMap, { namespaces: [namespace], ...more }),
    );
    next.start();
    await next.synced();
    await maps.create("brief");
    await maps.remove("brief");
    await pair.late.fresh();
    expect(next.alike([same], pool.digests([pair.late])).size).toBe(1);
    await maps.create("lasting");
    await narrow.fresh();
    expect(pool.alike([pair.late], next.digests([narrow])).size).toBe(0);

    // A digest cannot say that an object is hidden.
    const read = [];
    same.subscribe(({ object: { metadata } }) =>
      read.push([Boolean(same.get(metadata.name, namespace)), Object.keys(next.digests([same])).length]),
    );
    link.heal();
    await expect
      .poll(() => read)
      .toEqual([
        [false, 0],
        [false, 1],
        [true, 1],
      ]);
  });
});
