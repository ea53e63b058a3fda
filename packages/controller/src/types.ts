import type { Client, Clock, KindRef, Logger, ObjectRef } from "@keelson/client";
import type { Checkpoints, Metadata, Phase, Scope, WatchPool } from "@keelson/watch";
import type { ReconcileContext } from "./context/contexts.js";
import type { Deeds } from "./context/facts.js";
import type { StatusUpdate } from "./context/status.js";
import type { Cause } from "./events/causes.js";

export type QueueBy = "kindNsName" | "kindNs" | "kind" | "global";

export interface ControllerOptions {
  client: Client;
  /** To share caches with other readers. Start it after the controller, and stop it after. Default: one of its own. */
  pool?: WatchPool;
  /** How many reconcile and finalize calls may run at once for each kind. Default: 64. */
  concurrency?: number;
  /** Which objects share one order, and so never reconcile at once. Default: "kindNsName", a queue per object. */
  queueBy?: QueueBy;
  /** Aborts a call's signal after this long, and retries once the call has returned. Default: none. */
  timeoutMs?: number;
  /** How many changes may wait for one route before it gets their net difference instead. Default: 10,000. */
  backlog?: number;
  /** Where the route with this id saves its progress. Routes with `resume` need it. */
  checkpoints?(id: string): Checkpoints;
  /** The source named in Events. Default: the client's field manager, and the host's name. */
  reporter?: { controller: string; instance: string };
  /**
   * Masks these values of Secrets, given in base64, in the message of a failure that is shown on its object. Without it,
   * the message of a run that has read a Secret is withheld.
   */
  redact?(message: string, values: readonly string[]): string;
  /**
   * How long this route's next reconcile or clean-up of the object must still wait. The call keeps its place, and takes no worker.
   * A reconcile does not wait while someone else's change is queued behind it. It must not throw.
   */
  holdMs?(name: string, uid: string): number;
  logger?: Logger;
  /** For retries, timeouts, requeues and progress. Watches follow a real server, so they keep real time. */
  clock?: Clock;
}

export interface Route<T> {
  /** Saved state is kept under this identity, so it must outlive restarts and upgrades. */
  id: string;
  /** For logs and metrics. */
  name: string;
  kind: KindRef<T>;
  /** Entering it is ADDED, and leaving it DELETED. Default: everything. */
  scope?: Scope & {
    withoutLabels?: readonly string[];
    /** Of the object's namespace. The controller then needs to list and watch Namespaces. */
    namespaceLabels?: Scope["labels"];
  };
  /**
   * Filters beyond the scope.
   *
   * A change for which it throws is logged and skipped. A promise is logged too, and turns nothing down.
   */
  filter?(object: T): boolean;
  /** A cheaper filter, which also spares the cache what it turns down. It must go by its argument alone, and not edit it. */
  filterMetadata?(metadata: Metadata): boolean;
  /** Default: all three. */
  phases?: readonly Phase[];
  /**
   * Saves progress, so that a restart delivers only what was missed.
   *
   * A deletion found at start skips `filter`, which passed when the object was first handled. A controller that is
   * stopped while paused saves nothing, so the next start repeats its last calls.
   */
  resume?: boolean;
  /**
   * Every object that matches gets it, whatever the `phases`. A reconcile route is called only while it is in place,
   * and the write that adds it causes no call. An object that is already terminating cannot be given one, so the route
   * gets only its DELETED. The kind is watched without the label selector, to find objects that have lost the label.
   */
  finalizer?: Finalizer<T>;
}

/**
 * A name that routes share is removed once every route that the object matched has cleaned up, and none wants it. If an
 * object stopped matching while no process ran and none matches it now, all whose namespaces and name cover it clean
 * up. If another still matches, the one that it left does not.
 *
 * A filter that throws releases nothing from a live object, and counts as a match for a terminating one.
 */
export interface Finalizer<T> {
  /** The entry in `metadata.finalizers`. Routes on one kind may share it. */
  name: string;
  /**
   * Cleans up. A throw is retried, and exactly `false` keeps the finalizer until the object's next change.
   *
   * A change of a child also ends that wait. After a `PermanentError`, it runs again only at the next change.
   */
  run(object: T, context: ReconcileContext<T>): unknown;
  /**
   * For a name that other programs also use on this kind: an annotation key, written with the finalizer, that tells
   * this program's objects from theirs. An object that does not match is released only if it carries the annotation.
   *
   * Two programs still cannot finalize one object under one name. A program that may not change the annotations of a
   * role or binding finalizes it without the marker, and so cannot release it if it stops matching while no process
   * runs.
   */
  marker?: string;
}

