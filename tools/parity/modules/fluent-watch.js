// The selectors, settings and events of K8s().Watch. Its namespaces say which fault the comparison injects.
import { WatchEvent } from "kubernetes-fluent-client";
import { a, K8s } from "pepr";
import { attempt, note, until } from "./probe.js";

const put = (namespace, name, labels) => K8s(a.ConfigMap).Apply({ metadata: { namespace, name, labels } });

/** Starts a watcher of a new namespace that holds one object, and keeps the payloads of its events. */
async function watch(namespace, { config = {}, callback = () => {}, selector, labels } = {}) {
  await K8s(a.Namespace).Apply({ metadata: { name: namespace } });
  await put(namespace, "found", labels);
  const maps = K8s(a.ConfigMap).InNamespace(namespace);
  const watcher = (selector ? maps.WithLabel(selector) : maps).Watch(callback, config);
  const events = Object.fromEntries(Object.values(WatchEvent).map(name => [name, []]));
  for (const name of Object.keys(events)) watcher.events.on(name, payload => events[name].push(payload));
  return { watcher, events, controller: await watcher.start() };
}

const errors = "network_error data_error list_error watch_error old_resource_version give_up abort".split(" ");
const typeOf = payload => (payload instanceof Error ? "Error" : typeof payload);
const errorsIn = events => Object.fromEntries(errors.flatMap(name => events[name].map(each => [name, typeOf(each)])));

/** Waits for an error, and gives the events until a change has come through the connection that follows it. */
async function recovery(namespace, connections, options) {
  const { watcher, events } = await watch(namespace, { config: { resyncDelaySec: 1 }, ...options });
  await until(() => errors.some(name => events[name].length > 0) && events.connect.length >= connections);
  await put(namespace, "later");
  await until(() => events.data.some(({ metadata }) => metadata.name === "later"));
  const result = { errors: errorsIn(events), delivered: events.data.map(({ metadata }) => metadata.name) };
  const { reconnect, inc_resync_failure_count } = events;
  watcher.close();
  return { result, counts: { reconnect, inc_resync_failure_count } };
}
const recovers = async (...all) => (await recovery(...all)).result;

async function selects(namespace, selector, inside, outside) {
  const calls = [];
  const callback = ({ metadata }, phase) => void calls.push(`${phase} ${metadata.name}`);
  const { watcher, events } = await watch(namespace, { selector, labels: inside, callback });
  await until(() => events.connect.length > 0);
  await put(namespace, "other", outside);
  await put(namespace, "found", outside);
  await put(namespace, "other", inside);
  await until(() => calls.includes("ADDED other"));
  watcher.close();
  return calls;
}

async function ends(namespace, end) {
  const started = await watch(namespace);
  await until(() => started.events.connect.length > 0);
  end(started);
  // A request made later has come back by the time that the watch's own has ended.
  await put(namespace, "later");
  const { controller, events } = started;
  return { aborted: controller.signal.aborted, errors: errorsIn(events), delivered: events.data.length };
}

const cases = {
  "WithLabel: !key": () => selects("absent-key", "!legacy", { env: "a" }, { legacy: "yes" }),
  "WithLabel: a set": () => selects("set", "env in (a)", { env: "a" }, { env: "b" }),
  async payloads() {
    const { watcher, events } = await watch("healthy");
    await until(() => events.connect.length > 0);
    watcher.close();
    const { connect, init_cache_miss, cache_miss, inc_resync_failure_count, list } = events;
    const lists = list.map(({ items, ...rest }) => ({ ...rest, items: items.map(({ metadata }) => metadata.name) }));
    return { connect, init_cache_miss, cache_miss, inc_resync_failure_count, lists };
  },
  "a callback throws": () => recovers("throwing", 1, { callback: ({ metadata }) => metadata.missing.field }),
  "the list is refused": () => recovers("list-refused", 1),
  "the watch is refused": () => recovery("watch-refused", 1),
  "the connection is reset": () => recovery("reset", 1),
  "the version has expired": () => recovers("expired", 2, { config: {} }),
  "a line is no JSON": () => recovers("garbled", 2),
  close: () => ends("closed", ({ watcher }) => watcher.close()),
  abort: () => ends("aborted", ({ controller }) => controller.abort()),
  async resyncFailureMax() {
    const config = { resyncFailureMax: 2, resyncDelaySec: 1 };
    const began = Date.now();
    const { events, controller } = await watch("always-refused", { config });
    await until(() => events.give_up.length > 0);
    const waited = Date.now() - began >= 2000;
    return {
      errors: errorsIn(events),
      reconnect: events.reconnect.slice(0, 2),
      waited,
      aborted: controller.signal.aborted,
    };
  },
  async relistIntervalSec() {
    const { watcher, events } = await watch("relisting", { config: { relistIntervalSec: 1 } });
    await until(() => events.list.length >= 3 && events.init_cache_miss.length >= 3);
    const result = { errors: errorsIn(events), delivered: events.data.length };
    watcher.close();
    return result;
  },
  async lastSeenLimitSeconds() {
    const config = { lastSeenLimitSeconds: 1, resyncDelaySec: 1, relistIntervalSec: 10 };
    const { watcher, events } = await watch("silent", { config });
    await until(() => events.connect.length > 0);
    await put("silent", "later");
    await until(() => events.init_cache_miss.length > 1);
    watcher.close();
    return { reconnects: events.reconnect.length > 0 };
  },
};
await Promise.all(Object.entries(cases).map(([name, action]) => attempt(name, action)));
await attempt(
  "a negative setting",
  () => (
    K8s(a.ConfigMap)
      .Watch(() => {}, { resyncFailureMax: -1 })
      .close(),
    "accepted"
  ),
  { fails: /must be at least 0/ },
);
note("finished", true);
