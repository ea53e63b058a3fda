import { HeldWrites, type Backend } from "./backend.js";
import type { Change, Updater } from "./changes.js";
import { dryRunsOf } from "./dry-run.js";
import { subject, typeName } from "./errors.js";
import type { Snapshot } from "./imports.js";
import { Subscribers, type Subscriber } from "./subscribers.js";
import { Outstanding } from "./waiting.js";

type Attachment = { backend: Backend } | { backend?: undefined; held: HeldWrites; waiting: (() => void)[] };

/** Shared by the awaited writes that one `flush()` would wait for. A burst's promises and closures outweigh its values. */
interface Reactions {
  end(): void;
  acknowledge(): string | Promise<string>;
  fail(error: unknown): never;
}

/** In the global registry, because a built bundle brings its own copy of this class. */
const connectKey = Symbol.for("keelson.store.connect");

/** For this package alone: points a store at its data. */
export function connect(store: Store, backend: Backend): void {
  const method = Reflect.get(store, connectKey) as ((backend: Backend) => void) | undefined;
  if (!method)
    throw new TypeError(`The store "${store.name}" comes from an earlier Keelson; build what holds it again`);
  method(backend);
}
export let backendOf: (store: Store) => Backend | undefined;

/**
 * One isolated set of string keys and values. It can exist before any cluster does: until it is attached and loaded,
 * writes wait, and reads show only what this process has set. Methods survive destructuring.
 *
 * A key or value that is not a string is a TypeError. Any other failure rejects the write's promise or, for a write
 * without one, is logged and counted. In a write scope with `dryRun`, writes are seen in that scope and never kept.
 */
export class Store {
  readonly name: string;
  readonly #subscribers: Subscribers;
  readonly #dryRun: ReturnType<typeof dryRunsOf>;
  #attachment: Attachment;
  #outstanding = new Outstanding();
  /** Writes that merge share a promise, which must not collect a reaction for each. */
  readonly #followed = new WeakSet<Promise<unknown>>();
  #reactions: Reactions | undefined;
  /** The key whose update's function is running, and the value that this was given. */
  #updating: { key: string; current: string | null } | undefined;

  static {
    backendOf = store => store.#attachment.backend;
  }

  constructor(name: string) {
    if (typeof name !== "string") throw new TypeError(`A store's name must be a string; received ${typeName(name)}`);
    this.name = name;
    this.#subscribers = new Subscribers(name);
    this.#dryRun = dryRunsOf(name, () => this.#attachment.backend ?? this.#attachment.held.preview);
    this.#attachment = { held: new HeldWrites(name), waiting: [] };
    Object.defineProperty(this, connectKey, { value: (backend: Backend) => this.#connect(backend) });
  }

  /** Sees this process's writes at once, and other replicas' when the watch delivers them. */
  readonly getItem = (key: string): string | null =>
    this.#key(key) === this.#updating?.key ? this.#updating.current : this.#reader().get(key);

  /** In no particular order. */
  readonly keys = (): string[] => this.#reader().keys();

  readonly setItem = (key: string, value: string): void => this.#send(this.#set(key, value));

  readonly removeItem = (key: string): void => this.#send({ type: "set", key: this.#key(key), value: null });

  /** Removes every key, those that this replica has not seen yet included. Others may see it partly done. */
  readonly clear = (): void => this.#send({ type: "clear" });

  /** Resolves once the write is durable, and this replica's subscribers have been told. */
  readonly setItemAndWait = (key: string, value: string): Promise<string> => this.#andWait(() => this.#set(key, value));

  readonly removeItemAndWait = (key: string): Promise<string> =>
    this.#andWait(() => ({ type: "set", key: this.#key(key), value: null }));

  /**
   * Replaces a value atomically across replicas, and resolves with the new one; `null` stands for an absent key.
   * `change` may run several times, so it must be synchronous and free of side effects. If it throws, only this update
   * fails, with that error. It may also run when the key is read meanwhile. Inside it, `getItem(key)` gives its argument.
   */
  readonly update = async (key: string, change: Updater): Promise<string | null> => {
    this.#key(key);
    if (typeof change !== "function") {
      throw new TypeError(`${subject(this.name, key)}: update needs a function; received ${typeName(change)}`);
    }
    const written = this.#write({ type: "update", key, updater: current => this.#runUpdater(key, change, current) });
    const end = this.#outstanding.begin();
    written.then(end, end);
    const value = await written;
    await this.#subscribers.due;
    return value;
  };

  /** Resolves when every earlier write is durable or has been reported as failed. Never rejects. */
  readonly flush = async (): Promise<void> => {
    await this.#outstanding.settled;
  };

  /**
   * Afterwards reads hold every write acknowledged to anyone before the call. Waits out an outage. It costs a metadata
   * list of up to 256 objects.
   */
  readonly fresh = async (): Promise<void> => {
    const attachment = this.#attachment;
    if (attachment.backend) return attachment.backend.fresh();
    await new Promise<void>(resolve => attachment.waiting.push(resolve));
    return this.fresh();
  };

  /**
   * Gives `subscriber` all acknowledged pairs, with `v2-` before each key, on loading and after changes. Changes that
   * come close together share a call. Returns a function that unsubscribes. Each call copies the store. Of an error
   * that it throws, only the type and the stack are logged.
   */
  readonly subscribe = (subscriber: Subscriber): (() => void) => this.#subscribers.subscribe(subscriber);

  /** Calls `callback` once the store has loaded, before any subscriber; promptly if it already has. */
  readonly onReady = (callback: Subscriber): void => this.#subscribers.onReady(callback);

  #connect(backend: Backend): void {
    const previous = this.#attachment;
    if (previous.backend === backend) return;
    this.#attachment = { backend };
    if (!previous.backend) {
      for (const { change, resolve, reject } of previous.held.queue) backend.write(change).then(resolve, reject);
      for (const resume of previous.waiting) resume();
    } else {
      this.#outstanding = new Outstanding();
    }
    this.#subscribers.follow(backend);
  }

  /** A read shows the updates that wait, so a function that read its own key would be applied on top of itself. */
  #runUpdater(key: string, change: Updater, current: string | null): string | null {
    const outer = this.#updating;
    this.#updating = { key, current };
    try {
      return change(current);
    } finally {
      this.#updating = outer;
    }
  }

