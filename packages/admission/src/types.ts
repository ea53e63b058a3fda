/* eslint-disable @typescript-eslint/no-explicit-any -- one list holds the handlers of many kinds */
import type { MutateRequest, ValidateRequest } from "./requests.js";

export interface KubernetesObject {
  apiVersion?: string;
  kind?: string;
  metadata?: {
    name?: string;
    generateName?: string;
    namespace?: string;
    uid?: string;
    resourceVersion?: string;
    generation?: number;
    selfLink?: string;
    /** Typed as the Kubernetes client types it. Timestamps arrive as strings. */
    creationTimestamp?: Date;
    deletionTimestamp?: Date;
    deletionGracePeriodSeconds?: number;
    labels?: Record<string, string>;
    annotations?: Record<string, string>;
    finalizers?: string[];
    ownerReferences?: {
      apiVersion: string;
      kind: string;
      name: string;
      uid: string;
      controller?: boolean;
      blockOwnerDeletion?: boolean;
    }[];
    managedFields?: {
      apiVersion?: string;
      fieldsType?: string;
      fieldsV1?: object;
      manager?: string;
      operation?: string;
      subresource?: string;
      time?: Date;
    }[];
  };
}

interface GroupVersionKind {
  readonly group: string;
  readonly version?: string;
  readonly kind: string;
  readonly plural?: string;
}

interface GroupVersionResource {
  readonly group: string;
  readonly version: string;
  readonly resource: string;
}

/** The `request` of an AdmissionReview. */
export interface AdmissionRequest<T = KubernetesObject> {
  readonly uid: string;
  readonly kind: GroupVersionKind;
  readonly resource: GroupVersionResource;
  readonly subResource?: string;
  readonly requestKind?: GroupVersionKind;
  readonly requestResource?: GroupVersionResource;
  readonly requestSubResource?: string;
  /** Absent when a mutation sees an object that has only `generateName`. */
  readonly name: string;
  readonly namespace?: string;
  readonly operation: "CREATE" | "UPDATE" | "DELETE" | "CONNECT";
  readonly userInfo: { username?: string; uid?: string; groups?: string[]; extra?: Record<string, string[]> };
  /** Null for DELETE. For CONNECT, the options, such as a PodExecOptions. */
  readonly object: T;
  /** Null for CREATE and CONNECT. */
  readonly oldObject?: T;
  readonly dryRun?: boolean;
  readonly options?: any;
}

/** The `response` of an AdmissionReview. */
export interface AdmissionResponse {
  uid: string;
  allowed: boolean;
  status?: { code: number; message: string };
  /** A JSON Patch, in base64. */
  patch?: string;
  patchType?: "JSONPatch";
  warnings?: string[];
  auditAnnotations?: Record<string, string>;
}

export interface MutateResponse extends AdmissionResponse {
  /** Declared so that hooks written for Pepr compile. A rejection's reason is in `status`. */
  result?: string;
}
export type ValidateResponse = MutateResponse;

export interface Verdict {
  allowed: boolean;
  statusCode?: number;
  statusMessage?: string;
  warnings?: string[];
}

export type Phase = "mutate" | "validate";
export type Mode = "enforce" | "warn" | "audit";
export type OnError = "reject" | "audit" | "ignore";

export interface HandlerContext {
  /** Aborted when the review is answered without this handler, because time ran out, or when its caller goes. */
  readonly signal: AbortSignal;
}

/** A validation has denied a request, a mutation has changed its object, or either has failed. */
export interface Objection {
  request: AdmissionRequest;
  /** How long one read may take, so that a few in turn end before the review must. */
  timeoutMs: number;
  /** For an update: runs the rule again, to see whether it objects to the object as it was too. */
  objectedBefore(): Promise<boolean>;
}

/** What becomes of an objection. */
export interface Ruling {
  /** Replaces a validation's own. */
  mode?: Mode;
  /** The name of the exception that lifts it. A mutation's edits are then undone. */
  exception?: string;
}

export interface Mutation {
  name: string;
  /** An annotation to set on the object: `started` while `run` runs, then `succeeded`, or `warning` if it fails. */
  annotation?: string;
  /** It is meant for terminating objects, so its edits are kept in an update that only removes finalizers. */
  terminating?: boolean;
  /** Puts `[name]` before the denial that its failure causes. */
  signed?: boolean;
  run(request: MutateRequest<any>, context: HandlerContext): unknown;
  /** Asked only when it changes the object or fails. A rejection fails the review. */
  ruling?(objection: Objection): Promise<Ruling>;
}

