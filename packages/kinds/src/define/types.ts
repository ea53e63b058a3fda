import type { GroupVersionKind, KubernetesObject } from "@keelson/client";
import type { MigrateOptions } from "../cluster/migrate.js";
import type { PublishOptions } from "../cluster/publish.js";
import type { Crd, Rule } from "../crd.js";
import type { StandardJsonSchema } from "./standard.js";

type Input<S> = S extends StandardJsonSchema ? NonNullable<S["~standard"]["types"]>["input"] : unknown;
type Output<S> = S extends StandardJsonSchema ? NonNullable<S["~standard"]["types"]>["output"] : unknown;

type Metadata = NonNullable<KubernetesObject["metadata"]>;

/** A string, as it arrives. It passes for the `Date` of Kubernetes' own types, but has none of a Date's methods. */
export type Timestamp = string & Date & { [Method in Exclude<keyof Date, keyof string>]: never };

export type Scope = "Namespaced" | "Cluster";

export interface StoredMetadata extends Metadata {
  name: string;
  creationTimestamp?: Timestamp;
  deletionTimestamp?: Timestamp;
}

export interface CommonStatus {
  observedGeneration?: number;
  conditions?: {
    type: string;
    status: "True" | "False" | "Unknown";
    reason?: string;
    message?: string;
    observedGeneration?: number;
    lastTransitionTime?: string;
  }[];
}

/** An object as a reader gets it, with its defaults filled in. */
export interface Stored<Spec, Status, In extends Scope = Scope> {
  apiVersion?: string;
  kind?: string;
  metadata: In extends "Namespaced" ? StoredMetadata & { namespace: string } : StoredMetadata;
  spec: Output<Spec>;
  status?: Output<Status> & CommonStatus;
}

/** What a writer gives, who may leave out whatever has a default. */
export type Written<Spec, Status> = KubernetesObject & {
  status?: Input<Status> & CommonStatus;
} & (object extends Input<Spec> ? { spec?: Input<Spec> } : { spec: Input<Spec> });

/** What `up` and `down` are given, and what they give. A status that is left out is carried over. */
type From<Spec, Status> = Pick<Stored<Spec, Status>, "spec" | "status">;
type To<Spec, Status> = { spec: Input<Spec>; status?: Partial<Input<Status>> };

export interface Column {
  name: string;
  /** Such as `.status.url`. */
  jsonPath: string;
  /** Default: that of the field. */
  type?: "string" | "integer" | "number" | "boolean" | "date";
  description?: string;
  format?: string;
  /** Above 0, only `kubectl get -o wide` shows it. */
  priority?: number;
}

/** What each version may have besides its schemas. */
export interface VersionOptions {
  description?: string;
  /** For `kubectl get`. Age is added. */
  columns?: readonly Column[];
  /** The paths that `kubectl scale` and autoscalers use, such as `.spec.replicas`. */
  scale?: { spec: string; status: string; selector?: string };
  /** The paths that a field selector may name. */
  selectable?: readonly string[];
  /** Checks of the whole object, which can see `self.metadata.name`. */
  rules?: readonly Rule[];
  /** A warning for whoever uses this version. */
  deprecated?: boolean | string;
}

export interface OlderVersion<OldSpec, OldStatus, Spec, Status> extends VersionOptions {
  spec: OldSpec;
  /** Default: that of the kind. */
  status?: OldStatus;
  up(old: NoInfer<From<OldSpec, OldStatus>>): NoInfer<To<Spec, Status>>;
  down(current: NoInfer<From<Spec, Status>>): NoInfer<To<OldSpec, OldStatus>>;
}

type StatusOf<Statuses, Name, Status> = Name extends keyof Statuses
  ? Statuses[Name] extends StandardJsonSchema
    ? Statuses[Name]
    : Status
  : Status;

export interface KindOptions<Spec, Status, In extends Scope, Specs, Statuses> extends VersionOptions {
  group: string;
  kind: string;
  plural: string;
  /** The version that the program works with. */
  version: string;
  spec: Spec;
  /** `conditions` and `observedGeneration` are added. */
  status?: Status;
  /** Default `Namespaced`. */
  scope?: In;
  singular?: string;
  shortNames?: readonly string[];
  categories?: readonly string[];
  /** Of the CRD. */
  labels?: Record<string, string>;
  annotations?: Record<string, string>;
  /**
   * The other versions that are served, each with the way to `version` and back.
   *
   * What a version has no place for travels in `kept.keelson.dev/…` annotations, and is put back unless the client has
   * edited the field that it came from. A module's `Mutate` cannot remove or change those annotations.
   */
  older?: {
    [Name in keyof Specs]: Omit<OlderVersion<Specs[Name], StatusOf<Statuses, Name, Status>, Spec, Status>, "status">;
  } & { [Name in keyof Statuses]: { status?: Statuses[Name]; [other: string]: unknown } };
  /** The version in which etcd holds objects. Default `version`. */
  stored?: string;
}

/** The class of one version. `When`, `K8s`, `View` and the client take it as they take `a.Pod`. */
export interface VersionClass<Read = KubernetesObject, Write = KubernetesObject> {
  new (): Read;
  readonly groupVersionKind: Required<GroupVersionKind>;
  /** Only a type: what `K8s().Create` takes. */
  readonly "~written"?: Write;
}

/** What a program that serves a kind does with it, whatever its types. */
export interface ServedKind {
  readonly groupVersionKind: Required<GroupVersionKind>;
  /** With several versions, the API server refuses it until `withConverter` has said where they are converted. */
  readonly crd: Crd & { metadata: { name: string } };
  /** The object in another version. What that version has no place for is kept in annotations, for the way back. */
  convert(object: KubernetesObject, version: string): KubernetesObject;
  /**
   * Answers a ConversionReview. Both are JSON text.
   *
   * Serve it at `/convert/<CRD name>`.
   */
  review(body: string): string;
  /** Points the live CRD's conversion at this program. It keeps trying until `signal` aborts. */
  publish(options: PublishOptions): Promise<void>;
  /** Brings every object to the stored version. It keeps trying until `signal` aborts. */
  migrate(options: Omit<MigrateOptions, "crd">): Promise<void>;
}

export type DefinedKind<Spec, Status, In extends Scope, Specs, Statuses> = ServedKind &
  VersionClass<Stored<Spec, Status, In>, Written<Spec, Status>> & {
    readonly older: {
      [Name in keyof Specs]: VersionClass<
        Stored<Specs[Name], StatusOf<Statuses, Name, Status>, In>,
        Written<Specs[Name], StatusOf<Statuses, Name, Status>>
      >;
    };
  };
