import type { Clock } from "@keelson/client";
import { Queue, type AddOptions, type QueuedCall, type CallReport, type Job, type Outcome } from "@keelson/queue";
import type { Ownership } from "../ownership/ownership.js";
import { Overlap } from "./overlap.js";

/** Work on one object. It carries no state of the object: `run` looks that up when its turn comes. */
export interface Task {
  readonly shard: number;
  /** Tasks of one lane run in order, and a waiting retry holds up only its own lane. */
  readonly lane: string;
  /** Tasks of one key run one at a time, on the named workers. Without it, a task overlaps any other. */
  readonly turn: { workers: string; key: string } | undefined;
  /** For a task with a `turn`, in place of the loop's own. */
  readonly limits: Pick<AddOptions, "timeoutMs" | "firstRetryMs" | "maxRetryMs" | "workers">;
  /** Lets other keys overtake. */
  readonly background: boolean;
  /** How long it must still wait, now that its turn has come. */
  holdMs(): number;
  run(call: QueuedCall): unknown;
  /** Called the moment a run times out, and with the outcome when any run has ended. */
  report(report: CallReport<unknown>, outcome: Outcome | "timeout"): void;
}

export interface LoopOptions {
  ownership: Ownership;
  clock: Clock;
  concurrency: number | undefined;
  timeoutMs: number | undefined;
  /** The most tasks of one lane that overlap. */
  overlapLimit: number;
}

/** Runs each task that is woken, while its object is this replica's, and again with backoff until it succeeds. */
export class Loop<T extends Task> {
  readonly #options: LoopOptions;
  /** Those that are owed a run, in the order of their waking. One that has no job waits for room or for its object. */
  readonly #tasks = new Map<T, Job | undefined>();
  readonly #running = new Map<T, QueuedCall>();
  readonly #queues = new Map<string | undefined, Queue<T>>();
  readonly #overlap: Overlap<T>;
  /** Each is called when a task has ended or been dropped, and removes itself once it has what it waits for. */
  readonly #waits = new Set<() => void>();
  #closed = false;

  constructor(options: LoopOptions) {
    this.#options = options;
    this.#overlap = new Overlap(options.overlapLimit, task => {
      // The run begins inside `start`, and may drop its own task.
      const job = this.#queue(undefined).start(task);
      if (this.#tasks.has(task)) this.#tasks.set(task, job);
      else job.cancel();
    });
    this.#queue(undefined);
    options.ownership.onChange(() => this.#review());
  }

  get stats(): { depth: number; running: number } {
    let depth = 0;
    for (const [task, job] of this.#tasks) if (job?.state !== "running" || !this.#running.has(task)) depth++;
    return { depth, running: this.#running.size };
  }

  tasks(): [T, "running" | "retrying" | "waiting"][] {
    return [...new Set([...this.#running.keys(), ...this.#tasks.keys()])].map(task => {
      const idle = this.#tasks.get(task)?.state === "retrying" ? "retrying" : "waiting";
      return [task, this.#running.get(task)?.waiting === false ? "running" : idle];
    });
  }

  get running(): ReadonlyMap<T, QueuedCall> {
    return this.#running;
  }

  /** Makes sure that a run starts after now, with no backoff. However often it is called until then, that is one run. */
  wake(task: T): void {
    const { turn, lane, background, limits } = task;
    const earlier = this.#tasks.get(task);
    let job: Job | undefined;
    if (this.#mayStart(task)) {
      const coalesce = earlier !== undefined && earlier.state !== "done";
      if (turn) job = this.#queue(turn.workers).add(turn.key, task, { lane, coalesce, background, ...limits });
      else this.#overlap.add(task);
    }
    if (earlier !== job) earlier?.cancel();
    this.#tasks.set(task, job);
  }

  /** The task gets no further run. One that is under way is left to finish. */
  drop(task: T): void {
    this.#tasks.get(task)?.cancel();
    this.#tasks.delete(task);
    this.#overlap.remove(task);
    for (const check of this.#waits) check();
  }

  /** Drops the tasks that `only` picks, or all. Running ones are aborted, and hold their keys until they return. */
  clear(only?: (task: T) => boolean): void {
    for (const task of this.#tasks.keys()) if (!only || only(task)) this.drop(task);
    this.interrupt(undefined, only);
  }

  /** Aborts the runs that `only` picks, or all. Their tasks run again, with no failure counted. */
  interrupt(reason?: unknown, only?: (task: T) => boolean): void {
    for (const queue of this.#queues.values()) queue.interrupt(reason, only);
  }

  /** Starts no more runs, for good. */
  close(): void {
    this.#closed = true;
  }

  /** Resolves once the runs under way that `only` picks, or all, have returned. */
  idle(only: (task: T) => boolean = () => true): Promise<void> {
    const runs = [...this.#running].filter(([task]) => only(task));
    return this.#untilNone(runs, ([task, call]) => this.#running.get(task) === call);
  }

  /** Resolves once the present tasks that `only` picks are owed no run, and have none under way. It gives them. */
  async finished(only: (task: T) => boolean): Promise<T[]> {
    const tasks = this.tasks().flatMap(([task]) => (only(task) ? task : []));
    await this.#untilNone([...tasks], task => this.#tasks.has(task) || this.#running.has(task));
    return tasks;
  }

  #untilNone<I>(items: I[], isLeft: (item: I) => boolean): Promise<void> {
    return new Promise(resolve => {
      const check = (): void => {
        while (items.length > 0 && !isLeft(items.at(-1)!)) items.pop();
        if (items.length === 0 && this.#waits.delete(check)) resolve();
      };
      this.#waits.add(check);
      check();
    });
  }

  #mayStart(task: T): boolean {
    return !this.#closed && this.#options.ownership.mayStart(task.shard);
  }

  /** Everything that waits lines up anew, since only that keeps it in the order of its waking. */
  #review(): void {
    this.interrupt(undefined, task => !this.#options.ownership.owns(task.shard));
    const waiting = [...this.#tasks].filter(([, job]) => !job || job.state === "ready");
    for (const [task, job] of waiting) {
      job?.cancel();
      this.#overlap.remove(task);
    }
    for (const [task] of waiting) this.wake(task);
  }

  /** Each name has workers of its own, which another's slow handler cannot take. */
  #queue(workers: string | undefined): Queue<T> {
    const { concurrency, timeoutMs, clock } = this.#options;
    const queue =
      this.#queues.get(workers) ??
      new Queue<T>({
        ...{ concurrency: workers === undefined ? Infinity : concurrency, timeoutMs, clock },
        run: (task, call) => this.#mayStart(task) && this.#running.set(task, call) && task.run(call),
        holdMs: task => task.holdMs(),
        onTimeout: report => report.item.report(report, "timeout"),
        onSettled: report => this.#settled(report),
      });
    this.#queues.set(workers, queue);
    return queue;
  }

  #settled(report: CallReport<T> & { outcome: Outcome }): void {
    const task = report.item;
    const ran = this.#running.delete(task);
    const done = this.#tasks.get(task)?.state === "done";
    this.#overlap.remove(task);
    if (done && ran) this.#tasks.delete(task);
    else if (done) this.wake(task);
    if (ran) task.report(report, report.outcome);
    for (const check of this.#waits) check();
  }
}
