import { randomBytes } from "node:crypto";
import { hostname } from "node:os";
import { retry } from "@keelson/client";
import { Controller, Election, Scheduler, Sharding, type Schedule } from "@keelson/controller";
import type { Reporter } from "@keelson/policy";
import type { Logger } from "pino";
import type { Settings } from "../config/settings.js";
import type { Definition } from "../plan/definition.js";
import { hindrances, type ModuleData, type Surroundings } from "./data.js";
import { maskValues } from "./handler-log.js";
import { LongRuns } from "./long-runs.js";
import { Loops } from "./loops.js";
import { signScope } from "./rejections.js";
import { reporterOf } from "./reports.js";
import { addRoute } from "./routes.js";
import { tracedSchedule } from "./spans.js";
import { UnelectedPods } from "./unelected.js";

export type WorkerOptions = Surroundings &
  Partial<Pick<Settings, "queueBy" | "concurrency" | "longRunMs" | "releaseVersion" | "unelectedPods">>;

/** Half of the 2 s in which a standby takes over. */
const handOverMs = 1000;
/** How long a replica that stops works on while the others load its shards. It comes out of the time for handlers to finish. */
const leavingMs = 12_000;

/**
 * The watcher role: a module's `Watch`, `Reconcile` and `Finalize` bindings, schedules and reports. With shards every
 * replica runs the bindings, and otherwise the leader does.
 */
export class Worker {
  readonly controller: Controller;
  readonly loops: Loops;
  readonly scheduler: Scheduler;
  readonly longRuns: LongRuns;
  /** At most one of the two is set. */
  readonly election: Election | undefined;
  readonly sharding: Sharding | undefined;
  readonly reporter: Reporter | undefined;
  readonly #data: ModuleData;
  readonly #options: WorkerOptions;
  readonly #unelected: UnelectedPods | undefined;
  /** Aborted when the lead is lost, or the module stops. */
  #leading = new AbortController();
  /** Handlers have run, and nobody else has led since. */
  #mayContinue = false;
  #isCandidate = false;

