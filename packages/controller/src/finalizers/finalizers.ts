import type { Call, QueuedCall } from "@keelson/queue";
import type { Entry, EntryChange, PooledFeed } from "@keelson/watch";
import type { RunAuthor } from "../context/run.js";
import { wakeOf, type Wake } from "../events/causes.js";
import type { Dispatcher } from "../events/dispatcher.js";
import { Echoes } from "../events/echoes.js";
import { isNewer, isTerminating, type Stored } from "../objects.js";
import type { Candidate, DeclaredRoute } from "../route.js";
import { RouteTask } from "../task.js";
import { decide, isHidden, mayRelease, missedByDeletion, type Facts } from "./decision.js";
import { FinalizerEntry } from "./entry.js";

type State = Entry<Stored>;

/** The routes that share one finalizer on one kind, and a feed that holds their objects whatever their labels. */
export interface Sharers {
  readonly routes: readonly DeclaredRoute[];
  readonly feed: PooledFeed<Stored>;
}

interface Debt {
  readonly task: RouteTask;
  /** Until its first run a debt outlives the finalizer: a reconcile from a stale cache may have just run. */
  tried: boolean;
  paid: boolean;
}

const gone: Facts = { terminating: true, held: false, ours: false, routes: [] };

/** Groups the routes by kind and finalizer, and declares each group's feed. */
export function declareSharers(all: readonly DeclaredRoute[]): Sharers[] {
  const groups = new Map<string, DeclaredRoute[]>();
  for (const route of all.filter(({ options }) => options.finalizer)) {
    const key = `${route.groupKind}/${route.options.finalizer!.name}`;
    groups.set(key, [...(groups.get(key) ?? []), route]);
  }
  return [...groups.values()].map(routes => {
    const { options, surroundings } = routes[0]!;
    const scopes = routes.map(route => route.options.scope ?? {});
    const everywhere = scopes.some(scope => !scope.namespaces?.length);
    const namespaces = everywhere ? undefined : [...new Set(scopes.flatMap(scope => scope.namespaces!))];
    const name = scopes.every(scope => scope.name === scopes[0]!.name) ? scopes[0]!.name : undefined;
    const wants = (metadata: Stored["metadata"]): boolean =>
      Boolean(metadata.finalizers?.includes(options.finalizer!.name)) && routes[0]!.keeps(metadata);
    const feed = surroundings.pool.feed(options.kind, { namespaces, name }, { wants });
    for (const route of routes) route.finalizersFeed = feed;
    return { routes, feed };
  });
}

/** Keeps one finalizer on the objects that its routes match, and takes it off once they have all cleaned up. */
export class Finalizers {
  readonly #entry: FinalizerEntry;
  /** Both by uid. */
  readonly #claims = new Map<string, RouteTask>();
  readonly #debts = new Map<string, Map<number, Debt>>();
  readonly #echoes = new Echoes();

  constructor(
    readonly sharers: Sharers,
    private readonly ended: AbortSignal,
    private readonly dispatcherOf: (route: DeclaredRoute) => Dispatcher,
  ) {
    const { options, surroundings } = sharers.routes[0]!;
    this.#entry = new FinalizerEntry(surroundings.client, options.kind, options.finalizer!);
  }

