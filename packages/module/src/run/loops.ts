import { EventEmitter } from "node:events";
import type { Cause, Handled } from "@keelson/controller";
import type { Logger } from "pino";
import { Recent } from "./recent.js";

/** So many runs of a loop go at full speed. */
const freeRuns = 25;
/** From then on, the least time from one run's start to the next grows by this with each run, up to the second. */
const stepMs = 10;
const slowestMs = 1000;
/** A loop that rests for this long is over. It is also how often one binding is warned of. */
const restMs = 60_000;

/** A reconciler that does not come to rest on one object. */
export interface Loop {
  binding: string;
  /** `echo`: the module's own writes wake it. `fight`: another writer keeps changing what it sets. */
  type: "echo" | "fight";
  runs: number;
  /** The object whose changes wake it, as `Kind namespace/name`. */
  object: string;
  paths: readonly string[];
  manager: string | undefined;
  /** The warning, in words. */
  message: string;
}

interface Streak {
  /** When the last run that counted ended. */
  at: number;
  /** When the first run began that a write of the module had caused, if all runs since are such. */
  echoingSince: number | undefined;
  echo: number;
  fight: number;
  /** By binding, those that have been named. */
  slowed: Map<string, { loop: Loop; until: number }> | undefined;
}

/**
 * Finds reconcilers and clean-ups that keep waking themselves or fight over a field, warns of them, and says how long each must wait.
 *
 * Slowing drops and merges no change, so a handler that counts up on purpose still gets to its end. Someone else's
 * change waits for at most two pauses.
 */
export class Loops extends EventEmitter<{ slowed: [binding: string] }> {
  /** By uid. It is for the whole object, since two bindings can wake each other. */
  readonly #streaks = new Recent<Streak>({ perKey: 1, count: 10_000, bytes: Infinity }, () => 0);
  readonly #warnedAt = new Map<string, number>();

  constructor(private readonly log: Logger) {
    super();
  }

  holdMs(binding: string, uid: string): number {
    const until = this.#streaks.last(uid)?.slowed?.get(binding)?.until;
    return until === undefined ? 0 : until - performance.now();
  }

  about(uid: string): Loop[] {
    return [...(this.#live(uid)?.slowed?.values() ?? [])].map(({ loop }) => loop);
  }

  /** Whether the object's last runs may be the start of a loop. */
  follows(uid: string): boolean {
    return this.#live(uid) !== undefined;
  }

  ran(handled: Handled, now: number): void {
    const { uid, did, waitMs, durationMs } = handled;
    const causes = causesThatCount(handled);
    if (!causes) return;
    const fight = causes.find(cause => takesBack(handled, cause));
    const isEcho = causes.length > 0 && causes.every(cause => cause.own || answersApply(cause, did?.applied));
    const echo = isEcho ? causes.at(-1) : undefined;
    let streak = this.#live(uid);
    // Others' changes end an echo. They do not end a fight, in which a child's status changes too, for example.
    if (streak && !echo) {
      Object.assign(streak, { echo: 0, echoingSince: undefined });
      for (const [binding, { loop }] of streak.slowed ?? []) if (loop.type === "echo") streak.slowed!.delete(binding);
    }
    const cause = fight ?? echo;
    if (!cause || !(did?.applied ?? did?.status ?? did?.wrote ?? did?.pruned)) return;

    const startedAt = now - durationMs;
    streak ??= { at: now, echoingSince: undefined, echo: 0, fight: 0, slowed: undefined };
    streak.at = now;
    this.#streaks.add(uid, streak);
    // A burst of edits leaves as many echoes, which are no loop: they were all due before the first of them ran.
    if (!fight && startedAt - waitMs < (streak.echoingSince ??= startedAt)) return;
    const type = fight ? "fight" : "echo";
    const runs = ++streak[type];
    if (runs < freeRuns) return;

    const loop = loopOf(handled, type, runs, cause);
    const until = startedAt + Math.min(slowestMs, (runs - freeRuns + 1) * stepMs);
    (streak.slowed ??= new Map()).set(loop.binding, { loop, until });
    if (until > now) this.emit("slowed", loop.binding);
    this.#warn(handled, loop, now);
  }

  #live(uid: string): Streak | undefined {
    const streak = this.#streaks.last(uid);
    return streak && performance.now() - streak.at < restMs ? streak : undefined;
  }

  #warn({ kind, namespace, objectName: name }: Handled, { message, type, ...loop }: Loop, now: number): void {
    const key = `${type} ${loop.binding}`;
    if (now - (this.#warnedAt.get(key) ?? -Infinity) < restMs) return;
    this.#warnedAt.set(key, now);
    this.log.warn({ ...loop, loop: type, kind, namespace, name }, message);
  }
}

/**
 * Undefined for a run that can be no part of a loop. A clean-up also loops by failing, since the write of another that
 * declines ends its backoff. It keeps the causes of runs that failed, so only its last one counts.
 */
function causesThatCount({ action, outcome, causes }: Handled): readonly Cause[] | undefined {
  if (action === "reconcile") return outcome === "succeeded" ? causes() : undefined;
  const last = action === "finalize" ? causes().at(-1) : undefined;
  return last && last.type !== "retry" ? [last] : undefined;
}

/** Whether the run wrote where another had taken a field. The change also wakes bindings that have no part in the fight. */
function takesBack(handled: Handled, cause: Cause): boolean {
  if (!cause.taken) return false;
  const { applied = [], wrote = [], status } = handled.did ?? {};
  if (status && cause.type === "object" && cause.taken.some(isInStatus)) return true;
  // A list that was cut short may have left it out.
  const object = objectOf(handled, cause);
  return [...applied, ...wrote].some(place => place === "…" || place === object);
}

function isInStatus(path: string): boolean {
  return /^\/status(\/|$)/.test(path);
}

/** A child's controller answers each new spec with a new status, which wakes a run that changes the child again. */
function answersApply({ type, kind, namespace, name, paths = [] }: Cause, applied: string[] = []): boolean {
  const isStatus = paths.length > 0 && paths.every(isInStatus);
  return type === "child" && isStatus && applied.includes(placeOf(kind, namespace, name));
}

function placeOf(kind = "", namespace = "", name = ""): string {
  return `${kind} ${namespace && `${namespace}/`}${name}`;
}

function objectOf(handled: Handled, cause: Cause): string {
  const { kind, namespace, name } = cause.type === "object" ? { ...handled, name: handled.objectName } : cause;
  return placeOf(kind, namespace, name);
}

function loopOf(handled: Handled, type: Loop["type"], runs: number, cause: Cause): Loop {
  const { name: binding } = handled;
  const object = objectOf(handled, cause);
  const { manager } = cause;
  const paths = cause.taken ?? cause.paths ?? [];
  const what = paths.length > 0 ? `${paths.join(", ")} of ${object}` : object;
  const write = cause.own ? `${manager ?? "the module"} writes ${what}` : `it changes ${object}, and so its status,`;
  // A clean-up that returns anything but false has finished.
  const orRequeue = handled.action === "reconcile" ? ", or return { requeueAfterMs } to run again on purpose" : "";
  const message =
    type === "fight"
      ? `${binding} fights ${manager ?? "another writer"} over ${what}, and is slowed down. Let only one of them set it`
      : `${binding} keeps waking itself, since ${write} in each run, and is slowed ` +
        `down. Write only what has changed${orRequeue}`;
  return { binding, type, runs, object, paths, manager, message };
}
