import { factsOf, type Fact, type History } from "../history.js";
import { groupBy, type Findings } from "./check.js";
import { batchMs, changeFinder, termsOf, type Term } from "./terms.js";

type Note = Fact<"note">;
interface Seen {
  call: Fact<"call">;
  note: Note;
}

/** No call waits for the ledger of the route for deletions. It is taken to hold a note after this much more leading. */
const ledgerMs = 45_000;

export const netted = "changes netted after lost history";

/**
 * A violation is a change that is repeated, out of order, invented or missed. Only lost history excuses a gap, and
 * then the net difference is owed. In the end, a stale child or status, or a last change that no `resume` route got.
 *
 * It cannot see: a full backlog; lists of several pages; gaps in a leader's last 2 s. With `resume`, a deletion is
 * owed only if the leader that saw the object led for 45 s more.
 */
export function converges(history: History): Findings {
  const notes = factsOf(history, "note");
  const objects = [...groupBy(notes, ({ uid }) => uid).values()];
  const losses = factsOf(history, "historyLost");
  const changeOf = changeFinder(history);
  const evidence = { "changes delivered": 0, "deletions delivered": 0, [netted]: 0 };
  const violations: string[] = [];
  const pending: string[] = [];

  // While the workload runs, a handler can hear of a change before the campaign has its acknowledgement.
  const knownUntil = factsOf(history, "ending").length > 0 ? Infinity : (notes.at(-1)?.at ?? 0);
  for (const call of factsOf(history, "call").filter(({ at }) => at < knownUntil)) {
    if (!["watch", "reconcile", "resume"].includes(call.route) || (changeOf(call)?.at ?? Infinity) <= call.at) continue;
    violations.push(`${call.by} gave ${call.route} a change that nobody had made: ${call.phase} of ${call.name}`);
  }

  const terms = termsOf(history);
  for (const term of terms) {
    const seen = factsOf(term.facts, "call").flatMap(call => {
      const note = call.route === "watch" && changeOf(call);
      return note ? [{ call, note }] : [];
    });
    evidence["changes delivered"] += seen.length;
    evidence["deletions delivered"] += seen.filter(({ note }) => note.phase === "DELETED").length;
    violations.push(...disorder(term, seen));

    const lastAt = seen.at(-1)?.call.at ?? 0;
    const reached = highest(seen.filter(({ call }) => call.at < lastAt - batchMs));
    const { missed, folded } = gaps(term, seen, objects, losses, reached);
    violations.push(...missed);
    evidence[netted] += folded;
    if (term !== terms.at(-1)) continue;
    pending.push(...gaps(term, seen, objects, losses, Infinity).missed.filter(gap => !missed.includes(gap)));
  }

  const staleSites = factsOf(history, "ending").at(-1)?.staleSites ?? [];
  pending.push(
    ...staleSites.map(name => `the child or status of ${name} is out of date`),
    ...unresumed(history, objects),
  );
  return { evidence, violations, pending };
}

function highest(seen: Seen[]): number {
  return seen.reduce((most, { note }) => Math.max(most, note.seq), 0);
}

function describe({ seq, phase, name }: Note): string {
  return `change ${seq} (${phase} of ${name})`;
}

/** Each name's changes come once and in order, and each uid is ADDED first and only then. */
function disorder({ process, isSharded }: Term, seen: Seen[]): string[] {
  const last = new Map<string, Note>();
  return seen.flatMap(({ call, note }) => {
    const before = last.get(note.name);
    last.set(note.name, note);
    if (before && before.seq >= note.seq) return `${process} got ${describe(note)} after change ${before.seq}`;
    const isNew = before?.uid !== note.uid;
    if (isSharded && call.phase === "DELETED" && (!before || before.phase === "DELETED")) return [];
    return isNew === (call.phase === "ADDED") ? [] : `${process} got ${describe(note)} as ${call.phase}`;
  });
}

/** The changes up to number `reached` that a term should have got and did not. */
function gaps(
  { process }: Term,
  seen: Seen[],
  objects: Note[][],
  losses: Fact<"historyLost">[],
  reached: number,
): { missed: string[]; folded: number } {
  const got = new Set(seen.map(({ note }) => note));
  const beganAt = seen[0]?.call.at ?? Infinity;
  // Lost history excuses the changes from where the watch stood until it showed that it had listed again.
  const lost = losses.map(({ at, until }) => ({
    after: highest(seen.filter(({ call }) => call.at < at)),
    until: seen.find(({ note }) => note.at > until)?.call.at ?? Infinity,
  }));
  const missed: string[] = [];
  let folded = 0;
  for (const changes of objects) {
    const first = changes.find(note => got.has(note));
    const cameAndWent = !first && changes.at(-1)?.phase === "DELETED";
    for (const note of changes.filter(note => note.seq <= reached && !got.has(note))) {
      const covered = cameAndWent || changes.some(later => later.seq > note.seq && got.has(later));
      const owed = note.at > beganAt || (first !== undefined && first.seq < note.seq);
      if (owed && !lost.some(({ after, until }) => note.seq > after && note.at < until)) {
        missed.push(`${process} never got ${describe(note)}, though the server had the history`);
      } else if (!covered) missed.push(`${process} got neither ${describe(note)} nor a later one`);
      else if (owed) folded++;
    }
  }
  return { missed, folded };
}

/** Across all processes, the routes with `resume` get each note's last change at least once. */
function unresumed(history: History, objects: Note[][]): string[] {
  const changeOf = changeFinder(history);
  const calls = factsOf(history, "call").filter(({ route }) => route === "resume");
  const got = new Set(calls.map(changeOf));
  const lastHeard = new Map(history.map(({ by, at }) => [by, at]));
  const pauses = factsOf(history, "paused");
  const ledOn = ({ by, at }: Fact): boolean =>
    (pauses.find(pause => pause.by === by && pause.at > at)?.at ?? lastHeard.get(by)!) > at + ledgerMs;
  const entered = new Set(calls.filter(ledOn).map(({ uid }) => uid));
  return objects
    .map(changes => changes.at(-1)!)
    .filter(last => !got.has(last) && (last.phase !== "DELETED" || entered.has(last.uid)))
    .map(last => `no process resumed with ${describe(last)}`);
}