  changed(change: EntryChange<Stored>): void {
    const { routes } = this.sharers;
    const { uid } = change.object.metadata;
    const failsWith = (route: DeclaredRoute, author: RunAuthor): boolean =>
      this.failsWith(route, author, change.object);
    // Found now, since the namespace may have left a route's scope by the time that a run ends.
    const facts = change.type === "DELETED" ? gone : this.#facts(change.object, change.previous);
    // A deletion waits for no run, or its clean-up could come after a namesake's reconcile. Nor does a return to a route
    // that has a debt, which would keep the route from reconciling, or be paid afterwards.
    const debts = this.#debts.get(uid);
    const mayWait = facts !== gone && !(debts && decide(facts, new Map()).wanting.some(at => debts.has(at)));
    const waitsFor = (author: RunAuthor): boolean =>
      mayWait && routes.some(route => route.wrote(author, uid) || failsWith(route, author));
    this.#echoes.after(uid, change, waitsFor, () => {
      if (this.ended.aborted) return;
      const isSpared = (route: DeclaredRoute): boolean =>
        route.isSpared(change, uid, author => failsWith(route, author));
      this.#review(change, facts, route => !change.initial && !isSpared(route));
    });
  }

  /** The object has entered or left the route's scope with its namespace, and is itself as it was. */
  moved(route: DeclaredRoute, { type, object }: EntryChange<Stored>): void {
    const change = { type: "MODIFIED", object, initial: false } as const;
    const facts = this.#facts(object, undefined, type === "DELETED" ? route : undefined);
    const review = (): unknown => this.ended.aborted || this.#review(change, facts, () => true);
    this.#echoes.after(object.metadata.uid, change, () => false, review);
  }

  /** Whether the change did nothing but add the finalizer, or take it off an object that is going. */
  wrote({ object, previous }: EntryChange<Stored>): boolean {
    if (!previous || this.#entry.isClaimedOn(previous) === this.#entry.isClaimedOn(object)) return false;
    return (
      (this.#entry.isOn(object) || isTerminating(object)) && this.#entry.aloneDiffers(previous.copy(), object.copy())
    );
  }

  /**
   * Puts the finalizer in place, and gives `read` so that it shows. Undefined if the route must no longer reconcile, and
   * "later" while only a reply says so: should the object return, a list may never tell that it was away.
   */
  async protect(
    route: DeclaredRoute,
    state: State,
    read: () => Stored,
    call: Call,
  ): Promise<(() => Stored) | "later" | undefined> {
    const debt = this.#debtOf(route, state);
    if (debt?.paid) return undefined;
    // A clean-up that has overtaken this run and declined may be waiting for its writes, which wake nothing of the route's.
    if (debt?.task.wakes.length === 0 && !debt.task.work.failures.hasCleanUp(debt.task))
      this.wake(route, state, { type: "object" });
    const current = await this.#claim(state, [route], call);
    if (!current || !this.#entry.isOn(current)) return undefined;
    // The finalizer may be there for another route alone, and then no clean-up would follow this run.
    if (route.matches(current) === false && !this.#debtOf(route, state)) {
      const streamed = route.feed.streamed(state.metadata.name, state.metadata.namespace);
      if (!streamed || !route.passes(streamed)) return undefined;
      // If it had the finalizer while it matched, its leaving will make a debt.
      if (!this.#entry.isOn(streamed)) return "later";
    }
    return () => {
      const object = read();
      if (this.#entry.isClaimedOn(object)) return object;
      const claimed = current.copy();
      if (route.options.coalesce || this.#entry.aloneDiffers(object, claimed)) return claimed;
      return { ...object, metadata: { ...object.metadata, finalizers: claimed.metadata.finalizers } };
    };
  }

  /** Asks a clean-up that is not done yet again. */
  wake(route: DeclaredRoute, state: State, wake: Wake): void {
    const debt = this.#debtOf(route, state);
    if (debt && !debt.paid) route.surroundings.loop.wake(debt.task.woken(wake));
  }

  /**
   * Clean-ups that fail on one object must not keep waking each other. A retry that is due will see what the author wrote.
   * After a failure for good none is, so then only what `onError` writes is spared.
   */
  failsWith(route: DeclaredRoute, { subject, run }: RunAuthor, state: State): boolean {
    const task = subject === state.metadata.uid ? this.#debtOf(route, state)?.task : undefined;
    return task !== undefined && (task.hasFailed || (run.reporting && task.work.failures.hasCleanUp(task)));
  }

  #debtOf(route: DeclaredRoute, { metadata }: State): Debt | undefined {
    return this.#debts.get(metadata.uid)?.get(this.sharers.routes.indexOf(route));
  }

  /** `left` has just lost the namespace. */
  #facts(object: Candidate, previous?: Candidate, left?: DeclaredRoute): Facts {
    const routes = this.sharers.routes.map(route => {
      const matches = route.matches(object);
      return {
        matches,
        matched:
          matches === false && Boolean(route === left ? route.passes(object) : previous && route.matches(previous)),
        covers: route.covers(object),
      };
    });
    return {
      terminating: isTerminating(object),
      held: this.#entry.isOn(object),
      ours: this.#entry.isOursOn(object) || (this.#entry.isClaimedOn(object) && routes.some(({ matches }) => matches)),
      routes,
    };
  }

  /** News is a reason for a route to try again at once what has failed or declined. */
  #review(change: EntryChange<Stored>, facts: Facts, isNewsTo: (route: DeclaredRoute) => boolean): void {
    const { type, object, initial, inferred } = change;
    const { routes } = this.sharers;
    const { loop } = routes[0]!.surroundings;
    const { uid } = object.metadata;
    const wake = (task: RouteTask): void =>
      loop.wake(Object.assign(task.woken(wakeOf(change)), { background: initial }));
    const debts = this.#debts.get(uid) ?? new Map<number, Debt>();
    const { wanting, claim, kept, added } = decide(facts, debts);

    // An inferred deletion shows nothing, since someone may have taken the finalizer off first.
    const missed =
      type === "DELETED" && !inferred && this.#entry.isOn(object) ? missedByDeletion(this.#facts(object)) : [];
    for (const at of missed) wake(Object.assign(this.#newDebt(at, object).task, { isHidden: true }));
    for (const [at, { task, tried }] of debts) {
      if (!kept.includes(at)) {
        debts.delete(at);
        if (tried || wanting.includes(at)) loop.drop(task);
      } else if (isNewsTo(task.work.route)) wake(task);
    }
    for (const at of added) wake(debts.set(at, this.#newDebt(at, object)).get(at)!.task);
    for (const [at, { task }] of debts) task.isHidden = isHidden(facts, at);
    if (debts.size > 0) this.#debts.set(uid, debts);
    else this.#debts.delete(uid);

    const claiming = this.#claims.get(uid);
    if (!claim) {
      if (claiming && this.#claims.delete(uid)) loop.drop(claiming);
    } else if (!claiming || isNewsTo(claiming.work.route)) {
      const task =
        claiming ?? this.#newTask("claim", wanting[0]!, object, (_, call) => this.#claim(object, routes, call));
      this.#claims.set(uid, task);
      wake(task);
    }
  }

  #newTask(purpose: string, at: number, state: State, run: (task: RouteTask, call: QueuedCall) => unknown): RouteTask {
    const route = this.sharers.routes[at]!;
    const lane = `${purpose} ${route.serial} ${state.metadata.uid}`;
    const { failures } = this.dispatcherOf(route);
    const holdMs = (): number => route.surroundings.holdMs?.(route.options.name, state.metadata.uid) ?? 0;
    return new RouteTask({ route, ended: this.ended, failures, run, holdMs }, 0, state, "finalize", lane);
  }

  #newDebt(at: number, state: State): Debt {
    const { options, surroundings } = this.sharers.routes[at]!;
    const { name, namespace = "ClusterScoped" } = state.metadata;
    // Scripts written for Pepr wait for these words.
    const tell = (what: string): void =>
      surroundings.logger.debug(
        { route: options.name },
        `${what} finalizer '${options.finalizer!.name}' from '${namespace}/${name}'`,
      );
    const task = this.#newTask("finalize", at, state, async (_, call) => {
      const { route } = task.work;
      const dispatcher = this.dispatcherOf(route);
      if (debt.tried && !this.#isHeld(state)) return;
      if (route.feed.namespaces && !debt.tried && !isTerminating(state)) {
        // The object can be news sooner than its namespace's label is, and would pass for one that has left.
        await route.feed.namespaces.fresh(call.signal);
        const latest = this.#latest(state);
        if (latest && route.matches(latest) && !isTerminating(latest)) return;
      }
      if (!debt.paid) {
        await dispatcher.beforeCleanUp(this.#latest(state) ?? state, call);
        debt.tried = true;
        const current = this.#isHeld(state) ? this.#latest(state)! : state;
        task.current = dispatcher.newRun(state, call, true, task.facts!);
        const cleaning = task.current.call(
          () => current.copy(),
          (...given) => route.options.finalizer!.run(...given),
        );
        const result = await cleaning.finally(() => {
          // A watch route's runs take no turn, so this may have undone the one for the object's return.
          if (route.action === "watch" && !this.#debtOf(route, state)) dispatcher.wake(state, { type: "object" });
        });
        call.signal.throwIfAborted();
        debt.paid = result !== false;
        if (!debt.paid) tell("Skipping removal of");
      }
      const known = debt.paid ? this.#latest(state) : undefined;
      const needed = (object: Candidate): boolean =>
        mayRelease(this.#facts(object), this.#debts.get(state.metadata.uid) ?? new Map());
      if (!known || !needed(known)) return;
      tell("Removing");
      const left = await this.#entry.write("remove", known, needed, call.signal);
      if (!left || left !== known) tell("Removed");
    });
    const debt: Debt = { task, tried: false, paid: false };
    return debt;
  }

  #latest({ metadata: { name, namespace, uid } }: State): State | undefined {
    const found = this.sharers.feed.get(name, namespace);
    return found?.metadata.uid === uid ? found : undefined;
  }

  #isHeld(state: State): boolean {
    const latest = this.#latest(state);
    return latest !== undefined && this.#entry.isOn(latest);
  }

  /** Gives the last state that is known, or undefined if the object is gone. */
  async #claim(state: State, routes: readonly DeclaredRoute[], call: Call): Promise<Candidate | undefined> {
    const latest = this.#latest(state);
    const needed = (object: Candidate): boolean =>
      !this.#entry.isClaimedOn(object) && !isTerminating(object) && routes.some(route => route.matches(object));
    return latest && this.#entry.write("add", isNewer(state, latest) ? state : latest, needed, call.signal);
  }
}
