import type { HandlerContext, Mode, MutateRequest, ValidateRequest, Verdict } from "@keelson/admission";
import type { GenericClass, GroupVersionKind, KubernetesObject, ObjectRef, WatchPhase } from "@keelson/client";
import type { ReconcileContext, ReconcileRoute, Reference, WatchContext } from "@keelson/controller";
import type { TemplatePlace } from "@keelson/policy";
import type { Logger } from "pino";
import type { FailurePolicy, ReinvocationPolicy } from "../config/config.js";
import type { View } from "./view.js";

export type BindingEvent = "CREATE" | "UPDATE" | "CREATEORUPDATE" | "DELETE" | "CONNECT";

/** All of them must hold. An empty list or map, or an absent value, filters nothing. */
export interface Filters {
  namespaces: string[];
  namespacePatterns: RegExp[];
  name?: string;
  namePattern?: RegExp;
  /** An empty value asks only that the key exists. */
  labels: Record<string, string>;
  annotations: Record<string, string>;
  deletionTimestamp: boolean;
  subResource?: string;
  notNamespaces?: string[];
  /** Of the object's namespace. */
  namespaceLabels?: Record<string, string>;
  withoutLabels?: string[];
  /** Each must be on the object, or have been on it before this update. */
  oldOrNewLabels?: Record<string, string>;
  notUsers?: string[];
  notGroups?: string[];
}

export type MutateHandler<T extends KubernetesObject, Extra = unknown> = (
  request: MutateRequest<T> & Extra,
  log: Logger,
  context: HandlerContext,
) => unknown;

export type ValidateHandler<T extends KubernetesObject, Extra = unknown> = (
  request: ValidateRequest<T> & Extra,
  log: Logger,
  context: HandlerContext,
) => Verdict | Promise<Verdict>;

export type WatchHandler<T> = (object: T, phase: WatchPhase, log: Logger, context: WatchContext) => unknown;

/** Return `{ requeueAfterMs }` to be called again. A throw is retried, unless it is a `PermanentError`. */
export type ReconcileHandler<T, Reads = unknown> = (
  object: T,
  phase: WatchPhase,
  log: Logger,
  context: Reads & ReconcileContext<T>,
) => unknown;

/** A throw keeps the finalizer and is retried. Exactly `false` keeps it until the object's next event. */
export type FinalizeHandler<T, Reads = unknown> = (
  object: T,
  log: Logger,
  context: Reads & ReconcileContext<T>,
) => unknown;

/** Names the parents that must be reconciled again because `related` changed. */
export type ToParents<Related, Parent> = (
  related: Related,
  parents: { list(): Parent[] },
) => ObjectRef | readonly ObjectRef[] | undefined;

/** Gives the objects that a parent refers to: a name, a `{ name, namespace }`, a list of them, or nothing. */
export type ToNames<Parent> = (parent: Parent) => ReturnType<Reference<Parent>["names"]>;

export interface RelationOptions {
  /** Cache only its objects' metadata. */
  metadataOnly?: boolean;
  /** Run without the kind while it is not installed, and reconcile every parent when it comes. */
  optional?: boolean;
}

export interface ValidateOptions {
  /** `warn` allows with a warning, `audit` allows and logs. Default `enforce`. */
  mode?: Mode;
  /** What happens to its requests while no replica answers. Default: `Ignore` unless it enforces, else the module's. */
  failurePolicy?: FailurePolicy;
}

export interface MutateOptions {
  /** What happens to its requests while no replica answers. Default: the module's. */
  failurePolicy?: FailurePolicy;
  /** With `IfNeeded` it also sees what later webhooks change, so it must be safe to repeat. Default: the module's. */
  reinvocationPolicy?: ReinvocationPolicy;
}

export interface WatchOptions {
  /** Save progress in the cluster, so that a restart delivers what changed meanwhile rather than everything. */
  resume?: boolean;
}

export interface ReconcileOptions<T = KubernetesObject> extends WatchOptions {
  /** Hand over only the latest state, never older than the handler's own last write. */
  coalesce?: boolean;
  /** With `coalesce`, let the handler's own status writes wake it. */
  wakeOnStatus?: boolean;
  /** Abort the handler's signal after this long, and count the run as failed. */
  timeoutMs?: number;
  /** Which updates get a run: those that raise `metadata.generation`, or those for which the function is true. */
  when?: "generation" | { method(before: T, after: T): unknown }["method"];
  /** The longest wait before a first retry, which doubles with each failure, and before any. Default: 500 and 60,000. */
  backoff?: { firstMs?: number; maxMs?: number };
  /** How many of its runs may be under way at once. Default: a share of its kind's workers. */
  concurrency?: number;
  /** Gives the status to write once the handler, or its `Finalize`, keeps failing. The write ends no backoff. */
  onError?: ReconcileRoute<T>["onError"];
}

/** Which objects of a kind a view holds, or `.Watches` follows. */
export interface Selection {
  namespace?: string;
  /** An empty value asks only that the key exists. */
  labels?: Record<string, string>;
}

/** What a reader with `metadataOnly` gets of an object. */
export type MetadataOnly = Pick<KubernetesObject, "apiVersion" | "kind" | "metadata">;

/** A kind as it was declared: its class, and the identity given beside it or found in the registry. */
export interface DeclaredKind {
  model: GenericClass | undefined;
  kind: GroupVersionKind;
}

/** A kind that is cached. */
export interface CachedKind extends DeclaredKind {
  metadataOnly?: boolean;
}

export type Owned = DeclaredKind & RelationOptions;

export interface Referenced extends Owned, Selection {
  toNames: ToNames<KubernetesObject>;
}

export interface Related extends Owned, Selection {
  toParents: ToParents<KubernetesObject, KubernetesObject>;
}

/** What the actions of one chain have in common. */
export interface Subject extends DeclaredKind {
  event: BindingEvent;
  filters: Filters;
  alias?: string;
  /** Steps of the chain that left no trace in its filters, although they were surely meant to. */
  slips?: (readonly [cause: string, fix: string])[];
  /** Its chain has other kinds too, whose bindings have the same alias. */
  sharesChain?: boolean;
  /** For one of the bindings of `When(Workloads)`, where its kind keeps the pod template. */
  workload?: TemplatePlace;
  /** Its denials name its alias, whichever block the module has. */
  signed?: boolean;
  /** Where the labels for `filters.namespaceLabels` are read. */
  namespaceView?: View<KubernetesObject>;
}

type Any = KubernetesObject;

export type Action =
  | ({ action: "mutate"; handler: MutateHandler<Any> } & MutateOptions)
  | { action: "validate"; handler: ValidateHandler<Any>; mode: Mode; failurePolicy?: FailurePolicy }
  | { action: "watch"; handler: WatchHandler<Any>; options: WatchOptions; finalize?: FinalizeHandler<Any> }
  | {
      action: "reconcile";
      handler: ReconcileHandler<Any>;
      options: ReconcileOptions;
      owns: Owned[];
      /** Absent where a library of capabilities brings an earlier Keelson of its own. */
      references?: Referenced[];
      watches: Related[];
      finalize?: FinalizeHandler<Any>;
    };

/** One action of a `When` chain, as data. */
export type Binding = Subject & Action;
