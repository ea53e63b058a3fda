import type { GenericClass, GenericKind, GroupVersionKind, KindRef, KubernetesObject } from "@keelson/client";
import type { PodParts, WorkloadSet } from "@keelson/policy";
import type {
  FinalizeHandler,
  MetadataOnly,
  MutateHandler,
  MutateOptions,
  ReconcileHandler,
  ReconcileOptions,
  RelationOptions,
  Selection,
  ToNames,
  ToParents,
  ValidateHandler,
  ValidateOptions,
  WatchHandler,
  WatchOptions,
} from "./binding.js";
import type { InstanceOf, MetadataReads, Noting } from "./read-types.js";

/** How far the filters have come: namespaces go first, then the name, then the rest in any order. */
type Stage = "namespace" | "name" | "rest";

/**
 * What the filters so far have committed the chain to. A parent (`Owns`, `References`, `Watches`) must be reconciled, a subresource
 * or a user cannot be watched, and a connection has nothing to mutate. Workloads are only admitted, and as whole objects.
 */
type Use = "any" | "parent" | "subresource" | "connect" | "workload";

/** The chain after a relation, which adds a kind to those that it reads as metadata, or whole. */
type Related<T extends KubernetesObject, S extends Stage, U extends Use, Bare, Whole> = Chain<
  T,
  S,
  "parent" & Noting<U, Bare, Whole>
>;

type ExtraOf<U extends Use> = U extends "workload" ? PodParts : unknown;

/** A filter that only a request can meet commits the chain as a subresource does. */
type OfRequest<U extends Use> = U extends "connect" | "workload" ? U : "subresource";

/** Subresources whose requests carry the whole object. The others carry something else, such as a `Scale`. */
export type WholeObjectSubResource = "status" | "ephemeralcontainers" | "resize" | "finalize" | "approval";

export interface When {
  /** Starts a rule on pods and on the kinds that make them. Its request has `PodSpec` and `PodMetadata`. */
  <T extends KubernetesObject>(workloads: WorkloadSet<T>): WorkloadEventChain<T>;
  /** Starts the same binding on each of several kinds. */
  <T extends readonly GenericClass[]>(models: readonly [...T]): EventChain<InstanceType<T[number]>>;
  /** Starts a binding on a kind. `kind` gives the identity of a class that is not registered, such as `a.GenericKind`. */
  <T extends GenericClass>(model: T, kind?: GroupVersionKind): EventChain<InstanceType<T>>;
}

export interface EventChain<T extends KubernetesObject> {
  /** CREATE in admission, `ADDED` in a watch. */
  IsCreated(): Chain<T>;
  /** UPDATE in admission, `MODIFIED` in a watch. */
  IsUpdated(): Chain<T>;
  IsCreatedOrUpdated(): Chain<T>;
  /** DELETE in admission, `DELETED` in a watch. */
  IsDeleted(): Chain<T>;
  /** CONNECT, as for `pods/exec`. The request carries the connection's options rather than the object. */
  IsConnected(): Chain<GenericKind, "namespace", "connect">;
}

export type WorkloadEventChain<T extends KubernetesObject> = Record<
  Exclude<keyof EventChain<T>, "IsConnected">,
  () => Chain<T, "namespace", "workload">
>;

export type Chain<T extends KubernetesObject, S extends Stage = "namespace", U extends Use = "any"> = AliasStep<T, U> &
  (S extends "namespace" ? NamespaceFilters<T, U> : unknown) &
  (S extends "rest" ? unknown : NameFilters<T, U>) &
  NamespaceRefinements<T, S, U> &
  (U extends "connect" ? unknown : MetadataFilters<T, U>) &
  (U extends "parent" | "workload" ? unknown : SubResourceFilter<T, S, U>) &
  (U extends "parent" ? unknown : UserFilters<T, S, U>) &
  (U extends "any" | "subresource" | "workload" ? OldLabelFilter<T, U> : unknown) &
  (U extends "any" | "parent" ? Relations<T, S, U> : unknown) &
  (U extends "connect" ? unknown : MutateStep<T, U>) &
  AfterMutate<T, U>;

interface AliasStep<T extends KubernetesObject, U extends Use> {
  /**
   * Names the chain in logs, metrics, overrides and saved state. It filters nothing. Without it, state is saved under the
   * capability, kind, event, filters and action, so changing one of those loses it.
   */
  Alias(alias: string): Chain<T, "rest", U>;
}

interface NamespaceFilters<T extends KubernetesObject, U extends Use> {
  /** Never matches a cluster-scoped object. Watches ask only for these namespaces, so a Role in each suffices. */
  InNamespace(...namespaces: string[]): Chain<T, "name", U>;
  /** Any pattern may match. Patterns are unanchored, and a cluster-scoped object's namespace is `""`. */
  InNamespaceRegex(...patterns: RegExp[]): Chain<T, "name", U>;
}

interface NamespaceRefinements<T extends KubernetesObject, S extends Stage, U extends Use> {
  /** Without a value, the key must exist. Never matches a cluster-scoped object. */
  InNamespaceWithLabel(key: string, value?: string): Chain<T, S, U>;
  /** Always matches a cluster-scoped object. */
  NotInNamespace(...namespaces: string[]): Chain<T, S, U>;
}

