import { EventEmitter } from "node:events";
import { hostname } from "node:os";
import { shielded, silentLogger, systemClock, unlessAborted } from "@keelson/client";
import { WatchPool, type Watcher } from "@keelson/watch";
import { Activation } from "./activation.js";
import { checkOptions, checkRoute } from "./checks.js";
import { EventRecorder } from "./context/events.js";
import { declareSharers, type Sharers } from "./finalizers/finalizers.js";
import { Loop } from "./loop/loop.js";
import type { Stored } from "./objects.js";
import { Ownership } from "./ownership/ownership.js";
import { Announcer } from "./announcer.js";
import { DeclaredRoute, type Surroundings } from "./route.js";
import type { ControllerEvents, ControllerOptions, Handled, Pending, ReconcileRoute, WatchRoute } from "./types.js";

/** The most runs of one watch route that overlap, retries aside. Each holds a copy of its object. */
const overlapLimit = 1000;
/** How long a stop waits for progress and Events to be saved, once the handlers are dealt with. */
const savingMs = 5000;

/** The key under which this package's `Sharding` reaches the inside of a controller. */
export const inside = Symbol("inside");

/** Turns changes in a cluster into calls of its routes' handlers. */
export class Controller extends EventEmitter<ControllerEvents> {
  readonly #options: ControllerOptions;
  readonly #surroundings: Surroundings;
  readonly #routes: DeclaredRoute[] = [];
  /** Undefined before `start()`. */
  #sharers: Sharers[] | undefined;
  #activation: Activation | undefined;
  #stopping: Promise<void> | undefined;

