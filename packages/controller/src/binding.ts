import { copy, type Resource } from "@keelson/client";
import type { Call } from "@keelson/queue";
import type { Change, Ledger } from "@keelson/watch";
import type { Declared } from "./declared.js";
import { skipped, type Courier, type Delivery } from "./delivery/delivery.js";
import { Inbox } from "./delivery/inbox.js";
import { Progress } from "./delivery/progress.js";
import type { WatchCalls } from "./delivery/watch-calls.js";
import type { Engine } from "./engine.js";
import type { FinalizerGroup } from "./finalizers/group.js";
import { Latest } from "./latest.js";
import { cached, isTerminating, type Stored } from "./objects.js";
import { OwnWrites } from "./reconcile/own-writes.js";
import { Requeues } from "./reconcile/requeues.js";
import { observeUpdates, runWithContext, type WriteObserver } from "./reconcile/runs.js";

export interface BindingOptions {
  engine: Engine;
  term: AbortSignal;
  watchCalls: WatchCalls;
  ledger: Ledger | undefined;
  finalizers: FinalizerGroup | undefined;
}

/** One route during one term: it turns changes into deliveries, and deliveries into calls. */
export class Binding {
  readonly #inbox: Inbox;
  readonly #latest: Latest;
  readonly #ownWrites: OwnWrites;
  readonly #requeues: Requeues;

