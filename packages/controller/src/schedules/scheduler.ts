import { EventEmitter, setMaxListeners } from "node:events";
import { inspect } from "node:util";
import {
  shielded,
  shieldListeners,
  silentLogger,
  systemClock,
  unlessAborted,
  withWriteScope,
  type Clock,
  type Logger,
} from "@keelson/client";
import { Job, type ScheduleRun, type ScheduleState } from "./job.js";
import { readSchedule, type Schedule } from "./schedule.js";

export type { ScheduleRun, ScheduleState };

interface Entry {
  name: string;
  state: ScheduleState;
  job: Job;
  /** Each shift's work follows the last one's, so a job that ignores its signal is still never overlapped. */
  working: Promise<void>;
}

/** Runs schedules while it is active. Emits "ran" after each run. */
export class Scheduler extends EventEmitter<{ ran: [ScheduleRun] }> {
  readonly #logger: Logger;
  readonly #clock: Clock;
  readonly #entries: Entry[] = [];
  #shift: { ending: AbortController; interrupted: AbortController } | undefined;
  #stopped = false;

  constructor({ logger = silentLogger, clock = systemClock }: { logger?: Logger; clock?: Clock } = {}) {
    super();
    this.#logger = shielded(logger);
    this.#clock = clock;
    shieldListeners(this, err => this.#logger.error({ err }, "A scheduler's listener threw"));
  }

  get names(): string[] {
    return this.#entries.map(({ name }) => name);
  }

  /** The runs that are under way, each with how long it has taken so far. */
  get running(): Omit<ScheduleRun, "outcome">[] {
    return this.#entries.flatMap(({ name, job: { startedAt } }) =>
      startedAt === undefined ? [] : { name, durationMs: this.#clock.monotonic() - startedAt },
    );
  }

  /** Throws if the schedule is invalid, or if `state` already has one of its name. */
  add(schedule: Schedule, state: ScheduleState): void {
    const onRan = (run: ScheduleRun): void => void this.emit("ran", run);
    const job = new Job({ schedule: readSchedule(schedule), state, logger: this.#logger, clock: this.#clock, onRan });
    const { name } = schedule;
    if (this.#entries.some(entry => entry.name === name && entry.state === state)) {
      throw new Error(`Two schedules are named ${inspect(name)}; each needs its own name to save its state under`);
    }
    const entry = { name, state, job, working: Promise.resolve() };
    this.#entries.push(entry);
    this.#begin(entry);
  }

  /** Rereads the saved state, and goes on from there. Does nothing while active, or after `stop()`. */
  activate(): void {
    if (this.#shift || this.#stopped) return;
    this.#shift = { ending: new AbortController(), interrupted: new AbortController() };
    setMaxListeners(0, this.#shift.ending.signal, this.#shift.interrupted.signal);
    for (const entry of this.#entries) this.#begin(entry);
  }

  /** Aborts running jobs and starts none. Resolves when they have returned. */
  async pause(): Promise<void> {
    this.#interrupt();
    await this.#idle();
  }

  /** Lets claimed runs finish until `signal` aborts; then aborts them, and waits no longer. */
  async stop({ signal }: { signal?: AbortSignal } = {}): Promise<void> {
    this.#stopped = true;
    this.#shift?.ending.abort();
    await unlessAborted(this.#idle(), signal).catch(() => undefined);
    this.#interrupt();
  }

  #begin(entry: Entry): void {
    if (!this.#shift) return;
    const shift = { ending: this.#shift.ending.signal, interrupted: this.#shift.interrupted.signal };
    // A handler may add a schedule, whose runs are no part of its own.
    entry.working = entry.working.then(() => withWriteScope(undefined, () => entry.job.work(shift)));
  }

  #interrupt(): void {
    const shift = this.#shift;
    this.#shift = undefined;
    shift?.ending.abort();
    shift?.interrupted.abort();
  }

  #idle(): Promise<unknown> {
    return Promise.all(this.#entries.map(entry => entry.working));
  }
}
