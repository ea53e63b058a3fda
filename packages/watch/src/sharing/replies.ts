import type { ApiError, KubernetesObject, Resource, Write } from "@keelson/client";
import type { Entry } from "../cache/entry.js";
import { OwnWrite, type AuthoredScope } from "../cache/own-writes.js";
import { pathsOf } from "../cache/patched.js";
import type { Filler } from "../filler.js";
import { hasReached, isBefore, type Metadata } from "../objects.js";
import type { SharedKind } from "./shared-kind.js";

type Reply = KubernetesObject & { details?: { uid?: string }; items?: Reply[] };

/**
 * Puts what the server answers to a write in the cache, before the writer hears of it. A reply that is lost, is a 5xx,
 * or is not the object in this version, such as a Scale, is replaced by a read, which the result waits for. Another client
 * may be another cluster's, so a write that is not `trusted` counts only for an object that the cache knows by its uid.
 */
export function record<T>(kind: SharedKind<T>, write: Write, trusted: boolean): Promise<unknown> | undefined {
  const filler = kind.fillerFor(write.at);
  return filler && kind.resource && new Recording(kind, kind.resource, filler, write, trusted).taken;
}

/** One write, from its sending until the cache has its result. */
class Recording<T> {
  readonly taken: Promise<unknown>;
  /** Empty where the server picks the objects. */
  readonly #sentAs: string;
  /** The cache's epoch and object as the write was sent. */
  readonly #epoch: number;
  readonly #before: Metadata | undefined;
  /** Undefined if the write has no author. */
  readonly #own: OwnWrite<T> | undefined;

