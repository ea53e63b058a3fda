import { backoffMs } from "@keelson/client";
import type { Write } from "./backlog.js";
import type { Budget } from "./budget.js";
import { keyOf, type Change, type Pending } from "./changes.js";
import { Draft, type BucketChange, type Outcome } from "./draft.js";
import { describeFailure, statusOf, StoreError, type StoreErrorCode } from "./errors.js";
import { decode, encode, format, maxReceipts, versionBytes, withBudgetFullAt } from "./format.js";
import type { BucketObject, Content, Receipt, Stored } from "./format.js";
import { Mirror } from "./mirror.js";
import { Preview } from "./preview.js";
import { Rivals } from "./rivals.js";
import type { Server } from "./server.js";

/** What a bucket needs from the store that it is part of. */
export interface BucketOwner {
  readonly database: string;
  readonly store: string;
  readonly server: Server;
  readonly budget: Budget;
  readonly writer: string;
  readonly importing: boolean;
  readonly bytes: number;
  changed(bucket: Bucket, previous: Stored | undefined): void;
  skipped(error: unknown): void;
}

/** One guarded request, which carries the first `outcomes.length` changes of the queue. */
interface Attempt {
  base: Stored | undefined;
  body: Buffer;
  data: Buffer;
  content: Content;
  receipt: Receipt;
  outcomes: Outcome[];
  skipped: unknown[];
  /** A copy was sent and not refused: it may have committed, or may yet. */
  uncertain: boolean;
  /** Gives its bytes back to the budget. */
  refund(): void;
}

/** The statuses that blame the request itself. All others, 403 and 404 included, can be mended while writes wait. */
const refusals = [400, 413, 422];
const receiptFields = ["writer", "request", "commit"];

/**
 * Applies changes to one object in order, each at most once, with one request in flight. An attempt is repeated byte
 * for byte until the object has moved on, which blocks any late copy; its receipts then tell whether it committed.
 */
export class Bucket {
  readonly mirror: Mirror;
  /** What this process has had stored. */
  writtenBytes = 0;
  readonly #owner: BucketOwner;
  /** A change stays here until its outcome is known, and leaves as the mirror takes it in. */
  readonly #queue: Pending<BucketChange>[] = [];
  readonly #rivals: Rivals;
  #preview: Preview | undefined;
  #attempt: Attempt | undefined;
  #requests = 0;
  #conflicts = 0;
  /** Halved when the server refuses a batch, until the change to blame is alone. */
  #batchLimit = Infinity;
  #running = false;
  /** The budget has let the next batch through. That holds until it is settled, so a conflict costs no second wait. */
  #allowed = false;
  /** Present while the budget holds the queue back: by key, the sets that no later change depends on. */
  #mergeable: Map<string, Write> | undefined;

  constructor(owner: BucketOwner, name: string) {
    this.#owner = owner;
    this.#rivals = new Rivals(owner.writer);
    this.mirror = new Mirror(owner.database, name, owner.server, previous => {
      this.#preview = undefined;
      const own = this.#attempt && this.#holdsReceipt(this.#attempt) ? this.#attempt : undefined;
      if (own) this.#committed(own);
      this.#rivals.saw(this.mirror.stored, own?.content);
      owner.changed(this, previous);
    });
  }

  get content(): Content | undefined {
    return this.mirror.stored?.content;
  }

  get bytes(): number {
    return Math.max(this.content?.bytes ?? 0, this.#attempt?.content.bytes ?? 0);
  }

  /** What it would cost to send the queue, beside the queue's own bytes. */
  get rewriteBytes(): number {
    return this.#queue.length > 0 && this.content ? versionBytes(this.content) : 0;
  }

  get preview(): Preview {
    const { superseded } = this.#rivals;
    return (this.#preview ??= new Preview(
      this.#owner.store,
      this.#queue,
      this.content?.pairs ?? new Map(),
      superseded,
    ));
  }

  /** For a change that is one part of many, or none of a caller's. */
  write(change: Exclude<BucketChange, { key: string }>): Promise<string | null> {
    this.#mergeable?.clear();
    return new Promise((resolve, reject) => {
      this.#queue.push({ change, resolve, reject });
      this.wake();
    });
  }

  /** The waiting write that `change` can merge into, so that a long wait does not fill the backlog. */
  supersededBy(change: Change): Write | undefined {
    return change.type === "set" ? this.#mergeable?.get(change.key) : undefined;
  }

  /** Takes a write of one key, which is new or has just been merged into. */
  add(write: Write): void {
    const { change } = write;
    if (change.type === "set" && this.supersededBy(change) === write) {
      return this.#preview?.replaced(change.key, change.value);
    }
    if (change.type === "set") this.#mergeable?.set(change.key, write);
    else this.#mergeable?.delete(keyOf(change)!);
    this.#queue.push(write as Pending<BucketChange>);
    this.wake();
  }

