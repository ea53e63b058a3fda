import { randomUUID } from "node:crypto";
import { retry, sleep, unlessAborted, withWriteScope, type Clock, type Logger } from "@keelson/client";
import { TimeoutError } from "@keelson/queue";
import { isBeforeCorrection, nextRun, parseProgress, progressOf, withRun, type Progress } from "./progress.js";
import { cadenceOf, type Cadence, type Schedule } from "./schedule.js";

/** Timers ignore steps of the wall clock, so a long wait looks at it this often. */
const RECHECK_MS = 30_000;

/** Where schedules keep their state, by name. A `Store` satisfies it. */
export interface ScheduleState {
  getItem(key: string): string | null;
  /** Afterwards, reads hold every write that was acknowledged to anyone before the call. */
  fresh(): Promise<void>;
  /** Atomic across replicas, and durable once it resolves. `change` may be called again; its last result counts. */
  update(key: string, change: (current: string | null) => string | null): Promise<unknown>;
}

export interface ScheduleRun {
  name: string;
  outcome: "succeeded" | "failed";
  durationMs: number;
}

/** One spell of activity. `interrupted` never aborts before `ending`. */
export interface Shift {
  /** No further run is claimed. */
  ending: AbortSignal;
  /** The running job is told to stop, and a claimed one does not start. */
  interrupted: AbortSignal;
}

interface Claim {
  id: string;
  /** Once it has been made: the run that it is for, and the state to put back if that never starts. */
  made?: { due: number; progress: Progress; before: string | null };
}

interface JobOptions {
  schedule: Schedule;
  state: ScheduleState;
  logger: Logger;
  clock: Clock;
  onRan(run: ScheduleRun): void;
}

/** Keeps one schedule: waits, claims the run in the saved state, and only then runs it. */
export class Job {
  /** Of the run that is under way, by the monotonic clock. */
  startedAt: number | undefined;
  readonly #options: JobOptions;
  readonly #cadence: Cadence;
  /** Can outlast its shift, and then hands its run back. */
  #claiming: Promise<boolean> | undefined;

  constructor(options: JobOptions) {
    this.#options = options;
    this.#cadence = cadenceOf(options.schedule);
  }

