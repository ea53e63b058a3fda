import { hash } from "node:crypto";
import { ApiError, compareResourceVersions, retry, type CallOptions, type Operation } from "@keelson/client";
import type { Digests } from "@keelson/watch";
import type { QueueBy } from "../types.js";
import { LeaseClient, type Lease, type LeaseOptions, type Term } from "./lease.js";
import { joined, mostMembers, without, type Member, type Table } from "./table.js";

const tableKey = "keelson.dev/shards";
const handoverKey = "keelson.dev/handover";
const beatPrefix = "keelson.dev/renewed.";

/** The shards that a member gave away with the table's last write, and what it knew then. The next write drops this. */
export interface Handover {
  shards: readonly number[];
  digests: Digests;
}

/**
 * A Lease that a group holds together. To a replica without shards, or with others, it is a Lease whose holder keeps
 * renewing it, so the two never work at once. A term is a membership, and the table is an annotation.
 */
export class GroupLease extends LeaseClient {
  override readonly isShared = true;
  /** Of this process's latest term that the server has confirmed. */
  memberId = "";
  readonly #holder: string;

  constructor(options: LeaseOptions, queueBy: QueueBy) {
    super(options);
    this.#holder = `shards by ${queueBy}`;
  }

  /** Undefined unless this group holds the Lease, and its table is whole. */
  tableOf(lease: Lease | undefined): Table | undefined {
    if (lease?.spec?.holderIdentity !== this.#holder) return undefined;
    try {
      const table = JSON.parse(lease.metadata?.annotations?.[tableKey] ?? "") as Member[];
      return table.every(({ holds, due, ready }) => [holds, due, ready].every(Array.isArray)) ? table : undefined;
    } catch {
      return undefined;
    }
  }

  handoverOf(lease: Lease | undefined): Handover | undefined {
    const { annotations, resourceVersion } = lease?.metadata ?? {};
    if (!annotations?.[handoverKey]) return undefined;
    try {
      const { shards, digests } = JSON.parse(annotations[handoverKey]) as Handover;
      // A version beyond the Lease's own is from before a restore, and would hide the objects that get it again.
      const reached = Object.entries(digests).filter(
        ([, version]) => (compareResourceVersions(version, resourceVersion!) ?? 1) <= 0,
      );
      return { shards: [...shards], digests: Object.fromEntries(reached) };
    } catch {
      return undefined;
    }
  }

  /** It differs after each renewal of that member's. */
  beatOf(lease: Lease, id: string): string | undefined {
    return lease.metadata?.annotations?.[beatPrefix + id];
  }

  override isOpen(lease: Lease | undefined): boolean {
    return (this.tableOf(lease)?.length ?? Infinity) < mostMembers;
  }

  override isHeld(lease: Lease | undefined, term: Term | undefined): boolean {
    const id = term && this.#idOf(term);
    if (!id || !this.tableOf(lease)?.some(member => member.id === id)) return false;
    this.memberId = id;
    return true;
  }

  override take(seen: Lease | undefined, term: Term, options: CallOptions): Promise<Lease> {
    const id = this.#idOf(term);
    const others = this.isOpen(seen) ? this.tableOf(seen) : undefined;
    const now = this.timestamp();
    const annotations = {
      ...annotationsFor(seen, joined(others ?? [], id, this.options.identity)),
      [beatPrefix + id]: now,
    };
    const spec = others ? { renewTime: now } : { ...this.specFor(seen, term), holderIdentity: this.#holder };
    return this.change(seen, spec, annotations, options);
  }

  /** Members do not contend for this. One that has been removed leaves a stray beat, and learns of it from the reply. */
  override renew(term: Term, options: CallOptions): Promise<Lease> {
    const now = this.timestamp();
    const beat = `/metadata/annotations/${(beatPrefix + this.#idOf(term)).replace("/", "~1")}`;
    const operations: Operation[] = [
      { op: "test", path: "/spec/holderIdentity", value: this.#holder },
      { op: "add", path: beat, value: now },
      { op: "add", path: "/spec/renewTime", value: now },
    ];
    return this.patch(operations, options);
  }

  /** Succeeds only if the Lease is still exactly as `seen`, so a member that has renewed since is never removed. */
  write(seen: Lease, table: Table, options: CallOptions, handover?: Handover): Promise<Lease> {
    const spec = table.length > 0 ? {} : { holderIdentity: "" };
    return this.change(seen, spec, annotationsFor(seen, table, handover), options);
  }

  override async release(term: Term, timeoutMs: number): Promise<void> {
    const options = { timeoutMs, retry: false };
    const attempt = async (): Promise<void> => {
      const lease = await this.read(options);
      if (this.isHeld(lease, term))
        await this.write(lease!, without(this.tableOf(lease)!, [this.#idOf(term)]), options);
    };
    // One other failure is allowed, since the second attempt gets a new connection, in case the first was frozen.
    let failures = 0;
    const when = (error: unknown): boolean => (error instanceof ApiError && error.status === 409) || ++failures < 2;
    await retry(attempt, { firstMs: 10, maxMs: 200, attempts: 20, when });
  }

  #idOf({ acquireTime }: Term): string {
    return hash("sha256", `${this.options.identity} ${acquireTime}`).slice(0, 10);
  }
}

/** As a merge patch, which also removes the beats of those who are no members. */
function annotationsFor(seen: Lease | undefined, table: Table, handover?: Handover): Record<string, string | null> {
  const stray = Object.keys(seen?.metadata?.annotations ?? {}).filter(
    key => key.startsWith(beatPrefix) && !table.some(({ id }) => key === beatPrefix + id),
  );
  return {
    ...Object.fromEntries(stray.map(key => [key, null])),
    [tableKey]: table.length > 0 ? JSON.stringify(table) : null,
    [handoverKey]: handover ? JSON.stringify(handover) : null,
  };
}
