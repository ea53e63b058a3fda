import type { KubernetesObject, Write } from "@keelson/client";
import type { Entry } from "../cache/entry.js";
import { OwnWrite, type AuthoredScope } from "../cache/own-writes.js";
import { pathsOf } from "../cache/patched.js";
import { hasReached, isBefore } from "../objects.js";
import type { SharedKind } from "./shared-kind.js";

type Reply = KubernetesObject & { details?: { uid?: string }; items?: Reply[] };

/**
 * Puts what the server answers to a write in the cache, before the writer hears of it. A reply that is lost, or is not
 * the object in this version, such as a Scale, is replaced by a read, which the result waits for. Another client may be
 * another cluster's, so a write that is not `trusted` counts only for an object that the cache knows by its uid.
 */
export function record<T>(kind: SharedKind<T>, write: Write, trusted: boolean): Promise<unknown> | undefined {
  const { verb, at, subresource, fieldManager, patch, scope, reply } = write;
  const { cache, resource } = kind;
  const filler = kind.fillerFor(at);
  if (!filler || !resource) return undefined;
  const { partition, stream } = filler;
  const { epoch } = partition;
  const sentAs = at.name ? cache.keyFor(at.name, at.namespace) : "";
  const { resourceVersion: known, uid: knownUid } = cache.get(sentAs)?.metadata ?? {};

  const author = (scope as AuthoredScope | undefined)?.author;
  const part = verb === "delete" ? "deletion" : subresource === "status" ? "status" : "object";
  const own = author && new OwnWrite<T>(author, part, fieldManager, patch && pathsOf(patch));
  if (own) cache.writes.add(sentAs, own);
  const withdraw = (): void => void (own && !own.result && cache.writes.keep(sentAs, other => other !== own));
  const sign = (key: string, uid: string, entry: Entry<T> | undefined): void => {
    if (!own || own.result) return;
    const signed = own.swept ? new OwnWrite<T>(author, part, fieldManager) : own;
    if (signed === own) withdraw();
    signed.result = { uid, entry };
    cache.writes.add(key, signed);
  };

  const take = (object: Reply): unknown => {
    const gone = isGone(object, verb);
    const { name = at.name!, uid = object.details?.uid ?? "", resourceVersion } = object.metadata ?? {};
    const key = cache.keyFor(name, at.namespace);
    const cached = cache.get(key)?.metadata;
    if (partition.epoch !== epoch || (!trusted && cached?.uid !== uid)) return;
    if (!gone && isBefore(resourceVersion, known)) return stream.rewind();
    const entry = gone ? undefined : filler.entryOf(object);
    sign(key, uid, entry);
    if (entry) partition.learn(key, { entry, version: resourceVersion! });
    else if (cached?.uid === uid) partition.learn(key, { entry, version: cached.resourceVersion, deleted: uid });
    // The cache still has an earlier namesake, or already a later one.
    else if (cached) return read(object);
    else cache.settle(key, partition.position);
    return undefined;
  };

  const mayBeCached = ({ metadata }: Reply): boolean =>
    cache.get(cache.keyFor(metadata!.name!, at.namespace)) !== undefined ||
    !hasReached(partition.position, metadata!.resourceVersion);

  const read = async ({ metadata }: Reply): Promise<void> => {
    const name = at.name ?? metadata?.name;
    if (!name || !trusted) return;
    await kind.catchUp({ name, namespace: at.namespace });
    const key = cache.keyFor(name, at.namespace);
    const entry = cache.get(key);
    const deleted = verb === "delete" ? (metadata?.uid ?? knownUid) : undefined;
    if (deleted && entry?.metadata.uid !== deleted) sign(key, deleted, undefined);
    else if (entry && entry.metadata.resourceVersion !== known) sign(key, entry.metadata.uid, entry);
    cache.settle(key, partition.position);
  };

  const answered = (answer: Reply): unknown => {
    // A custom resource may have fields of any name, so only its kind tells it from a list or a Status.
    const isObject = answer.kind === resource.kind;
    // A deleted collection is answered with its objects as they were before, so any of them may linger.
    if (!isObject && answer.items) {
      if (own) own.swept = new Set(answer.items.map(({ metadata }) => metadata?.uid));
      return Promise.all(answer.items.filter(mayBeCached).map(read));
    }
    const isThisVersion = isObject && answer.apiVersion === resource.apiVersion;
    if (isThisVersion || (verb === "delete" && answer.kind === "Status" && answer.details?.uid)) return take(answer);
    return read(answer);
  };
  const failed = (error: { answered?: boolean; status?: number } | undefined): unknown => {
    if (!error?.answered) return read({});
    // `K8s().Delete` takes this for a success, after which the object must be gone from the cache too.
    const isMissed = verb === "delete" && error.status === 404 && trusted && cache.get(sentAs);
    return isMissed && kind.catchUp({ name: at.name!, namespace: at.namespace });
  };
  // Until the read has ended, a change may still turn out to be this write.
  const andWithdraw = (reading: unknown): unknown =>
    reading instanceof Promise ? reading.finally(withdraw) : withdraw();
  return (reply as Promise<Reply>).then(
    answer => andWithdraw(answered(answer)),
    (error: Parameters<typeof failed>[0]) => andWithdraw(failed(error)),
  );
}

/** A deletion is answered with a Status or with the object, which may linger. Taking off its last finalizer ends that. */
function isGone({ metadata }: Reply, verb: Write["verb"]): boolean {
  if (!metadata?.deletionTimestamp) return verb === "delete";
  return metadata.deletionGracePeriodSeconds === 0 && !metadata.finalizers?.length;
}
