import type { Logger } from "pino";
import type { Worker } from "./worker.js";

/** The oldest run of one binding or schedule. */
export interface OldestRun {
  binding: string;
  action: string;
  durationMs: number;
  /** How many of its runs are under way. */
  running: number;
  kind?: string;
  namespace?: string;
  name?: string;
}

/**
 * Finds the runs that do not return. It looks from outside now and then, so that a run pays nothing for it. Time before
 * the handler starts, as when a ledger waits for the store's budget, does not count.
 */
export class LongRuns {
  /** By action and binding, of all that were ever seen running. */
  readonly #oldest = new Map<string, OldestRun>();
  /** How long each oldest run had lasted when it was last warned of. */
  readonly #warnedAtMs = new Map<string, number>();

  constructor(
    private readonly worker: Pick<Worker, "controller" | "scheduler">,
    private readonly log: Logger,
    private readonly longMs = 60_000,
  ) {}

  /** Warns of a binding's oldest run once it is long, and again whenever its age has doubled, until `signal` aborts. */
  watch(signal: AbortSignal): void {
    const timer = setInterval(() => this.#warn(), Math.min(this.longMs / 2, 10_000)).unref();
    signal.addEventListener("abort", () => clearInterval(timer));
  }

  /** One that has stopped running stays, with a duration of 0. */
  oldest(): OldestRun[] {
    const { controller, scheduler } = this.worker;
    for (const [key, { binding, action }] of this.#oldest) {
      this.#oldest.set(key, { binding, action, durationMs: 0, running: 0 });
    }
    const runs = [
      ...controller.running.map(({ name, objectName, ...run }) => ({ ...run, binding: name, name: objectName })),
      ...scheduler.running.map(({ name, durationMs }) => ({ binding: name, action: "schedule", durationMs })),
    ];
    for (const run of runs) {
      const key = keyOf(run);
      const known = this.#oldest.get(key);
      const older = known && known.durationMs > run.durationMs ? known : run;
      this.#oldest.set(key, { ...older, durationMs: Math.round(older.durationMs), running: (known?.running ?? 0) + 1 });
    }
    return [...this.#oldest.values()];
  }

  #warn(): void {
    for (const run of this.oldest()) {
      const key = keyOf(run);
      const { binding, action, durationMs } = run;
      if (durationMs < (this.#warnedAtMs.get(key) ?? 0)) this.#warnedAtMs.delete(key);
      if (durationMs < Math.max(this.longMs, 2 * (this.#warnedAtMs.get(key) ?? 0))) continue;
      this.#warnedAtMs.set(key, durationMs);
      const what = action === "schedule" ? "the schedule " : "";
      this.log.warn(run, `A run of ${what}${binding} has not returned after ${Math.round(durationMs / 1000)} s`);
    }
  }
}

function keyOf({ action, binding }: Pick<OldestRun, "action" | "binding">): string {
  return `${action} ${binding}`;
}
