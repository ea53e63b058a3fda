import { hash } from "node:crypto";
import {
  ApiError,
  copy,
  type Client,
  type Clock,
  type KindRef,
  type KubernetesObject,
  type ObjectRef,
} from "@keelson/client";
import type { Change, Feed } from "@keelson/watch";
import { isNewer } from "../objects.js";
import { controllerOf, keyOf, refOf, uidOf, type OwnerReference, type Run } from "./objects.js";
import { asChild, markOf, referenceTo, refuseIfLeaving, refuseIfTaken, sameContent } from "./ownership.js";

/** How long a reply stands in for a cache that has not shown it. A relist can skip a short-lived child altogether. */
const TRUST_REPLY_MS = 15_000;
const DELETE_ATTEMPTS = 5;

/** This process's latest apply of one child. */
interface Write {
  owner: OwnerReference;
  /** A digest of what was sent. */
  intent: string;
  sentAt: number;
  /** What the server made of it. Absent while the request is under way. */
  result?: KubernetesObject;
  /** The uid of a namesake that the cache saw deleted before the reply came. */
  vanished?: string;
}

interface ChildrenOptions {
  client: Client;
  kind: KindRef;
  feed: Feed<KubernetesObject>;
  mark: string;
  clock: Clock;
}

/** One binding's children of one kind: what the cache shows, corrected by the writes that it has yet to show. */
export class Children {
  readonly kind: KindRef;
  readonly #options: ChildrenOptions;
  readonly #writes = new Map<string, Write>();
  /** By parent uid, then key: every child that may be that parent's. Pruning checks each before it acts. */
  readonly #candidates = new Map<string, Map<string, ObjectRef>>();
  /** Uids that were pruned and that the cache may still show. */
  readonly #pruned = new Set<string>();

