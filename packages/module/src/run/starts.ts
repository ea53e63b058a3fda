import type { Cause, Handled } from "@keelson/controller";
import type { RunRecord } from "./history.js";

const size = 2000;

/**
 * The last runs that had no cause but the start, succeeded and wrote nothing. A first sync is one of these for every
 * object and binding, so they overwrite a ring of records: that leaves no garbage, and displaces no run that says more.
 */
export class Starts {
  readonly #records: RunRecord[] = [];
  readonly #groups: string[] = [];
  #next = 0;

  /** Whether the run is such a one. */
  take(handled: Handled, causes: readonly Cause[], at: number): boolean {
    if (handled.did || handled.outcome !== "succeeded" || causes.length !== 1 || causes[0]!.type !== "start")
      return false;
    const record = (this.#records[this.#next] ??= {} as RunRecord);
    this.#groups[this.#next] = handled.group;
    this.#next = (this.#next + 1) % size;
    record.at = at;
    record.binding = handled.name;
    record.action = handled.action;
    record.phase = handled.phase;
    record.kind = handled.kind;
    record.namespace = handled.namespace;
    record.name = handled.objectName;
    record.attempt = handled.attempt;
    record.causes = causes;
    record.waitMs = Math.round(handled.waitMs);
    record.durationMs = Math.round(handled.durationMs);
    record.outcome = handled.outcome;
    return true;
  }

  /** Copies, in no order. */
  about(group: string, kind: string, namespace: string | undefined, name: string): RunRecord[] {
    return this.#records
      .filter((each, at) => each.name === name && each.kind === kind && this.#groups[at] === group)
      .filter(each => (each.namespace ?? "") === (namespace ?? ""))
      .map(each => ({ ...each }));
  }
}
