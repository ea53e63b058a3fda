import { a, ApiError, isMissingKind, retry, type Client, type Logger } from "@keelson/client";
import { peprStoreCrdName, peprStoreKind, readPeprStore, type PeprStore } from "@keelson/compat";
import { importSnapshot, type Store } from "@keelson/store";
import { Watcher } from "@keelson/watch";

export interface PeprImportOptions {
  client: Client;
  namespace: string;
  /** `pepr-<id>-store` or `pepr-<id>-schedule`. */
  objectName: string;
  /** Named as the capabilities, and attached to a database. */
  stores: readonly Store[];
  logger: Logger;
  signal: AbortSignal;
}

export interface PeprImport {
  /** Resolves once the data is durable in the stores, or there is none. Rejects only when `signal` aborts. */
  imported: Promise<void>;
  readonly waitingFor: string | undefined;
}

/**
 * Imports a PeprStore, then carries over what Pepr's pods still write to it, until it is deleted or `signal` aborts.
 * The PeprStore is only ever read. Pepr's pods create it when they start, so if it is absent there is nothing to follow.
 */
export function followPeprStore(options: PeprImportOptions): PeprImport {
  const { namespace, objectName, logger } = options;
  const subject = `the PeprStore ${namespace}/${objectName}`;
  let waitingFor: string | undefined = `the import of ${subject}`;

  async function run(): Promise<void> {
    const object = await read(options, problem => (waitingFor = `${subject}: ${problem}`));
    if (object) {
      waitingFor = `the import of ${subject}`;
      const { keys, unclaimed } = await carryOver(object, options.stores);
      logger.info({ namespace, name: objectName, keys }, "Imported Pepr's store, and following changes to it");
      if (unclaimed.length > 0) {
        const fields = { namespace, name: objectName, count: unclaimed.length, keys: unclaimed.slice(0, 10) };
        logger.warn(fields, "Keys of Pepr's store that belong to no capability were not imported");
      }
      follow(options);
    }
    waitingFor = undefined;
  }

  const imported = run();
  // Shutdown may come before anyone awaits it.
  imported.catch(() => {});
  return {
    imported,
    get waitingFor() {
      return waitingFor;
    },
  };
}

/** A 404 for Pepr's kind does not say whether its objects are there, and its CRD does. Undefined if that may not be read. */
async function hasCrd({ client, signal }: PeprImportOptions): Promise<boolean | undefined> {
  const options = { signal, retry: false, requireKind: true };
  try {
    return Boolean(await client.find(a.CustomResourceDefinition, { name: peprStoreCrdName }, options));
  } catch (error) {
    if (error instanceof ApiError && error.status === 403) return undefined;
    throw error;
  }
}

/** Only the server's word that there is no such kind or object counts as absence. A 403 is waited out. */
async function read(options: PeprImportOptions, onWaiting: (problem: string) => void): Promise<PeprStore | undefined> {
  const { client, namespace, objectName: name, logger, signal } = options;
  let reported: string | undefined;
  const statusOf = (error: unknown): number | undefined =>
    error instanceof ApiError && error.answered ? error.status : undefined;
  const find = async (): Promise<PeprStore | undefined> => {
    try {
      // Discovery needs no permission, so a cluster that never ran Pepr answers 404 rather than 403.
      await client.resolve(peprStoreKind, { signal, retry: false });
    } catch (error) {
      if (statusOf(error) === 404 && !(await hasCrd(options))) return undefined;
      throw error;
    }
    return client.find<PeprStore>(peprStoreKind, { namespace, name }, { signal, retry: false, requireKind: true });
  };
  const onRetry = (error: unknown): void => {
    const status = statusOf(error);
    const failure = status === undefined ? "no answer from the API server" : `HTTP ${status}`;
    const problem = status === 403 ? "permission to get, list and watch peprstores.pepr.dev" : failure;
    onWaiting(problem);
    if (problem !== reported) logger.warn({ namespace, name, problem }, "Waiting to read Pepr's store");
    reported = problem;
  };
  return retry(find, { firstMs: 100, maxMs: 5000, onRetry, signal });
}

async function carryOver(object: PeprStore, stores: readonly Store[]): Promise<{ keys: number; unclaimed: string[] }> {
  const { uid, creationTimestamp, generation } = object.metadata!;
  const source = { id: uid!, createdAt: new Date(creationTimestamp!).getTime(), version: generation! };
  const names = stores.map(store => store.name);
  const { capabilities, unclaimed } = readPeprStore(object, names);
  await Promise.all(stores.map(store => importSnapshot(store, { source, pairs: capabilities.get(store.name)! })));
  return { keys: [...capabilities.values()].reduce((sum, pairs) => sum + pairs.size, 0), unclaimed };
}

function follow(options: PeprImportOptions): void {
  const { client, namespace, objectName, stores, logger, signal } = options;
  const fieldSelector = `metadata.name=${objectName}`;
  const watcher = new Watcher<PeprStore>({ client, kind: peprStoreKind, namespace, fieldSelector, logger, signal });
  // Each state holds everything, so while the stores cannot be written only the newest one needs to wait.
  let newest: PeprStore | undefined;
  let work: Promise<unknown> = Promise.resolve();

  async function importNewest(): Promise<void> {
    const object = newest!;
    newest = undefined;
    try {
      await carryOver(object, stores);
    } catch (error) {
      if (!signal.aborted) logger.warn({ err: error, name: objectName }, "A change to Pepr's store was not imported");
    }
  }

  function gone(): void {
    logger.info({ namespace, name: objectName }, "Pepr's store was deleted; the imported keys stay");
    void watcher.stop();
  }

  // Pepr's CRD can go while the watch is away, and then no event says so. A look that fails is repeated with the watch.
  watcher.events.on("failed", ({ error }) => {
    if (isMissingKind(error))
      hasCrd(options).then(
        has => has === false && gone(),
        () => {},
      );
  });
  watcher.subscribe(({ type, object }) => {
    if (type === "DELETED") return gone();
    if (!newest) work = work.then(importNewest);
    newest = object;
  });
  watcher.start();
}
