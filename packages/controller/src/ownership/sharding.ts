import { EventEmitter } from "node:events";
import { isDeepStrictEqual } from "node:util";
import { ApiError, logThrownTo, shieldListeners, unlessAborted, type ObjectRef } from "@keelson/client";
import { inside, type Controller } from "../controller.js";
import { Election } from "./election.js";
import { GroupLease, type Handover } from "./group-lease.js";
import type { Lease } from "./lease.js";
import { Moves, type MoveHooks } from "./moves.js";
import { withDefaults, type ElectionOptions } from "./options.js";
import type { Stage } from "./ownership.js";
import { RollCall } from "./roll-call.js";
import { dutiesOf, told, type Table } from "./table.js";

export interface ShardingOptions extends ElectionOptions, MoveHooks {
  /** It must not have started. Start it on standby: from then on, this activates and pauses it. */
  controller: Controller;
}

/** Who has an object. Replicas are named by their identities. */
export interface Whereabouts {
  shard: number;
  holder: string | undefined;
  /** Set while the shard moves. */
  next: string | undefined;
  /** What this replica does about it, if anything. */
  stage: Stage | undefined;
}

/** This replica starts or stops work on some shards. "paused" and "continued" are for want of the Lease. */
export interface ShardsChange {
  change: "taken" | "given" | "paused" | "continued";
  shards: readonly number[];
}

/**
 * Shares a controller's objects among the processes that share a Lease. It takes an `Election`'s place.
 *
 * The member that has been there longest also leads, for work that must run once. "leading" and "paused" say when.
 */
export class Sharding extends EventEmitter<{ leading: []; paused: []; shards: [ShardsChange] }> {
  readonly #options: ShardingOptions & Required<ElectionOptions>;
  readonly #leases: GroupLease;
  readonly #election: Election;
  readonly #stages = new Map<number, Stage>();
  readonly #stopping = new AbortController();
  #lease: Lease | undefined;
  /** That Lease's, parsed once. Empty unless this group holds it. */
  #table: Table = [];
  #handover: Handover | undefined;
  #moves: Moves | undefined;
  #rollCall: RollCall | undefined;
  #wasLeading = false;
  #rival: string | undefined;
  /** The version on which the last write was based. Another on that version could only fail. */
  #basis: string | undefined;
  #isWriting = false;
  #left: { promise: Promise<void>; resolve(): void } | undefined;