  constructor(options: ControllerOptions) {
    super();
    checkOptions(options);
    const logger = shielded(options.logger ?? silentLogger);
    const { client, clock = systemClock, queueBy = "kindNsName", backlog = 10_000 } = options;
    const { concurrency, timeoutMs, reporter = { controller: client.fieldManager, instance: hostname() } } = options;
    const ownership = new Ownership(queueBy);
    this.#options = options;
    this.#surroundings = {
      ...{ client, logger, clock, queueBy, backlog, ownership, redact: options.redact, holdMs: options.holdMs },
      pool: options.pool ?? new WatchPool({ client, logger }),
      loop: new Loop({ ownership, clock, concurrency, timeoutMs, overlapLimit: Math.min(overlapLimit, backlog) }),
      recorder: new EventRecorder({ client, reporter, logger, clock }),
      announcer: new Announcer(this, logger),
    };
  }

  get [inside](): { surroundings: Surroundings; activation?: Activation; hasStarted: boolean; isStopping: boolean } {
    const [hasStarted, isStopping] = [this.#sharers !== undefined, this.#stopping !== undefined];
    return { surroundings: this.#surroundings, activation: this.#activation, hasStarted, isStopping };
  }

  /** For health and metrics. Read it anew each time, since watchers can be replaced. */
  get watchers(): readonly Watcher<unknown>[] {
    const feeds = [...this.#routes.flatMap(route => route.feeds), ...(this.#sharers ?? []).map(({ feed }) => feed)];
    return this.#surroundings.pool.watchers.filter(watcher =>
      feeds.some(feed => feed.watchers.includes(watcher as Watcher<Stored>)),
    );
  }

  /** Whether every route has been given the objects that exist. A change before that is part of an object's ADDED. */
  get hasBegun(): boolean {
    return this.#activation?.hasBegun ?? false;
  }

  /** `depth` counts the calls that wait, for their turn or for a retry. */
  get stats(): { depth: number; running: number } {
    return this.#surroundings.loop.stats;
  }

  /** The calls for one object that are under way or owed. It looks at every call, so it is for people's questions. */
  pending(about: { group: string; kind: string; namespace?: string; name: string }): Pending[] {
    return this.#surroundings.loop.tasks().flatMap(([task, state]): Pending | [] => {
      const { object, action } = task;
      const { group, kind, options } = task.work.route;
      const isHere = object.name === about.name && (object.namespace ?? "") === (about.namespace ?? "");
      if (!isHere || group !== about.group || kind !== about.kind) return [];
      const resting = task.hasFailed ? "backing off" : "slowed";
      return { name: options.name, action, state: state === "retrying" ? resting : state };
    });
  }

  /** The calls that are under way, each with how long it has taken so far. */
  get running(): Pick<Handled, "name" | "action" | "kind" | "namespace" | "objectName" | "durationMs">[] {
    const { loop, clock } = this.#surroundings;
    const now = clock.monotonic();
    const started = [...loop.running].filter(([, { waiting }]) => !waiting);
    return started.map(([{ work, action, object }, { startedAt }]) => ({
      ...{ name: work.route.options.name, action, kind: work.route.kind },
      ...{ namespace: object.namespace, objectName: object.name, durationMs: now - startedAt },
    }));
  }

  /** Adds a route whose calls may overlap, and start in event order across all such routes. */
  watch<T>(route: WatchRoute<T>): void {
    this.#declare("watch", route);
  }

  /** Adds a route whose calls share each object's order with all such routes, one call at a time. */
  reconcile<T>(route: ReconcileRoute<T>): void {
    this.#declare("reconcile", route);
  }

  /** Starts the caches, unless the pool was given. On standby, no handler runs until `activate()`. */
  start({ standby = false }: { standby?: boolean } = {}): void {
    if (this.#sharers || this.#stopping) throw new Error("a controller starts only once");
    if (!standby && this.#surroundings.ownership.stages)
      throw new Error("a controller with shards must start on standby, since its Sharding activates it");
    this.#sharers = declareSharers(this.#routes);
    if (!this.#options.pool) this.#surroundings.pool.start();
    // A standby, too, has to find out whether its children's feeds are wide enough.
    this.synced().catch(() => {});
    if (!standby) this.activate();
  }

  /** Resolves once every cache has loaded. */
  async synced(signal?: AbortSignal): Promise<void> {
    if (!this.#sharers) throw new Error("start() must come before synced()");
    await Promise.all([
      ...this.#routes.map(route => route.loaded(signal)),
      ...this.#sharers.map(({ feed }) => feed.synced(signal)),
    ]);
  }

  /**
   * With `continued`, goes on where `pause()` left off. Otherwise drops all work, and starts as a new process would.
   * With `takingOver`, each route first makes sure that its cache has what another replica wrote.
   *
   * Going on repeats only the aborted calls that threw, wrote or had used their context.
   */
  activate({ continued = false, takingOver = false }: { continued?: boolean; takingOver?: boolean } = {}): void {
    if (this.#stopping) return;
    if (!this.#sharers) throw new Error("start() must come before activate()");
    const { checkpoints } = this.#options;
    const surroundings = this.#surroundings;
    if (!continued) this.standBy();
    surroundings.ownership.leading = true;
    if (!this.#activation) {
      this.#activation = new Activation({ routes: this.#routes, sharers: this.#sharers, surroundings, checkpoints });
      // With shards, `Sharding` says which to work on.
      if (!surroundings.ownership.stages) {
        this.#activation.open([0]);
        void this.#activation.begin([0], { takingOver });
      }
    }
    this.#activation.saving = true;
  }

  /** Starts no call, saves no progress, and aborts the running calls. Resolves once they have returned. */
  pause(): Promise<void> {
    if (this.#activation) this.#activation.saving = false;
    this.#surroundings.ownership.leading = false;
    return this.#surroundings.loop.idle();
  }

  /** Pauses and drops all work, so that changes no longer pile up. The caches stay warm. */
  standBy(): void {
    void this.pause();
    this.#activation?.end();
    this.#activation = undefined;
  }

  /**
   * Lets running calls finish until `signal` aborts, and then aborts them without waiting. Saves progress. Calls that a
   * successor would repeat are aborted sooner, after `handOverMs`, and still waited for.
   *
   * Those are most of a finalizer's, any of a route with `resume`, and any but DELETED of a route that handles ADDED. Release a
   * Lease only afterwards, or two replicas would work on one object.
   */
  stop({ signal, handOverMs }: { signal?: AbortSignal; handOverMs?: number } = {}): Promise<void> {
    return (this.#stopping ??= this.#stop(signal, handOverMs));
  }

  #declare(action: DeclaredRoute["action"], route: object): void {
    const checked = route as ReconcileRoute<Stored>;
    if (this.#sharers) throw new Error(`${checked.name}: routes must be added before start()`);
    checkRoute(checked, this.#routes, this.#options);
    this.#routes.push(new DeclaredRoute(action, checked, this.#surroundings));
  }

  async #stop(signal: AbortSignal | undefined, handOverMs: number | undefined): Promise<void> {
    const { loop, pool, recorder, clock, logger } = this.#surroundings;
    const handOver = (): void =>
      loop.interrupt(new DOMException("the work is being handed over", "AbortError"), task => task.repeatable);
    const cancelHandOver = handOverMs === undefined ? undefined : clock.setTimeout(handOver, handOverMs);
    loop.close();
    // These have not begun, and what they wait for may last as long as an outage.
    loop.interrupt(undefined, task => task.repeatable && loop.running.get(task)?.waiting === true);
    await unlessAborted(loop.idle(), signal).catch(() => undefined);
    cancelHandOver?.();
    const owed = this.#surroundings.ownership.stages ? loop.tasks().filter(([task]) => !task.repeatable).length : 0;
    if (owed > 0)
      logger.warn({ calls: owed }, "Stopping with calls that did not end in time, and that nobody will repeat");
    loop.interrupt();

    const deadline = new AbortController();
    const cancel = clock.setTimeout(() => deadline.abort(), savingMs);
    await unlessAborted(Promise.resolve(this.#activation?.flush()), deadline.signal).catch(() =>
      logger.warn({}, "Progress could not be saved, so the next start repeats some calls"),
    );
    this.standBy();
    const eventsSignal = signal ? AbortSignal.any([signal, deadline.signal]) : deadline.signal;
    await Promise.all([this.#options.pool ?? pool.stop(), recorder.close({ signal: eventsSignal })]);
    cancel();
  }
}
