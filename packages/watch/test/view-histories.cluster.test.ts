// Two views of one kind, while a user and the process edit its objects, the watch is late and replies are lost.
import { setImmediate as nextTurn } from "node:timers/promises";
import { a } from "@keelson/client";
import fc from "fast-check";
import { seedsUpTo, weighted } from "../../../tools/test-support/src/histories.js";
import { until } from "../../../tools/test-support/src/index.js";
import { relist } from "../../../tools/test-support/src/watches.js";
import { lists, test, watches } from "./support.js";

const names = ["a", "b"];
const step = fc.record({
  does: weighted({
    edit: 4,
    toggle: 4,
    remove: 3,
    sweep: 1,
    hold: 3,
    slow: 1,
    release: 1,
    relist: 1,
    fresh: 2,
    freshOne: 3,
  }),
  name: weighted({ a: 3, b: 1 }),
  by: weighted({ "a user": 2, "the process": 2, "the process, losing the reply": 1 }),
  view: fc.nat(1),
});
const history = fc.record({
  labels: fc.constantFrom({}, { on: "" }, { on: "1" }, { on: "2" }),
  metadataOnly: fc.boolean(),
  steps: fc.array(step, { minLength: 10, maxLength: 30 }),
});

test.concurrent.for(seedsUpTo(20))(
  "in history %i, no view goes back",
  async (seed, { pool, client, api, maps, namespace, link, expect }) => {
    const [{ steps, ...second }] = fc.sample(history, { seed, numRuns: 1, unbiased: true });
    const story = [JSON.stringify(second)];
    const faults = new Set();
    /** The metadata that each name has had on the server. Undefined is no object. */
    const states = { a: [undefined], b: [undefined] };
    const confirming = [];
    let [counter, taken] = [0, undefined];

    const views = [{ labels: { on: "1" }, metadataOnly: false }, second].map(({ labels, metadataOnly }) => {
      const feed = pool.feed(a.ConfigMap, { namespaces: [namespace], labels }, { metadataOnly });
      const told = {};
      feed.subscribe(({ type, object: { metadata } }) => {
        if ((type === "ADDED") === Boolean(told[metadata.name])) faults.add(`${type} came out of turn`);
        told[metadata.name] = type === "DELETED" ? undefined : metadata.resourceVersion;
      });
      const selects = on => labels.on === undefined || (labels.on ? on === labels.on : on);
      const versionOf = state => (state && selects(state.labels?.on) ? state.resourceVersion : undefined);
      // `floors` are the earliest of `states` that it may still show.
      return { ...feed.view({ all: () => "" }), metadataOnly, told, versionOf, floors: { a: 0, b: 0 } };
    });
    const raise = ({ floors }, name, to) => (floors[name] = Math.max(floors[name], to));

    function check() {
      for (const view of views) {
        const { cache, floors, versionOf } = view;
        for (const name of names) {
          const object = cache.get(name);
          const version = object?.metadata.resourceVersion;
          const at = states[name].findIndex((state, at) => at >= floors[name] && versionOf(state) === version);
          if (at < 0) faults.add(`${name} went back to ${version}`);
          if (object && !object.data !== view.metadataOnly) faults.add(`${name} has the wrong content`);
          raise(view, name, at);
        }
        const found = names.filter(name => cache.get(name));
        const counts = [cache.size, ...[cache.list(), cache.byIndex("all", ""), found].map(({ length }) => length)];
        if (new Set(counts).size > 1) faults.add(`the counts are ${counts}`);
      }
    }
    async function write({ by }, asUser, asProcess) {
      let loses = by.includes("losing");
      if (loses) link.dropReply({ match: ({ method }) => method !== "GET" && loses });
      await (by === "a user"
        ? asUser()
        : asProcess({ retry: false })
            .catch(String)
            .then(() => taken));
      loses = false;
      const { items } = await maps.list();
      for (const name of names) {
        const state = items.find(({ metadata }) => metadata.name === name)?.metadata;
        if (state?.resourceVersion === states[name].at(-1)?.resourceVersion) continue;
        states[name].push(state);
        story.push(`  ${name} is at ${state?.resourceVersion}, on=${state?.labels?.on}`);
        if (by !== "a user") for (const view of views) raise(view, name, states[name].length - 1);
      }
    }
    function put(step, labels) {
      const [at, v] = [{ name: step.name, namespace }, String(++counter)];
      const [made, patch] = [{ ...at, labels: { on: "1" } }, { labels }].map(metadata => ({ metadata, data: { v } }));
      return states[at.name].at(-1)
        ? write(
            step,
            () => maps.update(at.name, v, labels),
            options => client.patch(a.ConfigMap, at, patch, options),
          )
        : write(
            step,
            () => api("POST", maps.path, made),
            options => client.create(a.ConfigMap, made, options),
          );
    }
    async function fresh(view, only = {}) {
      const floors = (only.name ? [only.name] : names).map(name => [name, states[name].length - 1]);
      await view.fresh({ ...only, timeoutMs: 600_000 });
      for (const [name, to] of floors) raise(view, name, to);
    }
    const actions = {
      edit: step => put(step, {}),
      toggle: step => put(step, { on: states[step.name].at(-1)?.labels?.on === "1" ? [null, "2"][step.view] : "1" }),
      remove: ({ name, by }) =>
        states[name].at(-1) &&
        write(
          { by },
          () => maps.remove(name),
          options => client.delete(a.ConfigMap, { name, namespace }, options),
        ),
      sweep: () =>
        write({ by: "the process" }, undefined, () =>
          client.K8s(a.ConfigMap).InNamespace(namespace).WithLabel("on", "1").Delete(),
        ),
      hold: () => link.delay(Infinity, { match: watches }),
      slow: () => link.delay(20, { match: watches }),
      release: () => link.heal(),
      relist: () => relist(pool.watchers[0]),
      // It may have to wait for the watch, so the history goes on once its list is in.
      async fresh({ view }) {
        link.clearRequests();
        confirming.push(fresh(views[view]));
        await until(() => link.requests.some(request => lists(request) && request.status));
      },
      freshOne: ({ view, name }) => fresh(views[view], { name }),
    };

    pool.start();
    client.onWrite(sent => void (taken = pool.taken(sent)));
    await pool.synced();
    for (const step of steps) {
      story.push(Object.values(step).join(", "));
      await actions[step.does](step);
      check();
      await nextTurn().then(check);
    }

    link.heal();
    const isTold = ({ told, versionOf }) => names.every(name => told[name] === versionOf(states[name].at(-1)));
    await Promise.all([...confirming, ...views.map(view => fresh(view).then(check))]);
    await until(() => (check(), views.every(isTold)));
    expect([...faults], story.join("\n")).toEqual([]);
  },
);

test.concurrent(
  "a late watch does not show an object that the process deleted before it had come",
  async ({ pool, client, maps, namespace, link, expect }) => {
    const feed = pool.feed(a.ConfigMap, { namespaces: [namespace] });
    const { cache } = feed.view();
    const seen = [];
    feed.subscribe(({ type }) => void seen.push([type, cache.size]));
    link.delay(Infinity, { match: watches });
    pool.start();
    let taken;
    client.onWrite(sent => void (taken = pool.taken(sent)));
    await pool.synced();
    await maps.create("a");
    await client.delete(a.ConfigMap, { name: "a", namespace });
    await taken;
    link.heal();
    await until(() => seen.length === 2);
    expect(seen).toEqual([
      ["ADDED", 0],
      ["DELETED", 0],
    ]);
  },
);
