import { inspect } from "node:util";
import { PermanentError } from "@keelson/queue";
import { truncate } from "./truncate.js";

const MESSAGE_BYTES = 32_768;
const STATUSES = ["True", "False", "Unknown"];

export interface Condition {
  type: string;
  status: "True" | "False" | "Unknown";
  reason?: string;
  message?: string;
  /** Set for you, to the generation that the run was given. */
  observedGeneration?: number;
  /** Set for you, when `status` changes. */
  lastTransitionTime?: string;
}

/** The conditions that a run asks for, by type, without their transition times. The last of a type wins. */
export function requestedConditions(given: unknown, generation: number | undefined): Map<string, Condition> {
  if (!Array.isArray(given)) throw new PermanentError(`status.conditions must be a list; received ${inspect(given)}`);
  const conditions = new Map<string, Condition>();
  for (const condition of given as Condition[]) {
    if (typeof condition?.type !== "string" || condition.type === "") {
      throw new PermanentError(`A condition's type must be a non-empty string; received ${inspect(condition?.type)}`);
    }
    if (!STATUSES.includes(condition.status)) {
      throw new PermanentError(
        `The status of condition ${condition.type} must be "True", "False" or "Unknown"; ` +
          `received ${inspect(condition.status)}`,
      );
    }
    const message = truncate(String(condition.message ?? ""), MESSAGE_BYTES);
    conditions.set(condition.type, withoutTime({ ...condition, message, observedGeneration: generation }));
  }
  return conditions;
}

export function withoutTime(condition: Condition): Condition {
  return JSON.parse(JSON.stringify({ ...condition, lastTransitionTime: undefined })) as Condition;
}

/** Sets one condition, leaving the others and their order alone. */
export function withCondition(conditions: readonly Condition[], condition: Condition, now: number): Condition[] {
  const old = conditions.find(({ type }) => type === condition.type);
  const since = old?.status === condition.status ? old.lastTransitionTime : undefined;
  const next = { ...condition, lastTransitionTime: since ?? new Date(now).toISOString().replace(/\.\d+Z$/, "Z") };
  return old ? conditions.map(each => (each === old ? next : each)) : [...conditions, next];
}
