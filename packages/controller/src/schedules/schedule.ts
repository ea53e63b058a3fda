import { inspect } from "node:util";
import { Cron } from "croner";

const UNIT_MS = { second: 1e3, seconds: 1e3, minute: 6e4, minutes: 6e4, hour: 36e5, hours: 36e5 };
const SHORTEST_MS = 10_000;
const LONGEST_TIMER_MS = 2 ** 31 - 1;
const KEYS = ["name", "run", "every", "unit", "cron", "timeZone", "startTime", "completions", "timeoutMs"];

/** A job, and either `every` with `unit`, or `cron`. */
export interface Schedule {
  /** Its state is saved under this name. */
  name: string;
  run(context: { signal: AbortSignal }): unknown;
  /** At least 10 seconds. The first run comes one interval after the first start, or after `startTime`. */
  every?: number;
  unit?: keyof typeof UNIT_MS;
  /**
   * Five fields, or a nickname such as "@daily".
   *
   * Across a change of daylight saving, a pattern for every hour runs in each real hour.
   */
  cron?: string;
  /** For `cron`: an IANA name. Default "UTC". */
  timeZone?: string;
  /** If it is in the future, the interval counts from it, and earlier cron times are left out. */
  startTime?: Date;
  /**
   * How many runs there are in all, failed ones included. Default: no limit.
   *
   * A limit that is added to an unlimited schedule counts from then.
   */
  completions?: number;
  /** After this long, a run has failed and its signal aborts. The next still waits for it to return. Default: no limit. */
  timeoutMs?: number;
}

/** The first time on the schedule after `time`, in epoch ms. An interval counts from `since`. Infinity if none. */
export type Cadence = (time: number, since: number) => number;

/** Throws if the schedule cannot run, naming the key, its value and what is allowed. */
export function checkSchedule(schedule: Schedule): void {
  cadenceOf(schedule);
}

/** Checks it too. A copy, since a loop may edit its schedule, or the date in it, for the next one. */
export function readSchedule(schedule: Schedule): Schedule {
  checkSchedule(schedule);
  const { name, every, unit, cron, timeZone, completions, timeoutMs } = schedule;
  const startTime = schedule.startTime && new Date(schedule.startTime);
  return { name, every, unit, cron, timeZone, startTime, completions, timeoutMs, run: schedule.run.bind(schedule) };
}

export function cadenceOf(schedule: Schedule): Cadence {
  if (typeof schedule?.name !== "string" || schedule.name === "") {
    throw new TypeError(`A schedule's name must be a non-empty string; received ${inspect(schedule?.name)}`);
  }
  const { run, startTime, completions, timeoutMs } = schedule;
  for (const key of Object.keys(schedule)) {
    // Other unknown keys pass, as in Pepr; "timezone" would silently move the job to UTC.
    const meant = KEYS.find(known => known !== key && known.toLowerCase() === key.toLowerCase());
    if (meant) throw new TypeError(`Schedule ${inspect(schedule.name)}: ${key} must be spelt ${meant}`);
  }
  if (typeof run !== "function") throw refusal(schedule, "run", "a function");
  if (startTime !== undefined && !(startTime instanceof Date && Number.isFinite(startTime.getTime()))) {
    throw refusal(schedule, "startTime", "a valid Date");
  }
  if (completions !== undefined && !(Number.isInteger(completions) && completions >= 0)) {
    throw refusal(schedule, "completions", "a whole number, 0 or more");
  }
  if (timeoutMs !== undefined && !(Number.isInteger(timeoutMs) && timeoutMs >= 1 && timeoutMs <= LONGEST_TIMER_MS)) {
    throw refusal(schedule, "timeoutMs", `a whole number from 1 to ${LONGEST_TIMER_MS}`);
  }
  return schedule.cron === undefined ? intervalOf(schedule) : cronOf(schedule, schedule.cron);
}

function intervalOf(schedule: Schedule): Cadence {
  const { every, unit } = schedule;
  if (typeof every !== "number" || !Number.isFinite(every)) {
    throw refusal(schedule, "every", "a number, unless cron is set");
  }
  if (unit === undefined || !Object.hasOwn(UNIT_MS, unit)) {
    throw refusal(schedule, "unit", `one of ${Object.keys(UNIT_MS).join(", ")}`);
  }
  if (schedule.timeZone !== undefined) throw refusal(schedule, "timeZone", "left out unless cron is set");
  const intervalMs = Math.round(every * UNIT_MS[unit]);
  if (intervalMs < SHORTEST_MS) throw refusal(schedule, "every", "at least 10 seconds", ` ${unit}`);
  return (time, since) => since + (Math.floor((time - since) / intervalMs) + 1) * intervalMs;
}

function cronOf(schedule: Schedule, pattern: string): Cadence {
  const { timeZone = "UTC" } = schedule;
  for (const key of ["every", "unit"] as const) {
    if (schedule[key] !== undefined) throw refusal(schedule, key, "left out when cron is set");
  }
  try {
    new Intl.DateTimeFormat("en", { timeZone });
  } catch {
    throw refusal(schedule, "timeZone", 'an IANA time zone, such as "Europe/Paris"');
  }
  const expected = 'five fields (minute, hour, day, month, weekday) or a nickname such as "@daily"';
  // Croner reads anything with a colon as a single date.
  if (typeof pattern !== "string" || pattern.includes(":")) throw refusal(schedule, "cron", expected);
  let cron: Cron;
  try {
    cron = new Cron(pattern.trim(), { timezone: timeZone, mode: "5-part" });
  } catch (error) {
    throw refusal(schedule, "cron", expected, ` (${(error as Error).message})`);
  }
  if (!cron.nextRun()) throw refusal(schedule, "cron", "a pattern that some date matches");
  return time => cron.nextRun(new Date(time))?.getTime() ?? Infinity;
}

function refusal(schedule: Schedule, key: keyof Schedule, expected: string, detail = ""): TypeError {
  const received = `${inspect(schedule[key])}${detail}`;
  return new TypeError(`Schedule ${inspect(schedule.name)}: ${key} must be ${expected}; received ${received}`);
}
