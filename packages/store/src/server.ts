import { a, ApiError, isMissingKind, isMissingObject, resourcePath, retry, sleep } from "@keelson/client";
import type { Client, Clock, Logger } from "@keelson/client";
import { crdName, storeCrd, storeKind, storeResource } from "./crd.js";
import { describeFailure, statusOf } from "./errors.js";
import type { BucketObject } from "./format.js";

/** Repeating a request is always safe, so a silent connection need not be waited on for long. */
const timeoutMs = 10_000;
/** Buckets being written at once. The others go on collecting writes, and hold no encoded copy meanwhile. */
const maxTurns = 16;
const warnEveryMs = 30_000;

/**
 * A database's requests to the API server: single attempts, and the waiting between them. Their errors can quote stored
 * data, so they leave this package only through `describeFailure`.
 */
export class Server {
  retries = 0;
  /** Why the latest request failed, until one succeeds. */
  problem: string | undefined;
  readonly #options: { client: Client; namespace: string; logger: Logger; clock: Clock; signal: AbortSignal };
  readonly #waiting: (() => void)[] = [];
  readonly #warnedAt = new Map<string, number>();
  #turns = 0;
  #installing: Promise<void> | undefined;

  constructor(options: { client: Client; namespace: string; logger: Logger; clock: Clock; signal: AbortSignal }) {
    this.#options = options;
  }

  async inTurn<T>(work: () => Promise<T>): Promise<T> {
    if (this.#turns < maxTurns) this.#turns++;
    else await new Promise<void>(resolve => this.#waiting.push(resolve));
    try {
      return await work();
    } finally {
      const next = this.#waiting.shift();
      if (next) next();
      else this.#turns--;
    }
  }

  async get(name: string): Promise<BucketObject | undefined> {
    try {
      return await this.#request("GET", name);
    } catch (error) {
      if (isMissingObject(error)) return undefined;
      throw error;
    }
  }

  replace(name: string, body: Buffer): Promise<BucketObject> {
    return this.#request("PUT", name, body);
  }

  create(body: Buffer): Promise<BucketObject> {
    return this.#request("POST", undefined, body);
  }

  /** The resourceVersion of each selected bucket, by name, and the server's own, from one consistent list. */
  async versions(labelSelector: string): Promise<{ buckets: Map<string, string>; current: string }> {
    const { client, namespace, signal } = this.#options;
    const options = { namespace, labelSelector, metadataOnly: true, signal, timeoutMs, retry: false };
    const { items, resourceVersion } = await client.list<BucketObject>(storeKind, options).catch(this.#failed);
    const buckets = new Map(items.map(({ metadata }) => [metadata!.name!, metadata!.resourceVersion!]));
    return { buckets, current: resourceVersion };
  }

  /** Resolves once the server knows the kind. Where it already does, this needs no permission. */
  ensureCrd(): Promise<void> {
    const { clock, signal } = this.#options;
    return retry(() => this.#findCrd(), { firstMs: 25, maxMs: 5000, signal, clock });
  }

  /** Repeats `work` until it succeeds, and reports each failure. Rejects only on closing. */
  persist(work: () => Promise<void>): Promise<void> {
    const { clock, signal } = this.#options;
    const onRetry = (error: unknown): void => {
      this.retries++;
      this.#warn(this.explain(error));
    };
    return retry(work, { firstMs: 10, maxMs: 5000, onRetry, signal, clock });
  }

  pause(ms: number): Promise<void> {
    return sleep(ms, this.#options);
  }

  /** What a failed request shows that the database is waiting for. */
  explain(error: unknown): string {
    const { namespace } = this.#options;
    const failure = describeFailure(error);
    if (isMissingNamespace(error)) return `the namespace ${namespace}, which does not exist`;
    if (isTerminating(error)) return `the namespace ${namespace}, which is being deleted`;
    if (statusOf(error) === 404) return `the CustomResourceDefinition ${crdName} (${failure})`;
    if (statusOf(error) === 403) return `permission to read and write ${crdName} in ${namespace} (${failure})`;
    return `${crdName} in ${namespace} (${failure})`;
  }

  #warn(problem: string): void {
    const { logger, clock, signal } = this.#options;
    this.problem = problem;
    if (signal.aborted || clock.monotonic() - (this.#warnedAt.get(problem) ?? -Infinity) < warnEveryMs) return;
    this.#warnedAt.set(problem, clock.monotonic());
    logger.warn({ retries: this.retries }, `The store keeps its writes, and is waiting for ${problem}`);
  }

  /** Rejects unless the server knows the kind, after trying to create it. */
  async #findCrd(): Promise<void> {
    const { client, signal } = this.#options;
    try {
      await client.resolve(storeKind, { signal, timeoutMs, retry: false });
      this.problem = undefined;
    } catch (error) {
      signal.throwIfAborted();
      this.problem = `the CustomResourceDefinition ${crdName}`;
      if (statusOf(error) !== 404) {
        // No value has been sent yet, so the message is safe, and it may name a fault in the credentials.
        this.#warn(`the API server (${error instanceof Error ? error.message : describeFailure(error)})`);
      } else {
        await this.#createCrd().catch((refusal: unknown) => {
          this.#warn(
            `the CustomResourceDefinition ${crdName}, which it could not create (${describeFailure(refusal)})`,
          );
        });
      }
      throw error;
    }
  }

  /** An apply, because a role can permit that for one name, and a create only for all. It is not forced. */
  #createCrd(): Promise<void> {
    const { client, signal } = this.#options;
    return (this.#installing ??= client
      .apply(a.CustomResourceDefinition, storeCrd, { signal, timeoutMs, retry: false })
      .then(
        () => this.#options.logger.info({ name: crdName }, "Applied the store's CustomResourceDefinition"),
        (error: unknown) => {
          if (statusOf(error) !== 409) throw error;
        },
      )
      .finally(() => (this.#installing = undefined)));
  }

  readonly #failed = async (error: unknown): Promise<never> => {
    if (isMissingKind(error)) await this.#createCrd().catch(() => {});
    throw error;
  };

  async #request(method: string, name: string | undefined, body?: Buffer): Promise<BucketObject> {
    const path = resourcePath(storeResource, { namespace: this.#options.namespace, ...(name && { name }) });
    const object = await this.#send(method, path, body).catch(this.#failed);
    this.problem = undefined;
    return object;
  }

  #send(method: string, path: string, body?: Buffer): Promise<BucketObject> {
    const { client, signal } = this.#options;
    const headers = body === undefined ? undefined : { "content-type": "application/json" };
    return client.request<BucketObject>({ method, path, headers, body, signal, timeoutMs, retry: false });
  }
}

function detailsOf(error: unknown): { kind?: string; causes?: { reason?: string }[] } | undefined {
  return error instanceof ApiError ? (error.data as { details?: object } | undefined)?.details : undefined;
}

function isMissingNamespace(error: unknown): boolean {
  return statusOf(error) === 404 && detailsOf(error)?.kind === "namespaces";
}

function isTerminating(error: unknown): boolean {
  return detailsOf(error)?.causes?.[0]?.reason === "NamespaceTerminating";
}