  constructor(options: ShardingOptions) {
    super();
    const { controller } = options;
    const { surroundings, hasStarted } = controller[inside];
    if (hasStarted) throw new Error("Sharding must be given its controller before that starts");
    this.#options = { ...options, ...withDefaults(options) };
    shieldListeners(this, logThrownTo(this.#options.logger));
    surroundings.ownership.stages = this.#stages;
    this.#leases = new GroupLease(this.#options, surroundings.queueBy);
    const onNews = (lease: Lease | undefined): void => {
      this.#lease = lease;
      this.#table = this.#leases.tableOf(lease) ?? [];
      this.#handover = this.#leases.handoverOf(lease);
      this.#review();
    };
    this.#election = new Election(options, { leases: this.#leases, onNews })
      .on("leading", ({ continued }) => this.#activate(continued))
      .on("paused", () => {
        const shards = this.#owned();
        void controller.pause();
        this.#report("paused", shards);
        this.#review();
      })
      .on("deposed", () => controller.standBy());
  }

  /** Whether this member may do the work that runs once. */
  get leading(): boolean {
    return this.#election.leading && this.#table[0]?.id === this.#leases.memberId;
  }

  /** As for an election. A replica that stands by for one without shards waits for nothing. */
  get waitingFor(): string | undefined {
    return this.#election.waitingFor;
  }

  /** Whether another process held the Lease first. The first member keeps a share, whoever joins meanwhile. */
  get isHeldByOthers(): boolean {
    const [first] = this.#table;
    return first ? first.name !== this.#options.identity : Boolean(this.#rival);
  }

  /** `working` is none while the Lease is not good. `moving` are on their way here or away, and `members` includes this one. */
  get stats(): { working: number; moving: number; members: number } {
    const working = [...this.#stages.values()].filter(stage => stage === "working" || stage === "leaving").length;
    const members = this.#table.length;
    return { working: this.#election.leading ? working : 0, moving: this.#stages.size - working, members };
  }

  find({ group, kind, ...object }: ObjectRef & { group: string; kind: string }): Whereabouts {
    const shard = this.#options.controller[inside].surroundings.ownership.shardOf(`${kind}.${group}`, object);
    const table = this.#table;
    return {
      shard,
      holder: table.find(({ holds }) => holds.includes(shard))?.name,
      next: table.find(({ due, ready }) => due.includes(shard) || ready.includes(shard))?.name,
      stage: this.#election.leading ? this.#stages.get(shard) : undefined,
    };
  }

  /** Joins once the controller's caches have loaded, so that a replica which cannot work is given nothing. */
  start(): void {
    const join = (): unknown => this.#left || this.#election.start();
    this.#options.controller.synced(this.#stopping.signal).then(join, () => undefined);
  }

  /** Works on until the others have taken its shards, nobody is left to take them, or `signal` aborts. Never rejects. */
  async leave(signal?: AbortSignal): Promise<void> {
    let resolve!: () => void;
    this.#left ??= { promise: new Promise(settle => (resolve = settle)), resolve };
    this.#review();
    await unlessAborted(this.#left.promise, signal).catch(() => undefined);
  }

  /** Gives up whatever it still holds, so call it after work has stopped. Never rejects. */
  stop(): Promise<void> {
    this.#stopping.abort();
    this.#left?.resolve();
    return this.#election.stop();
  }

  #activate(continued: boolean): void {
    const { controller, leaseMs } = this.#options;
    controller.activate({ continued });
    const { activation, surroundings } = controller[inside];
    if (continued) this.#report("continued", this.#owned());
    else this.#moves = activation && new Moves(activation, surroundings, this.#options, this.#review, this.#report);
    this.#rollCall = new RollCall(this.#leases.memberId, leaseMs);
    this.#review();
  }

  #owned(): number[] {
    const { ownership } = this.#options.controller[inside].surroundings;
    return [...this.#stages.keys()].filter(shard => ownership.owns(shard));
  }

  readonly #report = (change: ShardsChange["change"], shards: readonly number[]): void => {
    const { logger } = this.#options;
    const fields = {
      shards: shards.length,
      total: this.#owned().filter(shard => this.#stages.get(shard) !== "closed").length,
    };
    if (change === "taken" || change === "given")
      logger.info(fields, change === "taken" ? "Taking over shards" : "Handing over shards");
    this.emit("shards", { change, shards });
  };

  /** Does what the table asks, and tells the others what is new. It is called with every renewal, so it needs no timer. */
  readonly #review = (): void => {
    const lease = this.#lease;
    const { controller, clock } = this.#options;
    const table = this.#table;
    const id = this.#leases.memberId;
    const me = this.#election.leading ? table.find(member => member.id === id) : undefined;
    if (this.#stopping.signal.aborted) return;
    this.#announce();
    const hasHeirs = table.some(member => member !== me && !member.leaving);
    if (!me || !hasHeirs || (me.leaving && me.holds.length + me.ready.length === 0)) this.#left?.resolve();
    if (!me || !this.#moves || controller[inside].isStopping) return;

    const beats = new Map(table.map(member => [member.id, this.#leases.beatOf(lease!, member.id)]));
    const { overdue, expired } = this.#rollCall!.call(beats, clock.monotonic());
    const duties = dutiesOf(table, id, overdue);
    // Only a restored etcd takes a shard from a member, and then nothing that it knows can be trusted.
    if (this.#owned().some(shard => !duties.held.has(shard))) return this.#activate(false);
    this.#moves.follow(duties, this.#handover);
    const next = told(table, id, {
      expired,
      leaving: this.#left !== undefined,
      isLoaded: shard => this.#stages.get(shard) === "loaded",
      isGone: shard => (this.#stages.get(shard) ?? "drained") === "drained",
    });
    if (!isDeepStrictEqual(next, table)) void this.#write(lease!, next, expired);
  };

  /** Says when this replica starts or stops leading, and when it finds others at work that it cannot join. */
  #announce(): void {
    const { logger } = this.#options;
    const holder = this.#table.length === 0 ? this.#lease?.spec?.holderIdentity : undefined;
    if (holder && holder !== this.#rival) logger.info({ holder }, "Standing by until the Lease's holder has gone");
    this.#rival = holder;
    if (this.#wasLeading === this.leading) return;
    this.#wasLeading = !this.#wasLeading;
    if (this.#wasLeading) logger.info({}, "Leading");
    this.emit(this.#wasLeading ? "leading" : "paused");
  }

  async #write(seen: Lease, table: Table, expired: readonly string[]): Promise<void> {
    const { logger, retryMs, controller } = this.#options;
    const { resourceVersion } = seen.metadata!;
    if (this.#isWriting || resourceVersion === this.#basis) return;
    [this.#isWriting, this.#basis] = [true, resourceVersion];
    const lost = this.#table.filter(({ id }) => expired.includes(id)).map(({ name }) => name);
    const [before, after] = [this.#table, table].map(each => dutiesOf(each, this.#leases.memberId).held);
    const shards = [...before!].filter(shard => !after!.has(shard) && this.#stages.get(shard) === "drained");
    const handover = shards.length > 0 ? { shards, digests: controller[inside].activation!.digests() } : undefined;
    const options = { timeoutMs: 2 * retryMs, retry: false, signal: this.#stopping.signal };
    try {
      await this.#leases.write(seen, table, options, handover);
      if (lost.length > 0) logger.warn({ replicas: lost }, "Sharing out the shards of replicas that stopped renewing");
    } catch (err) {
      const isExpected = this.#stopping.signal.aborted || (err instanceof ApiError && err.status === 409);
      if (!isExpected) logger.warn({ err }, "Could not write the table of shards; still trying");
    }
    this.#isWriting = false;
    this.#review();
  }
}
