import { unlessAborted } from "@keelson/client";
import type { Call, Outcome, QueuedCall } from "@keelson/queue";
import type { Entry, EntryChange, Ledger } from "@keelson/watch";
import type { Facts } from "../context/facts.js";
import { hasFailed, Run, type RunAuthor } from "../context/run.js";
import type { Finalizers } from "../finalizers/finalizers.js";
import { isTerminating, type Stored } from "../objects.js";
import type { DeclaredRoute } from "../route.js";
import { notYet, RouteTask, type Work } from "../task.js";
import type { Backlog } from "./backlog.js";
import { ownWrite, wakeOf, wakes, type Wake } from "./causes.js";
import { Echoes } from "./echoes.js";
import { Failures } from "../context/failures.js";
import { reduce, type Effect, type Input, type Letter, type Mailbox } from "./mailbox.js";
import { Requeues } from "../loop/requeues.js";
import { stateFor } from "./state.js";
import { isTurnedDown } from "./when.js";

type State = Entry<Stored>;

/** Unique in the process, since the shards of a route share its backlog. */
let nextId = 0;

/** One route in one shard, while its replica works: it puts changes and wakes in mailboxes, and does what those decide. */
export class Dispatcher implements Work {
  readonly failures: Failures = new Failures(this);
  /** By key, and never empty. */
  readonly #mailboxes = new Map<string, Mailbox<State>>();
  /** By delivery. */
  readonly #tasks = new Map<number, RouteTask>();
  /** By key, what the object's next run has to wait for. */
  readonly #gates = new Map<string, Promise<unknown>>();
  /** Keys whose last run to end has failed, while they have deliveries. */
  readonly #failing = new Set<string>();
  /** Uids whose last delivery failed for good. Only a later success moves their progress on. */
  readonly #givenUp = new Set<string>();
  readonly #echoes = new Echoes();
  readonly #backlog: Backlog;
  readonly #requeues: Requeues;

