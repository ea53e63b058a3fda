import { a, Client, systemClock } from "@keelson/client";
import { Watcher, WatchPool } from "@keelson/watch";
import { vi } from "vitest";
import { ManualClock, test as base, patience } from "../../../tools/test-support/src/index.js";
import { holdWatchesOpen } from "../../../tools/test-support/src/watches.js";

export const watches = request => request.watch;
export const lists = request => request.query.get("limit") === "500";

/** Such as "ADDED a=1". */
export const told = ({ type, object }) => `${type} ${object.metadata.name}${object.data ? `=${object.data.v}` : ""}`;

export const contents = objects => [...objects].map(({ metadata, data }) => `${metadata.name}=${data?.v}`).sort();

export function record(source, options?) {
  const seen: string[] = [];
  source.subscribe(change => void seen.push(told(change)), options);
  return seen;
}

/** Real time, sped up. */
export function fastClock(factor: number) {
  return {
    now: systemClock.now,
    monotonic: () => systemClock.monotonic() * factor,
    setTimeout: (run, ms) => systemClock.setTimeout(run, ms / factor),
  };
}

export function recordingLogger() {
  const lines: { level: string; message: string; fields: object }[] = [];
  const at = level => (fields, message) => void lines.push({ level, message, fields });
  return { lines, debug() {}, info: at("info"), warn: at("warn"), error: at("error") };
}

/** Writes ConfigMaps directly, past the link. */
export function configMaps(api, namespace) {
  const path = `/api/v1/namespaces/${namespace}/configmaps`;
  return {
    path,
    create: (name, v = "1", labels = {}) => api("POST", path, { metadata: { name, labels }, data: { v } }),
    update: (name, v, labels = {}) => api("PATCH", `${path}/${name}`, { metadata: { labels }, data: { v } }),
    remove: name => api("DELETE", `${path}/${name}`),
    list: () => api("GET", path),
  };
}

/** Resolves once the server has accepted this many watches through the link. */
export async function watching(link, count = 1) {
  const accepted = () => link.requests.filter(request => request.watch && request.status === 200).length;
  await vi.waitUntil(() => accepted() >= count, patience);
}

/* eslint-disable no-empty-pattern -- vitest reads a fixture's dependencies from this pattern */
export const test = base.extend({
  async logger({}, use) {
    await use(recordingLogger());
  },
  async maps({ api, namespace }, use) {
    await use(configMaps(api, namespace));
  },
  async client({ link }, use) {
    const client = new Client({ kubeconfig: link.kubeconfig });
    await use(client);
    await client.close();
  },
  /** Makes unstarted watchers, by default of the namespace's ConfigMaps through the link. */
  async watch({ client, namespace, logger }, use) {
    const made = [];
    await use(({ timedWatches, ...options } = {}) => {
      if (options.clock instanceof ManualClock && !timedWatches) holdWatchesOpen(client);
      return made[made.push(new Watcher({ client, kind: a.ConfigMap, namespace, logger, ...options })) - 1];
    });
    await Promise.all(made.map(watcher => watcher.stop()));
  },
  /** Like `watch`, but started, with its watch accepted and its changes recorded. */
  async follow({ watch, link }, use) {
    await use(async options => {
      const watcher = watch(options);
      const seen = record(watcher);
      await new Promise(resolve => watcher.start().events.once("connected", resolve));
      link.clearRequests();
      return { watcher, seen };
    });
  },
  async pool({ client, logger }, use) {
    const pool = new WatchPool({ client, logger });
    await use(pool);
    await pool.stop();
  },
});
