import { statSync } from "node:fs";
import { chmod, writeFile } from "node:fs/promises";
import { profiles } from "@keelson/compat";
import { namesOf, type Names } from "@keelson/module";
import { connect, type ClusterOptions, type Connection } from "../cluster.js";
import { knownHome } from "../deploy/objects.js";
import { confirm, count, plain, print, printJson, progress, table, UserError } from "../output.js";
import { readProject } from "../project/project.js";
import { readStores, writeStores, type Place } from "./database.js";
import { readExport } from "./export-file.js";

export interface StoreOptions extends ClusterOptions {
  module?: string;
  database: "store" | "schedule" | "progress";
  json?: boolean;
  output?: string;
  replace?: boolean;
  budget?: string;
  yes?: boolean;
}

type Stores = Map<string, Record<string, string>>;

export async function list(capability: string | undefined, options: StoreOptions): Promise<void> {
  const keys = [...(await read(capability, options))].flatMap(([name, pairs]) =>
    Object.entries(pairs).map(([key, value]) => ({ capability: name, key, bytes: Buffer.byteLength(value) })),
  );
  if (options.json) return printJson(keys);
  const rows = keys.map(row => [row.capability, row.key, String(row.bytes)]);
  if (rows.length > 0) table(["CAPABILITY", "KEY", "BYTES"], rows);
}

export async function get(capability: string, key: string, options: StoreOptions): Promise<void> {
  const value = new Map(Object.entries((await read(capability, options)).get(capability) ?? {})).get(key);
  if (value === undefined) throw new UserError(`${capability} has no key "${key}"; see keelson store list`);
  if (options.json) printJson({ capability, key, value });
  else print(process.stdout.isTTY ? plain(value) : value);
}

export async function exportStores(capability: string | undefined, options: StoreOptions): Promise<void> {
  const data = Object.fromEntries(await read(capability, options));
  if (options.output === undefined) return printJson(data);
  if (statSync(options.output, { throwIfNoEntry: false })?.isFile()) {
    // The wrong context or namespace looks just like an empty store.
    if (Object.keys(data).length === 0) {
      throw new UserError(
        `An empty export would replace ${options.output}; check the context and namespace, or remove it`,
      );
    }
    await chmod(options.output, 0o600);
  }
  await writeFile(options.output, `${JSON.stringify(data, null, 2)}\n`, { mode: 0o600 });
  progress(`Wrote ${keysIn(data)} to ${options.output}`);
}

export async function importStores(file: string, options: StoreOptions): Promise<void> {
  const { budget } = options;
  if (budget !== undefined && !/^[1-9]\d*$/.test(budget)) {
    throw new UserError(`--budget must be a whole number of MiB, from 1; received "${budget}"`);
  }
  const budgetBytes = budget === undefined ? undefined : Number(budget) * 1024 * 1024;
  const data = await readExport(file);
  await using(options, async ({ client, context }, place) => {
    const target = `${place.namespace}/${place.name} in ${context}`;
    await confirm(`Write ${keysIn(data)} to ${target}${options.replace ? ", removing the others" : ""}?`, options);
    await writeStores(client, { ...place, budgetBytes }, data, options.replace === true);
    print(plain(`Imported ${keysIn(data)} into ${target}`));
  });
}

function keysIn(data: Record<string, object>): string {
  return count(Object.values(data).flatMap(Object.keys).length, "key");
}

function read(capability: string | undefined, options: StoreOptions): Promise<Stores> {
  return using(options, async ({ client, context }, place) => {
    const stores = await readStores(client, place);
    const where = `${place.namespace}/${place.name} in ${context}`;
    if (stores.size === 0) progress(`Nothing is stored under ${where}`);
    if (capability === undefined) return stores;
    const pairs = stores.get(capability);
    if (pairs) return new Map([[capability, pairs]]);
    throw new UserError(
      `${where} holds nothing for "${capability}"; it has: ${[...stores.keys()].join(", ") || "none"}`,
    );
  });
}

async function using<T>(options: StoreOptions, use: (connection: Connection, place: Place) => Promise<T>): Promise<T> {
  const names =
    options.module === undefined ? readProject({ directory: process.cwd() }).names : namesFrom(options.module);
  const name = { store: names.store, schedule: names.scheduleStore, progress: names.progressStore }[options.database];
  const connection = await connect(options);
  try {
    const home = options.namespace ?? (await knownHome(connection.client, names.module));
    return await use(connection, { name, namespace: home ?? names.defaultNamespace });
  } finally {
    await connection.client.close();
  }
}

function namesFrom(module: string): Names {
  const flavor = profiles.find(({ name }) => module.startsWith(`${name}-`))?.name;
  const id = flavor && module.slice(flavor.length + 1);
  if (flavor && id) return namesOf({ flavor, id });
  const forms = profiles.map(({ name }) => `${name}-<uuid>`).join(" or ");
  throw new UserError(`--module must be ${forms}; received "${module}"`);
}
