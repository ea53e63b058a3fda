import type { Client, KubernetesObject } from "@keelson/client";
import { profileOf } from "@keelson/compat";
import { exceptionKind } from "@keelson/policy";
import { Database, type Store } from "@keelson/store";
import { WatchPool, type PooledFeed, type Scope, type Watcher } from "@keelson/watch";
import type { Logger } from "pino";
import type { Settings } from "../config/settings.js";
import type { Selection } from "../declare/binding.js";
import type { Definition } from "../plan/definition.js";
import { budgetsOf } from "./budgets.js";
import { maskingThrows } from "./handler-log.js";
import { ModuleKinds, type KindsOptions } from "./kinds.js";
import { followPeprStore, type PeprImport } from "./pepr-import.js";
import { attachView } from "./view-source.js";

/** What every part of a running module is given. `signal` aborts when the module has stopped. */
export interface Surroundings {
  client: Client;
  namespace: string;
  log: Logger;
  signal: AbortSignal;
}

/** What keeps these watchers from following their objects, in words for `/readyz`. */
export function hindrances(what: string, watchers: readonly Pick<Watcher<unknown>, "name" | "waitingFor">[]): string[] {
  return watchers.flatMap(({ name, waitingFor }) => (waitingFor ? `${what} ${name}: ${waitingFor}` : []));
}

export function scopeOf({ namespace, labels }: Selection): Scope {
  return { namespaces: namespace === undefined ? undefined : [namespace], labels };
}

/** What handlers read: the module's stores and views, and the CRDs that those may rest on. */
export class ModuleData {
  readonly databases: Database[] = [];
  /** The process's one picture of the cluster. Whatever else reads it must declare that before `load`. */
  readonly pool: WatchPool;
  readonly #views: PooledFeed<KubernetesObject>[] = [];
  readonly kinds: ModuleKinds;
  readonly #definition: Definition;
  readonly #surroundings: Surroundings;
  /** The stores' own connections, so that their writes never queue behind handlers' writes that a webhook holds. */
  readonly #storeClient: Client;
  readonly #budgets: Map<string, number>;
  readonly #waits: (() => string | undefined)[] = [];
  readonly #starts: (() => void)[] = [];
  readonly #importing = new AbortController();

  constructor(definition: Definition, surroundings: KindsOptions & Pick<Settings, "storeBudgetMiB">) {
    const { capabilities, names, config, rollout } = definition;
    const { client, log: logger } = surroundings;
    this.#definition = definition;
    this.#surroundings = surroundings;
    this.kinds = new ModuleKinds(definition, surroundings);
    this.#storeClient = client.fork();
    this.#budgets = budgetsOf(definition, surroundings.storeBudgetMiB);
    this.database(
      names.store,
      capabilities.map(({ Store }) => Store),
    );
    if (rollout) rollout.findOwner = (kind, at, options) => client.find(kind, at, options);
    this.pool = new WatchPool({ client, logger });
    for (const view of capabilities.flatMap(({ views }) => views)) {
      const { kind, metadataOnly } = view;
      // Without exceptions, more rules fire. Any other view keeps what it knew, since an empty one could silence a rule.
      const emptyWhileAbsent = kind.kind === exceptionKind.kind && rollout?.capability.views.includes(view);
      const feed = this.pool.feed<KubernetesObject>(kind, scopeOf(view), { metadataOnly, emptyWhileAbsent });
      const indexes = Object.entries(view.indexes).map(
        ([name, keysOf]) => [name, maskingThrows(view, keysOf)] as const,
      );
      attachView(view, feed.view(Object.fromEntries(indexes)), {
        isNamespaced: () => feed.resource?.namespaced,
        strict: config.strict,
        log: logger,
      });
      this.#views.push(feed);
    }
  }

  /** The watchers that views read from. Bindings may share them. */
  get viewed(): Watcher<unknown>[] {
    return [...new Set(this.#views.flatMap(feed => feed.watchers as readonly Watcher<unknown>[]))];
  }

  /** Adds a database to those that `load` waits for. A Pepr module's stores first import the PeprStore of that name. */
  database(name: string, stores: readonly Store[]): Database {
    const { client, namespace, log: logger } = this.#surroundings;
    const { signal } = this.#importing;
    const budgetBytes = this.#budgets.get(name);
    const database = new Database({ client: this.#storeClient, namespace, name, budgetBytes, logger });
    for (const store of stores) database.attach(store);

    let peprImport: PeprImport | undefined;
    const before = (): Promise<void> =>
      (peprImport = followPeprStore({ client, namespace, objectName: name, stores, logger, signal })).imported;
    const imports = profileOf(this.#definition.config).predecessor && stores.length > 0;

    this.databases.push(database);
    this.#starts.push(() => database.start(imports ? { before } : {}));
    this.#waits.push(() => peprImport?.waitingFor ?? database.waitingFor);
    return database;
  }

  /** Adds the database of the capabilities' `ScheduleStore`s, if there are schedules. */
  scheduleDatabase(): Database | undefined {
    const { names, capabilities } = this.#definition;
    if (!capabilities.some(({ hasSchedule }) => hasSchedule)) return undefined;
    return this.database(
      names.scheduleStore,
      capabilities.map(({ ScheduleStore }) => ScheduleStore),
    );
  }

  /** Keeps trying, and rejects only when the module stops first. */
  async load(onWatching: () => void): Promise<void> {
    const { signal } = this.#surroundings;
    for (const start of this.#starts) start();

    let crds: string | undefined = "the module's CRDs";
    this.#waits.push(() => crds);
    await this.kinds.install(reason => (crds = reason));
    crds = undefined;

    this.pool.start();
    onWatching();
    await Promise.all([
      ...this.#views.map(feed => feed.synced(signal)),
      ...this.databases.map(database => database.loaded(signal)),
    ]);
  }

  /** Afterwards the capabilities' stores hold every write that was acknowledged to any replica before the call. */
  async fresh(): Promise<void> {
    await Promise.all(this.#definition.capabilities.map(({ Store }) => Store.fresh()));
  }

  /** Resolves once every store write so far is durable, or has failed. */
  async flush(): Promise<void> {
    await Promise.all(this.databases.map(database => database.flush()));
  }

  /** Keeps the store writes that wait from undoing those of a replica that takes over. */
  giveWay(): void {
    for (const database of this.databases) database.giveWay();
  }

  /** For the time after `load`. */
  unwatchedStores(): string[] {
    const watches = this.databases.map(({ name, watchWaitingFor }) => ({ name, waitingFor: watchWaitingFor }));
    return hindrances("the watch of the store", watches);
  }

  waitingFor(): string[] {
    return [...this.#waits.flatMap(wait => wait() ?? []), ...hindrances("the view of", this.viewed)];
  }

  /** Whether all that is left to load is views that nobody converts. They load only once this process is reachable. */
  waitsForOwnConverter(): boolean {
    const declared = this.#definition.capabilities.flatMap(({ views }) => views);
    const stuck = this.#views.flatMap(({ watchers }, index) =>
      watchers.filter(
        each => each.waitingFor && this.kinds.lacksConverter(declared[index]!.kind, each.state.lastError),
      ),
    );
    return stuck.length > 0 && new Set(stuck).size === this.waitingFor().length;
  }

  /** Flushes the stores, until `signal` aborts. */
  async close(signal: AbortSignal): Promise<void> {
    this.#importing.abort();
    await Promise.all([...this.databases.map(database => database.close({ signal })), this.pool.stop()]);
    await this.#storeClient.close();
  }
}
