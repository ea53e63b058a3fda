import { Database, type DatabaseOptions } from "./database.js";
import type { Store } from "./store.js";

export interface OpenStoreOptions extends DatabaseOptions {
  /** Which of the database's stores to open. Default: "default". */
  store?: string;
  /** Gives up opening, which otherwise waits for ever for the server and for permission. */
  signal?: AbortSignal;
}

export type OpenStore = Store & Pick<Database, "close"> & { readonly database: Database };

/** Opens one store in a database of its own, and resolves once it has loaded. */
export async function openStore(options: OpenStoreOptions): Promise<OpenStore> {
  const database = new Database(options);
  const store = database.store(options.store ?? "default");
  database.start();
  try {
    await database.loaded(options.signal);
  } catch (cause) {
    const { waitingFor } = database;
    await database.close();
    throw new Error(`Gave up waiting for ${waitingFor ?? "the store"}`, { cause });
  }
  return Object.assign(store, { database, close: database.close.bind(database) });
}
