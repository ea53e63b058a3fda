import type { Cadence, Schedule } from "./schedule.js";

/** A run that is late by no more than this still happens, so that a takeover or restart does not cost a daily job. */
const GRACE_MS = 60_000;
/** A clock that goes back by less is waited for, so that no time is run twice. One that goes back by more was wrong. */
const CORRECTION_MS = 3_600_000;

/** Whether a time that has been is so far after `now` that the clock must have been put right since. */
export function isBeforeCorrection(time: number, now: number): boolean {
  return time > now + CORRECTION_MS;
}

/** A schedule's saved state. Times are ISO text. The first four fields are Pepr's. */
export interface Progress {
  name: string;
  /** When the latest run started. */
  lastTimestamp?: string;
  /** The runs that remain. */
  completions?: number;
  startTime?: string;
  /** The time for which the latest run was due; before the first, when the schedule began. Lateness never moves it. */
  since: string;
  /** The declaration that `completions` counts down from. */
  declaredCompletions?: number;
  /** Identifies the claim of the latest run. */
  claim?: string;
}

/**
 * Undefined if the text is neither Keelson's state nor Pepr's.
 *
 * The schedule then starts afresh. In Pepr's state, `lastTimestamp` sets the cadence, and `completions` overrides the
 * declared number.
 */
export function parseProgress(text: string): Partial<Progress> | undefined {
  let saved: Partial<Progress> | null;
  try {
    saved = JSON.parse(text) as Partial<Progress> | null;
  } catch {
    return undefined;
  }
  if (typeof saved !== "object" || saved === null || Array.isArray(saved)) return undefined;
  const times = [saved.lastTimestamp, saved.startTime, saved.since];
  const counts = [saved.completions, saved.declaredCompletions];
  const valid =
    times.every(time => time == null || (typeof time === "string" && !Number.isNaN(Date.parse(time)))) &&
    counts.every(count => count == null || Number.isFinite(count));
  return valid ? saved : undefined;
}

/** Where the schedule stands, given what was saved and what is declared now. */
export function progressOf(schedule: Schedule, saved: Partial<Progress>, now: number): Progress {
  let since = saved.since ?? saved.lastTimestamp ?? new Date(now).toISOString();
  if (isBeforeCorrection(Date.parse(since), now)) since = new Date(now).toISOString();
  let startTime = saved.startTime ?? undefined;
  const declaredStart = schedule.startTime?.toISOString();
  // Once a start time has passed it stands, or `new Date(Date.now() + x)` would put the job off at every restart.
  if (startTime === undefined || Date.parse(startTime) > now) {
    if (startTime !== undefined && startTime !== declaredStart) since = new Date(now).toISOString();
    startTime = declaredStart;
    if (schedule.startTime && schedule.startTime.getTime() > now) {
      // A cron time that equals the start time counts.
      since = new Date(schedule.startTime.getTime() - (schedule.cron === undefined ? 0 : 1)).toISOString();
    }
  }
  return {
    name: schedule.name,
    lastTimestamp: saved.lastTimestamp ?? undefined,
    completions: remaining(schedule.completions, saved),
    startTime,
    since,
    declaredCompletions: schedule.completions,
    claim: saved.claim,
  };
}

function remaining(declared: number | undefined, saved: Partial<Progress>): number | undefined {
  if (saved.completions == null) return declared;
  if (saved.since == null || declared === saved.declaredCompletions) return saved.completions;
  if (declared === undefined) return undefined;
  // Negative when the limit was lowered below the runs already made, which keeps their number.
  return saved.completions + declared - (saved.declaredCompletions ?? declared);
}

/** When the next run is due: possibly a moment ago, and Infinity if the schedule is finished. */
export function nextRun(progress: Progress, cadence: Cadence, now: number): number {
  if (progress.completions !== undefined && progress.completions <= 0) return Infinity;
  const since = Date.parse(progress.since);
  let due = cadence(Math.max(since, now - GRACE_MS - 1), since);
  while (due < now) {
    const following = cadence(due, since);
    if (now - due < following - now) break;
    due = following;
  }
  return due;
}

export function withRun(progress: Progress, due: number, now: number, claim: string): Progress {
  return {
    ...progress,
    lastTimestamp: new Date(now).toISOString(),
    completions: progress.completions === undefined ? undefined : progress.completions - 1,
    since: new Date(due).toISOString(),
    claim,
  };
}
