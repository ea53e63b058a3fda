import { setMaxListeners } from "node:events";
import { WebhookServer, type Admission, type WebhookServerOptions } from "@keelson/admission";
import { sleep } from "@keelson/client";
import { profileOf } from "@keelson/compat";
import type { Watcher } from "@keelson/watch";
import type { Role, Settings } from "../config/settings.js";
import type { Definition } from "../plan/definition.js";
import { admissionOf } from "./admission.js";
import { hindrances, ModuleData } from "./data.js";
import { History } from "./history.js";
import type { ModuleKinds } from "./kinds.js";
import { Metrics } from "./metrics.js";
import { Recorder } from "./recorder.js";
import { tracedReview } from "./spans.js";
import { whyPage } from "./why.js";
import { Worker, type WorkerOptions } from "./worker.js";

export interface RuntimeOptions extends Omit<WorkerOptions, "signal">, Pick<Settings, "storeBudgetMiB"> {
  role: Exclude<Role, "build">;
}

export type ServeOptions = Pick<
  WebhookServerOptions,
  "tls" | "path" | "keepAliveTimeoutMs" | "headersTimeoutMs" | "memoryBytes" | "waitingFor"
>;

/** With the default 5 s of lingering and the Lease's release, these fit in a pod's 30 s of grace. */
const workGraceMs = 15_000;
const flushGraceMs = 5000;

/** One role of one module, running against a cluster. It knows nothing of the process: no variables, no signals. */
export class Runtime {
  readonly metrics = new Metrics();
  readonly history: History;
  /** Undefined in the admission role. */
  readonly worker: Worker | undefined;
  readonly recorder: Recorder | undefined;
  readonly #admission: Admission | undefined;
  readonly #data: ModuleData;
  readonly #why: ReturnType<typeof whyPage>;
  readonly #options: RuntimeOptions;
  readonly #stopped = new AbortController();
  #server: WebhookServer | undefined;
  #loaded = false;
  #hasBeenReady = false;
  #stopping: Promise<void> | undefined;

  constructor(definition: Definition, options: RuntimeOptions) {
    const { role, log } = options;
    const { signal } = this.#stopped;
    setMaxListeners(0, signal);
    this.#options = options;
    this.#data = new ModuleData(definition, { ...options, signal });
    const history = (this.history = new History(log));
    const serverNow = (): number => options.client.serverNow();
    if (role !== "watcher")
      this.#admission = admissionOf(definition, { log, history, serverNow, ...this.metrics.admission() });
    if (role !== "admission") this.worker = new Worker(definition, this.#data, { ...options, signal });
    else if (profileOf(definition.config).sharesScheduleStore) this.#data.scheduleDatabase();
    const recorder = (this.recorder = this.worker && new Recorder(history, this.worker.loops));
    const admits = role !== "watcher";
    const waitingFor = (): string[] => this.waitingFor();
    this.#why = whyPage({ ...options, definition, history, recorder, worker: this.worker, admits, waitingFor });

    const { databases, pool } = this.#data;
    if (this.worker) this.metrics.worker(this.worker);
    this.worker?.controller.on("handled", this.recorder!.add);
    this.metrics.stores(databases);
    const isBound = (watcher: Watcher<unknown>): boolean => this.worker?.controller.watchers.includes(watcher) ?? false;
    this.metrics.watches(() => [
      ...pool.watchers.map(each => (isBound(each) ? each : { name: `view of ${each.name}`, state: each.state })),
      ...databases.map(({ name, watchState }) => ({ name: `store ${name}`, state: watchState })),
    ]);
  }

  get watchers(): readonly Watcher<unknown>[] {
    return this.#data.pool.watchers;
  }

  get kinds(): ModuleKinds {
    return this.#data.kinds;
  }

  /** Loads stores and views, then starts watches and schedules. It keeps trying, and resolves early only on `stop()`. */
  async start(): Promise<void> {
    try {
      await this.#data.load(() => this.worker && this.metrics.peprWatches(this.worker.controller));
    } catch (error) {
      if (!this.#stopping) throw error;
    }
    if (this.#stopping) return;
    this.#loaded = true;
    this.worker?.start();
    this.#options.log.debug("Controller startup complete");
  }

  /** Empty when ready. An admission replica that has been ready stays so, since an unready webhook blocks writes. */
  waitingFor(): string[] {
    if (this.#loaded && this.worker) return [...this.worker.waitingFor(), ...this.#data.unwatchedStores()];
    if (this.#loaded) {
      const reasons = this.#hasBeenReady
        ? []
        : [...hindrances("the view of", this.#data.viewed), ...this.#data.unwatchedStores()];
      this.#hasBeenReady = reasons.length === 0;
      return reasons;
    }
    const reasons = this.#data.waitingFor();
    return reasons.length > 0 ? reasons : ["the module to start"];
  }

  /**
   * Resolves when nothing is waited for, and the bindings have begun unless another replica has the work. So each later
   * change gets its own run. On abort, the error says what was still waited for.
   */
  async ready(signal?: AbortSignal): Promise<void> {
    for (;;) {
      const reasons = this.waitingFor();
      if (reasons.length === 0 && !this.worker?.isAboutToBegin) return;
      if (signal?.aborted || this.#stopping) {
        const what = reasons.join("; ") || "its bindings to begin";
        throw new Error(`The module is not ready. It waits for ${what}`, { cause: signal?.reason });
      }
      await sleep(10);
    }
  }

  /** The HTTPS server of this role, not yet listening. `stop()` closes it. */
  server({ waitingFor, ...options }: ServeOptions): WebhookServer {
    // A Service leads only to ready pods. Reviews are still refused until the data has loaded.
    const isNeededToLoad = (): boolean => !this.worker && !this.#hasBeenReady && this.#data.waitsForOwnConverter();
    if (this.#admission) this.metrics.certificate(() => this.#server!.validity);
    this.#server = new WebhookServer({
      ...options,
      admission: this.#admission,
      converters: this.#admission && this.kinds.converters,
      waitingFor: () => [...(isNeededToLoad() ? [] : this.waitingFor()), ...(waitingFor?.() ?? [])],
      accepting: () => this.#loaded,
      pages: new Map([["/why", this.#why]]),
      metrics: () => this.metrics.text(),
      onRefused: this.metrics.refusals(),
      ...(this.#admission && this.metrics.load(() => this.#server!.waiting)),
      around: tracedReview,
      logger: this.#options.log,
    });
    return this.#server;
  }

  /** Fails readiness and serves on for `lingerMs`, lets work finish, flushes the stores, and releases the Lease. */
  stop({ lingerMs = 0 }: { lingerMs?: number } = {}): Promise<void> {
    return (this.#stopping ??= this.#stop(lingerMs));
  }

  async #stop(lingerMs: number): Promise<void> {
    // Work cannot finish while its writes wait for the budget, and a large backlog needs more than the last 5 s.
    for (const database of this.#data.databases) database.drain();
    // While it holds shards or has runs under way, metrics and `why` must go on saying so.
    const worked = this.worker?.stop(AbortSignal.timeout(workGraceMs));
    await Promise.all([worked, this.#server?.close({ lingerMs, after: worked, drainMs: workGraceMs })]);
    this.recorder?.flush();
    await this.#data.close(AbortSignal.timeout(flushGraceMs));
    await this.worker?.release();
    this.#stopped.abort();
  }
}
