import { inspect } from "node:util";
import { kindOf, type KindRef, type KubernetesObject } from "@keelson/client";
import { PermanentError } from "@keelson/queue";
import type { PooledFeed } from "@keelson/watch";
import type { RunOptions, StrictClient } from "./objects.js";

export interface Readable {
  kind: KindRef<unknown>;
  feed: PooledFeed<KubernetesObject>;
  /** Where a name without a namespace is, if not beside its parent. */
  home?: string;
}

/** Reads the objects that one binding owns, references or watches. */
export class Relatives {
  constructor(
    private readonly client: StrictClient,
    private readonly all: readonly Readable[],
  ) {}

  isInstalled(kind: KindRef<unknown>): boolean {
    return this.#of(kind).every(({ feed }) => !feed.isAbsent);
  }

  async get(kind: KindRef<unknown>, name: unknown, given: string | undefined, run: RunOptions): Promise<unknown> {
    const declared = this.#of(kind);
    if (name == null || name === "") return undefined;
    if (typeof name !== "string") throw new PermanentError(`A name must be a string; received ${inspect(typeof name)}`);
    for (const { feed } of declared) if (!feed.isSynced) await feed.synced(run.signal);
    if (!this.isInstalled(kind)) return undefined;

    // To pick one of several would make an object in another seem absent.
    const homes = [...new Set(declared.flatMap(({ home }) => home ?? run.parent.metadata?.namespace ?? []))];
    const namespace = given || (homes.length === 1 ? homes[0] : undefined);
    const refuse = (why: string): Error => new PermanentError(`Cannot get ${kindOf(kind).kind} ${name}: ${why}`);
    if (!namespace && declared[0]!.feed.resource?.namespaced) {
      throw refuse(`give its namespace${homes.length > 1 ? `, which could be ${homes.join(" or ")}` : ""}`);
    }
    const feeds = declared.map(({ feed }) => feed).filter(feed => covers(feed, namespace));
    if (feeds.length === 0) throw refuse(`the binding does not watch that kind in ${namespace}`);

    const holders = feeds.filter(feed => feed.get(name, namespace));
    const feed = holders.find(({ options }) => !options.metadataOnly) ?? holders[0];
    const entry = feed?.get(name, namespace);
    if (!feed || !entry) return undefined;
    if (entry.detail === "whole" || (entry.detail === "metadata" && feed.options.metadataOnly)) return feed.copy(entry);
    // Of an owned kind, the cache keeps only the children's content.
    return this.client.find(kind, { name, namespace }, { signal: run.signal });
  }

  #of(kind: KindRef<unknown>): Readable[] {
    const declared = this.all.filter(each => each.kind === kind || nameOf(each.kind) === nameOf(kind));
    if (declared.length > 0) return declared;
    throw new PermanentError(
      `Cannot read ${nameOf(kind)}: declare it with Owns, References or Watches. ` +
        `Declared: ${[...new Set(this.all.map(each => nameOf(each.kind)))].join(", ") || "none"}`,
    );
  }
}

export function covers(
  { scope: { namespaces = [] }, resource }: Pick<PooledFeed<unknown>, "scope" | "resource">,
  namespace: string | undefined,
): boolean {
  return !namespace || namespaces.length === 0 || namespaces.includes(namespace) || resource?.namespaced === false;
}

export function nameOf(ref: KindRef<unknown>): string {
  const { group, version = "v1", kind } = kindOf(ref);
  return `${kind} (${group ? `${group}/` : ""}${version})`;
}
