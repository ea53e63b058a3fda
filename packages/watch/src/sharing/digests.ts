// A process that takes over another's work must know all that the other did. If their caches hold the same objects at the
// same versions it does, and a digest shows that without a list.

import { hash } from "node:crypto";
import { crc32 } from "node:zlib";
import { kindOf } from "@keelson/client";
import type { Entry } from "../cache/entry.js";
import { fillerOf, type Watcher } from "../watcher.js";
import type { PooledFeed } from "./feed.js";

/** The version that each feed had reached on each watch, by a digest of what that held. They must fit in an annotation. */
export type Digests = Record<string, string>;

const mostDigests = 1000;

export function digestsOf<T>(feeds: readonly PooledFeed<T>[]): Digests {
  const pairs = soundWatchers(feeds).flatMap(watcher => {
    const { partition } = watcher[fillerOf];
    const known = partition.known();
    if (!known) return [];
    const sum = sumOf(known);
    return feeds.flatMap(feed => {
      const version = feed.watchers.includes(watcher) && feed.reached(partition, known);
      return version ? [[digest(feed, watcher, sum), version] as const] : [];
    });
  });
  return Object.fromEntries(pairs.slice(0, mostDigests));
}

/** The feeds whose listeners have been told of just what the other pool held. */
export function feedsLike<T>(digests: Digests, feeds: readonly PooledFeed<T>[]): Set<PooledFeed<T>> {
  const sums = new Map(soundWatchers(feeds).map(each => [each, sumOf(each[fillerOf].partition.streamed())]));
  const alike = new Set<PooledFeed<T>>();
  for (const feed of feeds) {
    const reached = feed.watchers.map(each => sums.has(each) && digests[digest(feed, each, sums.get(each)!)]);
    if (!feed.isSynced || !reached.every(Boolean)) continue;
    for (const [at, watcher] of feed.watchers.entries()) {
      const { partition } = watcher[fillerOf];
      feed.confirm(partition, partition.position!, reached[at] as string);
    }
    alike.add(feed);
  }
  return alike;
}

function soundWatchers<T>(feeds: readonly PooledFeed<T>[]): Watcher<T>[] {
  return [...new Set(feeds.flatMap(feed => feed.watchers))].filter(
    ({ [fillerOf]: { partition, stream } }) => partition.isTrusted && stream.absences === 0,
  );
}

/** A sum, since each cache has its own order. CRC is linear, so two objects' changes could cancel, but for the second round. */
function sumOf<T>(entries: Iterable<Entry<T>>): number {
  let sum = 0;
  for (const { metadata } of entries) sum += crc32(String(crc32(`${metadata.uid} ${metadata.resourceVersion}`)));
  return sum;
}

/** What a feed has confirmed beyond its watch holds for its own scope only. */
function digest<T>({ scope }: PooledFeed<T>, watcher: Watcher<T>, sum: number): string {
  // As declared, since a kind without a version has a watch of its own, which may be at another point.
  const { group, version } = kindOf(watcher[fillerOf].kind);
  return hash("sha256", JSON.stringify([group, version, watcher.name, scope, sum])).slice(0, 16);
}
