import type { EventEmitter } from "node:events";
import { hostname } from "node:os";
import { silentLogger, systemClock, type Client, type Clock, type Logger } from "@keelson/client";
import { Queue, type Call, type CallReport, type Outcome } from "@keelson/queue";
import type { Phase } from "@keelson/watch";
import { EventRecorder } from "./context/events.js";
import type { Declared } from "./declared.js";
import type { Stored } from "./objects.js";
import type { ControllerEvents, ControllerOptions, Handled, QueueBy } from "./types.js";

/** Whatever the controller queues. */
export interface Work {
  /** Aborted once the work has been dropped, by a change of leader or a stop. */
  readonly term: AbortSignal;
  run(call: Call): unknown;
  /** Who is called, with what. */
  readonly subject: { declared: Declared; object: Stored; phase: Phase; action: Handled["action"] };
  /** Returns the outcome to report, which may differ from the queue's. Undefined: no handler was called. */
  settled(outcome: Outcome): Outcome | undefined;
}

/** The queues and the reporting, shared by all routes. It outlasts a change of leader, so calls never overlap one. */
export class Engine {
  readonly client: Client;
  readonly logger: Logger;
  readonly clock: Clock;
  readonly queueBy: QueueBy;
  readonly backlog: number;
  /** Watch calls, which have no key. */
  readonly overlapping: Queue<Work>;
  readonly recorder: EventRecorder;
  readonly #options: ControllerOptions;
  readonly #ordered = new Map<string, Queue<Work>>();

  constructor(
    options: ControllerOptions,
    private readonly events: EventEmitter<ControllerEvents>,
  ) {
    this.client = options.client;
    this.logger = options.logger ?? silentLogger;
    this.clock = options.clock ?? systemClock;
    this.queueBy = options.queueBy ?? "kindNsName";
    this.backlog = options.backlog ?? 10_000;
    this.#options = options;
    this.overlapping = this.#newQueue(Infinity);
    const { client, reporter = { controller: client.fieldManager, instance: hostname() } } = options;
    this.recorder = new EventRecorder({ client, reporter, logger: this.logger, clock: this.clock });
  }

  get queues(): Queue<Work>[] {
    return [...this.#ordered.values(), this.overlapping];
  }

  /** For a kind's reconcile and finalize calls. Each kind has its own workers, which another's slow handler cannot take. */
  orderedQueue(groupKind: string): Queue<Work> {
    const name = this.queueBy === "global" ? "" : groupKind;
    const queue = this.#ordered.get(name) ?? this.#newQueue(this.#options.concurrency);
    this.#ordered.set(name, queue);
    return queue;
  }

  /** Aborts the running calls whose work a new process would do again. The others' would be lost. */
  interruptRepeatable(): void {
    const reason = new DOMException("the work is being handed over", "AbortError");
    const repeatable = ({ subject: { declared, phase, action } }: Work): boolean =>
      action === "finalize" || Boolean(declared.route.resume) || (phase !== "DELETED" && declared.handles("ADDED"));
    for (const queue of this.queues) queue.interrupt(reason, repeatable);
  }

  overflowed({ route: { name } }: Declared): void {
    this.logger.warn(
      { route: name, backlog: this.backlog },
      "A handler has fallen behind, and gets net differences until it catches up",
    );
    this.#shielded(() => this.events.emit("overflow", { name }));
  }

  #newQueue(concurrency: number | undefined): Queue<Work> {
    return new Queue<Work>({
      concurrency,
      timeoutMs: this.#options.timeoutMs,
      clock: this.clock,
      run: (work, call) => work.term.aborted || work.run(call),
      onTimeout: report => this.#report(report, "timeout"),
      onSettled: report => {
        if (report.item.term.aborted) return;
        const outcome = report.item.settled(report.outcome);
        if (outcome && outcome !== "interrupted" && !report.timedOut) this.#report(report, outcome);
      },
    });
  }

  #report(report: CallReport<Work>, outcome: Handled["outcome"]): void {
    const { item, attempt, waitMs, durationMs } = report;
    const error = outcome === "succeeded" ? undefined : report.error;
    const { declared, object, phase, action } = item.subject;
    if (outcome !== "succeeded") {
      const fields = { err: error, ...declared.describe(object), phase, action, attempt };
      this.logger.error(fields, messages[outcome]);
    }
    const { namespace, name: objectName } = object.metadata;
    const { kind } = declared;
    const { name } = declared.route;
    const handled = { name, kind, namespace, objectName, phase, action, outcome, attempt, waitMs, durationMs, error };
    this.#shielded(() => this.events.emit("handled", handled));
  }

  #shielded(emit: () => void): void {
    try {
      emit();
    } catch (err) {
      this.logger.error({ err }, "A listener of the controller threw");
    }
  }
}

const messages = {
  retrying: "A handler failed, and will be retried",
  failed: "A handler failed, and will not be retried",
  timeout: "A handler timed out; nothing replaces it until it returns",
};