  constructor(
    private readonly kind: SharedKind<T>,
    private readonly resource: Resource,
    private readonly filler: Filler<T>,
    private readonly write: Write,
    private readonly trusted: boolean,
  ) {
    const { verb, at, subresource, fieldManager, patch, applies, scope, reply } = write;
    this.#sentAs = at.name ? this.#keyOf(at.name) : "";
    this.#epoch = filler.partition.epoch;
    this.#before = kind.cache.get(this.#sentAs)?.metadata;

    const author = (scope as AuthoredScope | undefined)?.author;
    const part = verb === "delete" ? "deletion" : subresource === "status" ? "status" : "object";
    this.#own = author && new OwnWrite<T>(author, part, fieldManager, applies ? [] : patch && pathsOf(patch));
    if (this.#own) kind.cache.writes.add(this.#sentAs, this.#own);

    filler.partition.outcomes.pending++;
    const done = (): void => {
      filler.partition.outcomes.pending--;
      this.#withdraw();
    };
    // Until a read has ended, a change may still turn out to be this write.
    const end = (reading: unknown): unknown => (reading instanceof Promise ? reading.finally(done) : done());
    this.taken = (reply as Promise<Reply>).then(
      answer => end(this.#answered(answer)),
      error => end(this.#failed(error)),
    );
  }

  #answered(answer: Reply): unknown {
    // A custom resource may have fields of any name, so only its kind tells it from a list or a Status.
    const isObject = answer.kind === this.resource.kind;
    if (!isObject && answer.items) return this.#sweep(answer.items);
    const isThisVersion = isObject && answer.apiVersion === this.resource.apiVersion;
    const namesDeleted = this.write.verb === "delete" && answer.kind === "Status" && answer.details?.uid;
    return isThisVersion || namesDeleted ? this.#take(answer) : this.#read(answer);
  }

  #failed(error: Partial<ApiError> | undefined): unknown {
    if (this.#own) this.#own.failed = true;
    // A 504 says that the server is still at work, so the write may land after the read.
    if (!error?.answered || error.inDoubt) return this.#read({}, error?.status === 504);
    const { kind, trusted, write } = this;
    // `K8s().Delete` takes this for a success, after which the object must be gone from the cache too.
    const isMissed = write.verb === "delete" && error.status === 404 && trusted && kind.cache.get(this.#sentAs);
    return isMissed && kind.catchUp({ name: write.at.name!, namespace: write.at.namespace });
  }

  #take(object: Reply): unknown {
    const { cache } = this.kind;
    const { partition, stream } = this.filler;
    const gone = isGone(object, this.write.verb);
    const { name = this.write.at.name!, uid = object.details?.uid ?? "", resourceVersion } = object.metadata ?? {};
    const key = this.#keyOf(name);
    const cached = cache.get(key)?.metadata;
    if (partition.epoch !== this.#epoch || (!this.trusted && cached?.uid !== uid)) return this.#giveUp();
    if (!gone && isBefore(resourceVersion, this.#before?.resourceVersion)) return stream.rewind();
    const entry = gone ? undefined : this.filler.entryOf(object);
    this.#sign(key, uid, entry);
    if (entry) partition.learn(key, { entry, version: resourceVersion! });
    else if (cached?.uid === uid) partition.learn(key, { entry, version: cached.resourceVersion, deleted: uid });
    // The cache has a namesake, or the stream may have yet to bring the object. Only a read gives its absence a version.
    else if (cached || this.#before?.uid !== uid) return this.#read(object);
    else cache.settle(key, partition.position);
    return undefined;
  }

  /** A deleted collection is answered with its objects as they were before, so any of them may linger. */
  #sweep(items: Reply[]): Promise<unknown> {
    if (this.#own) this.#own.swept = new Set(items.map(({ metadata }) => metadata?.uid));
    const mayBeCached = ({ metadata }: Reply): boolean =>
      this.kind.cache.get(this.#keyOf(metadata!.name!)) !== undefined ||
      !hasReached(this.filler.partition.position, metadata!.resourceVersion);
    return Promise.all(items.filter(mayBeCached).map(item => this.#read(item)));
  }

  async #read({ metadata }: Reply, mayLandLater = false): Promise<void> {
    const { kind, write } = this;
    const name = write.at.name ?? metadata?.name;
    if (!name || !this.trusted) return this.#giveUp();
    if (mayLandLater) this.#giveUp();
    const found = await kind.catchUp({ name, namespace: write.at.namespace });
    if (!found) this.#giveUp();
    const key = this.#keyOf(name);
    const entry = found?.entry ?? kind.cache.get(key);
    const deleted = write.verb === "delete" ? (metadata?.uid ?? this.#before?.uid) : undefined;
    if (deleted && entry?.metadata.uid !== deleted) this.#sign(key, deleted, undefined);
    else if (entry && entry.metadata.resourceVersion !== this.#before?.resourceVersion)
      this.#sign(key, entry.metadata.uid, entry);
    kind.cache.settle(key, this.filler.partition.position);
  }

  /** Notes that the write left this object, or its absence. A sweep has a note for each of its objects. */
  #sign(key: string, uid: string, entry: Entry<T> | undefined): void {
    const own = this.#own;
    if (!own || own.result) return;
    const signed = own.swept ? new OwnWrite<T>(own.author, own.part, own.fieldManager) : own;
    if (signed === own) this.#withdraw();
    signed.result = { uid, entry };
    this.kind.cache.writes.add(key, signed);
  }

  /** The write may have changed something, which only the stream will show. */
  #giveUp(): void {
    this.filler.partition.outcomes.untraced++;
  }

  #withdraw(): void {
    const own = this.#own;
    if (own && !own.result) this.kind.cache.writes.keep(this.#sentAs, other => other !== own);
  }

  #keyOf(name: string): string {
    return this.kind.cache.keyFor(name, this.write.at.namespace);
  }
}

/** A deletion is answered with a Status or with the object, which may linger. Taking off its last finalizer ends that. */
function isGone({ metadata }: Reply, verb: Write["verb"]): boolean {
  if (!metadata?.deletionTimestamp) return verb === "delete";
  return metadata.deletionGracePeriodSeconds === 0 && !metadata.finalizers?.length;
}
