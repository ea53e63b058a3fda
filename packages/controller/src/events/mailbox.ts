// Every-change delivery for one route and one name, as a pure reducer: which changes get a run, which are merged, which
// are superseded, and what counts as progress. Namesakes share a mailbox, so a deletion comes before its successor.
import type { Outcome } from "@keelson/queue";
import type { Phase } from "@keelson/watch";

/** A failing clean-up holds up its object's namesake for this many runs, which take some seconds, and then gives way. */
const runsBeforeNamesake = 5;

/** One change, or wake, on its way to the handler. */
export interface Letter<S> {
  readonly id: number;
  readonly uid: string;
  readonly phase: Phase;
  readonly state: S;
  /** What success makes of the route's progress: a version, or null for no entry. */
  readonly version: string | null;
  /** The handler gets the object's state as the run starts, in place of `state`. */
  readonly readsLatest: boolean;
  /** Part of what was found at start. */
  readonly initial: boolean;
}

export interface Delivery<S> extends Letter<S> {
  readonly status: "waiting" | "running" | "retrying";
  readonly runs: number;
  /** The object has been deleted, cleaned up or delivered again since, so a failure is final. */
  readonly obsolete: boolean;
  /** A later change to the object has been handled already. */
  readonly covered: boolean;
}

/** Oldest first. */
export type Mailbox<S> = readonly Delivery<S>[];

/**
 * `full`: the route's backlog is, so it gets net differences. `unmet`: the object came while it was. "put off": the run that
 * has started will not call the handler, and does not count.
 */
export type Input<S> =
  | { type: "changed"; letter: Letter<S>; full: boolean }
  | { type: "woken"; letter: Letter<S> }
  | { type: "skipped"; uid: string; version: string | null }
  | { type: "deleted"; uid: string; full: boolean; unmet: boolean }
  | { type: "superseded"; uid: string }
  | { type: "started" | "put off"; id: number }
  | { type: "ended"; id: number; outcome: Outcome };

/** "passed" is progress without a run, which must not get past a failure that was "given up". */
export type Effect<S> =
  | { type: "wake" | "drop"; delivery: Delivery<S> }
  | { type: "handled" | "passed"; uid: string; version: string | null }
  | { type: "given up" | "reset"; uid: string };

export interface Step<S> {
  mailbox: Delivery<S>[];
  effects: Effect<S>[];
}

/** `overlapping`: runs for one name do not wait for each other. */
export function reduce<S>(mailbox: Mailbox<S>, input: Input<S>, overlapping: boolean): Step<S> {
  const step: Step<S> = { mailbox: mailbox.slice(), effects: [] };
  switch (input.type) {
    case "changed":
      changed(step, input.letter, input.full);
      break;
    case "woken":
      woken(step, input.letter);
      break;
    case "skipped": {
      const last = step.mailbox.findLast(({ uid }) => uid === input.uid);
      if (!last) step.effects.push({ ...input, type: "passed" });
      // It was put off until the stream had more to say.
      else if (last.status === "retrying" && last.runs === 0) wake(step, last, { version: input.version });
      else edit(step, last, { version: input.version });
      break;
    }
    case "deleted":
      supersede(step, input.uid);
      withdraw(step, input);
      break;
    case "superseded":
      supersede(step, input.uid);
      break;
    case "started":
    case "put off": {
      const delivery = step.mailbox.find(({ id }) => id === input.id)!;
      edit(step, delivery, { status: "running", runs: delivery.runs + (input.type === "started" ? 1 : -1) });
      break;
    }
    case "ended":
      ended(
        step,
        step.mailbox.find(({ id }) => id === input.id)!,
        input.outcome,
      );
  }
  dropSuperseded(step, overlapping ? 0 : runsBeforeNamesake);
  return step;
}

function changed<S>(step: Step<S>, letter: Letter<S>, full: boolean): void {
  let last = lastIdle(step, letter.uid);
  const before = step.mailbox.at(-2);
  // A change that took the place of a wake behind another change would escape the backlog's limit.
  if (last?.readsLatest && !letter.readsLatest && before?.uid === letter.uid && before.status === "waiting") {
    close(step, last, "superseded");
    last = lastIdle(step, letter.uid);
  }
  const alike = last && (last.phase === "DELETED") === (letter.phase === "DELETED");
  if (!last || !alike || !(last.readsLatest || full)) return append(step, letter);
  const phase = letter.phase === "ADDED" ? "ADDED" : last.phase;
  wake(step, last, { ...letter, id: last.id, phase, initial: false, obsolete: false });
}

