// The reducer against a model of the loop and the ledger, under seeded histories of one name.
import fc from "fast-check";
import { expect, test } from "vitest";
import { reduce } from "../src/events/mailbox.js";

const moves = fc.array(
  fc.tuple(
    fc.constantFrom("change", "change", "delete", "wake", "start", "start", "succeed", "succeed", "fail", "interrupt"),
    fc.nat(3),
  ),
  { maxLength: 60 },
);

/** Plays the moves, and then lets every run succeed. `full` from some move on stands for an overflowing backlog. */
function play(history, { overlapping, coalesce, fullFrom = Infinity }) {
  const world = { changes: [], runs: [], progress: new Map(), handled: new Set(), object: undefined, longest: 0 };
  const tasks = new Set();
  let mailbox = Object.freeze([]);
  let [ids, versions, uids] = [0, 0, 0];

  const step = input => {
    const result = reduce(mailbox, input, overlapping);
    mailbox = Object.freeze(result.mailbox.map(Object.freeze));
    world.longest = Math.max(world.longest, mailbox.length);
    for (const effect of result.effects) {
      if (effect.type === "wake") tasks.add(effect.delivery.id);
      else if (effect.type === "drop") expect(tasks.delete(effect.delivery.id)).toBe(true);
      else if (effect.version === null) world.progress.delete(effect.uid);
      else if (effect.version) {
        // Progress never passes a change of which neither it nor a later one has been handled.
        expect([...world.handled].some(version => version >= Number(effect.version))).toBe(true);
        world.progress.set(effect.uid, effect.version);
      }
    }
    expect([...tasks].sort((a, b) => a - b)).toEqual(mailbox.map(({ id }) => id));
  };
  const letter = (phase, readsLatest) => {
    const version = phase === "DELETED" ? null : String(world.object.version);
    return {
      id: ids++,
      uid: world.object.uid,
      phase,
      state: world.object.version,
      version,
      readsLatest,
      initial: false,
    };
  };
  const change = (phase, full) => {
    world.object = { uid: world.object?.uid ?? `uid-${uids++}`, version: ++versions };
    world.changes.push({ ...world.object, phase });
    if (phase === "DELETED") step({ type: "deleted", uid: world.object.uid, full, unmet: false });
    step({ type: "changed", letter: letter(phase, coalesce && phase !== "DELETED"), full });
    if (phase === "DELETED") world.object = undefined;
  };
  const running = new Map();
  const start = pick => {
    const idle = mailbox.filter(({ status }) => status !== "running");
    const first = idle.find(({ status }) => status === "waiting") ?? idle[pick % idle.length];
    const next = overlapping ? first : running.size === 0 ? mailbox[0] : undefined;
    if (!next) return;
    const version = next.readsLatest && world.object?.uid === next.uid ? world.object.version : next.state;
    running.set(next.id, version);
    if (next.runs === 0) world.runs.push({ uid: next.uid, version, phase: next.phase, woken: next.readsLatest });
    step({ type: "started", id: next.id });
  };
  const end = (pick, outcome) => {
    const [id, version] = [...running][pick % running.size] ?? [];
    if (!running.delete(id)) return;
    if (outcome === "succeeded") world.handled.add(version);
    step({ type: "ended", id, outcome });
  };

  for (const [at, [move, pick]] of history.entries()) {
    if (move === "change") change(world.object ? "MODIFIED" : "ADDED", at >= fullFrom);
    else if (move === "delete" && world.object) change("DELETED", at >= fullFrom);
    else if (move === "wake" && world.object && !overlapping) step({ type: "woken", letter: letter("MODIFIED", true) });
    else if (move === "start") start(pick);
    else if (move === "succeed") end(pick, "succeeded");
    else if (move === "fail" || move === "interrupt") end(pick, move === "fail" ? "retrying" : "interrupted");
  }
  for (let rounds = 0; mailbox.length > 0; rounds++) {
    expect(rounds).toBeLessThan(200);
    start(0);
    end(0, "succeeded");
  }
  return world;
}

const check = (options, property) =>
  fc.assert(
    fc.property(moves, history => void property(play(history, options))),
    { seed: 12, numRuns: 150 },
  );

const converged = ({ object, handled, progress }) => {
  if (object) expect([handled.has(object.version), progress.get(object.uid)]).toEqual([true, String(object.version)]);
};

test.for([false, true])("every change gets a run, in order (overlapping: %s)", overlapping => {
  check({ overlapping, coalesce: false }, world => {
    // A change that takes the place of a waiting wake keeps that wake's place in line, and its own state.
    const told = world.runs.filter(({ woken }) => !woken).map(({ uid, version, phase }) => ({ uid, version, phase }));
    expect(told).toEqual(world.changes);
    converged(world);
  });
});

test("coalescing skips no deletion, never goes back, and ends on the last state", () => {
  check({ overlapping: false, coalesce: true }, world => {
    const deletions = list => list.filter(({ phase }) => phase === "DELETED").map(({ uid }) => uid);
    expect(deletions(world.runs)).toEqual(deletions(world.changes));
    const versions = world.runs.map(({ version }) => version);
    expect(versions).toEqual(versions.toSorted((a, b) => a - b));
    converged(world);
  });
});

test("a full backlog converges, and holds no more than two changes of each object beside the one that runs", () => {
  check({ overlapping: false, coalesce: false, fullFrom: 0 }, world => {
    expect(world.longest).toBeLessThanOrEqual(2 * new Set(world.changes.map(({ uid }) => uid)).size + 1);
    converged(world);
  });
});

test("a run that is put off does not count, and is tried again at the next change that gets none", () => {
  const letter = { id: 0, uid: "a", phase: "MODIFIED", state: 1, version: "1", readsLatest: false, initial: false };
  const play = (...inputs) =>
    inputs.reduce(({ mailbox }, input) => reduce(mailbox, { id: 0, ...input }, false), { mailbox: [] });
  const started = [{ type: "changed", letter, full: false }, { type: "started" }];
  const skipped = [
    { type: "ended", outcome: "retrying" },
    { type: "skipped", uid: "a", version: "2" },
  ];
  expect(play(...started, { type: "put off" }, ...skipped)).toMatchObject({
    mailbox: [{ status: "waiting", runs: 0, version: "2" }],
    effects: [{ type: "wake" }],
  });
  expect(play(...started, ...skipped)).toMatchObject({ mailbox: [{ status: "retrying", runs: 1 }], effects: [] });
});
