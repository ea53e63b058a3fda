import { copy, merge, own, put } from "./json.js";
import { BadReviewError } from "./parse.js";
import type { AdmissionRequest, KubernetesObject, Verdict } from "./types.js";

export type DeepPartial<T> = T extends Date ? T : T extends object ? { [K in keyof T]?: DeepPartial<T[K]> } : T;

type MapName = "labels" | "annotations";

function has(object: unknown, map: MapName, key: string): boolean {
  const entries = (object as KubernetesObject).metadata?.[map];
  return entries != null && own(entries, key) !== undefined;
}

/** Helpers are properties, not methods, so that handlers may destructure them. */
abstract class HandlerRequest<T> {
  /** A writable copy of the object (for DELETE, the old object), shared by the handlers of one review. */
  Raw: T;
  readonly #request: AdmissionRequest<T>;

  constructor(request: AdmissionRequest<T>) {
    const field = request.operation === "DELETE" ? "oldObject" : "object";
    const object = request[field];
    if (object == null) throw new BadReviewError(`request.${field} must be an object`);
    this.#request = request;
    this.Raw = copy(object);
  }

  /** The request as it arrived. Treat it as read-only: the patch is computed against it. */
  get Request(): AdmissionRequest<T> {
    return this.#request;
  }

  /** The stored object, for UPDATE and DELETE. */
  get OldResource(): T | undefined {
    return this.#request.oldObject;
  }

  get IsDryRun(): boolean | undefined {
    return this.#request.dryRun;
  }

  get PermitSideEffects(): boolean {
    return !this.#request.dryRun;
  }

  HasLabel = (key: string): boolean => has(this.Raw, "labels", key);
  HasAnnotation = (key: string): boolean => has(this.Raw, "annotations", key);
}

/**
 * What a mutation receives. Its edits to `Raw` become the patch, except for DELETE and CONNECT, which get none. `Raw` is read
 * as `JSON.stringify` reads it: `undefined` removes a field, and a Date becomes text. A cycle or a BigInt follows `onError`,
 * with no patch at all. An integer beyond 2^53 can be moved or copied, but arithmetic on it is not exact.
 */
export class MutateRequest<T = KubernetesObject> extends HandlerRequest<T> {
  /** Merges deeply, replacing arrays. `Raw` is a new object afterwards. */
  Merge = (partial: DeepPartial<T>): void => {
    this.Raw = merge(this.Raw, partial) as T;
  };

  SetLabel = (key: string, value: string): this => this.#set("labels", key, value);
  SetAnnotation = (key: string, value: string): this => this.#set("annotations", key, value);
  RemoveLabel = (key: string): this => this.#remove("labels", key);
  RemoveAnnotation = (key: string): this => this.#remove("annotations", key);

  #set(map: MapName, key: string, value: string): this {
    const metadata = ((this.Raw as KubernetesObject).metadata ??= {});
    put((metadata[map] ??= {}), key, value);
    return this;
  }

  #remove(map: MapName, key: string): this {
    delete (this.Raw as KubernetesObject).metadata?.[map]?.[key];
    return this;
  }
}

/** What a validation receives. It returns the result of `Approve` or `Deny`. */
export class ValidateRequest<T = KubernetesObject> extends HandlerRequest<T> {
  Approve = (warnings?: string[]): Verdict => ({ allowed: true, warnings });

  /** The code is from 400 to 599. With 409 or 422, `kubectl apply --force` deletes the object and creates it anew. */
  Deny = (statusMessage?: string, statusCode?: number, warnings?: string[]): Verdict => ({
    allowed: false,
    statusCode,
    statusMessage,
    warnings,
  });
}

type ContainerList = "containers" | "initContainers" | "ephemeralContainers";

/** A pod's or a template's containers, init containers and ephemeral containers, or one list. Editing one edits `Raw`. */
export function containers<Container>(
  request: { PodSpec: { containers?: Container[] } } | { Raw: { spec?: { containers?: Container[] } } },
  list?: ContainerList,
): Container[] {
  const spec: Partial<Record<ContainerList, Container[]>> =
    "PodSpec" in request ? request.PodSpec : (request.Raw.spec ?? {});
  if (list) return spec[list] ?? [];
  return [...(spec.containers ?? []), ...(spec.initContainers ?? []), ...(spec.ephemeralContainers ?? [])];
}
