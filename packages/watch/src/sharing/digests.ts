// A process that takes over another's work must know all that the other did. If their caches hold the same objects at the
// same versions it does, and a digest shows that without a list.

import { hash } from "node:crypto";
import { crc32 } from "node:zlib";
import type { Entry } from "../cache/entry.js";
import { fillerOf, type Watcher } from "../watcher.js";
import type { PooledFeed } from "./feed.js";

/** The version that each watch of a pool had reached, by a digest of what it held. They must fit in an annotation. */
export type Digests = Record<string, string>;

const mostDigests = 1000;

export function digestsOf(watchers: readonly Watcher<unknown>[]): Digests {
  const pairs = watchers.filter(isSound).flatMap(watcher => {
    const { partition } = watcher[fillerOf];
    const known = partition.known();
    return known ? [[digest(watcher, known), partition.position!] as const] : [];
  });
  return Object.fromEntries(pairs.slice(0, mostDigests));
}

/** The feeds whose listeners have been told of just what the other pool held. */
export function feedsLike<T>(digests: Digests, feeds: readonly PooledFeed<T>[]): Set<PooledFeed<T>> {
  const watchers = [...new Set(feeds.flatMap(feed => feed.watchers))].filter(isSound);
  const reached = new Map(watchers.map(each => [each, digests[digest(each, each[fillerOf].partition.streamed())]]));
  const alike = feeds.filter(feed => feed.isSynced && feed.watchers.every(each => reached.get(each) !== undefined));
  for (const feed of alike) {
    for (const watcher of feed.watchers) {
      const { partition } = watcher[fillerOf];
      feed.confirm(partition, partition.position!, reached.get(watcher)!);
    }
  }
  return new Set(alike);
}

function isSound<T>({ [fillerOf]: { partition, stream } }: Watcher<T>): boolean {
  return partition.isTrusted && stream.absences === 0;
}

function digest<T>({ name, resource }: Watcher<T>, entries: Iterable<Entry<T>>): string {
  // A sum, since each cache has its own order. CRC is linear, so two objects' changes could cancel, but for the second round.
  let sum = 0;
  for (const { metadata } of entries) sum += crc32(String(crc32(`${metadata.uid} ${metadata.resourceVersion}`)));
  return hash("sha256", `${resource!.apiVersion} ${name} ${sum}`).slice(0, 16);
}
