import { EventEmitter } from "node:events";
import { ApiError, shielded, shieldListeners, withWriteScope, type CallOptions } from "@keelson/client";
import { Watcher } from "@keelson/watch";
import { LEASE, LeaseClient, type Lease, type Term } from "./lease.js";
import { Observer } from "./observer.js";
import { withDefaults, type ElectionOptions } from "./options.js";

export type { ElectionOptions };

type Action = "read" | "take" | "renew";

/**
 * Elects one leader among the processes that share a Lease.
 *
 * Emits "leading" when this process may work, with `continued` if nobody else has held the Lease since it last did, and
 * "paused" when it must stop at once. The two alternate. "deposed" follows a pause once it is certain that the work
 * will not be continued. It never gives up.
 *
 * Times in the Lease are never compared with a local clock, so clocks may differ by any offset, and their rates by up
 * to `leaseMs / renewDeadlineMs`. A machine that was suspended may notice its loss only at its next renewal.
 *
 * With the defaults, a standby whose own connections have frozen still takes over within 20 s of a crash, and about 5 s
 * of a clean stop. A process that restarts with its old identity waits like any standby. If the Lease is deleted, the
 * leader pauses, recreates it and leads without `continued`, while standbys wait for `leaseMs`.
 */
export class Election extends EventEmitter<{ leading: [{ continued: boolean }]; paused: []; deposed: [] }> {
  readonly #options: Required<ElectionOptions>;
  readonly #leases: LeaseClient;
  readonly #seen: Observer;
  readonly #watcher: Watcher<Lease>;
  readonly #onNews: ((lease: Lease | undefined) => void) | undefined;
  readonly #stopping = new AbortController();
  /** The term under which this process last led, until the Lease is seen to have left it. */
  #term: Term | undefined;
  /** An attempt to take the Lease at version `basis`. It may have succeeded, whatever the reply. */
  #bid: (Term & { basis: string | undefined }) | undefined;
  /** Set from "leading" to "paused". */
  #lead: { sentAt: number; cancelDeadline(): void } | undefined;
  /** The term whose last renewal got a 422. */
  #doubted: Term | undefined;
  #metRival = false;
  #mustRead = true;
  #notBefore = -Infinity;
  #failures = 0;
  #obstacle: { action: Action; text: string } | undefined;
  #wake: (() => void) | undefined;
  #running: Promise<void> | undefined;
  #stopped: Promise<void> | undefined;

