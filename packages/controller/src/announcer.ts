import type { EventEmitter } from "node:events";
import { shieldListeners, type Logger } from "@keelson/client";
import { isPermanent, type CallReport } from "@keelson/queue";
import type { DeclaredRoute } from "./route.js";
import type { RouteTask } from "./task.js";
import type { ControllerEvents, Handled } from "./types.js";

const messages = {
  retrying: "A handler failed, and will be retried",
  failed: "A handler failed, and will not be retried",
  superseded: "A handler failed, and a later change has superseded its retry",
  timeout: "A handler timed out; nothing replaces it until it returns",
};

/** Tells the log and the controller's listeners what happens. */
export class Announcer {
  constructor(
    private readonly events: EventEmitter<ControllerEvents>,
    private readonly logger: Logger,
  ) {
    shieldListeners(events, err => logger.error({ err }, "A listener of the controller threw"));
  }

  handled(
    { work: { route }, object, phase, action, facts }: RouteTask,
    report: CallReport<unknown>,
    outcome: Handled["outcome"],
  ): void {
    const { waitMs, durationMs } = report;
    const { attempt } = facts!;
    const error = outcome === "succeeded" ? undefined : report.error;
    if (outcome !== "succeeded") {
      const message = messages[outcome === "failed" && !isPermanent(error) ? "superseded" : outcome];
      this.logger.error({ err: error, ...route.describe(object), phase, action, attempt }, message);
    }
    const { namespace, name: objectName, uid } = object;
    const {
      group,
      kind,
      options: { name },
    } = route;
    const causes: Handled["causes"] = options => facts!.causes(options?.paths);
    // A run that has timed out may still be adding to it.
    const did = outcome === "timeout" ? structuredClone(facts!.did) : facts!.did;
    // prettier-ignore
    const handled = { name, group, kind, namespace, objectName, uid, phase, action, outcome, attempt, waitMs, durationMs, error, causes, did };
    this.events.emit("handled", handled);
  }

  overflowed({ options: { name }, surroundings: { backlog } }: DeclaredRoute): void {
    this.logger.warn(
      { route: name, backlog },
      "A handler has fallen behind, and gets net differences until it catches up",
    );
    this.events.emit("overflow", { name });
  }
}