export interface Validation {
  name: string;
  /** What a denial, a throw or a timeout does. Default `enforce`. */
  mode?: Mode;
  /** Puts `[name]` before its denials' messages that lack it, so that the user learns which rule refused. */
  signed?: boolean;
  /** For which updates a denial is dropped if the rule also denies the object as it was. Removing finalizers is one. */
  spares?(request: AdmissionRequest): boolean;
  run(request: ValidateRequest<any>, context: HandlerContext): Verdict | Promise<Verdict>;
  /** Asked only when it denies or fails. A rejection fails the review. */
  ruling?(objection: Objection): Promise<Ruling>;
}

export interface HandlerReport {
  phase: Phase;
  name: string;
  /** A mutation is `mutated` only if it changed the object. A throw is `error` and a hang is `timeout`, in every mode. */
  outcome: "mutated" | "unchanged" | "allowed" | "denied" | "warned" | "audited" | "excepted" | "error" | "timeout";
  /** For `excepted`, the exception's name. */
  exception?: string;
  durationMs: number;
  /** Why it denied or failed, whatever its mode. A Secret's values are masked. */
  message?: string;
  /** Of a validation that denied or failed, unless that is the default. */
  mode?: Mode;
  /** Those that a validation gave to `Approve` or `Deny`, if any. A Secret's values are masked. */
  warnings?: string[];
}

export interface ReviewReport {
  phase: Phase;
  allowed: boolean;
  timedOut: boolean;
  /** From its arrival at the server, so waiting counts. */
  durationMs: number;
}

/** pino satisfies it. Errors are passed as `err`. */
export interface Logger {
  debug(fields: object, message: string): void;
  info(fields: object, message: string): void;
  warn(fields: object, message: string): void;
  error(fields: object, message: string): void;
  /** When present, lines of a disabled level are not even built. */
  isLevelEnabled?(level: string): boolean;
}

/** JSON that keeps the digits of integers beyond 2^53. */
export interface ExactJson {
  parse(text: string): unknown;
  stringify(value: unknown): string;
}

export interface AdmissionOptions {
  /** A client's, so that such an integer can be copied between a review and that client's objects. */
  json?: ExactJson;
  /** Run in order on one shared copy of the object. A function picks those that match a request. */
  mutations?: readonly Mutation[] | ((request: AdmissionRequest) => readonly Mutation[]);
  /** All run, even after a denial: those that enforce, then the others. A function picks those that match a request. */
  validations?: readonly Validation[] | ((request: AdmissionRequest) => readonly Validation[]);
  /**
   * What a mutation's throw or timeout does. `reject`, the default, denies. `ignore` goes on with its edits so far, and
   * warns the user. `audit` also adds an audit annotation.
   */
  onError?: OnError;
  /** The status code of a denial that gives none. Default 403. */
  denialCode?: number;
  /** Called once per review, before matching. Not awaited; a throw fails the review. */
  beforeHook?(request: AdmissionRequest): unknown;
  /** Called once per mutating review, and once per validation that ran. Not awaited; a throw fails the review. */
  afterHook?(response: MutateResponse): unknown;
  /** How long the API server waits, for reviews that do not say. Default 10,000. */
  timeoutMs?: number;
  /** Gets one `Check response` line at info per review, as `pepr monitor` reads it. Each line has the review's `uid`. */
  logger?: Logger;
  onHandled?(report: HandlerReport): void;
  onReviewed?(report: ReviewReport): void;
  /** Called once per answer, with all that led to it. The request is the real one, and a Secret's is not masked. */
  onAnswered?(request: AdmissionRequest, report: ReviewReport, handlers: readonly HandlerReport[]): void;
}

export interface ReviewOptions {
  /** How long the API server waits for this review. The answer comes a quarter of that earlier, at most a second. */
  timeoutMs?: number;
  /** Given by `WebhookServer`. A subclass that overrides `review` passes it on. */
  caller?: ReviewCaller;
}

/** What a server and a review under way tell each other. It is no `AbortSignal`, because every review would pay for one. */
export interface ReviewCaller {
  /** By `performance.now()`. */
  readonly arrivedAt: number;
  /** How long it stood in line behind other reviews. */
  readonly waitedMs: number;
  /** Once it is true, no further handler starts, and the review rejects with an `AbortError`. */
  readonly gone: boolean;
  /** The review sets the members from here on. */
  onGone?: () => void;
  /** The handlers that it was answered without. */
  unfinished?: Promise<unknown>[];
  request?: RequestSummary;
  allowed?: boolean;
}

/** A request without its objects. What holds it can stay in the heap for long after its review. */
export type RequestSummary = Pick<AdmissionRequest, "uid" | "operation" | "kind" | "namespace" | "name">;

/** A review or a conversion at the server. */
export interface ServedReview {
  readonly route: Phase | "convert";
  readonly headers: Readonly<Record<string, string | string[] | undefined>>;
  /** Set once a review's body has been parsed. */
  readonly request?: RequestSummary;
  /** Set once it has a verdict. */
  readonly allowed?: boolean;
}
