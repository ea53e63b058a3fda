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

export function checkBytes(option: string, value: unknown): void {
  if (value === undefined || (Number.isSafeInteger(value) && (value as number) >= 1)) return;
  throw new RangeError(`${option} must be a whole number of at least 1; received ${inspect(value)}`);
}