  constructor(definition: Definition, data: ModuleData, options: WorkerOptions) {
    const { config, names, entries, capabilities } = definition;
    const { client, namespace, log: logger, queueBy, concurrency } = options;
    this.#data = data;
    this.#options = options;

    const routes = entries
      .filter(entry => entry.action === "watch" || entry.action === "reconcile")
      .filter(({ idle }) => !idle);
    const progress = routes.some(route => route.options.resume) ? data.database(names.progressStore, []) : undefined;
    // A restarted container keeps its host name, and must not mistake its predecessor's Lease for its own.
    const identity = `${hostname()}_${randomBytes(4).toString("hex")}`;
    this.loops = new Loops(logger);
    this.controller = new Controller({
      ...{ client, logger, queueBy, concurrency, pool: data.pool, redact: maskValues },
      checkpoints: progress && (id => progress.store(id)),
      holdMs: (binding, uid) => this.loops.holdMs(binding, uid),
      reporter: { controller: names.module, instance: identity },
    });
    for (const route of routes) addRoute(this.controller, route, config, logger);
    const lease = { client, namespace, name: names.lease, identity, logger };
    if (config.sharding && routes.length > 0) {
      const hooks = { beforeTaking: (signal: AbortSignal) => this.#refresh(signal), beforeGiving: () => data.flush() };
      this.sharding = process.env.KEELSON_BUILT_WITHOUT_SHARDING
        ? leftOut("sharding")
        : new Sharding({ ...lease, ...hooks, controller: this.controller });
      this.sharding.on("leading", () => void this.#lead(false)).on("paused", () => this.#pause());
      this.sharding.on("shards", ({ change }) => change === "paused" && data.giveWay());
    }
    this.controller.start({ standby: true });

    this.scheduler = new Scheduler({ logger });
    const scheduled = data.scheduleDatabase() !== undefined;
    for (const { schedules, ScheduleStore } of capabilities) {
      for (const schedule of schedules) this.scheduler.add(observed(schedule, logger), ScheduleStore);
    }

    this.longRuns = new LongRuns(this, logger, options.longRunMs);
    this.longRuns.watch(options.signal);
    if (config.reports) {
      this.reporter = process.env.KEELSON_BUILT_WITHOUT_REPORTS
        ? leftOut("reports")
        : reporterOf(definition, data.pool, options);
    }

    const hasWork = scheduled || this.reporter || routes.length > 0 || data.kinds.converters.size > 0;
    if (config.leaderElection && hasWork && !this.sharding) {
      this.election = new Election(lease);
      this.election.on("leading", ({ continued }) => void this.#lead(continued));
      this.election.on("paused", () => {
        this.#pause();
        data.giveWay();
        void this.controller.pause();
      });
      this.election.on("deposed", () => this.controller.standBy());
    }
    if (this.#lease && options.unelectedPods) this.#unelected = new UnelectedPods(options.unelectedPods, options);
    if (options.unelectedPods && !config.leaderElection) {
      logger.warn("Leader election is off, but the manifests expect it, so an update will run two watchers at once");
    }
  }

  /** Whether this replica runs schedules, migrations and reports, and without shards everything else. */
  get leading(): boolean {
    return this.#lease?.leading ?? true;
  }

  /** Whether the bindings are about to begin here, since no other replica has the work. */
  get isAboutToBegin(): boolean {
    const waitsForPods = this.#unelected && !this.#isCandidate;
    return !this.controller.hasBegun && !this.#lease?.isHeldByOthers && !waitsForPods;
  }

  /** Call it once the data has loaded, so that a replica which cannot work never holds the Lease. */
  start(): void {
    const election = this.#lease;
    if (!election) return this.#activate();
    const { signal } = this.#leading;
    const stand = (): void => {
      this.#isCandidate = !signal.aborted;
      if (this.#isCandidate) election.start();
    };
    if (this.#unelected) this.#unelected.ended(signal).then(stand, () => undefined);
    else stand();
  }

  /** A standby with warm caches waits for nothing. */
  waitingFor(): string[] {
    const election = this.#unelected && !this.#isCandidate ? this.#unelected.waitingFor : this.#lease?.waitingFor;
    return [...hindrances("the watch of", this.#data.pool.watchers), ...(election ? [election] : [])];
  }

  /** Lets running handlers finish until `signal` aborts. The Lease is kept: see `release`. */
  async stop(signal: AbortSignal): Promise<void> {
    this.election?.removeAllListeners("leading");
    this.sharding?.removeAllListeners("leading");
    this.#leading.abort();
    const runs = this.longRuns.oldest().filter(({ durationMs }) => durationMs > 1000);
    if (runs.length > 0) this.#options.log.warn({ runs }, "Waiting for long runs to end before stopping");
    const stop = (): Promise<void> => this.controller.stop({ signal, handOverMs: this.#lease && handOverMs });
    const left = this.sharding?.leave(AbortSignal.timeout(leavingMs));
    await Promise.all([left ? left.then(stop) : stop(), this.scheduler.stop({ signal })]);
  }

  /** Call it once the stores are flushed, so that the next leader finds all that this one wrote. */
  async release(): Promise<void> {
    await this.#lease?.stop();
  }

  get #lease(): Election | Sharding | undefined {
    return this.election ?? this.sharding;
  }

  async #lead(continued: boolean): Promise<void> {
    const { signal } = (this.#leading = new AbortController());
    this.#mayContinue &&= continued;
    if (!this.#mayContinue) await this.#refresh(signal).catch(() => undefined);
    if (!signal.aborted) this.#activate();
  }

  /** A new process would load its predecessor's last writes, which this one's watch may not have brought yet. */
  #refresh(signal: AbortSignal): Promise<void> {
    const onRetry = (err: unknown): void =>
      this.#options.log.warn({ err }, "Could not refresh the store before taking over; retrying");
    return retry(() => this.#data.fresh(), { firstMs: 100, maxMs: 5000, onRetry, signal });
  }

  #activate(): void {
    const takingOver = this.election?.metRival || this.#unelected?.found;
    if (!this.sharding) this.controller.activate({ continued: this.#mayContinue, takingOver });
    this.#mayContinue = true;
    this.scheduler.activate();
    this.#data.kinds.migrate(this.#leading.signal);
    void this.reporter?.run(this.#leading.signal);
    this.#options.log.debug("Scheduling processed");
  }

  #pause(): void {
    this.#leading.abort();
    void this.scheduler.pause();
  }
}

/** The bundler sets those variables in the code, and drops what they guard, if no file of the module names the key. */
function leftOut(key: string): never {
  throw new Error(`This bundle was built without ${key}. Set "${key}": true in package.json, and build it again`);
}

/** Each key is read from the schedule itself, which may inherit it or have a getter for it. */
function observed(schedule: Schedule, log: Logger): Schedule {
  const { name, every, unit, cron, timeZone, startTime, completions, timeoutMs } = schedule;
  const run: Schedule["run"] = context => {
    signScope(name, log);
    return tracedSchedule(name, () => schedule.run(context));
  };
  return { name, every, unit, cron, timeZone, startTime, completions, timeoutMs, run };
}
