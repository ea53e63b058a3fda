import { crc32 } from "node:zlib";
import type { ObjectRef } from "@keelson/client";
import type { QueueBy } from "../types.js";
import { shardCount } from "./table.js";

/**
 * What a replica does about a shard, in the order of a shard's stay. It keeps the content from "loading" on, and works
 * from "starting" on. Once "closed", runs under way may finish, and no other starts. Once "drained", it may be given away.
 */
export type Stage = "loading" | "loaded" | "starting" | "working" | "leaving" | "closed" | "drained";

const atWork: readonly (Stage | undefined)[] = ["starting", "working", "leaving", "closed"];

/** Says which objects are this replica's to work on. Without shards there is one, shard 0, and a leader has it. */
export class Ownership {
  /** By shard. Undefined without shards. */
  stages: Map<number, Stage> | undefined;
  /** Each is called when the lead is lost. They are for work outside the loop. */
  readonly onLoss = new Set<() => void>();
  #leading = false;
  #listener: (() => void) | undefined;

  constructor(readonly queueBy: QueueBy) {}

  /** Objects that share a queue share a shard, and so do namesakes. Every release must give the same answer. */
  shardOf(groupKind: string, { name, namespace = "" }: ObjectRef): number {
    const { stages, queueBy } = this;
    if (!stages || queueBy === "global") return 0;
    return (
      crc32(queueBy === "kind" ? groupKind : queueBy === "kindNs" ? namespace : `${namespace}/${name}`) % shardCount
    );
  }

  /** Whether the cache should have the object's content. A standby's should, too. */
  keeps(groupKind: string, object: ObjectRef): boolean {
    return this.stages?.has(this.shardOf(groupKind, object)) ?? true;
  }

  owns(shard: number): boolean {
    return this.#leading && (!this.stages || atWork.includes(this.stages.get(shard)));
  }

  mayStart(shard: number): boolean {
    return this.owns(shard) && this.stages?.get(shard) !== "closed";
  }

  /** The listener is called when the lead is won or lost. */
  onChange(listener: () => void): void {
    this.#listener = listener;
  }

  /** Whether this replica's Lease is good, or it needs none. */
  set leading(leading: boolean) {
    this.#leading = leading;
    this.#listener?.();
    if (!leading) for (const listener of this.onLoss) listener();
  }
}
