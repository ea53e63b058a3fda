import { EventEmitter } from "node:events";
import { unlessAborted } from "@keelson/client";
import type { Watcher } from "@keelson/watch";
import { Caches } from "./caches.js";
import { checkOptions, checkRoute } from "./checks.js";
import type { Declared } from "./declared.js";
import { Engine } from "./engine.js";
import type { Stored } from "./objects.js";
import { Term } from "./term.js";
import type { ControllerEvents, ControllerOptions, ReconcileRoute, WatchRoute } from "./types.js";

/** How long a stop waits for progress and Events to be saved, once the handlers are dealt with. */
const savingMs = 5000;

/** Turns changes in a cluster into calls of its routes' handlers. */
export class Controller extends EventEmitter<ControllerEvents> {
  readonly #options: ControllerOptions;
  readonly #engine: Engine;
  readonly #caches: Caches;
  #started = false;
  #term: Term | undefined;
  #stopping: Promise<void> | undefined;

  constructor(options: ControllerOptions) {
    super();
    checkOptions(options);
    this.#options = options;
    this.#engine = new Engine(options, this);
    this.#caches = new Caches(this.#engine);
  }

  get watchers(): readonly Watcher<unknown>[] {
    return this.#caches.watchers;
  }

  /** `depth` counts the calls that wait, for their turn or for a retry. */
  get stats(): { depth: number; running: number } {
    const stats = { depth: this.#term?.watchCalls.waiting ?? 0, running: 0 };
    for (const queue of this.#engine.queues) {
      const { ready, retrying, running } = queue.stats;
      stats.depth += ready + retrying;
      stats.running += running;
    }
    return stats;
  }

  /** Adds a route whose calls may overlap, and start in event order across all such routes. */
  watch<T>(route: WatchRoute<T>): void {
    this.#declare("watch", route);
  }

  /** Adds a route whose calls share each object's order with all such routes, one call at a time. */
  reconcile<T>(route: ReconcileRoute<T>): void {
    this.#declare("reconcile", route);
  }

  /** Starts the caches. On standby, no handler runs until `activate()`. */
  start({ standby = false }: { standby?: boolean } = {}): void {
    if (this.#started || this.#stopping) throw new Error("a controller starts only once");
    this.#started = true;
    this.#caches.start();
    if (!standby) this.activate();
  }

  /** Resolves once every cache has loaded. */
  async synced(signal?: AbortSignal): Promise<void> {
    if (!this.#started) throw new Error("start() must come before synced()");
    await this.#caches.synced(signal);
  }

  /** With `continued`, goes on where `pause()` left off. Otherwise drops all work, and starts as a new process would. */
  activate({ continued = false }: { continued?: boolean } = {}): void {
    if (this.#stopping) return;
    if (!this.#started) throw new Error("start() must come before activate()");
    if (!continued || !this.#term) {
      this.#term?.end();
      const { checkpoints } = this.#options;
      this.#term = new Term({ engine: this.#engine, caches: this.#caches, checkpoints });
    }
    this.#term.watchCalls.paused = false;
    this.#term.saving = true;
    for (const queue of this.#engine.queues) queue.resume();
  }

  /** Starts no call, saves no progress, and aborts the running calls. Resolves once they have returned. */
  pause(): Promise<void> {
    if (this.#term) this.#term.saving = false;
    const returned = this.#hold();
    this.#interrupt();
    return returned;
  }

  /** Pauses and drops all work, so that changes no longer pile up. The caches stay warm. */
  standBy(): void {
    void this.pause();
    this.#term?.end();
    this.#term = undefined;
  }

  /**
   * Lets running calls finish until `signal` aborts, and then aborts them without waiting. Saves progress. Calls that a
   * successor would repeat are aborted sooner, after `handOverMs`, and still waited for.
   */
  stop({ signal, handOverMs }: { signal?: AbortSignal; handOverMs?: number } = {}): Promise<void> {
    return (this.#stopping ??= this.#stop(signal, handOverMs));
  }

  #declare(action: Declared["action"], route: object): void {
    const checked = route as ReconcileRoute<Stored>;
    if (this.#started) throw new Error(`${checked.name}: routes must be added before start()`);
    checkRoute(checked, this.#caches.routes, this.#options);
    this.#caches.declare(action, checked);
  }

  #interrupt(): void {
    for (const queue of this.#engine.queues) queue.interrupt();
  }

  async #hold(): Promise<void> {
    if (this.#term) this.#term.watchCalls.paused = true;
    await Promise.all(this.#engine.queues.map(queue => queue.pause()));
  }

  async #stop(signal: AbortSignal | undefined, handOverMs: number | undefined): Promise<void> {
    const { clock, logger } = this.#engine;
    const cancelHandOver =
      handOverMs === undefined ? undefined : clock.setTimeout(() => this.#engine.interruptRepeatable(), handOverMs);
    await unlessAborted(this.#hold(), signal).catch(() => undefined);
    cancelHandOver?.();
    this.#interrupt();

    const deadline = new AbortController();
    const cancel = clock.setTimeout(() => deadline.abort(), savingMs);
    await unlessAborted(Promise.resolve(this.#term?.flush()), deadline.signal).catch(() =>
      logger.warn({}, "Progress could not be saved, so the next start repeats some calls"),
    );
    this.standBy();
    const eventsSignal = signal ? AbortSignal.any([signal, deadline.signal]) : deadline.signal;
    await Promise.all([this.#caches.stop(), this.#engine.recorder.close({ signal: eventsSignal })]);
    cancel();
  }
}
