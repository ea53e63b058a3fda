import type { Clock } from "./clock.js";
import type { Logger } from "./logger.js";

/**
 * Credentials come from the first source that is present, and nothing after it is tried. With none, calls fail and say
 * where they looked. Every field of a kubeconfig is honoured, though `disable-compression` has nothing to do, since the
 * client never asks for compression.
 *
 * - If rereading the files fails, the previous credentials stay in use.
 * - The certificate authority may be an intermediate, or the server's own certificate.
 * - An `exec` plugin runs again only when its credential expires or is refused, and has two minutes. It gets the
 *   terminal if there is one and its `interactiveMode` allows it.
 * - Renewed `oidc` tokens are saved in the kubeconfig, which loses its comments. The auth-providers `gcp` and `azure`
 *   work too, and any other is refused by name.
 */
export interface ClientOptions extends ForkOptions {
  /** One path, or several as in KUBECONFIG. Default: $KUBECONFIG, else ~/.kube/config, else the pod's service account. */
  kubeconfig?: string;
  /** Default: the context that is current at the first call. */
  context?: string;
  /** Where a pod's `token`, `ca.crt` and `namespace` are. Default: where Kubernetes mounts them. */
  serviceAccountDir?: string;
  /** Retries are logged at debug, and a failed renewal of credentials at warn. Default: silent. */
  logger?: Logger;
  clock?: Clock;
}

export interface ForkOptions {
  /** Default "keelson". */
  fieldManager?: string;
  /** The deadline of a call, with its waiting and retries; of each page, for a list. Default 30,000. */
  timeoutMs?: number;
  /** How many reads, and how many writes, are in flight at once; others wait their turn. Default 32. */
  connections?: number;
}

export interface CallOptions {
  /** The call rejects with the signal's reason. A write that was already sent may still commit. */
  signal?: AbortSignal;
  timeoutMs?: number;
  /** False: exactly one attempt. */
  retry?: boolean;
  /** Keeps the values that the server may echo out of errors, as is always done for Secrets. */
  sensitive?: boolean;
}

export interface WriteOptions extends CallOptions {
  fieldManager?: string;
  dryRun?: boolean;
  subresource?: string;
}

export interface ApplyOptions<T> extends WriteOptions {
  /** Takes over the fields that other managers own. */
  force?: boolean;
  /** The object as it is stored, or null for none, if the caller knows. It saves the first apply of a Secret a read. */
  stored?: T | null;
  /** Repeats it after a lost reply although it holds a `resourceVersion`. The caller must expect a conflict with itself. */
  idempotent?: true;
}

export interface FindOptions extends CallOptions {
  /** Throws at a 404 for the whole kind, which otherwise counts as the object's absence. */
  requireKind?: boolean;
}

export interface DeleteOptions extends FindOptions {
  dryRun?: boolean;
  preconditions?: { uid?: string; resourceVersion?: string };
  propagationPolicy?: "Background" | "Foreground" | "Orphan";
}

export interface ListOptions extends CallOptions {
  /** Default: all namespaces. Ignored for cluster-scoped kinds. */
  namespace?: string;
  labelSelector?: string;
  fieldSelector?: string;
  metadataOnly?: boolean;
  /** Default 500. */
  pageSize?: number;
}

export interface RawRequest extends CallOptions {
  method: string;
  /** From the API's root, already escaped. */
  path: string;
  query?: Record<string, string | undefined>;
  headers?: Record<string, string>;
  /** Sent as `application/json` unless `headers` says otherwise. */
  body?: string | Buffer;
  /** Safe to repeat after a lost reply. Default: only GET is. */
  idempotent?: boolean;
  /** Gives the reply as text even when it is JSON. */
  text?: boolean;
}

export interface ObjectRef {
  name: string;
  /** Required for namespaced kinds, ignored for others. */
  namespace?: string;
}

export interface Page<T> {
  items: T[];
  resourceVersion: string;
}

export interface Target {
  server: string;
  context: string;
  /** The context's or the pod's. No call falls back to it. */
  namespace: string | undefined;
}
