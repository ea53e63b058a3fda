import { a, Client } from "@keelson/client";
import { createLink } from "@keelson/control-plane";
import { Watcher, WatchPool } from "@keelson/watch";
import fc from "fast-check";
import { uniqueName } from "../../../tools/test-support/src/index.js";
import { configMaps, fastClock, lists, test, watches } from "./support.js";

const expired = `${JSON.stringify({ type: "ERROR", object: { code: 410, message: "too old" } })}\n`;
const harmless = {
  reset: link => link.cut(),
  outage: link => link.cut({ newConnections: true }),
  freeze: link => link.freeze(),
  blackHole: link => link.freeze({ newConnections: true }),
  lag: link => link.delay(40),
  fragment: link => link.fragment(61),
  lostReply: link => (link.dropReply(), link.cut()),
  throttle: link => (link.respondWith(429, { times: 2 }), link.cut()),
  forbid: link => (link.respondWith(403), link.cut()),
  failList: link => link.respondWith(500, { match: lists, times: 1 }),
  heal: link => link.heal(),
};
const forgetting = {
  gone: link => (link.respondWith(410, { match: watches, times: 2 }), link.cut()),
  goneInStream: link => (link.respondWith(200, { match: watches, times: 2, body: expired }), link.cut()),
};

const step = fc.oneof(
  { weight: 6, arbitrary: fc.record({ name: fc.constantFrom(..."abc"), to: fc.constantFrom("in", "out", "gone") }) },
  { weight: 2, arbitrary: fc.record({ fault: fc.constantFrom(...Object.keys(harmless)) }) },
  { weight: 1, arbitrary: fc.record({ fault: fc.constantFrom(...Object.keys(forgetting)) }) },
  { weight: 1, arbitrary: fc.constant({ catchUp: true }) },
);

const version = ({ metadata }) => `${metadata.name} ${metadata.uid} ${metadata.resourceVersion}`;

/** Builds a state from changes alone, and notes each one that makes no sense after those before it. */
function consumer() {
  const known = new Map();
  const self = {
    wrong: [],
    story: [],
    state: () => [...known.values()].map(version).sort(),
    hear({ type, object, previous }) {
      const before = known.get(object.metadata.name);
      const follows = () =>
        before?.metadata.uid === object.metadata.uid &&
        version(before) === version(previous) &&
        (type === "DELETED" || BigInt(before.metadata.resourceVersion) < BigInt(object.metadata.resourceVersion));
      if (type === "ADDED" ? before : !follows()) self.wrong.push(`${type} ${version(object)}`);
      self.story.push(`${type} ${object.metadata.name}=${object.data.v}`);
      if (type === "DELETED") known.delete(object.metadata.name);
      else known.set(object.metadata.name, object);
    },
  };
  return self;
}

test.concurrent.for([1, 2, 3])(
  "any history with any faults converges (seed %i)",
  async (seed, { cluster, api, expect }) => {
    const property = fc.asyncProperty(fc.array(step, { minLength: 8, maxLength: 30, size: "max" }), async steps => {
      const namespace = uniqueName("history");
      await api("POST", "/api/v1/namespaces", { metadata: { name: namespace } });
      const maps = configMaps(api, namespace);
      const link = await createLink(cluster);
      const options = { client: new Client({ kubeconfig: link.kubeconfig }), clock: fastClock(8) };
      const watcher = new Watcher({ ...options, kind: a.ConfigMap, namespace, backlog: 2 });
      const pool = new WatchPool(options);
      const [listener, slowLoop, labelled] = [consumer(), consumer(), consumer()];
      watcher.subscribe(listener.hear);
      pool.feed(a.ConfigMap, { namespaces: [namespace] });
      pool.feed(a.ConfigMap, { namespaces: [namespace], labels: { side: "in" } }).subscribe(labelled.hear);
      const loop = watcher[Symbol.asyncIterator]();
      const server = new Map();
      const story = [];
      let historyLost = false;
      let forget;
      const truth = (keep = () => true) => [...server.values()].filter(keep).map(version).sort();

      const catchUp = async () => {
        link.heal();
        forget?.(link);
        forget = undefined;
        const soon = { interval: 10 };
        await expect.poll(listener.state, soon).toEqual(truth());
        await expect.poll(labelled.state, soon).toEqual(truth(object => object.metadata.labels.side === "in"));
        while (`${slowLoop.state()}` !== `${truth()}`) slowLoop.hear((await loop.next()).value);
      };
      try {
        pool.start();
        await watcher.synced();
        for (const [v, { name, to, fault, catchUp: pause }] of Object.entries(steps)) {
          if (fault in forgetting) {
            // An outage, at whose end the history is gone.
            [historyLost, forget] = [true, forgetting[fault]];
            harmless.outage(link);
          } else if (fault) harmless[fault](link);
          else if (pause) await catchUp();
          else if (to === "gone" && server.has(name)) {
            story.push(`DELETED ${name}=${server.get(name).data.v}`);
            server.delete(name);
            await maps.remove(name);
          } else {
            story.push(`${server.has(name) ? "MODIFIED" : "ADDED"} ${name}=${v}`);
            server.set(name, await maps[server.has(name) ? "update" : "create"](name, v, { side: to }));
          }
        }
        story.push("ADDED last=1");
        server.set("last", await maps.create("last", "1", { side: "in" }));
        await catchUp();

        expect([listener.wrong, slowLoop.wrong, labelled.wrong]).toEqual([[], [], []]);
        expect(watcher.cache.list().map(version).sort()).toEqual((await maps.list()).items.map(version).sort());
        if (!historyLost) expect(listener.story).toEqual(story);
      } finally {
        await Promise.all([watcher.stop(), pool.stop()]);
        await Promise.all([options.client.close(), link.close()]);
      }
    });
    await fc.assert(property, { seed, numRuns: 4, endOnFailure: true });
  },
);
