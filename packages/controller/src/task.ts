import type { CallReport, Outcome, QueuedCall } from "@keelson/queue";
import type { Entry, Metadata, Phase } from "@keelson/watch";
import { Facts } from "./context/facts.js";
import type { Run } from "./context/run.js";
import { wakes, withWake, type Subject, type Wake } from "./events/causes.js";
import type { Failures } from "./context/failures.js";
import type { Task } from "./loop/loop.js";
import type { Stored } from "./objects.js";
import type { DeclaredRoute } from "./route.js";
import type { Handled } from "./types.js";

/** What a route's task does when its turn comes. */
export interface Work {
  readonly route: DeclaredRoute;
  /** Aborts when the shard's work is dropped, by a move, a change of leader or a stop. */
  readonly ended: AbortSignal;
  readonly failures: Failures;
  /** It sets `task.current` if it calls the handler. */
  run(task: RouteTask, call: QueuedCall): unknown;
  holdMs?(task: RouteTask): number;
  /** Gives the outcome to report, which may differ from the loop's. */
  settled?(task: RouteTask, outcome: Outcome): Outcome;
}

/** Thrown by work that cannot call its handler yet. It is tried again with backoff, and no failure is reported. */
export const notYet = new Error("the handler cannot be called yet");

const none: readonly Wake[] = [];

/** A route's work on one object, as the loop sees it. It ends the handler's run, and reports it. */
export class RouteTask implements Task, Subject {
  readonly turn: Task["turn"];
  readonly shard: number;
  background = false;
  phase: Phase = "MODIFIED";
  /** From the handler's call until the loop has reported its end. */
  current: Run | undefined = undefined;
  /** The reasons for its next run. */
  wakes = none;
  /** From the start of a run until it has been reported. */
  facts: Facts | undefined = undefined;
  /** Its last run failed, and nothing has woken it since. */
  hasFailed = false;
  /** It is a clean-up that the object's state no longer shows to be owed. */
  isHidden = false;
  /** How many of the loop's attempts have ended in `notYet`. The handler's count leaves them out. */
  #putOff = 0;

  constructor(
    readonly work: Work,
    readonly id: number,
    readonly entry: Entry<Stored>,
    readonly action: Handled["action"],
    readonly lane: string,
  ) {
    this.turn = action === "watch" ? undefined : work.route.turnOf(entry);
    this.shard = work.route.shardOf(entry.metadata);
  }

  get object(): Metadata {
    return this.entry.metadata;
  }

  get limits(): Task["limits"] {
    return this.work.route.limits;
  }

  /** Whether a new process would do this work again. */
  get repeatable(): boolean {
    const { route } = this.work;
    if (this.action === "finalize") return !this.isHidden;
    return Boolean(route.options.resume) || (this.phase !== "DELETED" && route.handles("ADDED"));
  }

  get uid(): string {
    return this.object.uid;
  }

  get fieldManager(): string {
    return this.work.route.surroundings.client.fieldManager;
  }

  woken(wake: Wake): this {
    this.wakes = withWake(this.wakes, wake, this);
    this.hasFailed = false;
    return this;
  }

  holdMs(): number {
    return this.work.holdMs?.(this) ?? 0;
  }

  run(call: QueuedCall): unknown {
    if (call.attempt === 1) this.#putOff = 0;
    const attempt = call.attempt - this.#putOff;
    this.facts = new Facts(attempt > 1 ? [...this.wakes, wakes.retry] : this.wakes, this, attempt);
    this.wakes = none;
    return this.work.run(this, call);
  }

  report(report: CallReport<unknown>, given: Outcome | "timeout"): void {
    const { work, current: run } = this;
    const { announcer } = work.route.surroundings;
    if (given === "timeout") {
      if (!work.ended.aborted) work.failures.failed(this, run, report);
      return announcer.handled(this, report, given);
    }
    this.current = undefined;
    const ended = given === "interrupted" && run?.finishedUnawares ? "succeeded" : given;
    if (ended === "retrying" || ended === "interrupted") this.#keepCauses();
    this.hasFailed = ended === "retrying";
    if (report.error === notYet) this.#putOff++;
    run?.end(ended);
    if (work.ended.aborted) return;
    const outcome = work.settled?.(this, ended) ?? ended;
    const isNews = outcome !== "interrupted" && !report.timedOut && report.error !== notYet;
    if (outcome === "succeeded") work.failures.succeeded(this);
    else if (isNews) work.failures.failed(this, run, report);
    const worthTelling = run || outcome !== "succeeded" || (this.action === "finalize" && report.attempt > 1);
    if (worthTelling && isNews) announcer.handled(this, report, outcome);
    this.facts = undefined;
  }

  /** What a run has left undone is still the reason for the next. */
  #keepCauses(): void {
    const since = this.wakes;
    this.wakes = this.facts!.causes().filter(cause => cause !== wakes.retry);
    for (const wake of since) this.woken(wake);
  }
}
