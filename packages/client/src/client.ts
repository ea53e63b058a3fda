import { inspect } from "node:util";
import type { GenericKind, Operation, PartialDeep } from "kubernetes-fluent-client";
import type { Secret } from "./built-in-kinds.js";
import { systemClock } from "./clock.js";
import { asGiven } from "./copy.js";
import { Credentials } from "./credentials/credentials.js";
import { Discovery, type DiscoveryCache } from "./discovery.js";
import { ApiError, hasStatus, unlessMissing } from "./errors.js";
import { createK8s } from "./fluent/k8s.js";
import type { K8sFunction } from "./fluent/types.js";
import { checkTimeout } from "./http/call.js";
import { openConnection, type Connection } from "./http/stream.js";
import { Transport, type TransportOptions } from "./http/transport.js";
import { kindOf, type KindRef } from "./kinds.js";
import { silentLogger } from "./logger.js";
import { named, Objects, type Address } from "./objects.js";
import type {
  ApplyOptions,
  CallOptions,
  ClientOptions,
  DeleteOptions,
  FindOptions,
  ForkOptions,
  ListOptions,
  ObjectRef,
  Page,
  RawRequest,
  Target,
  WriteOptions,
} from "./options.js";
import * as requests from "./requests.js";
import type { Resource } from "./resource.js";
import { retry } from "./retry.js";
import { currentWriteScope, type Write } from "./scope.js";
import { isSecret, SecretApplier } from "./secrets.js";
import { asSent } from "./wire-names.js";

const LIST_ATTEMPTS = 3;

/** A replace, apply or patch of an object or of its status, as it is sent. */
export interface Update {
  kind: KindRef<unknown>;
  at: Partial<ObjectRef>;
  fieldManager: string;
  /** The caller's own promise and object: copy what you keep. */
  reply: Promise<unknown>;
}

/** Talks to one API server. It does no I/O before the first call, and idle connections never keep a process alive. */
export class Client {
  /** Set only while `fork()` runs the constructor. */
  static #parent: Client | undefined;

  readonly fieldManager: string;
  /** The fluent API on this client. */
  readonly K8s: K8sFunction = createK8s(() => this);
  readonly #closing = new AbortController();
  readonly #settings: TransportOptions;
  readonly #transport: Transport;
  /** Shared by a client and its forks: the transports of those that are open. */
  readonly #family: Set<Transport>;
  readonly #kinds: DiscoveryCache;
  readonly #discovery: Discovery;
  readonly #objects: Objects;
  readonly #secrets = new SecretApplier(this);
  /** Shared by a client and its forks. */
  readonly #writeListeners: Set<(write: Write, by: Client) => void>;