  constructor(
    readonly declared: Declared,
    private readonly options: BindingOptions,
  ) {
    const { engine, term, ledger, watchCalls } = options;
    this.#latest = new Latest(declared.feed);
    this.#requeues = new Requeues(engine.clock);
    this.#ownWrites = new OwnWrites(engine.client.fieldManager, () => [
      declared.feed,
      ...declared.owned.map(({ feed }) => feed),
    ]);
    const courier = declared.action === "watch" ? watchCalls.courier(declared) : this.#courier();
    const progress = ledger && new Progress(ledger, uid => this.#requeues.has(uid));
    this.#inbox = new Inbox(declared, engine, term, courier, progress);
  }

  /** Delivers the deletions that the ledger has missed. The feed must have synced. */
  replayDeletions({ apiVersion, kind }: Resource): void {
    const { feed } = this.declared;
    const { ledger } = this.options;
    // The filter passed when the entry was made, and has nothing to look at now.
    for (const { uid, name, namespace } of ledger?.vanished((name, namespace) => feed.peek(name, namespace)) ?? []) {
      const object = { apiVersion, kind, metadata: { uid, name, ...(namespace && { namespace }) } } as Stored;
      this.#inbox.accept({ type: "DELETED", object, initial: true }, true);
    }
  }

  /** Delivers what the feed holds: all of it, or with a ledger, what was missed. The feed must have synced. */
  replay(): void {
    const { feed, hasRelations } = this.declared;
    const { ledger } = this.options;
    for (const object of feed.peekAll()) {
      const missed = ledger ? ledger.missed(object) : "ADDED";
      const passes = this.declared.passes(object);
      // The ledger knows nothing of what became of children, or of timers.
      const due = ledger && passes && (hasRelations || ledger.get(object.metadata.uid)?.again);
      if (missed) this.#inbox.accept({ type: missed, object, initial: true }, passes);
      else if (passes === false) ledger?.remove(object.metadata.uid);
      if (due && missed !== "ADDED") this.#wake(object, true);
    }
  }

  changed(change: Change<Stored>): void {
    const { uid } = change.object.metadata;
    this.#latest.saw(change);
    this.#ownWrites.judge(uid, change, own => {
      const passes = this.declared.passes(change.object);
      const ours = (own && !this.declared.route.wakeOnStatus) || this.#isFinalizerWrite(change);
      if (passes && ours) this.#inbox.absorb(change);
      else this.#inbox.accept(change, passes);
    });
    if (change.type === "DELETED") this.#forget(uid);
  }

  /** A child or a related object of this parent has changed. */
  relativeChanged(parent: Stored, change: Change<Stored>): void {
    this.#ownWrites.judge(parent.metadata.uid, change, own => own || this.#wake(parent));
  }

  /** Calls the route's finalizer. No earlier reconcile is retried after it, which could undo the clean-up. */
  cleanUp(object: Stored, call: Call): Promise<unknown> {
    this.#inbox.supersede(object);
    this.#requeues.cancel(object.metadata.uid);
    return this.#run(object, call, true, context => this.declared.route.finalizer!.run(copy(object), context));
  }

  close(): void {
    this.#requeues.clear();
  }

  #forget(uid: string): void {
    this.#requeues.cancel(uid);
    this.#ownWrites.forget(uid);
  }

  #isFinalizerWrite({ type, object, previous }: Change<Stored>): boolean {
    const entry = this.options.finalizers?.entry;
    if (!entry || type !== "MODIFIED" || !previous) return false;
    return (entry.isOn(object) || isTerminating(object)) && entry.aloneDiffers(previous, object);
  }

  #wake(parent: Stored, initial = false): void {
    const { declared } = this;
    const { finalizers, term } = this.options;
    const current = cached(declared.feed, parent);
    if (!current || term.aborted) return;
    if (finalizers && isTerminating(current)) finalizers.wake(declared, current);
    else if ((declared.handles("ADDED") || declared.handles("MODIFIED")) && declared.passes(current)) {
      this.#inbox.wake(current, initial);
    }
  }

  #courier(): Courier {
    const { declared } = this;
    const { queueBy } = this.options.engine;
    return {
      submit: delivery => {
        const earlier = delivery.job;
        delivery.job = declared.queue.add(declared.queueKey(delivery.object, queueBy), delivery, {
          lane: `${declared.index}/${queueBy === "kindNsName" ? "" : delivery.name}`,
          coalesce: earlier !== undefined,
          background: delivery.initial,
          timeoutMs: declared.route.timeoutMs,
        });
        if (earlier !== delivery.job) earlier?.cancel();
      },
      release: () => {},
      call: (delivery, call) => this.#reconcile(delivery, call),
    };
  }

  async #reconcile(delivery: Delivery, call: Call): Promise<unknown> {
    const { phase, uid } = delivery;
    let object = delivery.readsLatest ? this.#current(delivery.object) : delivery.object;
    if (object && this.options.finalizers && phase !== "DELETED") object = await this.#protect(object, call);
    if (!object) return skipped;

    const parent = object;
    this.#requeues.cancel(uid);
    const result = await this.#run(parent, delivery.contextFor(call), false, context =>
      this.declared.route.handler(copy(parent), phase, context),
    );
    if (phase !== "DELETED" && !this.options.term.aborted && cached(this.declared.feed, parent)) {
      this.#requeues.follow(result, uid, () => this.#wake(parent));
    }
    return undefined;
  }

  /** Without coalescing, changes still on their way must not seem to go back in time, so only the feed counts. */
  #current(object: Stored): Stored | undefined {
    const current = this.declared.route.coalesce ? this.#latest.get(object) : cached(this.declared.feed, object);
    return current && this.declared.passes(current) ? current : undefined;
  }

  /** Puts the finalizer in place, and gives the state to hand on, which shows it. */
  async #protect(object: Stored, call: Call): Promise<Stored | undefined> {
    const { entry } = this.options.finalizers!;
    const current = await this.options.finalizers!.protect(this.declared, object, call);
    if (!current || this.declared.route.coalesce || entry.aloneDiffers(object, current)) return current;
    if (entry.isOn(object)) return object;
    return { ...object, metadata: { ...object.metadata, finalizers: current.metadata.finalizers } };
  }

  async #run(
    parent: Stored,
    call: Pick<Call, "signal">,
    finalizing: boolean,
    handler: Parameters<typeof runWithContext>[1],
  ): Promise<unknown> {
    const { route, contexts, feed } = this.declared;
    const { engine, finalizers } = this.options;
    const observer: WriteObserver = {
      sending: (uid, fieldManager) => {
        this.#ownWrites.sending(uid, fieldManager);
        finalizers?.ownWrites.sending(uid, fieldManager);
      },
      wrote: (uid, written, what) => {
        // A finalizer that prunes and returns false is waiting to hear that the children have gone.
        if (what !== "pruned" || !finalizing) this.#ownWrites.wrote(uid, written, what);
        if (what !== "status") return;
        finalizers?.ownWrites.wrote(uid, written, what);
        finalizers?.latest.wrote(written);
        if (route.coalesce) this.#latest.wrote(written);
      },
      answered: uid => {
        this.#ownWrites.answered(uid);
        finalizers?.ownWrites.answered(uid);
      },
    };
    const stopObserving = route.coalesce ? observeUpdates(engine.client, parent, observer) : undefined;
    try {
      return await runWithContext({ contexts, observer, parent, call }, handler);
    } finally {
      stopObserving?.();
      const { uid } = parent.metadata;
      if (!cached(feed, parent)) {
        this.#forget(uid);
        contexts.forget(uid);
      }
      if (finalizers && !finalizers.latest.get(parent)) finalizers.ownWrites.forget(uid);
    }
  }
}