export type WatchContext = Pick<ReconcileContext, "signal" | "causes" | "attempt">;

export interface WatchRoute<T> extends Route<T> {
  handler(object: T, phase: Phase, context: WatchContext): unknown;
}

export interface ReconcileRoute<T> extends Route<T> {
  /** May return `{ requeueAfterMs }`, or throw a `PermanentError`. */
  handler(object: T, phase: Phase, context: ReconcileContext<T>): unknown;
  /** Hands the handler only the latest state, instead of every change. */
  coalesce?: boolean;
  /** Treats what `context.status` writes as any other change. */
  wakeOnStatus?: boolean;
  timeoutMs?: number;
  /**
   * Which updates get a run: those that raise `metadata.generation`, or those for which the function is true. Wakes,
   * retries and an object's first match and deletion always do. Default: all.
   *
   * A kind without a generation gets all updates. If the function throws, that is logged and the update gets a run.
   */
  when?: "generation" | When<T>;
  /** The longest wait before a first retry, which doubles with each failure, and before any. Default: 500 and 60,000. */
  backoff?: { firstMs?: number; maxMs?: number };
  /** Gives the route this many workers of its own, in place of a share of its kind's. */
  concurrency?: number;
  /**
   * Gives the status to write once the handler or finalizer keeps failing. The write ends no backoff.
   *
   * It has 10 s, or until a pause, and a throw is logged. Its status leaves `status.observedGeneration` alone.
   */
  onError?(error: Error, object: T, failure: Failure): OrPromise<StatusUpdate<T> | undefined | void>;
  /** The default of `context.apply`. Default: true. */
  adopt?: boolean;
  /**
   * Kinds of the children that wake their controlling parent, and that the context may apply.
   *
   * They are watched in the route's namespaces, or everywhere if it has none or the parent is cluster-scoped.
   */
  owns?: readonly (KindRef<unknown> | Relation)[];
  references?: readonly Reference<T>[];
  watches?: readonly Related<T>[];
}

type OrPromise<T> = T | Promise<T>;

export interface Failure {
  action: "reconcile" | "finalize";
  /** In a row, for this object. */
  failures: number;
  /** It was a `PermanentError`, so no retry follows. */
  permanent: boolean;
}

type When<T> = { method(before: T, after: T): unknown }["method"];

export interface Relation {
  kind: KindRef<unknown>;
  metadataOnly?: boolean;
  /** While the kind is not installed, the route runs without it. Its coming and going wakes every parent. */
  optional?: boolean;
}

/** Objects that parents name. A change to one wakes only those that name it. */
export interface Reference<T> extends Relation {
  /** Default: the parents' namespaces. */
  scope?: Scope;
  /** It must go by its argument alone. A name is in the parent's namespace, or in the scope's if that is given just one. */
  names(parent: T): Named | readonly Named[];
}

type Named = string | Partial<ObjectRef> | null | undefined;

/**
 * `toParents` names the parents to wake. It is asked about both the old and the new state of a changed object.
 *
 * It must answer synchronously. A namespace defaults to the related object's. A throw is logged, and wakes nothing.
 */
export interface Related<T> extends Relation {
  scope?: Scope;
  // eslint-disable-next-line @typescript-eslint/no-explicit-any -- each entry of the list has a kind of its own
  toParents(related: any, parents: { list(): T[] }): ObjectRef | readonly ObjectRef[] | undefined;
}

/** One call of a handler. */
export interface Handled {
  /** The route's. */
  name: string;
  group: string;
  kind: string;
  namespace: string | undefined;
  objectName: string;
  uid: string;
  phase: Phase;
  action: "watch" | "reconcile" | "finalize";
  /** "failed" is final: the error was permanent, or the event has been superseded. */
  outcome: "succeeded" | "retrying" | "failed" | "timeout";
  attempt: number;
  waitMs: number;
  durationMs: number;
  error?: unknown;
  /** As `context.causes`. Finding the paths parses both states of each change, unless `paths` is false. */
  causes(options?: { paths?: boolean }): readonly Cause[];
  did?: Deeds;
}

/** A call that is under way or owed. */
export interface Pending extends Pick<Handled, "name" | "action"> {
  state: "running" | "waiting" | "backing off" | "slowed";
}

export interface ControllerEvents {
  handled: [Handled];
  /** A route's backlog has filled, and it now gets net differences. */
  overflow: [{ name: string }];
}
