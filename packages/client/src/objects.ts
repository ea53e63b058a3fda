import { asGiven } from "./copy.js";
import type { Discovery } from "./discovery.js";
import { ApiError, hasStatus, NAMESPACE_REQUIRED } from "./errors.js";
import type { Transport } from "./http/transport.js";
import { kindOf, type KindRef } from "./kinds.js";
import type { CallOptions, ObjectRef } from "./options.js";
import type { Request } from "./requests.js";
import { resourcePath, segment, type Place, type Resource } from "./resource.js";
import { currentWriteScope } from "./scope.js";
import { isSecret } from "./secrets.js";

export interface Address extends Place {
  /** The name of an object being created, which belongs in messages but not in the path. */
  label?: string;
}

/** Refuses a missing name, which would otherwise address the whole collection. */
export function named(at: Partial<ObjectRef>, subresource?: string): Place {
  segment("name", at?.name);
  return { name: at.name, namespace: at.namespace, subresource };
}

function describe(kind: string, { namespace, name, label = name, subresource }: Address): string {
  if (!label) return namespace ? `${kind} in ${namespace}` : kind;
  return `${subresource ? `the ${subresource} of ` : ""}${kind} ${namespace ? `${namespace}/` : ""}${label}`;
}

/** Sends requests about the objects of a kind, with the kind's discovery inside the same deadline. */
export class Objects {
  readonly #transport: Transport;
  readonly #discovery: Discovery;

  constructor(transport: Transport, discovery: Discovery) {
    this.#transport = transport;
    this.#discovery = discovery;
  }

  /** `build` is called later, so it must read nothing that the caller can still edit. */
  send<T>(
    verb: string,
    kind: KindRef<unknown>,
    at: Address,
    options: CallOptions,
    build: (resource: Resource) => Request,
  ): Promise<T> {
    const gvk = asGiven(kindOf(kind));
    const { sensitive } = options;
    const action = `${verb} ${describe(gvk.kind, at)}`;
    const scope = isSecret(gvk) ? currentWriteScope() : undefined;
    return this.#transport.call(action, options, async call => {
      const resource = this.#discovery.known(gvk) ?? (await this.#discovery.resolve(call, gvk));
      if (resource.namespaced && !at.namespace && verb !== "list") {
        const message = `${resource.kind} is namespaced, and no namespace was given`;
        throw new ApiError(`Could not ${action}: ${message}`, {
          status: 404,
          reason: NAMESPACE_REQUIRED,
          data: { message },
        });
      }
      const request = { path: resourcePath(resource, at), sensitive, ...build(resource) };
      try {
        const reply = await this.#transport.send<T & { items?: object[] | null }>(call, request);
        if (scope?.onSecret) for (const secret of reply.items ?? [reply]) scope.onSecret(secret);
        return reply;
      } catch (error) {
        // A missing object is reported as a Status, and a missing resource as plain text.
        if (hasStatus(error, 404) && typeof error.data === "string") this.#discovery.forget(gvk);
        throw error;
      }
    });
  }
}