function woken<S>(step: Step<S>, letter: Letter<S>): void {
  const last = lastIdle(step, letter.uid);
  // A change's first run shows the state of its time, and later changes may have been given no run.
  const showsEarlier = last?.runs === 0 && !last.readsLatest && last.state !== letter.state;
  if (!last || last.phase === "DELETED" || showsEarlier) append(step, letter);
  else wake(step, last, { initial: last.initial && letter.initial });
}

function ended<S>(step: Step<S>, delivery: Delivery<S>, outcome: Outcome): void {
  if (outcome === "succeeded" || outcome === "failed") close(step, delivery, outcome);
  else if (outcome === "interrupted" && delivery.covered) close(step, delivery, "superseded");
  else edit(step, delivery, { status: outcome === "retrying" ? "retrying" : "waiting" });
}

/** The object's deliveries so far get no retry, its deletion's aside. */
function supersede<S>(step: Step<S>, uid: string): void {
  for (const [at, delivery] of step.mailbox.entries()) {
    if (delivery.uid === uid && delivery.phase !== "DELETED") step.mailbox[at] = { ...delivery, obsolete: true };
  }
}

/** Takes back what a deletion makes pointless. */
function withdraw<S>(step: Step<S>, { uid, full, unmet }: { uid: string; full: boolean; unmet: boolean }): void {
  for (let last = lastIdle(step, uid); last && last.phase !== "DELETED"; last = lastIdle(step, uid)) {
    const before = step.mailbox.at(-2);
    const cancelsOut = last.phase === "MODIFIED" || unmet || (before?.uid === uid && before.phase === "DELETED");
    if (!last.readsLatest && !(full && cancelsOut)) return;
    close(step, last, "superseded");
  }
}

/** Only a delivery that has failed can be superseded: every other one still gets its run. */
function dropSuperseded<S>(step: Step<S>, patience: number): void {
  for (const delivery of step.mailbox.filter(({ status }) => status === "retrying")) {
    const at = step.mailbox.findIndex(({ id }) => id === delivery.id);
    const [current, next] = [step.mailbox[at]!, step.mailbox[at + 1]];
    const same = next?.uid === current.uid;
    if (!current.obsolete && !(next && (same || current.runs >= patience))) continue;
    if (same && next.readsLatest && current.phase === "ADDED") edit(step, next, { phase: "ADDED" });
    close(step, current, "superseded");
  }
}

/** Progress is recorded only behind all of the object's earlier deliveries, so it is handed to the one before. */
function close<S>(step: Step<S>, delivery: Delivery<S>, how: "succeeded" | "superseded" | "failed"): void {
  const { mailbox, effects } = step;
  const { uid, version, phase } = delivery;
  const at = mailbox.indexOf(delivery);
  mailbox.splice(at, 1);
  effects.push({ type: "drop", delivery });

  const covered = how === "succeeded" || delivery.covered;
  const before = mailbox[at - 1];
  if (before && delivery.runs > 0)
    edit(step, before, { obsolete: true, covered: before.covered || (covered && before.uid === uid) });

  const moot = version === null && (how === "superseded" || phase !== "DELETED");
  const earlier = mailbox.slice(0, at).findLast(other => other.uid === uid);
  if (!covered && !moot) {
    if (how === "failed" && phase !== "DELETED") effects.push({ type: "given up", uid });
  } else if (earlier) edit(step, earlier, { version });
  // It has left the scope and come back, so its entry has to stay.
  else if (version === null && mailbox.some(other => other.uid === uid)) effects.push({ type: "reset", uid });
  else effects.push({ type: "handled", uid, version });
}

/** The newest delivery, if it is this very object's and is not running. */
function lastIdle<S>({ mailbox }: Step<S>, uid: string): Delivery<S> | undefined {
  const last = mailbox.at(-1);
  return last?.uid === uid && last.status !== "running" ? last : undefined;
}

function append<S>(step: Step<S>, letter: Letter<S>): void {
  const { id, uid, phase, state, version, readsLatest, initial } = letter;
  const delivery: Delivery<S> = {
    id,
    uid,
    phase,
    state,
    version,
    readsLatest,
    initial,
    status: "waiting",
    runs: 0,
    obsolete: false,
    covered: false,
  };
  // A push would reserve room for sixteen more, and a first sync keeps a mailbox for every object and route.
  step.mailbox = step.mailbox.concat(delivery);
  step.effects.push({ type: "wake", delivery });
}

function wake<S>(step: Step<S>, delivery: Delivery<S>, changes: Partial<Delivery<S>>): void {
  step.effects.push({ type: "wake", delivery: edit(step, delivery, { ...changes, status: "waiting" }) });
}

function edit<S>({ mailbox }: Step<S>, delivery: Delivery<S>, changes: Partial<Delivery<S>>): Delivery<S> {
  return (mailbox[mailbox.indexOf(delivery)] = { ...delivery, ...changes });
}