  /** Resolves, once no run is under way, when the shift ends. Never rejects. */
  async work(shift: Shift): Promise<void> {
    const { schedule, state, logger, clock } = this.#options;
    const signal = shift.ending;
    const onRetry = (err: unknown): void =>
      logger.warn({ err, schedule: schedule.name }, "Could not read or save a schedule's state; still trying");
    const insist = <T>(attempt: () => Promise<T>): Promise<T> =>
      retry(attempt, { firstMs: 250, maxMs: 5_000, onRetry, signal, clock });
    const read = (): Promise<string | null> => insist(async () => state.getItem(schedule.name));
    try {
      for (let loaded = false; !signal.aborted;) {
        if (!loaded) await insist(() => unlessAborted(this.#load(signal), signal));
        const saved = await read();
        const plannedAt = clock.now();
        const due = nextRun(this.#progress(saved), this.#cadence, plannedAt);
        const isEarly = (): boolean => clock.now() < due && !isBeforeCorrection(plannedAt, clock.now());
        // A replica that was cut off may yet hand a run back. Looking costs no request.
        for (let latest = saved; latest === saved && isEarly(); latest = await read())
          await sleep(Math.min(due - clock.now(), RECHECK_MS), { signal, clock });
        // After a failure, the claim may have been stored all the same, so the same one is made again.
        const claim: Claim = { id: randomUUID() };
        const claimed = await insist(() =>
          unlessAborted((this.#claiming = this.#claim(claim, shift)), shift.interrupted),
        );
        loaded = claimed && !shift.interrupted.aborted;
        if (loaded) await this.#run(shift.interrupted);
      }
    } catch (error) {
      if (!signal.aborted) logger.error({ err: error, schedule: schedule.name }, "A schedule has stopped");
    }
  }

  /** Saves the starting point and any changed declaration, so that a restart before the next run changes nothing. */
  async #load(signal: AbortSignal): Promise<void> {
    const { schedule, state, logger, clock } = this.#options;
    await Promise.allSettled([this.#claiming]);
    await state.fresh();
    const text = state.getItem(schedule.name);
    const saved = text === null ? {} : parseProgress(text);
    if (!saved) logger.warn({ schedule: schedule.name }, "A schedule's saved state is unreadable; it starts afresh");
    const isAhead = isBeforeCorrection(Date.parse(saved?.lastTimestamp ?? ""), clock.now());
    if (isAhead) logger.warn({ schedule: schedule.name }, "A schedule last ran in the future; it goes on from now");
    const progress = this.#progress(text);
    // While Pepr's state is left as it is, the runs of a Pepr pod that is still up keep being imported.
    const imported = saved?.lastTimestamp && !saved.since && saved.completions !== 0 && !isAhead;
    if (imported && progress.startTime === saved.startTime) return;
    if (signal.aborted || text === JSON.stringify(progress)) return;
    await state.update(schedule.name, current => JSON.stringify(this.#progress(current)));
  }

  /** False if no run is due by the saved state, as when another replica has claimed it, or if it is handed back. */
  async #claim(claim: Claim, shift: Shift): Promise<boolean> {
    const { schedule, state, logger, clock } = this.#options;
    let claimed = false;
    const decide = (current: string | null): string | null => {
      const progress = this.#progress(current);
      const now = clock.now();
      const due = nextRun(progress, this.#cadence, now);
      claimed = progress.claim === claim.id;
      if (claimed || due > now || shift.ending.aborted) return current;
      claimed = true;
      claim.made = { due, progress, before: current };
      return JSON.stringify(withRun(progress, due, now, claim.id));
    };
    // A store also calls this for a read while the write is under way. The time must not change the answer then.
    let last: { current: string | null; next: string | null } | undefined;
    await state.update(schedule.name, current => {
      if (last?.current !== current) last = { current, next: decide(current) };
      return last.next;
    });
    if (!claimed) return false;
    const { due, progress, before } = claim.made!;
    // A write waits out an outage, however long.
    const isMissed = nextRun(progress, this.#cadence, clock.now()) > due;
    if (!isMissed && !shift.interrupted.aborted) return true;
    if (isMissed)
      logger.warn({ schedule: schedule.name }, "A scheduled run is skipped, because its claim was saved too late");
    // This run will never start, so it must not use up a completion.
    await state.update(schedule.name, current => (this.#progress(current).claim === claim.id ? before : current));
    return false;
  }

  async #run(interrupted: AbortSignal): Promise<void> {
    const { schedule, logger, clock } = this.#options;
    const { name, timeoutMs } = schedule;
    // A signal per run, so that listeners which a job leaves behind do not pile up.
    const own = new AbortController();
    const { signal } = own;
    const abort = (): void => own.abort(interrupted.reason);
    let timedOut = false;
    const timeOut = (): void => {
      if (signal.aborted) return;
      timedOut = true;
      const err = new TimeoutError(timeoutMs!);
      own.abort(err);
      logger.error({ err, schedule: name }, "A scheduled job timed out; it does not run again until it returns");
      this.#report("failed");
    };
    const cancel = timeoutMs === undefined ? undefined : clock.setTimeout(timeOut, timeoutMs);
    interrupted.addEventListener("abort", abort);
    this.startedAt = clock.monotonic();
    try {
      await withWriteScope({ signal }, () => schedule.run({ signal }));
      if (!timedOut) this.#report("succeeded");
    } catch (err) {
      if (timedOut) return;
      logger.error({ err, schedule: name }, "A scheduled job failed");
      this.#report("failed");
    } finally {
      this.startedAt = undefined;
      interrupted.removeEventListener("abort", abort);
      cancel?.();
    }
  }

  #report(outcome: ScheduleRun["outcome"]): void {
    const { schedule, clock, onRan } = this.#options;
    onRan({ name: schedule.name, outcome, durationMs: clock.monotonic() - this.startedAt! });
  }

  #progress(text: string | null): Progress {
    const saved = text === null ? undefined : parseProgress(text);
    return progressOf(this.#options.schedule, saved ?? {}, this.#options.clock.now());
  }
}
