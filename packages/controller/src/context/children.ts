import { hash } from "node:crypto";
import { ApiError, kindOf, type Clock, type KindRef, type KubernetesObject } from "@keelson/client";
import { keyOf, type Entry, type PooledFeed } from "@keelson/watch";
import { asChild, digestOf, markOf, referenceTo, refuseIfLeaving, refuseIfTaken, type ChildOptions } from "./child.js";
import {
  controllerOf,
  parentOf,
  refOf,
  uidOf,
  type OwnerReference,
  type RunOptions,
  type StrictClient,
} from "./objects.js";
import { Placement, type Occupant } from "./placement.js";

/** How long a child counts as unchanged on the strength of a reply alone, while its watch shows nothing of it. */
const TRUST_REPLY_MS = 15_000;
const DELETE_ATTEMPTS = 5;

/** This process's latest apply of one child: digests of what was sent, and of what the server made of it. */
interface Applied {
  intent: string;
  outcome: string;
  sentAt: number;
}

interface ChildrenOptions {
  client: StrictClient;
  kind: KindRef;
  feed: PooledFeed<KubernetesObject>;
  mark: string;
  clock: Clock;
}

export class NotInstalledError extends Error {}

/** One binding's children of one kind. */
export class Children {
  readonly kind: KindRef;
  readonly #options: ChildrenOptions;
  readonly #childrenOf: (parentUid: string) => Entry<KubernetesObject>[];
  /** By the parent's uid, and then the child's key. */
  readonly #applied = new Map<string, Map<string, Applied>>();
  /** By key, whose apply is under way. All parents share a field manager, so the server would hand the child over. */
  readonly #applying = new Map<string, OwnerReference>();

  constructor(options: ChildrenOptions) {
    this.kind = options.kind;
    this.#options = options;
    this.#childrenOf = options.feed.index("parent", child => this.#parentOf(child));
    options.feed.follow(({ type, object }) => {
      const replaced = options.feed.get(object.metadata.name, object.metadata.namespace);
      if (type === "DELETED" && !replaced) this.#applied.get(parentOf(object)?.uid ?? "")?.delete(object.key);
    });
  }

  /** Adds the child's key to `kept`. Sends nothing if the child is as the same apply left it. */
  async apply(
    object: KubernetesObject,
    run: RunOptions,
    kept: Set<string>,
    options: ChildOptions,
  ): Promise<KubernetesObject> {
    const { client, kind, feed, mark, clock } = this.#options;
    const { parent, signal } = run;
    if (feed.isAbsent) {
      const name = kindOf(kind).kind;
      throw new NotInstalledError(
        `Cannot apply a ${name}: its kind is not installed. Ask context.isInstalled(${name}) first`,
      );
    }
    // The caller may edit its own while this waits.
    object = JSON.parse(JSON.stringify(object) ?? "null") as KubernetesObject;
    const child = asChild(object, await client.resolve(kind, { signal }), parent, mark, options.onDelete);
    const { name, namespace } = refOf(child);
    const key = keyOf({ name, namespace });
    kept.add(key);
    if (!feed.isSynced) await feed.synced(signal);
    signal.throwIfAborted();

    const existing = feed.get(name, namespace);
    refuseIfTaken(child, this.#applying.get(key) ?? controllerOf(existing), parent);
    const applied = this.#applied.get(uidOf(parent)) ?? new Map<string, Applied>();
    const last = applied.get(key);
    const intent = hash("sha256", JSON.stringify(child), "base64");
    const sentAt = clock.monotonic();
    if (existing?.detail === "whole" && last?.intent === intent) {
      const stored = existing.copy();
      const trusted = existing === feed.streamed(name, namespace) || sentAt - last.sentAt < TRUST_REPLY_MS;
      if (trusted && digestOf(stored, "status" in child) === last.outcome) {
        run.onUnchanged?.(stored);
        return stored;
      }
    }
    refuseIfLeaving(child, parent, false);

    // Should this fail, its outcome may be unknown, and then nothing may count as unchanged.
    applied.delete(key);
    this.#applied.set(uidOf(parent), applied);
    this.#applying.set(key, referenceTo(parent));
    try {
      const placement = new Placement(client, kind, child, run, options);
      const result = await placement.apply(existing && (await this.#occupantOf(existing, signal)));
      applied.set(key, { intent, outcome: digestOf(result, "status" in child), sentAt });
      run.onWrite(result, "child");
      return result;
    } finally {
      this.#applying.delete(key);
    }
  }

  /** Deletes the parent's marked children whose keys are not in `kept`. One failure does not spare the others. */
  async prune(run: RunOptions, kept: ReadonlySet<string>): Promise<void> {
    const { feed } = this.#options;
    if (!feed.isSynced) await feed.synced(run.signal);
    if (feed.isAbsent) return;
    const failures: unknown[] = [];
    for (const child of this.#childrenOf(uidOf(run.parent))) {
      if (!kept.has(child.key)) await this.#delete(child.copy(), run).catch((error: unknown) => failures.push(error));
    }
    if (failures.length > 0) throw failures[0];
  }

  forget(parentUid: string): void {
    this.#applied.delete(parentUid);
  }

  /** Of what is no child of this kind of parent, the cache keeps too little to tell whose it is. */
  async #occupantOf(entry: Entry<KubernetesObject>, signal: AbortSignal): Promise<Occupant> {
    if (entry.detail !== "identity") return { object: entry.copy(), whole: entry.detail === "whole" };
    const object = await this.#options.client.find(this.kind, entry.metadata, { signal });
    return object && { object, whole: true };
  }

  async #delete(known: KubernetesObject, run: RunOptions): Promise<void> {
    const { client, kind } = this.#options;
    const { signal } = run;
    const at = refOf(known);
    this.#applied.get(uidOf(run.parent))?.delete(keyOf(at));
    let child: KubernetesObject | undefined = known;
    for (let attempt = 1; child && this.#parentOf(child) === uidOf(run.parent); attempt++) {
      const { uid, resourceVersion, deletionTimestamp } = child.metadata ?? {};
      if (deletionTimestamp) return;
      try {
        // The version is a precondition too: a child can change hands and keep its uid.
        const preconditions = { uid, resourceVersion };
        const deleted = await client.delete(kind, at, { preconditions, propagationPolicy: "Background", signal });
        return deleted ? run.onWrite(child, "pruned") : undefined;
      } catch (error) {
        if (!(error instanceof ApiError && error.status === 409) || attempt === DELETE_ATTEMPTS) throw error;
        child = await client.find(kind, at, { signal });
      }
    }
  }

  /** The uid of the parent for which this binding applied the child, if it did and may delete it. */
  #parentOf(child: KubernetesObject | undefined): string | undefined {
    return child && markOf(child) === this.#options.mark ? controllerOf(child)?.uid : undefined;
  }
}
