import { inspect } from "node:util";

const longestTimerMs = 2 ** 31 - 1;

export function checkChoice(option: string, value: unknown, choices: readonly string[]): void {
  if (value === undefined || choices.includes(value as string)) return;
  throw new RangeError(`${option} must be one of ${choices.join(", ")}; received ${inspect(value)}`);
}

export function checkDuration(option: string, value: unknown, least: number): void {
  if (value === undefined || (typeof value === "number" && value >= least && value <= longestTimerMs)) return;
  throw new RangeError(`${option} must be a number from ${least} to ${longestTimerMs}; received ${inspect(value)}`);
}