  #reader(): Pick<Backend, "get" | "keys"> {
    return this.#dryRun() ?? this.#attachment.backend ?? this.#attachment.held.preview;
  }

  #key(key: unknown): string {
    if (typeof key === "string") return key;
    const shown = typeof key === "number" || typeof key === "boolean" ? `${typeof key} ${key}` : typeName(key);
    throw new TypeError(`${subject(this.name)}: a key must be a string; received ${shown}`);
  }

  #set(key: string, value: unknown): Change {
    this.#key(key);
    if (typeof value === "string") return { type: "set", key, value };
    throw new TypeError(`${subject(this.name, key)}: a value must be a string; received ${typeName(value)}`);
  }

  /** Not an async function, whose frame would take half a kilobyte for each write of a burst. */
  #andWait(change: () => Change): Promise<string> {
    try {
      const written = this.#write(change());
      const end = this.#outstanding.begin();
      if (this.#reactions?.end !== end) this.#reactions = this.#reactionsWith(end);
      return written.then(this.#reactions.acknowledge, this.#reactions.fail);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  #reactionsWith(end: () => void): Reactions {
    return {
      end,
      acknowledge: () => {
        end();
        return this.#subscribers.due?.then(() => "ok") ?? "ok";
      },
      fail: error => {
        end();
        throw error;
      },
    };
  }

  #write(change: Change): Promise<string | null> {
    const attachment = this.#attachment;
    return (
      this.#dryRun()?.write(change) ??
      (attachment.backend
        ? attachment.backend.write(change)
        : new Promise<string | null>((resolve, reject) => attachment.held.queue.push({ change, resolve, reject })))
    );
  }

  #send(change: Change): void {
    const { backend } = this.#attachment;
    const written = this.#write(change);
    if (this.#followed.has(written)) return;
    this.#followed.add(written);
    const end = this.#outstanding.begin();
    written.then(end, (error: unknown) => {
      end();
      (backend ?? this.#attachment.backend)?.report(error);
    });
  }
}

/**
 * Makes an attached store follow a snapshot of another system's data: keys are added, changed and removed to match,
 * except those that the store's own users have written or removed. A snapshot older than one already imported, by any
 * replica, changes nothing. It runs ahead of the writes that wait for `Database.start`'s `before`. A pair that cannot
 * be stored is logged and counted, and the others are imported.
 */
export async function importSnapshot(store: Store, snapshot: Snapshot): Promise<void> {
  const backend = backendOf(store);
  if (!backend) throw new Error(`${subject(store.name)}: attach it to a database before importing`);
  return backend.import(snapshot);
}
