import type { Call, Job } from "@keelson/queue";
import type { Change, Feed } from "@keelson/watch";
import type { Declared } from "../declared.js";
import type { Engine, Work } from "../engine.js";
import { Latest } from "../latest.js";
import { isNewer, isTerminating, type Stored } from "../objects.js";
import { OwnWrites } from "../reconcile/own-writes.js";
import { FinalizerEntry } from "./entry.js";

/** The routes that share one finalizer on one kind, and a feed that holds their objects whatever their labels. */
export interface Sharers {
  readonly routes: readonly Declared[];
  readonly feed: Feed<Stored>;
}

/** A clean-up that one route owes one object. */
interface Debt {
  job?: Job;
  /** Until its first call a debt outlives the finalizer: a reconcile from a stale cache may have just run. */
  tried: boolean;
  paid: boolean;
}

/** Exists while an object has a claim to make, or debts and the finalizer. */
interface Account {
  claim?: Job;
  readonly debts: Map<Declared, Debt>;
}

/** Keeps one finalizer on the objects that its routes match, and takes it off once they have all cleaned up. */
export class FinalizerGroup {
  readonly entry: FinalizerEntry;
  readonly latest: Latest;
  readonly ownWrites: OwnWrites;
  readonly #accounts = new Map<string, Account>();
  #begun = false;

  constructor(
    private readonly sharers: Sharers,
    private readonly engine: Engine,
    private readonly term: AbortSignal,
    private readonly cleanUp: (declared: Declared, object: Stored, call: Call) => Promise<unknown>,
  ) {
    const { kind, finalizer } = sharers.routes[0]!.route;
    this.entry = new FinalizerEntry(engine.client, kind, finalizer!.name, finalizer!.marker);
    this.latest = new Latest(sharers.feed);
    this.ownWrites = new OwnWrites(engine.client.fieldManager, () => [sharers.feed]);
  }

  /** Looks at every object that is there, and from then on at every change. */
  begin(): void {
    this.#begun = true;
    for (const object of this.sharers.feed.peekAll()) this.#review({ type: "ADDED", object, initial: true }, false);
  }

  changed(change: Change<Stored>): void {
    const { uid } = change.object.metadata;
    this.latest.saw(change);
    if (change.type === "DELETED") {
      this.ownWrites.forget(uid);
      this.#close(uid);
    } else if (this.#begun) this.ownWrites.judge(uid, change, own => this.#review(change, !own));
  }

  /** The object's latest state with the finalizer in place. Undefined if the route must no longer reconcile it. */
  async protect(declared: Declared, object: Stored, call: Call): Promise<Stored | undefined> {
    if (this.#accounts.get(object.metadata.uid)?.debts.get(declared)?.paid) return undefined;
    const current = await this.#claim(object, [declared], call);
    return current && this.entry.isOn(current) ? current : undefined;
  }

  /** Asks a clean-up that is not done yet again. */
  wake(declared: Declared, object: Stored): void {
    const debt = this.#accounts.get(object.metadata.uid)?.debts.get(declared);
    if (debt && !debt.paid) this.#collect(declared, debt, object, false);
  }

  #review({ object, previous, initial }: Change<Stored>, news: boolean): void {
    const { routes } = this.sharers;
    const { uid } = object.metadata;
    const going = isTerminating(object);
    const verdicts = routes.map(declared => declared.matches(object));
    const wanting = going ? [] : routes.filter((_, index) => verdicts[index]);
    const account: Account = this.#accounts.get(uid) ?? { debts: new Map() };
    const { debts } = account;

    const held = this.entry.isOn(object);
    for (const [declared, debt] of debts) {
      if (held && !wanting.includes(declared) && !(debt.paid && wanting.length > 0)) continue;
      if (debt.tried || wanting.includes(declared)) debt.job?.cancel();
      debts.delete(declared);
    }
    if (held) {
      const owing = routes.filter((declared, index) =>
        verdicts[index] === false ? previous && declared.matches(previous) : going,
      );
      // Which route it matched is unknown, as when it stopped matching while no process ran, so all of them clean up.
      const orphan = debts.size + owing.length === 0 && verdicts.every(verdict => verdict === false);
      if (orphan && this.entry.isOursOn(object)) owing.push(...routes.filter(declared => declared.covers(object)));
      for (const declared of owing) if (!debts.has(declared)) debts.set(declared, { tried: false, paid: false });
      for (const [declared, debt] of debts) if (news || !debt.job) this.#collect(declared, debt, object, initial);
    }

    if (wanting.length === 0 || this.entry.isOursOn(object)) {
      account.claim?.cancel();
      account.claim = undefined;
    } else if (news || !account.claim) {
      account.claim = this.#queue("claim", wanting[0]!, object, initial, async call => {
        await this.#claim(object, routes, call);
        return false;
      });
    }
    if (account.claim || debts.size > 0) this.#accounts.set(uid, account);
    else this.#accounts.delete(uid);
  }

  #collect(declared: Declared, debt: Debt, object: Stored, initial: boolean): void {
    debt.job = this.#queue(`finalize ${declared.index}`, declared, object, initial, async call => {
      const current = this.latest.get(object);
      if (debt.tried && !(current && this.entry.isOn(current))) return false;
      debt.tried = true;
      const owed = !debt.paid;
      if (owed) {
        const result = await this.cleanUp(declared, current ?? object, call);
        call.signal.throwIfAborted();
        debt.paid = result !== false;
      }
      if (debt.paid) await this.#release(object, call);
      return owed;
    });
  }

  async #claim(object: Stored, routes: readonly Declared[], call: Call): Promise<Stored | undefined> {
    const latest = this.latest.get(object);
    const known = latest && isNewer(object, latest) ? object : latest;
    const needed = (current: Stored): boolean =>
      !this.entry.isOursOn(current) && !isTerminating(current) && routes.some(declared => declared.matches(current));
    if (!known || !needed(known)) return known;
    const written = await this.entry.write("add", known, needed, call.signal);
    if (written) this.latest.wrote(written);
    return written;
  }

  async #release(object: Stored, call: Call): Promise<void> {
    const needed = (current: Stored): boolean => {
      const debts = this.#accounts.get(object.metadata.uid)?.debts;
      if (!debts?.size || !this.entry.isOn(current) || [...debts.values()].some(debt => !debt.paid)) return false;
      return this.sharers.routes.every(
        declared => (isTerminating(current) && debts.has(declared)) || declared.matches(current) === false,
      );
    };
    const known = this.latest.get(object);
    const written = known && (await this.entry.write("remove", known, needed, call.signal));
    if (written) this.latest.wrote(written);
  }

  /** `run` says whether it called a handler. */
  #queue(
    lane: string,
    declared: Declared,
    object: Stored,
    initial: boolean,
    run: (call: Call) => Promise<boolean>,
  ): Job {
    let called = false;
    const work: Work = {
      term: this.term,
      subject: { declared, object, phase: "MODIFIED", action: "finalize" },
      run: async call => (called = (await run(call)) || call.attempt > 1),
      settled: outcome => (called || outcome !== "succeeded" ? outcome : undefined),
    };
    return declared.queue.add(declared.queueKey(object, this.engine.queueBy), work, {
      lane: `${lane}/${this.sharers.routes[0]!.index}/${object.metadata.uid}`,
      coalesce: true,
      background: initial,
      timeoutMs: declared.route.timeoutMs,
    });
  }

  #close(uid: string): void {
    const account = this.#accounts.get(uid);
    account?.claim?.cancel();
    for (const debt of account?.debts.values() ?? []) if (debt.tried) debt.job?.cancel();
    this.#accounts.delete(uid);
  }
}