  constructor(options: ClientOptions = {}) {
    const parent = Client.#parent;
    Client.#parent = undefined;
    const { fieldManager = "keelson", timeoutMs = 30_000, clock = systemClock, logger = silentLogger } = options;
    if (typeof fieldManager !== "string" || fieldManager.length < 1 || fieldManager.length > 128) {
      throw new RangeError(`fieldManager must be a string of 1 to 128 characters; received ${inspect(fieldManager)}`);
    }
    this.fieldManager = fieldManager;
    this.#settings = {
      credentials: parent ? parent.#settings.credentials : new Credentials({ ...options }, clock, logger),
      timeoutMs: checkTimeout(timeoutMs),
      connections: requests.checkCount("connections", options.connections ?? 32),
      clock,
      logger,
      closed: this.#closing.signal,
      serverTime: parent ? parent.#settings.serverTime : { origin: NaN },
    };
    this.#kinds = parent ? parent.#kinds : new Map();
    this.#writeListeners = parent ? parent.#writeListeners : new Set();
    this.#transport = new Transport(this.#settings);
    this.#family = (parent ? parent.#family : new Set<Transport>()).add(this.#transport);
    this.#discovery = new Discovery(this.#transport, this.#kinds);
    this.#objects = new Objects(this.#transport, this.#discovery);
  }

  /** Where calls go. It loads the credentials, and asks the server nothing. */
  target(): Promise<Target> {
    return this.#transport.call("find the cluster", {}, async call => ({
      ...(await this.#transport.session(call)).target,
    }));
  }

  /**
   * The API server's time in epoch milliseconds, for comparing with times that it writes or judges. It counts on from
   * the latest successful reply, so it is a second or so behind. Before the first, it is this process's time.
   */
  serverNow(): number {
    const { serverTime, clock } = this.#settings;
    return Math.floor(serverTime.origin + clock.monotonic()) || clock.now();
  }

  /** The plural and scope of a kind, cached. A missing CRD is a 404, and is asked for again next time. */
  async resolve(kind: KindRef<unknown>, options: CallOptions = {}): Promise<Resource> {
    const gvk = asGiven(kindOf(kind));
    return (
      this.#discovery.known(gvk) ??
      this.#transport.call(`look up ${gvk.kind}`, options, call => this.#discovery.resolve(call, gvk))
    );
  }

  async get<T = GenericKind>(
    kind: KindRef<T>,
    at: ObjectRef,
    options: CallOptions & { subresource?: string; text?: boolean } = {},
  ): Promise<T> {
    const request = { method: "GET", text: options.text };
    return this.#objects.send("get", kind, named(at, options.subresource), options, () => request);
  }

  /** Like `get`, but gives undefined on 404. */
  find<T = GenericKind>(kind: KindRef<T>, at: ObjectRef, options?: FindOptions): Promise<T | undefined> {
    return unlessMissing(this.get(kind, at, options), options?.requireKind);
  }

  /** One consistent snapshot, a page at a time, with `kind` and `apiVersion` filled in. Throws 410 if it expires. */
  pages<T = GenericKind>(kind: KindRef<T>, options: ListOptions = {}): AsyncIterable<Page<T>> {
    // A generator would read its arguments only once it is iterated.
    return this.#pages(asGiven(kind), asGiven(options));
  }

  /** All pages. It starts again if the snapshot expires. It does so twice at most. */
  async list<T = GenericKind>(kind: KindRef<T>, options: ListOptions = {}): Promise<Page<T>> {
    kind = asGiven(kind);
    options = asGiven(options);
    const attempts = options.retry === false ? 1 : LIST_ATTEMPTS;
    return retry(
      async () => {
        const all: Page<T> = { items: [], resourceVersion: "" };
        for await (const page of this.pages(kind, options)) {
          for (const item of page.items) all.items.push(item);
          all.resourceVersion = page.resourceVersion;
        }
        return all;
      },
      { firstMs: 0, maxMs: 0, attempts, when: error => hasStatus(error, 410) },
    );
  }

  /** Never repeated after a lost reply. With `subresource`, `object` is posted to that of the object that it names. */
  async create<T = GenericKind>(kind: KindRef<T>, object: PartialDeep<T>, options: WriteOptions = {}): Promise<T> {
    const { name, namespace } = requests.metadataOf(object);
    const at = options.subresource ? named({ name, namespace }, options.subresource) : { namespace, label: name };
    object = asSent(kindOf(kind), object);
    const query = this.#query(options);
    return this.#write("create", kind, at, options, resource => requests.whole("POST", resource, object, query));
  }

  /** Never repeated after a lost reply. */
  async replace<T = GenericKind>(kind: KindRef<T>, object: T, options: WriteOptions = {}): Promise<T> {
    const at = named(requests.metadataOf(object), options.subresource);
    object = asSent(kindOf(kind), object);
    const query = this.#query(options);
    return this.#write("replace", kind, at, options, resource => requests.whole("PUT", resource, object, query));
  }

  /** Server-side apply, refusing unknown fields. Repeated after a lost reply, unless it holds a `resourceVersion`. */
  async apply<T = GenericKind>(kind: KindRef<T>, object: PartialDeep<T>, options: ApplyOptions<T> = {}): Promise<T> {
    const at = named(requests.metadataOf(object), options.subresource);
    object = asSent(kindOf(kind), object);
    options = asGiven(options);
    const send = <R>(
      intent: unknown,
      { force, idempotent = options.idempotent }: { force?: boolean; idempotent?: true },
    ): Promise<R> =>
      this.#write("apply", kind, at, options, resource => ({
        ...requests.apply(resource, intent, this.#query(options), force),
        ...(idempotent && { idempotent }),
      }));
    if (!isSecret(kindOf(kind)) || options.subresource) return send(object, options);
    return this.#secrets.apply(object as Secret, at as ObjectRef, options as ApplyOptions<Secret>, send) as Promise<T>;
  }

  /** An array is a JSON Patch, an object a merge patch. Only a merge patch with no `resourceVersion` is ever repeated. */
  async patch<T = GenericKind>(
    kind: KindRef<T>,
    at: ObjectRef,
    patch: Operation[] | object,
    options: WriteOptions = {},
  ): Promise<T> {
    const request = requests.patch(asSent(kindOf(kind), patch ?? null), this.#query(options));
    return this.#write("patch", kind, named(at, options.subresource), options, () => request, patch);
  }

  /** False when the object was not there. Repeated after a lost reply only with a `uid` precondition. */
  async delete(kind: KindRef<unknown>, at: ObjectRef, options: DeleteOptions = {}): Promise<boolean> {
    const request = requests.remove(options);
    const reply = this.#write("delete", kind, named(at), options, () => request);
    return (await unlessMissing(reply, options.requireKind)) !== undefined;
  }

  /** Deletes what the selectors match. It refuses to run with neither. */
  async deleteMatching(
    kind: KindRef<unknown>,
    options: Pick<ListOptions, "namespace" | "labelSelector" | "fieldSelector"> & CallOptions & { dryRun?: boolean },
  ): Promise<void> {
    const { namespace, labelSelector, fieldSelector } = options;
    // The server skips a field selector's empty conditions.
    if (!labelSelector?.trim() && !fieldSelector?.replaceAll(",", "").trim()) {
      throw new TypeError(`Refusing to delete every ${kindOf(kind).kind}: give a name, or a label or field selector`);
    }
    const query = { labelSelector, fieldSelector, dryRun: options.dryRun ? "All" : undefined };
    await unlessMissing(this.#write("delete", kind, { namespace }, options, () => ({ method: "DELETE", query })));
  }

  /** Any API path. Gives parsed JSON, or text when the reply is not JSON. */
  request<T = unknown>(request: RawRequest): Promise<T> {
    request = asGiven(request, 2);
    return this.#transport.call(`${request.method} ${request.path}`, request, call =>
      this.#transport.send(call, request),
    );
  }

  /** Tells a listener, which must not throw, of this client's updates, dry runs aside. Returns the way to stop. */
  onUpdate(listener: (update: Update) => void): () => void {
    return this.onWrite(({ verb, subresource = "status", kind, at, fieldManager, reply }, by) => {
      if (by === this && verb === "update" && subresource === "status") listener({ kind, at, fieldManager, reply });
    });
  }

  /** As `onUpdate`, for every write of an object by this client or its forks. */
  onWrite(listener: (write: Write, by: Client) => void): () => void {
    this.#writeListeners.add(listener);
    return () => void this.#writeListeners.delete(listener);
  }

  connection(): Connection {
    return openConnection(this.#transport, this.#settings);
  }

  /** A client with the same credentials and discovery, and a pool of its own. Each is closed separately. */
  fork(options: ForkOptions = {}): Client {
    const { clock, logger } = this.#settings;
    const {
      timeoutMs = this.#settings.timeoutMs,
      connections = this.#settings.connections,
      fieldManager = this.fieldManager,
    } = options;
    Client.#parent = this;
    return new Client({ timeoutMs, connections, fieldManager, clock, logger });
  }

  /**
   * Later calls of this client and its forks get new connections; those in flight go on. It is for whoever finds a
   * connection dead, since an idle one shows nothing until a call has waited out its deadline on it.
   */
  reconnect(): void {
    for (const transport of this.#family) transport.close();
  }

  /** Ends calls and streams in flight, and refuses later ones. */
  async close(): Promise<void> {
    this.#closing.abort();
    this.#transport.close();
    this.#family.delete(this.#transport);
  }

  async *#pages<T>(kind: KindRef<T>, options: ListOptions): AsyncIterable<Page<T>> {
    let token: string | undefined;
    do {
      const { items, metadata } = await this.#page(kind, options, token);
      token = metadata.continue;
      yield { items: (items ?? []) as T[], resourceVersion: metadata.resourceVersion ?? "" };
    } while (token);
  }

  /** A page that outgrows V8's longest string, as 500 large Secrets can, is asked for again at half the size. */
  async #page(kind: KindRef<unknown>, options: ListOptions, token: string | undefined): Promise<requests.List> {
    const { namespace, pageSize = requests.defaultPageSize } = options;
    let type!: Resource;
    try {
      const list = await this.#objects.send<requests.List>("list", kind, { namespace }, options, resource => {
        type = resource;
        return requests.page(options, token);
      });
      for (const item of list.items ?? []) {
        item.apiVersion = type.apiVersion;
        item.kind = type.kind;
      }
      return list;
    } catch (error) {
      const code = error instanceof ApiError && (error.cause as NodeJS.ErrnoException | undefined)?.code;
      if (code !== "ERR_STRING_TOO_LONG" || pageSize === 1) throw error;
      return this.#page(kind, { ...options, pageSize: Math.ceil(pageSize / 2) }, token);
    }
  }

  #write<T>(
    action: "create" | "replace" | "apply" | "patch" | "delete",
    kind: KindRef<unknown>,
    at: Address,
    options: WriteOptions,
    build: (resource: Resource) => requests.Request,
    patch?: object,
  ): Promise<T> {
    const reply = this.#objects.send<T>(action, kind, at, options, build);
    const { dryRun, subresource, fieldManager = this.fieldManager } = options;
    if (dryRun) return reply;
    const verb = action === "create" || action === "delete" ? action : "update";
    const { label, ...place } = at;
    place.name ??= label;
    let scope = currentWriteScope();
    while (scope?.outer) scope = scope.outer;
    const applies = action === "apply";
    const write: Write = { verb, kind, at: place, subresource, fieldManager, patch, applies, scope, reply };
    for (const listener of this.#writeListeners) listener(write, this);
    scope?.onWrite?.(write);
    return reply;
  }

  #query(options: WriteOptions): requests.Query {
    return { fieldManager: options.fieldManager ?? this.fieldManager, dryRun: options.dryRun ? "All" : undefined };
  }
}
