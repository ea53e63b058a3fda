import { Client, type KindRef, kind, silentLogger } from "@keelson/client";
import type { Link } from "@keelson/control-plane";
import { Contexts, EventRecorder } from "@keelson/controller";
import { type Feed, WatchPool } from "@keelson/watch";
import { vi } from "vitest";
import { test as base, until } from "../../../tools/test-support/src/index.js";
import { ManualClock } from "../../../tools/test-support/src/manual-clock.js";

/* eslint-disable @typescript-eslint/no-explicit-any -- the tests' objects are plain JSON */

export { until };
export const writes = (link: Link) => link.requests.filter(({ method }) => method !== "GET");
/** Until `link.heal()`. */
export const holdWatches = (link: Link) => link.delay(3_600_000, { match: ({ watch }) => watch });

interface Options {
  kind?: KindRef<any>;
  owns?: KindRef<any>[];
  routeId?: string;
}

/** One binding in one process, talking through the link. */
async function startBinding(link: Link, namespace: string, options: Options) {
  const { owns = [kind.ConfigMap], routeId = "sites" } = options;
  const client = new Client({ kubeconfig: link.kubeconfig, fieldManager: "operator" });
  const clock = new ManualClock(Date.parse("2030-01-01T00:00:00Z"));
  const logger = { ...silentLogger, warn: vi.fn() };
  const pool = new WatchPool({ client });
  const owned = owns.map(kind => ({ kind, feed: pool.feed(kind, { namespaces: [namespace] }) as Feed<any> }));
  const reporter = { controller: "example.com/operator", instance: "pod-1" };
  const events = new EventRecorder({ client, reporter, clock, logger });
  const parentKind = options.kind ?? kind.ServiceAccount;
  const contexts = new Contexts<any>({ client, routeId, kind: parentKind, owned, events, clock, logger });
  const reported: string[] = [];
  pool.start();
  await Promise.all(owned.map(({ feed }) => feed.synced()));
  const cached = (name: string) => owned[0]!.feed.peek(name, namespace);

  return {
    clock,
    logger,
    events,
    contexts,
    reported,
    cached,
    /** Waits until the cache shows this version of a child of the first owned kind. */
    sees: ({ metadata }: any) =>
      until(() => cached(metadata.name)?.metadata.resourceVersion === metadata.resourceVersion),
    run: (parent: any, signal = new AbortController().signal) =>
      contexts.open({ parent, signal, onWrite: (object, what) => reported.push(`${what} ${object.metadata?.name}`) }),
    async stop() {
      await Promise.all([pool.stop(), events.close({ signal: AbortSignal.abort() })]);
      await client.close();
    },
  };
}

type Binding = Awaited<ReturnType<typeof startBinding>>;

export const test = base.extend<{
  bind: (options?: Options) => Promise<Binding>;
  /** The path of the namespace's core resources. */
  core: string;
  /** A ServiceAccount: built in, so the garbage collector knows its kind. */
  parent: any;
}>({
  async bind({ link, namespace }, use) {
    const bindings: Binding[] = [];
    await use(async (options = {}) => {
      const binding = await startBinding(link, namespace, options);
      bindings.push(binding);
      return binding;
    });
    await Promise.all(bindings.map(binding => binding.stop()));
  },
  core: ({ namespace }, use) => use(`/api/v1/namespaces/${namespace}`),
  parent: async ({ api, core }, use) =>
    use(await api("POST", `${core}/serviceaccounts`, { metadata: { name: "site" } })),
});