interface UserFilters<T extends KubernetesObject, S extends Stage, U extends Use> {
  /** Skip the requests of these users, such as `system:serviceaccount:ci:deployer`. */
  NotByUser(...names: string[]): Chain<T, S, OfRequest<U>>;
  /** Skip the requests of a user who is in any of these groups. */
  NotByGroup(...names: string[]): Chain<T, S, OfRequest<U>>;
}

interface OldLabelFilter<T extends KubernetesObject, U extends Use> {
  /** As `WithLabel`, but it also matches the update that removes or changes the label. */
  WithOldOrNewLabel(key: string, value?: string): Chain<T, "rest", OfRequest<U>>;
}

interface NameFilters<T extends KubernetesObject, U extends Use> {
  WithName(name: string): Chain<T, "rest", U>;
  /** Unanchored. An object that only has a `generateName` so far has the name `""`. */
  WithNameRegex(pattern: RegExp): Chain<T, "rest", U>;
}

interface MetadataFilters<T extends KubernetesObject, U extends Use> {
  /** Without a value, the key must exist. In a watch, gaining the label is `ADDED` and losing it `DELETED`. */
  WithLabel(key: string, value?: string): Chain<T, "rest", U>;
  /** The key must be absent. In a watch, losing the label is `ADDED` and gaining it `DELETED`. */
  WithoutLabel(key: string): Chain<T, "rest", U>;
  /** Without a value, the key must exist. In a watch, a change that does not match is skipped, and is no `DELETED`. */
  WithAnnotation(key: string, value?: string): Chain<T, "rest", U>;
  WithDeletionTimestamp(): Chain<T, "rest", U>;
}

interface SubResourceFilter<T extends KubernetesObject, S extends Stage, U extends Use> {
  /** Admit requests for this subresource, such as `scale` or `exec`, instead of those for the object itself. */
  SubResource<Name extends string>(
    name: Name,
  ): Chain<Name extends WholeObjectSubResource ? T : GenericKind, S, OfRequest<U>>;
}

interface Relations<T extends KubernetesObject, S extends Stage, U extends Use = "any"> {
  /** Reconcile again when a child of this kind changes or vanishes, and allow `context.apply` to write it. */
  Owns<K extends KindRef>(
    kind: K,
    options: RelationOptions & { metadataOnly: true },
  ): Related<T, S, U, InstanceOf<K>, never>;
  Owns<K extends KindRef>(kind: K, options?: RelationOptions): Related<T, S, U, never, InstanceOf<K>>;
  /** Reconcile a parent again when an object that `toNames` gives for it comes, changes or goes. */
  References<K extends KindRef>(
    kind: K,
    toNames: ToNames<T>,
    options: Selection & RelationOptions & { metadataOnly: true },
  ): Related<T, S, U, InstanceOf<K>, never>;
  References<K extends KindRef>(
    kind: K,
    toNames: ToNames<T>,
    options?: Selection & RelationOptions,
  ): Related<T, S, U, never, InstanceOf<K>>;
  /** Reconcile the parents that `toParents` names when an object of this kind changes. */
  Watches<K extends KindRef>(
    kind: K,
    toParents: ToParents<MetadataOnly, T>,
    selection: Selection & RelationOptions & { metadataOnly: true },
  ): Related<T, S, U, InstanceOf<K>, never>;
  Watches<C extends KubernetesObject>(
    kind: KindRef<C>,
    toParents: ToParents<C, T>,
    selection?: Selection & RelationOptions & { metadataOnly?: false },
  ): Related<T, S, U, never, C>;
}

interface MutateStep<T extends KubernetesObject, U extends Use> {
  /** Change the object as it arrives, by editing `request.Raw`. */
  Mutate(handler: MutateHandler<T, ExtraOf<U>>, options?: MutateOptions): AfterMutate<T, U>;
}

type AfterMutate<T extends KubernetesObject, U extends Use> = ValidateStep<T, U> & AfterValidate<T, U>;

interface ValidateStep<T extends KubernetesObject, U extends Use> {
  /** Approve or deny the request. A throw denies. */
  Validate(handler: ValidateHandler<T, ExtraOf<U>>, options?: ValidateOptions): AfterValidate<T, U>;
}

type AfterValidate<T, U extends Use> = (U extends "any" ? WatchStep<T> : unknown) &
  (U extends "any" | "parent" ? ReconcileStep<T, MetadataReads<U>> : unknown);

interface WatchStep<T> {
  /** Be told of each change. Calls start in event order and may overlap; one that throws is retried. */
  Watch(handler: WatchHandler<T>, options?: WatchOptions): FinalizeStep<T>;
}

interface ReconcileStep<T, Reads = unknown> {
  /** Handle an object's changes in order, one at a time, retried until they succeed or are superseded. */
  Reconcile(handler: ReconcileHandler<T, Reads>, options?: ReconcileOptions<T>): FinalizeStep<T, Reads>;
}

interface FinalizeStep<T, Reads = unknown> {
  /** Hold the object's deletion with a finalizer until `handler` has succeeded. */
  Finalize(handler: FinalizeHandler<T, Reads>): void;
}
