import { a, copy, kindOf, type KindRef, type KubernetesObject, type ObjectRef } from "@keelson/client";
import {
  Contexts,
  requeueIn,
  type Cause,
  type EventReport,
  type ReconcileRoute,
  type Relation,
} from "@keelson/controller";
import { routeFor, type Definition, type Log } from "@keelson/module";
import { matcherFor, type Metadata, type Scope } from "@keelson/watch";
import type { Memory } from "./memory.js";
import { checkTyped, groupVersionOf } from "./request.js";
import { Writes } from "./writes.js";

type Route = ReconcileRoute<KubernetesObject>;
type Relative = { kind: KindRef<unknown>; home: string | undefined; feed: ReturnType<Memory["feed"]> };

export interface ReconcileOptions {
  /** Default: `ADDED`, or `MODIFIED` for an object that has been reconciled before. */
  phase?: "ADDED" | "MODIFIED" | "DELETED";
  /** For `context.causes`. Default: that the object has changed. */
  causes?: readonly Cause[];
  /** For `context.attempt`. Default: 1. */
  attempt?: number;
  /** Optional kinds to treat as not installed. */
  missing?: readonly KindRef<unknown>[];
}

export interface Reconciled<T> {
  /** The bindings that ran, in order. Empty if none matches, which is no error. */
  handled: { name: string; action: "reconcile" | "finalize" }[];
  /** The children, as they would be sent. */
  applied: KubernetesObject[];
  pruned: KubernetesObject[];
  events: EventReport[];
  /** The object afterwards, and its status. */
  object: T;
  status: T extends { status?: infer Status } ? Status | undefined : unknown;
  /** The soonest that a handler asked for. */
  requeueAfterMs: number | undefined;
  /** After a `Finalize`: whether its finalizers would go. */
  released: boolean | undefined;
}

/** What lasts from one call to the next. */
interface Reconciling {
  definition: Definition;
  memory: Memory;
  log: typeof Log;
  /** By uid, the objects that have been reconciled, and the ids of the routes whose finalizer holds each. */
  seen: Map<string, Set<string>>;
}

/** Runs each `Reconcile` that matches the object once, or its `Finalize` if the object is terminating or has left it. */
export async function reconcileOffline<T extends KubernetesObject>(
  { definition, memory, log, seen }: Reconciling,
  given: T,
  options: ReconcileOptions,
): Promise<Reconciled<T>> {
  checkTyped("The object", given);
  if (!given.metadata?.name) throw new TypeError("The object needs metadata.name");
  const kind = { ...groupVersionOf(given), kind: given.kind };
  const metadata = memory.put({ ...given, metadata: { generation: 1, resourceVersion: "1", ...given.metadata } })
    .metadata as Metadata;
  const { uid } = metadata;
  const current = (): T => memory.find(kind, metadata as ObjectRef) as T;
  const { phase = seen.has(uid) ? "MODIFIED" : "ADDED", missing = [] } = options;
  const { causes = [{ type: "object", phase }], attempt } = options;
  const holders = seen.get(uid) ?? new Set<string>();
  seen.set(uid, holders);

  const result = { handled: [], applied: [], pruned: [], events: [] } as unknown as Reconciled<T>;
  for (const entry of definition.entries) {
    if ((entry.action !== "reconcile" && entry.action !== "watch") || !isSame(entry.kind, kind)) continue;
    const route = routeFor(entry, definition.config, log);
    const reconciles = entry.action === "reconcile" && route.phases?.includes(phase);
    const finalizes = route.finalizer && phase !== "DELETED";
    const isMatch = (reconciles || finalizes) && matches(route, current(), memory);
    if (finalizes && isMatch) holders.add(route.id);
    const isLeaving = finalizes && holders.has(route.id) && (metadata.deletionTimestamp || !isMatch);
    const finalizer = isLeaving ? route.finalizer : undefined;
    if (!finalizer && !(reconciles && isMatch)) continue;
    if (entry.kind.version && entry.kind.version !== kind.version) {
      throw new Error(`${route.name} takes ${kind.kind} in ${entry.kind.version}; received ${given.apiVersion}`);
    }

    const relative = ({ kind, metadataOnly, optional }: Relation, scope: Scope = {}, near: boolean): Relative => {
      const isAbsent = optional && missing.some(other => isSame(other, kind));
      const namespaces = near ? (metadata.namespace ? route.scope?.namespaces : undefined) : scope.namespaces;
      const home = scope.namespaces?.length === 1 ? scope.namespaces[0] : undefined;
      return { kind, home, feed: memory.feed(kind, { ...scope, namespaces }, { metadataOnly, isAbsent }) };
    };
    const context = new Contexts({
      ...{ client: memory.client(result), routeId: route.id, kind: route.kind, adopt: route.adopt },
      owned: (route.owns ?? []).map(owned => relative(owned as Relation, {}, true)),
      related: [
        ...(route.references ?? []).map(each => relative(each, each.scope, !each.scope?.namespaces)),
        ...(route.watches ?? []).map(each => relative(each, each.scope, false)),
      ],
      events: { record: (_about, event) => void result.events.push(copy(event)) },
    }).open({ parent: current(), signal: new AbortController().signal, causes, attempt, onWrite() {} });

    const writes = new Writes();
    const tracked: typeof context = {
      ...context,
      apply: (...args) => writes.track(context.apply(...args)),
      prune: () => writes.track(context.prune()),
      status: status => writes.track(context.status(status)),
    };
    const answer = await (finalizer ? finalizer.run(current(), tracked) : route.handler(current(), phase, tracked));
    await writes.settled();

    result.handled.push({ name: route.name, action: finalizer ? "finalize" : "reconcile" });
    if (finalizer) {
      if (answer !== false) holders.delete(route.id);
    } else {
      const afterMs = requeueIn(answer);
      if (afterMs !== undefined) result.requeueAfterMs = Math.min(afterMs, result.requeueAfterMs ?? Infinity);
    }
  }
  if (result.handled.some(({ action }) => action === "finalize")) result.released = holders.size === 0;
  const object = current();
  return { ...result, object, status: (object as { status?: unknown }).status as Reconciled<T>["status"] };
}

function isSame(one: KindRef<unknown>, other: KindRef<unknown>): boolean {
  const [first, second] = [kindOf(one), kindOf(other)];
  return first.kind === second.kind && (first.group ?? "") === (second.group ?? "");
}

function matches({ name, scope = {}, filterMetadata }: Route, object: KubernetesObject, memory: Memory): boolean {
  const metadata = object.metadata as Metadata;
  const { withoutLabels = [], namespaceLabels: labels = {} } = scope;
  if (!matcherFor(scope)(object) || withoutLabels.some(key => Object.hasOwn(metadata.labels ?? {}, key))) return false;
  if (Object.keys(labels).length > 0) {
    if (!metadata.namespace) return false;
    const namespace = memory.find(a.Namespace, { name: metadata.namespace });
    if (!namespace)
      throw new Error(`${name} goes by the labels of the Namespace ${metadata.namespace}; add it to objects`);
    if (!matcherFor({ labels })(namespace)) return false;
  }
  return filterMetadata?.(metadata) ?? true;
}