  /** @param group Only for this package's `Sharding`, to which leading means being a member. */
  constructor(options: ElectionOptions, group?: { leases: LeaseClient; onNews(lease: Lease | undefined): void }) {
    super();
    this.#onNews = group?.onNews;
    this.#options = withDefaults(options);
    const { client, namespace, name, leaseMs, logger, clock } = this.#options;
    shieldListeners(this, this.#onThrown);
    this.#leases = group?.leases ?? new LeaseClient(this.#options);
    this.#seen = new Observer(leaseMs, clock);
    const fieldSelector = `metadata.name=${name}`;
    this.#watcher = new Watcher<Lease>({ client, kind: LEASE, namespace, fieldSelector, logger, clock });
    this.#watcher.subscribe(({ type, object }) => {
      if (type === "DELETED") this.#seen.offerDeletion(object);
      else this.#seen.offer(object);
      this.#review();
      this.#wake?.();
    });
  }

  /** Reads the clock, so after a stall it is false even before "paused" has been emitted. */
  get leading(): boolean {
    return this.#lead !== undefined && this.#timeLeft(this.#lead.sentAt) > 0;
  }

  /** Whether the Lease has had another holder, who may have worked while this process's caches were filling. */
  get metRival(): boolean {
    return this.#metRival;
  }

  /** Whether another process holds the Lease, by the latest news. */
  get isHeldByOthers(): boolean {
    const holder = this.#seen.lease?.spec?.holderIdentity;
    return Boolean(holder) && holder !== this.#options.identity;
  }

  /** What keeps this process out of the election. Undefined for a leader or standby that has what it needs. */
  get waitingFor(): string | undefined {
    if (this.#obstacle) return this.#obstacle.text;
    const { lastError, synced, behindSince } = this.#watcher.state;
    const refused = lastError instanceof ApiError && lastError.status === 403;
    if (refused && (!synced || behindSince !== undefined)) return this.#permission("list and watch");
    return this.#seen.heardAt === undefined ? `the Lease ${this.#path}` : undefined;
  }

  start(): void {
    if (this.#running || this.#stopped) return;
    this.#watcher.start();
    // After a stall, a handler can write before any timer fires. A write leaves only after its listeners have heard of it.
    const stopListening = this.#options.client.onWrite(() => this.#pauseIfLate());
    this.#stopping.signal.addEventListener("abort", stopListening);
    this.#running = this.#run();
  }

  /** Releases the Lease, so call it after work has stopped. Emits nothing, and never rejects. */
  stop(): Promise<void> {
    return (this.#stopped ??= this.#stop());
  }

  get #path(): string {
    return `${this.#options.namespace}/${this.#options.name}`;
  }

  async #run(): Promise<void> {
    const { clock } = this.#options;
    while (!this.#stopping.signal.aborted) {
      const { action, at } = this.#next();
      const waitMs = Math.max(at, this.#notBefore) - clock.monotonic();
      if (waitMs <= 0) {
        await this.#attempt(action);
        continue;
      }
      await new Promise<void>(resolve => {
        const cancel = clock.setTimeout(resolve, waitMs);
        this.#wake = () => {
          cancel();
          resolve();
        };
      });
    }
  }

  #next(): { action: Action; at: number } {
    const { retryMs } = this.#options;
    const { lease, heardAt = -Infinity, freeAt } = this.#seen;
    if (this.#mustRead) return { action: "read", at: -Infinity };
    if (this.#term || this.#leases.isHeld(lease, this.#bid)) {
      return { action: "renew", at: (this.#lead?.sentAt ?? -Infinity) + retryMs };
    }
    if (this.#leases.isOpen?.(lease)) return { action: "take", at: -Infinity };
    // A renewal is overdue. Either the leader or this watch is dead, and the watch would take too long to tell.
    const overdueAt = heardAt + 1.5 * retryMs;
    return freeAt <= overdueAt ? { action: "take", at: freeAt } : { action: "read", at: overdueAt };
  }

  async #attempt(action: Action): Promise<void> {
    const { clock, retryMs, renewDeadlineMs } = this.#options;
    const sentAt = clock.monotonic();
    // Short, to leave a frozen connection in time; longer after a miss, to reach a server that is only slow.
    const timeoutMs = Math.min(retryMs * 2 ** this.#failures, renewDeadlineMs);
    const options = { timeoutMs, retry: false, signal: this.#stopping.signal };
    const verb = action === "read" ? "get" : action === "take" && !this.#seen.lease ? "create" : "patch";
    try {
      if (action === "read") await this.#read(options);
      else await this.#write(action, sentAt, options);
      if (action !== "read" || this.#obstacle?.action === "read") this.#obstacle = undefined;
      if (action !== "read" || !this.#bid) this.#failures = 0;
    } catch (error) {
      if (!this.#stopping.signal.aborted) this.#failed(error, action, verb, sentAt);
    }
  }

  async #read(options: CallOptions): Promise<void> {
    const { revision } = this.#seen;
    const lease = await this.#leases.read(options);
    if (revision === this.#seen.revision) this.#seen.set(lease);
    else if (lease) this.#seen.offer(lease);
    this.#mustRead = false;
    this.#review();
  }

  async #write(action: "take" | "renew", sentAt: number, options: CallOptions): Promise<void> {
    const basis = this.#seen.lease?.metadata?.resourceVersion;
    const held = this.#term;
    const term = held ?? (this.#bid ??= { acquireTime: this.#leases.timestamp(), basis });
    const { revision } = this.#seen;
    // A bid is not aborted by stop(): it could then land after the release.
    const lease = await (action === "take"
      ? this.#leases.take(this.#seen.lease, term, { ...options, signal: undefined })
      : this.#leases.renew(term, options));
    if (revision === this.#seen.revision) this.#seen.set(lease);
    else this.#seen.offer(lease);
    this.#review();
    if (this.#stopping.signal.aborted || (held && held !== this.#term)) return;
    if (!this.#leases.isHeld(this.#seen.lease, term) || this.#timeLeft(sentAt) <= 0) return;

    const { clock, logger, identity } = this.#options;
    const wasLeading = this.#lead !== undefined;
    this.#term = held ?? { acquireTime: term.acquireTime, uid: lease.metadata?.uid };
    this.#bid = undefined;
    this.#lead?.cancelDeadline();
    const cancelDeadline = clock.setTimeout(() => this.#pause("it was not renewed in time"), this.#timeLeft(sentAt));
    this.#lead = { sentAt, cancelDeadline };
    if (wasLeading) return;
    const continued = held !== undefined;
    logger.info({ lease: this.#path, identity, continued }, this.#leases.isShared ? "Sharing the work" : "Leading");
    this.#tell(() => this.emit("leading", { continued }));
  }

  /** Draws the consequences of the latest news, and of the time. */
  #review(): void {
    const { lease } = this.#seen;
    if (lease && lease.spec?.holderIdentity !== this.#options.identity) this.#metRival = true;
    this.#pauseIfLate();
    if (this.#term && !this.#leases.isHeld(lease, this.#term)) {
      // Within the deadline, no standby can have taken it before it was deleted.
      if (!lease && this.leading && !this.#leases.isShared) this.#seen.freeAt = -Infinity;
      this.#term = undefined;
      this.#pause(lease ? "it has changed hands" : "it was deleted");
      this.#tell(() => this.emit("deposed"));
    }
    const overtaken = this.#bid?.basis !== lease?.metadata?.resourceVersion;
    if (overtaken && !this.#leases.isHeld(lease, this.#bid)) this.#bid = undefined;
    const standingBy = !this.#term && !this.#bid && this.#seen.freeAt > this.#options.clock.monotonic();
    if (standingBy && !this.#leases.isOpen?.(lease) && this.#obstacle?.action !== "read") this.#obstacle = undefined;
    this.#tell(() => this.#onNews?.(lease));
  }

  #failed(error: unknown, action: Action, verb: string, sentAt: number): void {
    const { retryMs, namespace, logger } = this.#options;
    const status = error instanceof ApiError && error.answered ? error.status : undefined;
    const outdated = status === 404 || status === 409 || status === 422;
    if (outdated || action === "take") this.#mustRead = true;
    this.#notBefore = sentAt + (this.#term || status === 409 ? retryMs / 4 : retryMs);
    // A term that is over gets one 422, and the read that follows ends it. A second is a policy's denial.
    const refused = status === 422 ? this.#term : undefined;
    const isDenied = refused !== undefined && refused === this.#doubted;
    this.#doubted = refused;
    if (status === 409 || (outdated && action === "renew" && !isDenied)) return;

    let text: string | undefined;
    if (status === 403) text = this.#permission(verb);
    else if (status === 404 && verb === "create") text = `the namespace ${namespace}, to hold the Lease`;
    else if (status === 400 || status === 422) text = `the Lease ${this.#path}: ${(error as ApiError).message}`;
    if (this.#failures++ === 0 || (text && text !== this.#obstacle?.text)) {
      logger.warn({ err: error, lease: this.#path }, `Could not ${action} the Lease; still trying`);
    }
    if (text) this.#obstacle = { action, text };
  }

  #pauseIfLate(): void {
    if (!this.leading) this.#pause("it was not renewed in time");
  }

  #pause(reason: string): void {
    if (!this.#lead) return;
    this.#lead.cancelDeadline();
    this.#lead = undefined;
    this.#options.logger.warn({ lease: this.#path }, `Pausing work for want of the Lease: ${reason}`);
    this.#tell(() => this.emit("paused"));
  }

  #tell(emit: () => void): void {
    try {
      // A handler's write may have brought this about, and the listeners are no part of its run.
      withWriteScope(undefined, emit);
    } catch (error) {
      this.#onThrown(error);
    }
  }

  readonly #onThrown = (err: unknown): void =>
    shielded(this.#options.logger).error({ err, lease: this.#path }, "An election listener threw");

  /** Counted from before the request left: others start counting later, when they see its result. */
  #timeLeft(sentAt: number): number {
    return sentAt + this.#options.renewDeadlineMs - this.#options.clock.monotonic();
  }

  #permission(verb: string): string {
    return `permission to ${verb} leases.coordination.k8s.io in namespace ${this.#options.namespace}`;
  }

  async #stop(): Promise<void> {
    this.#lead?.cancelDeadline();
    this.#lead = undefined;
    this.#stopping.abort();
    this.#wake?.();
    await Promise.all([this.#running, this.#watcher.stop()]);
    const term = this.#term ?? this.#bid;
    if (term)
      await this.#leases.release(term, this.#options.retryMs).catch((error: unknown) => {
        this.#options.logger.warn({ err: error, lease: this.#path }, "Could not release the Lease; it will expire");
      });
    await this.#leases.close();
  }
}
