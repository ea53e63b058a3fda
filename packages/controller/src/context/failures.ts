import { plainError, unlessAborted } from "@keelson/client";
import { PermanentError, type CallReport } from "@keelson/queue";
import { Facts } from "./facts.js";
import type { Run } from "./run.js";
import type { Stored } from "../objects.js";
import type { RouteTask } from "../task.js";
import type { Failure } from "../types.js";
import type { Dispatcher } from "../events/dispatcher.js";

/** Fewer failures in a row than this are everyday conflicts and outages, which the log has. */
const lastingFrom = 3;
/** The object's next run waits for `onError` and its write, and for no longer than this. */
const statusTimeoutMs = 10_000;

/** Shows on an object that one route's runs for it keep failing: as a Warning Event, and through `onError`. */
export class Failures {
  /** Failures in a row. Reconciles go by uid, since a change replaces their task. */
  readonly #ofReconciles = new Map<string, number>();
  readonly #ofFinalizers = new WeakMap<RouteTask, number>();

  constructor(private readonly dispatcher: Dispatcher) {}

  /** Whether the object's last reconcile failed. */
  has(uid: string): boolean {
    return this.#ofReconciles.has(uid);
  }

  /** Whether the clean-up's last run failed. */
  hasCleanUp(task: RouteTask): boolean {
    return this.#ofFinalizers.has(task);
  }

  forget(uid: string): void {
    this.#ofReconciles.delete(uid);
  }

  succeeded(task: RouteTask): void {
    if (task.action === "finalize") this.#ofFinalizers.delete(task);
    else this.forget(task.object.uid);
  }

  failed(task: RouteTask, run: Run | undefined, { error: thrown, attempt, timedOut }: CallReport<unknown>): void {
    const { route } = this.dispatcher;
    const { action, entry } = task;
    const { uid } = entry.metadata;
    if (action === "watch" || (action === "reconcile" && (task.phase === "DELETED" || !route.current(entry)))) return;
    const failures = ((action === "finalize" ? this.#ofFinalizers.get(task) : this.#ofReconciles.get(uid)) ?? 0) + 1;
    if (action === "finalize") this.#ofFinalizers.set(task, failures);
    else this.#ofReconciles.set(uid, failures);

    // A run that did not wait for its backoff is not shown again, or two routes could keep waking each other this way.
    const permanent = thrown instanceof PermanentError;
    const isLasting = permanent || failures === lastingFrom || (failures > lastingFrom && attempt > 1);
    // A run that has timed out may never return, and then there is no second failure.
    if (!isLasting && !(timedOut && failures === 1)) return;
    const error = this.#withoutSecrets(thrown, run?.secrets);
    const read = run?.read ?? ((): Stored => (route.current(entry) ?? entry).copy());
    const doing = action === "finalize" ? "Finalize" : "Reconcile";
    const event = { type: "Warning", reason: `${doing}Failed`, action: doing, message: error.message } as const;
    route.surroundings.recorder.record(entry.copy(true), event);
    if (!isLasting || !route.options.onError) return;
    this.dispatcher.waitFor(entry.key, this.#writeStatus(task, read, error, { action, failures, permanent }));
  }

  /** As a run of its own that fails, so that its writes end no backoff. It never rejects. */
  async #writeStatus({ entry }: RouteTask, read: () => Stored, error: Error, failure: Failure): Promise<void> {
    const { route, ended } = this.dispatcher;
    const { clock, logger, ownership } = route.surroundings;
    const deadline = new AbortController();
    const { signal } = deadline;
    const abort = (): void => deadline.abort();
    const cancel = clock.setTimeout(abort, statusTimeoutMs);
    ended.addEventListener("abort", abort);
    ownership.onLoss.add(abort);
    const facts = new Facts([], { uid: entry.metadata.uid, fieldManager: route.surroundings.client.fieldManager });
    const run = this.dispatcher.newRun(
      entry,
      { key: entry.key, attempt: 1, signal },
      failure.action === "finalize",
      facts,
    );
    run.reportsFailure();
    try {
      const written = run.call(read, async (object, context) => {
        const status = await route.options.onError!(error, object, failure);
        if (status != null) await context.status(status);
      });
      await unlessAborted(written, signal);
    } catch (thrown) {
      const fields = { err: this.#withoutSecrets(thrown, run.secrets), ...route.describe(entry.metadata) };
      if (!ended.aborted) logger.error(fields, "onError failed, so the status does not show the failure");
    } finally {
      cancel();
      ended.removeEventListener("abort", abort);
      ownership.onLoss.delete(abort);
      run.end("failed");
    }
  }

  /** Whoever may read Events, or the object, need not be allowed to read the Secrets that the run has read. */
  #withoutSecrets(thrown: unknown, secrets: ReadonlySet<string> | undefined): Error {
    // Of another value only the message is shown, since it may be a whole object or response.
    const text = typeof thrown === "string" ? thrown : messageOf(thrown);
    const error =
      thrown instanceof Error
        ? thrown
        : new Error(typeof text === "string" ? text : "Something that is no Error was thrown");
    if (!secrets) return error;
    const { redact = (): string => "The run had read a Secret, so its error is only in the log" } =
      this.dispatcher.route.surroundings;
    // A new error, since a cause or any other field may hold a value too.
    const { name, status } = plainError(error) as Error & { status?: unknown };
    const masked = new Error(redact(String(error.message), [...secrets]));
    return Object.assign(masked, { name }, typeof status === "number" && { status });
  }
}

function messageOf(thrown: unknown): unknown {
  return Object.getOwnPropertyDescriptor(Object(thrown), "message")?.value;
}
