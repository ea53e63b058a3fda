import { hash } from "node:crypto";
import {
  kindOf,
  silentLogger,
  systemClock,
  type Client,
  type Clock,
  type KindRef,
  type KubernetesObject,
  type Logger,
  type PartialDeep,
} from "@keelson/client";
import { PermanentError } from "@keelson/queue";
import type { Feed, PooledFeed } from "@keelson/watch";
import type { Cause } from "../events/causes.js";
import { checkChildOptions, type ChildOptions } from "./child.js";
import { Children, NotInstalledError } from "./children.js";
import type { EventRecorder, EventReport } from "./events.js";
import { strictClient, type RunOptions } from "./objects.js";
import { nameOf, Relatives, type Readable } from "./relatives.js";
import { StatusWriter, type StatusUpdate } from "./status.js";

/**
 * What one run of a handler can do for its object. Once `signal` aborts, it starts no write. Members can be
 * destructured.
 *
 * A request that had already left when the signal aborted may still take effect.
 */
export interface ReconcileContext<T = KubernetesObject> {
  readonly signal: AbortSignal;
  /** Why it runs, oldest first: of more than ten, the first nine and the last. For logs: a handler should go by the state. */
  readonly causes: readonly Cause[];
  /** From 1. Each retry adds one, and a new change or wake starts again. */
  readonly attempt: number;
  /**
   * A copy of an object of an owned, referenced or watched kind, from the cache. Undefined if there is none, or no name.
   * The namespace defaults to the one that the kind was declared with, and else to the parent's. If the kind was
   * declared with several, it must be given.
   */
  get<C>(kind: KindRef<C>, name: string | undefined, namespace?: string): Promise<C | undefined>;
  /** False while a kind that was declared as optional is missing from the cluster. */
  isInstalled(kind: KindRef<unknown>): boolean;
  /**
   * Makes a child match `object`, taking over the fields that it names, and resolves to the stored child. The kind must
   * be declared as owned. The namespace defaults to the parent's.
   *
   * Of `metadata`, only the name, namespace, labels, annotations, finalizers and owner references are sent, so a copy
   * of a stored object can be applied. A field that was applied earlier and is now left out is removed, and so is a key
   * of a Secret's `stringData`. A new process sends one request for each child, which changes nothing if it is right.
   *
   * It never takes a child from another parent, however late the watch is: a write names the version whose owner was
   * checked. Only after four conflicts in a row does it rely on a read just before the write.
   *
   * It throws a `PermanentError` for an orphan once the parent is terminating, and for any write during a foreground or
   * orphaning deletion. An optional kind that is not installed is retried.
   */
  apply<C>(kind: KindRef<C>, object: PartialDeep<C>, options?: ChildOptions): Promise<C>;
  /**
   * Deletes the children that this binding applied for this parent earlier, and not in this run. Rejects, deleting
   * nothing, if an apply of this run has failed or is still pending.
   *
   * A child's mark is a digest of the field manager and the route's id, so children from before a change of either
   * stay. A run that was told that a kind is not installed prunes none of that kind.
   */
  prune(): Promise<void>;
  /**
   * Replaces the given top-level fields (`undefined` removes one), sets the given conditions by type, and sets
   * `observedGeneration`. Resolves to the stored parent; if that is gone, to its last known state.
   *
   * Calls of one run are written in order. A write is recomputed after a conflict, in up to 10 attempts. A condition's
   * message is cut to 32,768 bytes. A field that the CRD drops or defaults is sent once by each process.
   */
  status(status: StatusUpdate<T>): Promise<T>;
  /**
   * Records a Kubernetes Event about the parent, in the background. Never throws.
   *
   * The message is cut to 1,024 bytes, and the reason and action to 128. An event that is invalid, refused or past a
   * limit is dropped, and drops are logged at most once a minute.
   */
  event(event: EventReport): void;
}

interface ContextsOptions<T> {
  client: Client;
  /** The binding's lasting identity: children applied under another are not pruned. */
  routeId: string;
  kind: KindRef<T>;
  owned: readonly { kind: KindRef<unknown>; feed: Feed<KubernetesObject> }[];
  /** What `get` may read beside the children. */
  related?: readonly { kind: KindRef<unknown>; feed: Feed<KubernetesObject>; home?: string }[];
  /** Where the parents are cached. Without it, the last status that was written to each is remembered. */
  parents?: Feed<KubernetesObject>;
  /** The default for `apply`. Default: true. */
  adopt?: boolean;
  events: Pick<EventRecorder, "record">;
  logger?: Logger;
  clock?: Clock;
}