  constructor(
    readonly route: DeclaredRoute,
    /** Aborts when the shard's work is dropped. */
    readonly ended: AbortSignal,
    backlog: Backlog,
    private readonly ledger: Ledger | undefined,
    private readonly finalizers: Finalizers | undefined,
  ) {
    this.#backlog = backlog;
    this.#requeues = new Requeues(route.surroundings.clock);
    ended.addEventListener("abort", () => {
      this.#requeues.clear();
      for (const task of this.#tasks.values()) this.#release(task);
    });
  }

  /** Delivers a deletion from before the start. The filter passed then, and may have nothing to look at now. */
  replayDeletion(object: State): void {
    this.#accept({ type: "DELETED", object, initial: true }, true);
  }

  /** Delivers an object that was there at start. A ledger that knows it says what was missed, unless it is due `again`. */
  replay(object: State, phase: "ADDED" | "MODIFIED", again: boolean): void {
    const { route, ledger } = this;
    const { uid } = object.metadata;
    const isRepeated = again && route.handles(phase);
    // The work may move again before that run. No object has the version "0".
    if (isRepeated) ledger?.advance(uid, phase === "MODIFIED" ? "0" : undefined);
    const missed = ledger?.get(uid) && !isRepeated ? ledger.missed(object) : phase;
    const passes = route.passes(object);
    // The ledger knows nothing of what became of children, or of timers.
    const due = ledger && passes && missed !== "ADDED" && (route.hasRelations || ledger.get(uid)?.again);
    // A change that gets no run would count as progress at once, and so end the record of a requeue that is still owed.
    if (missed && (route.handles(missed) || !due)) this.#accept({ type: missed, object, initial: true }, passes);
    else if (passes === false) ledger?.remove(uid);
    if (due) this.wake(object, wakes.start, true);
  }

  changed(change: EntryChange<Stored>): void {
    const { route, finalizers } = this;
    const { key, metadata } = change.object;
    const failsWith = (author: RunAuthor): boolean => this.#failsWith(author, change.object);
    // Overlapping runs wait for nothing, unless they are failing: then each one's write would start the next.
    const waitsFor = (author: RunAuthor): boolean =>
      (route.wrote(author, metadata.uid) && (route.action === "reconcile" || this.#failing.has(key))) ||
      failsWith(author);
    // The run that it waits for may be a clean-up, whose writes no delivery holds.
    route.feed.pooled.holdWrites(change.object);
    this.#echoes.after(key, change, waitsFor, () => {
      const passes = route.passes(change.object);
      const own =
        change.type === "MODIFIED" && (route.isSpared(change, metadata.uid, failsWith) || finalizers?.wrote(change));
      if (passes && (own || isTurnedDown(route, change)))
        this.#step(key, { type: "skipped", uid: metadata.uid, version: metadata.resourceVersion });
      else this.#accept(change, passes);
      route.feed.pooled.releaseWrites(change.object);
    });
    if (change.type !== "DELETED") return;
    this.#requeues.cancel(metadata.uid);
    this.failures.forget(metadata.uid);
  }

  /** A child or a related object of this parent has changed. */
  relativeChanged(parent: State, wake: Wake & { change: EntryChange }, elsewhere: Promise<unknown> | undefined): void {
    const { change } = wake;
    const { uid } = parent.metadata;
    this.waitFor(parent.key, elsewhere);
    // While its clean-up fails, a parent gets no reconcile for a wake, so the clean-up's retry is all that is due.
    const failsWith = (author: RunAuthor): boolean =>
      this.#failsWith(author, parent) || Boolean(this.finalizers?.failsWith(this.route, author, parent));
    const judge = (): unknown => this.route.isSpared(change, uid, failsWith) || this.wake(parent, wake);
    const waitsFor = (author: RunAuthor): boolean => this.route.wrote(author, uid) || failsWith(author);
    this.#echoes.after(`${uid} ${change.object.metadata.uid}`, change, waitsFor, judge);
  }

  /** A list has passed over a run's write to a child. A run that is retried keeps its backoff, so its end decides. */
  passedOver(parent: State, { run }: RunAuthor, wake: Wake): void {
    const judge = (): unknown => run.outcome === "retrying" || run.reporting || this.wake(parent, wake);
    if (run.onEnd) run.onEnd.push(judge);
    else judge();
  }

  /** For a clean-up. No earlier reconcile is retried after it, which could undo it. */
  async beforeCleanUp({ key, metadata }: State, call: QueuedCall): Promise<void> {
    const { uid } = metadata;
    this.waitFor(key, this.route.feed.pooled.elsewhere(metadata));
    this.#step(key, { type: "superseded", uid });
    this.#requeues.cancel(uid);
    if (this.#gates.has(key)) await call.startAfter(unlessAborted(this.#gates.get(key)!, call.signal));
  }

  /** Makes a run, whose writes the cache will hold before the object's next one starts. */
  newRun({ key, metadata }: State, call: Call, finalizing: boolean, facts: Facts): Run {
    const onTaking = this.route.action === "watch" && !finalizing ? undefined : this.waitFor.bind(this, key);
    return new Run(this.route, metadata, call, finalizing, onTaking, facts);
  }

  /** Someone else's change must not wait behind a loop's backlog, so that is worked off at full speed. */
  holdMs({ id, action, entry: { key, metadata } }: RouteTask): number {
    const { options, surroundings } = this.route;
    const holdMs = action === "reconcile" ? (surroundings.holdMs?.(options.name, metadata.uid) ?? 0) : 0;
    if (!(holdMs > 0)) return 0;
    const isEcho = (other: number): boolean =>
      this.#tasks.get(other)!.wakes.every(wake => wake.own ?? ownWrite(wake, metadata.uid));
    return this.#mailboxes.get(key)?.every(other => other.id === id || isEcho(other.id)) ? holdMs : 0;
  }

  async run(task: RouteTask, call: QueuedCall): Promise<void> {
    const { route, finalizers } = this;
    const { key } = task.entry;
    this.#step(key, { type: "started", id: task.id });
    const delivery = this.#mailboxes.get(key)!.find(({ id }) => id === task.id)!;
    const { id, uid, phase, state } = delivery;
    task.phase = phase;
    this.#backlog.forget(uid);
    this.#backlog.remove(id);
    try {
      if (this.#gates.has(key)) await call.startAfter(unlessAborted(this.#gates.get(key)!, call.signal));
    } catch (error) {
      // The handler has not been called, so the next run is no retry.
      this.#step(key, { type: "put off", id });
      throw error;
    }

    let read = stateFor(route, delivery, this.#mailboxes.get(key)?.at(-1)?.id === id);
    if (typeof read === "function" && finalizers && route.action === "reconcile" && phase !== "DELETED")
      read = await finalizers.protect(route, state, read, call);
    if (read === "later") {
      this.#step(key, { type: "put off", id });
      throw notYet;
    }
    if (!read) return;
    this.#requeues.cancel(uid);
    task.current = this.newRun(state, call, false, task.facts!);
    const result = await task.current.call(read, (object, context) => route.options.handler(object, phase, context));
    if (route.action === "reconcile" && phase !== "DELETED" && !this.ended.aborted && route.current(state)) {
      this.#requeues.follow(result, uid, () => this.wake(state, wakes.requeue));
    }
  }

  settled({ id, entry: { key } }: RouteTask, outcome: Outcome): Outcome {
    if (hasFailed({ outcome })) this.#failing.add(key);
    else this.#failing.delete(key);
    this.#step(key, { type: "ended", id, outcome });
    return outcome === "retrying" && !this.#tasks.has(id) ? "failed" : outcome;
  }

  /**
   * Routes that fail on one object must not keep waking each other. A retry that is due will see what the author wrote.
   * After a failure for good none is, so then only what `onError` writes is spared.
   */
  #failsWith({ subject, run }: RunAuthor, state: State): boolean {
    const { uid } = state.metadata;
    if (subject !== uid) return false;
    const last = this.#mailboxes.get(state.key)?.at(-1);
    return last ? last.uid === uid && last.status === "retrying" : run.reporting && this.failures.has(uid);
  }

  /** `passes` is the filter's verdict. */
  #accept(change: EntryChange<Stored>, passes: boolean | undefined): void {
    const { route, ledger } = this;
    // A change that was held for a run can outlast the shard, whose progress is then another replica's.
    if (this.ended.aborted) return;
    const { type: phase, object: state, previous, initial } = change;
    const { key, metadata } = state;
    const { uid } = metadata;
    const full = !initial && this.#backlog.overflows(change, this.#mailboxes.get(key)?.at(-1)?.uid === uid);
    if (phase === "DELETED") {
      const unmet = this.#backlog.forget(uid);
      this.#step(key, { type: "deleted", uid, full, unmet });
      passes &&= !unmet;
    } else if (passes === undefined) return;

    const version = passes && phase !== "DELETED" ? metadata.resourceVersion : null;
    const wanted = passes && route.handles(phase);
    // An object that starts to match through an update must come back as an update, or an update-only route loses it.
    const handled = phase === "MODIFIED" ? previous?.metadata.resourceVersion : undefined;
    const entered = wanted || version !== null ? ledger?.enter(state, handled) : undefined;
    if (!wanted) return this.#step(key, { type: "skipped", uid, version });

    this.waitFor(key, entered);
    this.waitFor(key, route.feed.pooled.elsewhere(metadata));
    const readsLatest = Boolean(route.options.coalesce) && route.action === "reconcile" && phase !== "DELETED";
    const letter: Letter<State> = {
      id: nextId++,
      uid,
      phase,
      state,
      version,
      readsLatest,
      initial,
    };
    this.#step(key, { type: "changed", letter, full }, wakeOf(change));
    if (!initial && this.#tasks.has(letter.id)) this.#backlog.add(letter.id);
  }

  /** Makes sure that a run for the object starts after now, and soon. */
  wake(parent: State, wake: Wake, initial = false): void {
    const { route, finalizers } = this;
    if (this.ended.aborted) return;
    const state = route.feed.streamed(parent.metadata.name, parent.metadata.namespace);
    const { uid, resourceVersion: version } = state?.metadata ?? {};
    finalizers?.wake(route, parent, wake);
    if (!state || uid !== parent.metadata.uid || (finalizers && isTerminating(state))) return;
    if (!(route.handles("ADDED") || route.handles("MODIFIED")) || !route.passes(state)) return;
    this.waitFor(state.key, this.ledger?.enter(state));
    const letter: Letter<State> = {
      id: nextId++,
      uid,
      phase: "MODIFIED",
      state,
      version: version!,
      readsLatest: true,
      initial,
    };
    this.#step(state.key, { type: "woken", letter }, wake);
  }

  /** Holds up the next run for the key. `work` must not reject. */
  waitFor(key: string, work: Promise<unknown> | undefined): void {
    const earlier = this.#gates.get(key);
    if (!work || work === earlier) return;
    const gate = earlier ? Promise.all([earlier, work]) : work;
    this.#gates.set(key, gate);
    // Awaiting even a settled promise would let a later run, with nothing to wait for, start first.
    void gate.then(() => this.#gates.get(key) === gate && this.#gates.delete(key));
  }

  gatesOpen(): Promise<unknown> {
    return Promise.all(this.#gates.values());
  }

  #step(key: string, input: Input<State>, wake?: Wake): void {
    if (this.ended.aborted) return;
    const { mailbox, effects } = reduce(this.#mailboxes.get(key) ?? [], input, this.route.action === "watch");
    if (mailbox.length > 0) this.#mailboxes.set(key, mailbox);
    else if (this.#mailboxes.delete(key)) this.#failing.delete(key);
    for (const effect of effects) this.#perform(effect, wake);
  }

  /** From now until `#release`, the cache keeps what runs write to the object, for the task's run to see. */
  #newTask({ id, state }: Letter<State>): RouteTask {
    const { route } = this;
    const task = new RouteTask(this, id, state, route.action, route.laneOf(state));
    route.feed.pooled.holdWrites(state);
    this.#tasks.set(id, task);
    return task;
  }

  #release({ id, entry }: RouteTask): void {
    this.route.feed.pooled.releaseWrites(entry);
    this.#tasks.delete(id);
    this.#backlog.remove(id);
  }

  #perform(effect: Effect<State>, wake: Wake | undefined): void {
    const { route, ledger } = this;
    const { loop } = route.surroundings;
    switch (effect.type) {
      case "wake": {
        const { id, phase, initial } = effect.delivery;
        const task = this.#tasks.get(id) ?? this.#newTask(effect.delivery);
        task.background = initial;
        if (!task.facts) task.phase = phase;
        return loop.wake(wake ? task.woken(wake) : task);
      }
      case "drop": {
        const task = this.#tasks.get(effect.delivery.id)!;
        loop.drop(task);
        return this.#release(task);
      }
      case "given up":
        return void (ledger && this.#givenUp.add(effect.uid));
      case "reset":
        return ledger?.advance(effect.uid, undefined);
      case "handled":
      case "passed": {
        const { type, uid, version } = effect;
        if (type === "passed" && version !== null && this.#givenUp.has(uid)) return;
        this.#givenUp.delete(uid);
        if (version === null) ledger?.remove(uid);
        else ledger?.advance(uid, version, { again: this.#requeues.has(uid) });
      }
    }
  }
}