  constructor(options: ChildrenOptions) {
    this.kind = options.kind;
    this.#options = options;
    options.feed.subscribe(change => this.#observe(change), { replay: true });
  }

  /** Adds the child's key to `kept`. Sends nothing if the child is as the same apply left it. */
  async apply(object: KubernetesObject, run: Run, kept: Set<string>): Promise<KubernetesObject> {
    const { client, kind, feed, mark, clock } = this.#options;
    const { parent, signal } = run;
    const child = asChild(object, await client.resolve(kind, { signal }), parent, mark);
    const at = refOf(child);
    const key = keyOf(at);
    kept.add(key);
    if (!feed.isSynced) await feed.synced(signal);
    signal.throwIfAborted();

    const intent = hash("sha256", JSON.stringify(child), "base64");
    const last = this.#writes.get(key);
    const recent = last !== undefined && clock.monotonic() - last.sentAt < TRUST_REPLY_MS;
    const existing = recent ? this.#latest(at) : feed.peek(at.name, at.namespace);
    // An apply under way counts: all parents share a field manager, so the server would hand the child over.
    refuseIfTaken(child, last && !last.result ? last.owner : controllerOf(existing), parent);
    if (existing && last?.result && last.intent === intent && sameContent(existing, last.result, "status" in child)) {
      if (isNewer(existing, last.result)) last.result = existing;
      return copy(existing);
    }
    refuseIfLeaving(child, parent, false);

    const write: Write = { owner: referenceTo(parent), intent, sentAt: clock.monotonic() };
    this.#writes.set(key, write);
    this.#addCandidate(uidOf(parent), at);
    let result: KubernetesObject;
    try {
      // An orphaned child's event can arrive before that of its parent's deletion, so only the server can say.
      if (existing && !controllerOf(existing)) refuseIfLeaving(child, await this.#current(run), true);
      result = await client.apply(kind, child, { force: true, signal });
    } catch (error) {
      // The outcome may be unknown: keep the child in sight for pruning, but let nothing count as converged.
      if (this.#writes.get(key) === write) {
        if (last?.result) this.#writes.set(key, { ...last, intent: "" });
        else this.#writes.delete(key);
      }
      throw error;
    }
    const cached = feed.peek(at.name, at.namespace);
    write.result = cached && sameVersion(cached, result) ? cached : copy(result);
    run.onWrite(write.result, "child");
    if (write.vanished === uidOf(result)) this.#writes.delete(key);
    return result;
  }

  /** Deletes the parent's marked children whose keys are not in `kept`. One failure does not spare the others. */
  async prune(run: Run, kept: ReadonlySet<string>): Promise<void> {
    const { feed } = this.#options;
    if (!feed.isSynced) await feed.synced(run.signal);
    const failures: unknown[] = [];
    for (const [key, at] of [...(this.#candidates.get(uidOf(run.parent)) ?? [])]) {
      if (!kept.has(key)) await this.#delete(at, run).catch((error: unknown) => failures.push(error));
    }
    if (failures.length > 0) throw failures[0];
  }

  forget(parentUid: string): void {
    for (const key of this.#candidates.get(parentUid)?.keys() ?? []) {
      const write = this.#writes.get(key);
      if (write?.owner.uid === parentUid) this.#writes.delete(key);
    }
    // What the cache still shows stays: a parent that only left the filters may come back.
    for (const at of this.#candidates.get(parentUid)?.values() ?? []) this.#review(parentUid, at);
  }

  async #delete(at: ObjectRef, run: Run): Promise<void> {
    const { client, kind, feed } = this.#options;
    const { signal } = run;
    const parentUid = uidOf(run.parent);
    let child = this.#latest(at);
    for (let attempt = 1; child && this.#parentOf(child) === parentUid; attempt++) {
      const { uid = "", resourceVersion, deletionTimestamp } = child.metadata ?? {};
      if (deletionTimestamp || this.#pruned.has(uid)) return;
      signal.throwIfAborted();
      try {
        // The version is a precondition too: a child can change hands and keep its uid.
        const preconditions = { uid, resourceVersion };
        const deleted = await client.delete(kind, at, { preconditions, propagationPolicy: "Background", signal });
        if (feed.peek(at.name, at.namespace)?.metadata?.uid === uid) this.#pruned.add(uid);
        if (deleted) run.onWrite(child, "pruned");
        break;
      } catch (error) {
        if (!(error instanceof ApiError && error.status === 409) || attempt === DELETE_ATTEMPTS) throw error;
        child = await client.find(kind, at, { signal });
      }
    }
    const write = this.#writes.get(keyOf(at));
    if (write?.result && write.owner.uid === parentUid) this.#writes.delete(keyOf(at));
    this.#review(parentUid, at);
  }

  /** The parent as the server holds it now. Undefined once it is gone or replaced. */
  async #current({ parent, signal }: Run): Promise<KubernetesObject | undefined> {
    const [version, group = ""] = (parent.apiVersion ?? "").split("/").reverse();
    const found = await this.#options.client.find({ group, version, kind: parent.kind ?? "" }, refOf(parent), {
      signal,
    });
    return found && uidOf(found) === uidOf(parent) ? found : undefined;
  }

  #latest(at: ObjectRef): KubernetesObject | undefined {
    const cached = this.#options.feed.peek(at.name, at.namespace);
    const written = this.#writes.get(keyOf(at))?.result;
    return written && (!cached || isNewer(written, cached)) ? written : cached;
  }

  /** The uid of the parent for which this binding applied the child, if it did. */
  #parentOf(child: KubernetesObject | undefined): string | undefined {
    return child && markOf(child) === this.#options.mark ? controllerOf(child)?.uid : undefined;
  }

  #observe({ type, object, previous }: Change<KubernetesObject>): void {
    const at = refOf(object);
    const write = this.#writes.get(keyOf(at));
    const parentUid = this.#parentOf(object);
    if (type === "DELETED") {
      this.#pruned.delete(uidOf(object));
      if (write && !write.result) write.vanished = uidOf(object);
      if (write?.result && uidOf(write.result) === uidOf(object)) this.#writes.delete(keyOf(at));
      if (parentUid) this.#review(parentUid, at);
    } else {
      // Sharing the cache's object frees the reply.
      if (write?.result && sameVersion(write.result, object)) write.result = object;
      if (parentUid) this.#addCandidate(parentUid, at);
    }
    const formerUid = this.#parentOf(previous);
    if (formerUid && formerUid !== parentUid) this.#review(formerUid, at);
  }

  #addCandidate(parentUid: string, at: ObjectRef): void {
    const candidates = this.#candidates.get(parentUid) ?? new Map<string, ObjectRef>();
    this.#candidates.set(parentUid, candidates.set(keyOf(at), at));
  }

  /** Drops a candidate that neither the cache nor a write ties to the parent. */
  #review(parentUid: string, at: ObjectRef): void {
    const write = this.#writes.get(keyOf(at));
    if (write?.owner.uid === parentUid) return;
    if (this.#parentOf(this.#options.feed.peek(at.name, at.namespace)) === parentUid) return;
    const candidates = this.#candidates.get(parentUid);
    candidates?.delete(keyOf(at));
    if (candidates?.size === 0) this.#candidates.delete(parentUid);
  }
}

function sameVersion(a: KubernetesObject, b: KubernetesObject): boolean {
  return a.metadata?.resourceVersion === b.metadata?.resourceVersion;
}