/**
 * Makes the context for each run of one binding, and holds what its runs have in common.
 *
 * A program with its own watch and queue can use it too: `owned` takes a `WatchPool`'s feeds, `events` takes an
 * `EventRecorder`, and `open` gives one run's context.
 */
export class Contexts<T> {
  readonly #children: readonly Children[];
  readonly #relatives: Relatives;
  readonly #status: StatusWriter;
  readonly #events: Pick<EventRecorder, "record">;
  readonly #adopt: boolean;

  constructor(options: ContextsOptions<T>) {
    const { routeId, logger = silentLogger, clock = systemClock } = options;
    const client = strictClient(options.client);
    const parents = options.parents as PooledFeed<KubernetesObject> | undefined;
    const mark = hash("sha256", JSON.stringify([options.client.fieldManager, routeId])).slice(0, 20);
    this.#children = options.owned.map(
      ({ kind, feed }) =>
        new Children({ client, kind: kind as KindRef, feed: feed as PooledFeed<KubernetesObject>, mark, clock }),
    );
    this.#relatives = new Relatives(client, [...options.owned, ...(options.related ?? [])] as Readable[]);
    this.#status = new StatusWriter({ client, kind: options.kind as KindRef, parents, logger, clock });
    this.#events = options.events;
    this.#adopt = options.adopt ?? true;
  }

  open(typedRun: RunOptions<T>): ReconcileContext<T> {
    const run = typedRun as RunOptions;
    /** By group and kind, since a child is the same object in every version. */
    let kept: Map<string, Set<string>> | undefined;
    /** Kinds that the run was told are not installed. If one comes meanwhile, the run has not said what it wants of it. */
    let missed: Set<string> | undefined;
    let pending = 0;
    let failure: { cause: unknown } | undefined;
    let lastStatus: Promise<unknown> | undefined;

    const keptOf = (children: Children): Set<string> => {
      const { group = "", kind } = kindOf(children.kind);
      const keys = (kept ??= new Map()).get(`${kind}.${group}`) ?? new Set<string>();
      kept.set(`${kind}.${group}`, keys);
      return keys;
    };

    return {
      signal: run.signal,
      causes: run.causes ?? [],
      attempt: run.attempt ?? 1,
      get: <C>(kind: KindRef<C>, name: string | undefined, namespace?: string) =>
        this.#relatives.get(kind, name, namespace, run) as Promise<C | undefined>,
      isInstalled: kind => {
        const isInstalled = this.#relatives.isInstalled(kind);
        if (!isInstalled) (missed ??= new Set()).add(nameOf(kind));
        return isInstalled;
      },
      apply: async <C>(kind: KindRef<C>, object: PartialDeep<C>, given: ChildOptions = {}): Promise<C> => {
        pending++;
        try {
          run.signal.throwIfAborted();
          checkChildOptions(given);
          const options = { ...given, adopt: given.adopt ?? this.#adopt };
          const children = this.#childrenOf(kind);
          return (await children.apply(object as KubernetesObject, run, keptOf(children), options)) as C;
        } catch (error) {
          if (error instanceof NotInstalledError) (missed ??= new Set()).add(nameOf(kind));
          else failure ??= { cause: error };
          throw error;
        } finally {
          pending--;
        }
      },
      prune: async () => {
        run.signal.throwIfAborted();
        if (failure) throw new Error("Cannot prune: an apply of this run failed", failure);
        if (pending > 0)
          throw new Error("Cannot prune: an apply of this run is still pending. Await every apply first");
        const known = this.#children.filter(each => !missed?.has(nameOf(each.kind)));
        const outcomes = await Promise.allSettled(known.map(each => each.prune(run, keptOf(each))));
        for (const outcome of outcomes) if (outcome.status === "rejected") throw outcome.reason;
      },
      status: async status => {
        const written = this.#status.write(status, run, lastStatus);
        lastStatus = Promise.allSettled([lastStatus, written]);
        return (await written) as T;
      },
      event: event => {
        if (!run.signal.aborted) this.#events.record(run.parent, event);
      },
    };
  }

  /** Frees what is remembered about a parent that is gone. */
  forget(parentUid: string): void {
    this.#status.forget(parentUid);
    for (const children of this.#children) children.forget(parentUid);
  }

  #childrenOf(kind: KindRef<unknown>): Children {
    const children =
      this.#children.find(each => each.kind === kind) ??
      this.#children.find(each => nameOf(each.kind) === nameOf(kind));
    if (children) return children;
    const declared = this.#children.map(each => nameOf(each.kind)).join(", ") || "none";
    throw new PermanentError(
      `Cannot apply ${nameOf(kind)}: declare it with .Owns(${kindOf(kind).kind}), or in the route's owns. ` +
        `Declared: ${declared}`,
    );
  }
}
