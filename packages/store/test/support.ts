import { createHash } from "node:crypto";
import { inspect } from "node:util";
import { Client } from "@keelson/client";
import { createLink, type Access, type LinkRequest } from "@keelson/control-plane";
import { Database, Store, storeKind } from "@keelson/store";
import { Watcher } from "@keelson/watch";
import { vi } from "vitest";
import { test as base } from "../../../tools/test-support/src/index.js";

export const isWrite = (request: LinkRequest) => request.method !== "GET";
export const isWatch = (request: LinkRequest) => request.watch;
export const bucketsIn = (namespace: string) => `/apis/keelson.dev/v1/namespaces/${namespace}/storebuckets`;
export const contents = (store: Store) => Object.fromEntries(store.keys().map(key => [key, store.getItem(key)]));
export const increment = (current: string | null) => String(Number(current ?? 0) + 1);
export const range = (length: number) => Array.from({ length }, (_, index) => index);
export const bucketOf = (key: string) => createHash("sha256").update(key).digest("hex").slice(0, 2);

/** Keys that share one bucket, and so one request. */
export function neighbours(count: number) {
  const keys: string[] = [];
  for (let n = 0; keys.length < count; n++) if (bucketOf(`k${n}`) === "00") keys.push(`k${n}`);
  return keys as [string, string, string, string, string, ...string[]];
}

export function recordingLogger() {
  const lines: string[] = [];
  const at = (level: string) => (fields: object, message: string) =>
    void lines.push(`${level} ${message} ${inspect(fields, { depth: 10, breakLength: Infinity })}`);
  return { lines, logger: { debug: at("debug"), info: at("info"), warn: at("warn"), error: at("error") } };
}

interface ReplicaOptions {
  name?: string;
  store?: Store;
  namespace?: string;
  access?: Access;
  /** Given the link's URL, makes a kubeconfig with other credentials. */
  account?: (url: string) => Promise<{ kubeconfig: string }>;
  start?: boolean;
  budgetBytes?: number;
}

/** A process of its own as far as the store can tell: its own link, client and database. */
export async function startReplica(access: Access, namespace: string, options: ReplicaOptions = {}) {
  const link = await createLink(access);
  const { lines, logger } = recordingLogger();
  const client = new Client({ kubeconfig: (await (options.account?.(link.url) ?? link)).kubeconfig, logger });
  const database = new Database({
    client,
    namespace,
    name: options.name ?? "db",
    budgetBytes: options.budgetBytes,
    logger,
  });
  const store = database.attach(options.store ?? new Store("main"));
  if (options.start ?? true) {
    database.start();
    await database.loaded();
  }
  async function stop() {
    await database.close({ signal: AbortSignal.abort() });
    await client.close();
    await link.close();
  }
  return { link, client, database, store, lines, stop };
}

export type Replica = Awaited<ReturnType<typeof startReplica>>;

export async function watching({ link }: Replica) {
  await vi.waitUntil(() => link.requests.some(request => request.watch && request.status === 200), 60_000);
}

/** Returns once the replica's watch is open, and holds back its events until `link.heal()`. */
export async function holdWatch(replica: Replica) {
  await watching(replica);
  replica.link.delay(600_000, { match: isWatch });
}

/** Adds up every version of a bucket that the server stores in the namespace from now on, whoever writes it. */
export async function meter({ kubeconfig }: Access, namespace: string) {
  const client = new Client({ kubeconfig });
  const transform = object => ({ size: JSON.stringify(object).length });
  const watcher = new Watcher({ client, kind: storeKind, namespace, transform });
  await watcher.start().synced();
  let bytes = 0;
  watcher.subscribe(({ object }) => void (bytes += object.size));
  return {
    bytes: () => watcher.fresh({ timeoutMs: 60_000 }).then(() => bytes),
    stop: () => watcher.stop().then(() => client.close()),
  };
}

let installing: Promise<void> | undefined;

export const test = base.extend<{ replica: (options?: ReplicaOptions) => Promise<Replica> }>({
  async replica({ cluster, namespace }, use) {
    // The cluster's first replica creates the CRD, and no test may find that write among its own.
    await (installing ??= startReplica(cluster, namespace).then(first => first.stop()));
    const replicas: Replica[] = [];
    await use(async (options = {}) => {
      const replica = await startReplica(options.access ?? cluster, options.namespace ?? namespace, options);
      replicas.push(replica);
      return replica;
    });
    await Promise.all(replicas.map(replica => replica.stop()));
  },
});
