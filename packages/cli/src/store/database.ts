import { a, type Client } from "@keelson/client";
import { Database, storeKind } from "@keelson/store";
import { isUninstalled } from "../deploy/objects.js";
import { count, messageOf, progress, UserError } from "../output.js";
import type { Exported } from "./export-file.js";

export interface Place {
  namespace: string;
  name: string;
  budgetBytes?: number;
}

/** A database retries for ever, which suits a pod and not a command. */
const patienceMs = 60_000;
/** Each batch leaves a version of every bucket in etcd, so it is large, within what a database lets wait. */
const batchSize = 50_000;

/** Every store's pairs, sorted. It writes nothing, not even the CRD where that is missing. */
export async function readStores(client: Client, place: Place): Promise<Map<string, Record<string, string>>> {
  if (!(await isServed(client, place))) return new Map();
  const stores = new Map<string, Record<string, string>>();
  await withDatabase(client, place, database => {
    for (const name of database.storeNames()) {
      const { keys, getItem } = database.store(name);
      stores.set(
        name,
        Object.fromEntries(
          keys()
            .sort()
            .map(key => [key, getItem(key) ?? ""]),
        ),
      );
    }
  });
  return stores;
}

/** Sets the pairs. With `replace`, each store that is named then loses its other keys. */
export async function writeStores(client: Client, place: Place, data: Exported, replace: boolean): Promise<void> {
  await needAccess(client, place);
  await withDatabase(client, place, async database => {
    for (const [name, pairs] of Object.entries(data)) {
      const store = database.store(name);
      const writes = [
        ...Object.entries(pairs).map(
          ([key, value]) =>
            () =>
              store.setItemAndWait(key, value),
        ),
        ...store
          .keys()
          .flatMap(key => (replace && !Object.hasOwn(pairs, key) ? [() => store.removeItemAndWait(key)] : [])),
      ];
      for (let done = 0; done < writes.length; done += batchSize) {
        progress(`Writing ${name}: ${done} of ${count(writes.length, "change")} done`);
        const giveUp = setTimeout(() => void database.close({ signal: AbortSignal.abort() }), patienceMs);
        await Promise.all(writes.slice(done, done + batchSize).map(write => write().then(() => void giveUp.refresh())))
          .catch((error: unknown) => {
            throw new UserError(`The import stopped part-way, and is safe to repeat: ${messageOf(error)}`);
          })
          .finally(() => clearTimeout(giveUp));
      }
    }
  });
}

async function withDatabase(client: Client, place: Place, use: (database: Database) => unknown): Promise<void> {
  const database = new Database({ client, ...place });
  database.start();
  try {
    await database.loaded(AbortSignal.timeout(patienceMs)).catch(() => {
      throw new UserError(`Gave up waiting for ${database.waitingFor}`);
    });
    if (database.stats.unreadable > 0) {
      const buckets = count(database.stats.unreadable, "bucket");
      throw new UserError(`${buckets} of ${place.name} cannot be read; the module's log says which, and why`);
    }
    await use(database);
  } finally {
    await database.close({ signal: AbortSignal.abort() });
  }
}

async function isServed(client: Client, { namespace }: Place): Promise<boolean> {
  try {
    const pages = client.pages(storeKind, { namespace, metadataOnly: true, pageSize: 1 });
    await pages[Symbol.asyncIterator]().next();
    return true;
  } catch (error) {
    if (await isUninstalled(client, storeKind, error)) return false;
    throw new UserError(`Cannot read the store in ${namespace}: ${messageOf(error)}`);
  }
}

async function needAccess(client: Client, { namespace }: Place): Promise<void> {
  for (const verb of ["list", "create", "update"]) {
    const resourceAttributes = { namespace, verb, group: storeKind.group, resource: storeKind.plural };
    const { status } = await client.create(a.SelfSubjectAccessReview, { spec: { resourceAttributes } });
    if (!status?.allowed)
      throw new UserError(`You may not ${verb} ${storeKind.plural} in ${namespace}; use a context that may`);
  }
  // Someone who may use the store need not be allowed to read namespaces.
  if ((await client.find(a.Namespace, { name: namespace }).catch(() => true)) === undefined) {
    throw new UserError(
      `There is no namespace "${namespace}"; deploy the module first, or name its own with --namespace`,
    );
  }
}
