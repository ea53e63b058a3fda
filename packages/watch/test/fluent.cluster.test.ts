import { a, setDefaultClient } from "@keelson/client";
import { fluentWatch, K8s, WatchEvent } from "@keelson/watch";
import { describe } from "vitest";
import { lists, test as base, told, watches, watching } from "./support.js";

const test = base.extend({
  async fluent({ client, namespace }, use) {
    const made = [];
    await use((callback, config) => {
      const watcher = fluentWatch(client, a.ConfigMap, { namespace }, callback, config);
      const events = Object.fromEntries(Object.values(WatchEvent).map(name => [name, []]));
      for (const name in events) watcher.events.on(name, payload => events[name].push(payload));
      made.push(watcher);
      return { watcher, events };
    });
    for (const watcher of made) watcher.close();
  },
});

describe.concurrent("K8s(kind).Watch", () => {
  test("uses the chain's filters, and start() waits for the first list's callbacks", async ({
    client,
    api,
    maps,
    namespace,
    expect,
  }) => {
    setDefaultClient(client);
    await maps.create("a", "1", { tier: "web" });
    await maps.create("b");
    const seen = [];
    const watcher = K8s(a.ConfigMap)
      .InNamespace(namespace)
      .WithLabel("tier")
      .WithField("metadata.namespace", namespace)
      .Watch(async (object, type) => {
        await api("GET", "/version");
        seen.push(told({ type, object }));
      });
    const controller = await watcher.start();
    expect(seen).toEqual(["ADDED a=1"]);
    await maps.update("b", "2", { tier: "db" });
    await expect.poll(() => seen).toEqual(["ADDED a=1", "ADDED b=2"]);

    const aborted = new Promise(resolve => watcher.events.once(WatchEvent.ABORT, resolve));
    controller.abort();
    expect(await aborted).toMatchObject({ name: "AbortError" });
  });

  test("emits Pepr's events through a reset, a refusal and lost history", async ({ fluent, maps, link, expect }) => {
    const { watcher, events } = fluent(() => {});
    await watcher.start();
    await expect.poll(() => events.connect).toEqual([maps.path]);
    link.respondWith(500, { match: watches, times: 1 });
    link.respondWith(410, { match: watches, times: 1 });
    link.delay(Infinity, { match: lists });
    link.cut();
    await maps.create("a");
    await expect.poll(() => events.old_resource_version).toHaveLength(1);
    await maps.create("b");
    link.heal();

    await expect.poll(() => events.data.length + events.connect.length).toBe(4);
    expect(events).toMatchObject({ watch_error: [{ status: 500 }], give_up: [], abort: [], data_error: [] });
    expect(events.network_error[0]).toBeInstanceOf(Error);
    expect(events.reconnect.slice(0, 3)).toEqual([1, 2, 3]);
    expect(events.inc_resync_failure_count.at(-1)).toBe(0);
    expect(events.list).toMatchObject([{ items: [] }, { metadata: { resourceVersion: expect.any(String) } }]);
    expect(events.cache_miss).toEqual(events.list[1].items.map(() => events.init_cache_miss[0]));
  });

  test("start() resolves when the list fails, and the watch goes on", async ({ fluent, maps, link, expect }) => {
    await maps.create("a");
    link.respondWith(403, { match: lists });
    const { watcher, events } = fluent(() => {});
    await watcher.start();
    await expect.poll(() => events.list_error).toContainEqual(expect.objectContaining({ status: 403 }));
    link.heal();
    await expect.poll(() => events.data).toHaveLength(1);
  });

  test("a failed callback is retried with a clean copy, and a stuck one holds up nothing", async ({
    fluent,
    maps,
    expect,
  }) => {
    const calls = [];
    const { watcher, events } = fluent(object => {
      if (object.metadata.name === "stuck") return new Promise(() => {});
      calls.push(object.data.v);
      object.data.v = "edited";
      if (calls.length < 3) throw new Error("not yet");
    });
    await watcher.start();
    await maps.create("stuck");
    await maps.create("a");
    await expect.poll(() => calls).toEqual(["1", "1", "1"]);
    expect(events.data_error).toMatchObject([{ message: "not yet" }, { message: "not yet" }]);
  });

  test("a later event supersedes a retry", async ({ fluent, maps, expect }) => {
    const calls = [];
    const { watcher } = fluent(object => {
      calls.push(object.data.v);
      throw new Error("never");
    });
    await watcher.start();
    await maps.create("a");
    await maps.update("a", "2");
    await expect.poll(() => calls.filter(v => v === "2").length).toBeGreaterThan(2);
    expect(calls.slice(calls.indexOf("2"))).not.toContain("1");
  });

  test("it relists at relistIntervalSec, and gives up only at resyncFailureMax", async ({ fluent, link, expect }) => {
    const { watcher, events } = fluent(() => {}, { relistIntervalSec: 0.3, resyncFailureMax: 2, resyncDelaySec: 0 });
    await watcher.start();
    await watching(link, 3);
    expect(events.list.length).toBeGreaterThan(1);
    link.cut({ newConnections: true });
    await expect.poll(() => events.abort).toHaveLength(1);
    expect(events.give_up).toMatchObject([{ message: expect.stringContaining("resyncFailureMax (2)") }]);
    expect(events.reconnect.slice(-2)).toEqual([1, 2]);
  });
});

test.concurrent("Watch keeps the config that it was given", async ({ fluent, expect }) => {
  const config = { relistIntervalSec: 0.05 };
  const { watcher, events } = fluent(() => {}, config);
  config.relistIntervalSec = 3600;
  await watcher.start();
  await expect.poll(() => events[WatchEvent.LIST].length).toBeGreaterThan(1);
});