  /** The content of an object that is the request in flight, which saves decoding a second copy of it. */
  sentAs(object: BucketObject): Content | undefined {
    const attempt = this.#attempt;
    const fields = (of: BucketObject | Content): string => JSON.stringify([of.commit, of.receipts], receiptFields);
    const same = attempt && object.format === format && fields(object) === fields(attempt.content);
    return same && holdsData(object, attempt) ? attempt.content : undefined;
  }

  wake(): void {
    if (this.#running) return;
    this.#running = true;
    // Writes made in the same tick share a request. The loop rejects only on closing, which abandons the queue.
    queueMicrotask(() => void this.#run().catch(() => {}));
  }

  giveWay(): void {
    for (const pending of this.#queue) this.#rivals.giveWay(pending);
    // A later write must not share the fate of these.
    this.#mergeable?.clear();
  }

  abandon(): void {
    if (this.#attempt) this.#fail(this.#attempt.outcomes.length, "OutcomeUnknown", "closed before the server answered");
    this.#fail(this.#queue.length, "Closed", "closed before the write was sent");
  }

  async #run(): Promise<void> {
    const { server, budget } = this.#owner;
    const hasWork = (): boolean => this.#queue[0] !== undefined && mayStart(this.#queue[0]);
    while (hasWork()) {
      // Before taking a turn, which other stores need, and before choosing the batch, which grows meanwhile.
      const waiting = this.#allowed ? undefined : budget.wait(this.#owner.store);
      if (waiting) {
        this.#mergeable ??= new Map();
        await waiting;
      }
      // While a failed attempt waits to be repeated, the watch may show that it committed.
      await server.persist(async () => (hasWork() ? server.inTurn(() => this.#step()) : undefined));
      if (this.#conflicts > 1) await server.pause(backoffMs(this.#conflicts - 1, { firstMs: 2, maxMs: 50 }));
    }
    this.#batchLimit = Infinity;
    this.#running = false;
  }

  async #step(): Promise<void> {
    if (this.#attempt && this.#attempt.base !== this.mirror.stored) this.#overtaken(this.#attempt);
    // Asked in the tick in which the attempt is charged, so that many buckets cannot all spend the same bytes.
    if (!(this.#allowed ||= this.#owner.budget.allows(this.#owner.store))) return;
    this.#mergeable = undefined;
    if (!this.#attempt) await this.#prepare();
    if (this.#attempt) await this.#send(this.#attempt);
  }

  /** Makes the next attempt, or settles a batch that turns out to change nothing. */
  async #prepare(): Promise<void> {
    const blocked = this.#queue.findIndex(pending => !mayStart(pending));
    const batch = this.#queue.slice(0, Math.min(this.#batchLimit, blocked < 0 ? Infinity : blocked));
    let base = this.mirror.stored;
    let { draft, outcomes } = this.#draft(batch);
    if (!draft.changed && batch.some(({ change }, index) => needsCurrentState(change, outcomes[index]!))) {
      // "Nothing to do" was judged from a copy that may lag behind another replica's write.
      await this.mirror.refresh();
      if (this.#queue[0] !== batch[0]) return;
      if (base !== this.mirror.stored) ({ draft, outcomes } = this.#draft(batch));
      base = this.mirror.stored;
    }
    if (!draft.changed) return this.#settle(outcomes, draft.skipped);

    const { database, store, writer, budget } = this.#owner;
    const commit = (base?.content?.commit ?? 0) + 1;
    const receipt = { writer, request: ++this.#requests, commit };
    const others = base?.content?.receipts.filter(other => other.writer !== writer) ?? [];
    const receipts = [...others, receipt].slice(-maxReceipts);
    const { pairs, provenance, skipped } = draft;
    const metadata = withBudgetFullAt(base?.metadata ?? { name: this.mirror.name }, budget.fullAt);
    const encoded = encode(database, metadata, { store, commit, receipts, pairs, provenance });
    const refund = budget.spend(store, versionBytes(encoded.content));
    this.#attempt = { ...encoded, base, receipt, outcomes, skipped, uncertain: false, refund };
  }

  #draft(batch: readonly Pending<BucketChange>[]): { draft: Draft; outcomes: Outcome[] } {
    const { store, importing, bytes } = this.#owner;
    const draft = new Draft(store, this.content, { importing, elsewhereBytes: bytes - this.bytes });
    const problem = this.mirror.stored?.problem;
    const refuse = (change: BucketChange): Outcome => {
      const message = `the StoreBucket ${this.mirror.name} is left alone, because ${problem}`;
      return { error: new StoreError("Unreadable", store, keyOf(change), message) };
    };
    const outcomeOf = (pending: Pending<BucketChange>): Outcome => {
      const { change } = pending;
      if (problem) return refuse(change);
      if (!this.#rivals.superseded.has(pending)) return draft.apply(change);
      const what = change.type === "clear" ? "to one of the buckets, which is left as it is" : "the key";
      const message = `another replica took over while this write waited, and has since written ${what}`;
      return { error: new StoreError("Superseded", store, keyOf(change), message) };
    };
    return { draft, outcomes: batch.map(outcomeOf) };
  }

  async #send(attempt: Attempt): Promise<void> {
    const { server, database } = this.#owner;
    const { name, deletions } = this.mirror;
    let reply: BucketObject;
    try {
      reply = await (attempt.base ? server.replace(name, attempt.body) : server.create(attempt.body));
    } catch (error) {
      return this.#notAccepted(attempt, error);
    }
    if (this.#attempt !== attempt) return;
    const stored = holdsData(reply, attempt)
      ? { metadata: reply.metadata!, content: attempt.content }
      : decode(database, reply);
    // The request's promises are old by now, and would keep this large string until a major collection.
    reply.data = undefined;
    if (deletions === this.mirror.deletions) this.mirror.written(stored, attempt.base);
    // The deletion may be of this object or of an earlier one, and reads must show the write once it is acknowledged.
    else await this.mirror.refresh();
    if (this.#attempt !== attempt) return;
    if (stored.content === attempt.content) this.#committed(attempt);
    else this.#fail(attempt.outcomes.length, "OutcomeUnknown", "the server stored something other than what was sent");
  }

  /** Throws if the attempt should be repeated after a wait. */
  async #notAccepted(attempt: Attempt, error: unknown): Promise<void> {
    if (this.#attempt !== attempt) return;
    const status = statusOf(error) ?? 500;
    if (status >= 500) attempt.uncertain = true;
    if (refusals.includes(status)) return this.#refused(attempt, error);
    if (status !== 409 && !(status === 404 && attempt.base)) throw error;
    if (attempt.base === this.mirror.stored) await this.mirror.refresh();
    if (attempt.base === this.mirror.stored) throw error;
  }

  async #refused(attempt: Attempt, error: unknown): Promise<void> {
    const { length } = attempt.outcomes;
    const problem = `the server refused the write (${describeFailure(error)})`;
    if (attempt.uncertain) {
      await this.mirror.refresh();
      if (this.#attempt !== attempt || attempt.base !== this.mirror.stored) return;
      this.#fail(length, "OutcomeUnknown", `${problem}, after an earlier copy went unanswered`);
    } else if (length > 1) {
      attempt.refund();
      this.#attempt = undefined;
      this.#batchLimit = Math.ceil(length / 2);
    } else {
      attempt.refund();
      this.#fail(1, "Refused", problem);
      this.#batchLimit = Infinity;
    }
  }

  /** The object moved on without showing the attempt's receipt. Unless that may have been dropped, it never landed. */
  #overtaken(attempt: Attempt): void {
    const { stored } = this.mirror;
    const receipts = stored?.content?.receipts ?? [];
    const crowdedOut = receipts.length >= maxReceipts && receipts[0]!.commit > attempt.receipt.commit;
    this.#attempt = undefined;
    this.#conflicts++;
    if (attempt.uncertain && (crowdedOut || stored?.problem)) {
      this.#fail(attempt.outcomes.length, "OutcomeUnknown", "the reply was lost, and the bucket no longer tells");
    } else attempt.refund();
  }

  #holdsReceipt({ receipt }: Attempt): boolean {
    return !!this.content?.receipts.some(held => held.writer === receipt.writer && held.request === receipt.request);
  }

  #committed(attempt: Attempt): void {
    this.writtenBytes += versionBytes(attempt.content);
    this.#settle(attempt.outcomes, attempt.skipped);
  }

  #fail(count: number, code: StoreErrorCode, problem: string): void {
    const failed = this.#queue.slice(0, count);
    this.#settle(
      failed.map(({ change }) => ({ error: new StoreError(code, this.#owner.store, keyOf(change), problem) })),
    );
  }

  #settle(outcomes: readonly Outcome[], skipped: readonly unknown[] = []): void {
    this.#attempt = undefined;
    this.#preview = undefined;
    this.#conflicts = 0;
    this.#allowed = false;
    this.#queue.splice(0, outcomes.length).forEach((pending, index) => {
      const outcome = outcomes[index]!;
      this.#rivals.forget(pending);
      if ("error" in outcome) pending.reject(outcome.error);
      else pending.resolve(outcome.value);
    });
    for (const error of skipped) this.#owner.skipped(error);
  }
}

function holdsData({ data }: BucketObject, attempt: Attempt): boolean {
  return data === attempt.data.toString("latin1");
}

function mayStart({ change }: Pending<BucketChange>): boolean {
  return change.type !== "clear" || change.listed;
}

/** A clear has just listed the buckets, an import is repeated when its bucket changes, and a limit refuses at once. */
function needsCurrentState(change: BucketChange, outcome: Outcome): boolean {
  if (change.type === "clear" || change.type === "import") return false;
  return !("error" in outcome && outcome.error instanceof StoreError && outcome.error.code === "TooLarge");
}
