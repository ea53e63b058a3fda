import { describe, expect, test } from "vitest";
import { judge } from "../src/checks/index.js";
import { encodeCounts } from "../src/names.js";

/** Facts as `[type, fields]`, by the process "a" and one second apart unless their fields say otherwise. */
const verdictsOn = (...facts) =>
  judge(facts.map(([type, fields], index) => ({ type, at: 1000 * index, by: "a", ...fields })));
const verdictOn = (guarantee: number, ...facts) => verdictsOn(...facts).find(({ number }) => number === guarantee);

const leading = (fields = {}) => ["leading", { continued: false, ...fields }];
const note = (seq, phase, name = "x") => ["note", { seq, phase, name, uid: name, by: "campaign" }];
const call = (seq, phase, fields = {}) => ["call", { route: "watch", seq, phase, name: "x", uid: "x", ...fields }];
const delivered = (seq, phase, name = "x") => [note(seq, phase, name), call(seq, phase, { name, uid: name })];
const ending = fields => ["ending", { until: Infinity, store: {}, staleSites: [], laggards: [], ...fields }];
const matching = (...patterns) => patterns.map(pattern => expect.stringMatching(pattern));

test("an empty history shows nothing of any guarantee", () => {
  expect(judge([]).map(({ lacking }) => lacking.length > 0)).toEqual(Array(13).fill(true));
});

describe("1. a watch converges", () => {
  const start = [leading(), ...delivered(1, "ADDED")];
  const goesOn = [...delivered(7, "ADDED", "y"), ...delivered(8, "MODIFIED", "y"), ...delivered(9, "DELETED", "y")];
  const restart = ["historyLost", { until: 3500 }];

  test.for([
    ["every change in order", [...delivered(2, "MODIFIED"), ...delivered(3, "DELETED")], []],
    ["a repeat", [...delivered(2, "MODIFIED"), call(2, "MODIFIED")], [/change 2 .* after change 2/]],
    ["a second ADDED", [note(2, "MODIFIED"), call(2, "ADDED")], [/as ADDED/]],
    ["a deletion of what still exists", [call(0, "DELETED", { route: "resume" })], [/nobody had made/]],
    ["a gap", [note(2, "MODIFIED"), ...delivered(3, "MODIFIED")], [/never got change 2/]],
    ["a gap where history was lost", [restart, note(2, "MODIFIED"), ...delivered(3, "MODIFIED")], []],
    [
      "a gap after the watch had recovered",
      [restart, ...delivered(2, "MODIFIED"), note(3, "MODIFIED"), ...delivered(4, "MODIFIED")],
      [/never got change 3/],
    ],
    ["a deletion that went with the history", [restart, note(2, "DELETED")], [/neither change 2/]],
    ["an object that came and went with it", [restart, note(2, "ADDED", "z"), note(3, "DELETED", "z")], []],
  ])("%s", ([, facts, expected]) => {
    expect(verdictOn(1, ...start, ...facts, ...goesOn).violations).toEqual(matching(...expected));
  });

  test("a new term starts from the present state", () => {
    const takeover = [note(2, "MODIFIED"), note(3, "MODIFIED"), leading({ by: "b" }), call(3, "ADDED", { by: "b" })];
    const resumed = call(3, "MODIFIED", { by: "b", route: "resume" });
    expect(verdictOn(1, ...start, ...takeover, resumed)).toMatchObject({ violations: [], pending: [] });
  });

  test("the last changes are pending until they arrive", () => {
    expect(verdictOn(1, ...start, note(2, "MODIFIED"), ending({ staleSites: ["s"] }))).toMatchObject({
      violations: [],
      pending: matching(/never got change 2/, /status of s/, /no process resumed with change 2/),
    });
  });
});

describe("2. silence is noticed", () => {
  const silence = until => ["silence", { at: 0, until, process: "a", path: "/p", replaced: true }];
  const outage = fields => ["outage", { process: "a", behind: true, healthy: true, ready: true, ...fields }];

  test.for([
    ["in time", [silence(15_000), outage({})], []],
    ["late", [silence(15_200)], [/after 15.2 s/]],
    ["late in a starved process", [silence(17_000), ["stall", { at: 9000, ms: 2500 }]], []],
    ["late while another was starved", [silence(17_000), ["stall", { at: 9000, ms: 2500, by: "b" }]], [/17.0 s/]],
    ["late after an earlier stall", [silence(17_000), ["stall", { at: 500, ms: 2500 }]], [/16.5 s/]],
    ["cut off without saying so", [outage({ behind: false })], [/did not say/]],
    ["an unready webhook", [outage({ admission: true, ready: false })], [/readyz/]],
    ["a process that gives up", [["crash", { process: "a", status: "1" }]], [/ended by itself/]],
    ["a process that hangs on SIGTERM", [["badStop", { process: "a", status: "SIGKILL" }]], [/did not shut down/]],
  ])("%s", ([, facts, expected]) => {
    expect(verdictOn(2, ...facts).violations).toEqual(matching(...expected));
  });
});

describe("3. one object, one handler at a time", () => {
  const begin = (seq, fields = {}) => call(seq, "MODIFIED", { route: "reconcile", ...fields });
  const end = (seq, outcome) => ["return", { ...begin(seq)[1], outcome }];
  const run = (seq, outcome = "succeeded") => [begin(seq), end(seq, outcome)];
  const muchLater = ["call", { route: "site", name: "s", at: 60_000 }];

  test.for([
    ["a retry and a supersession", [...run(1, "failed"), ...run(1, "failed"), ...run(2), muchLater], []],
    ["an overlap", [begin(1), begin(2), end(1, "succeeded"), end(2, "succeeded")], [/at once/]],
    ["a step back", [...run(2), ...run(1)], [/change 1 of x after change 2/]],
    ["a retry of a permanent failure", [...run(1, "permanent"), ...run(1)], [/repeated/]],
    ["a failure that is dropped", [...run(1, "failed"), muchLater], [/never retried/]],
    ["a retry held up by a pause", [...run(1, "failed"), ["paused", {}], muchLater], []],
    ["a change that only the watch gets", [call(1, "ADDED"), muchLater], [/never reconciled/]],
  ])("%s", ([, facts, expected]) => {
    const { violations } = verdictOn(3, note(1, "ADDED"), note(2, "MODIFIED"), leading(), ...facts);
    expect(violations).toEqual(matching(...expected));
  });
});

describe("4. an acknowledged write is durable", () => {
  const update = (by, n, counts) => [
    ["write", { by, key: "k", n }],
    ["acknowledged", { by, key: "k", n, counts }],
  ];
  const stored = counts => ending({ store: { k: encodeCounts(counts) } });
  const read = ["ownRead", { key: "k", n: 2, found: 1 }];

  test.for([
    ["a chain", [...update("b", 1, { a: 1, b: 1 }), stored({ a: 1, b: 1 })], []],
    ["a write that landed unacknowledged", [["write", { key: "k", n: 2 }], stored({ a: 2 })], []],
    ["an update applied twice", update("a", 2, { a: 3 }), [/held 3/]],
    ["a lost update", update("b", 1, { b: 1 }), [/did not build on/]],
    ["a write that is gone", [stored({})], [/holds 0/]],
    ["a stale read of its own write", [read], [/then read write 1/]],
    ["a read after a write was refused", [read, ["writeFailed", { key: "k", n: 2, code: "Closed" }]], []],
    ["a write that fails for another's fault", [["writeFailed", { key: "k", n: 2, code: "TooLarge" }]], [/TooLarge/]],
  ])("%s", ([, facts, expected]) => {
    expect(verdictOn(4, ...update("a", 1, { a: 1 }), ...facts).violations).toEqual(matching(...expected));
  });
});

describe("the other guarantees", () => {
  const deleted = ["siteDeleted", { uid: "s", name: "s", held: true }];
  const cleanUp = outcome => ["return", { route: "cleanUp", uid: "s", name: "s", outcome }];
  const gone = ["siteGone", { uid: "s", name: "s" }];
  const takeover = [leading(), leading({ by: "b", at: 20_000 })];
  const late = call(1, "ADDED", { at: 21_000 });
  const job = ["scheduled", { due: "noon" }];

  test.for([
    [5, "no verdict while loading", [["probe", { ready: false, verdict: "none" }]], []],
    [5, "a verdict while loading", [["probe", { ready: false, verdict: "partial" }]], [/gave a verdict/]],
    [5, "ready too early", [["probe", { ready: true, verdict: "none" }]], [/was ready/]],
    [5, "an early read", [["firstRead", { whole: false }]], [/could read/]],
    [5, "a stale view", [["freshRead", { expected: "g,h", found: "g" }]], [/held \[g\]/]],
    [6, "an exact patch", [["admitted", { kind: "Secret", differences: [] }]], []],
    [6, "a stray change", [["admitted", { kind: "Secret", differences: ["/binary"] }]], [/at \/binary/]],
    [7, "a clean-up that succeeds in the end", [deleted, cleanUp("failed"), cleanUp("succeeded"), gone], []],
    [7, "a release after a failure", [deleted, cleanUp("failed"), gone], [/went before/]],
    [7, "a release ahead of the clean-up", [deleted, gone, cleanUp("succeeded")], [/went before/]],
    [8, "work after a takeover", [...takeover, late], [/a worked while b led/]],
    [8, "the same from a stalled process", [...takeover, ["stall", { at: 20_900, ms: 6000 }], late], []],
    [8, "work with no election", [late], [/while nobody led/]],
    [8, "a job that runs twice", [leading(), job, job], [/due at noon/]],
    [9, "a leak", [["leak", { source: "log", process: "a", text: "value" }]], [/log output of a/]],
  ])("%i. %s", ([guarantee, , facts, expected]) => {
    expect(verdictOn(guarantee, ...facts).violations).toEqual(matching(...expected));
  });

  test("7. an object is pending while it terminates", () => {
    expect(verdictOn(7, deleted).pending).toEqual(["s is still terminating"]);
  });
});

describe("10. a handler never sees the past", () => {
  const wrote = version => ["wrote", { version }];
  const shown = (version, viewed = version, by = "a") => ["shown", { version, viewed, by }];

  test.for([
    ["its own write, and a later one", [wrote(5), shown(5), shown(6)], []],
    ["an object from before its own write", [wrote(5), shown(4, 5)], [/version 4, after 5/]],
    ["a view from before it", [wrote(5), shown(5, 4)], [/version 4, after 5/]],
    ["an object from before the last leader's write", [wrote(5), leading({ by: "b" }), shown(4, 4, "b")], [/b showed/]],
    ["a late write of a leader that was replaced", [leading({ by: "b" }), wrote(5), shown(4, 4, "b")], []],
    ["a view that is behind a wake", [["woken", { version: 5, viewed: 4 }]], [/woken by version 5/]],
  ])("%s", ([, facts, expected]) => {
    expect(verdictOn(10, leading(), ...facts).violations).toEqual(matching(...expected));
  });
});

describe("11. a rule is enforced as written", () => {
  test.for([
    ["a denial", "denied", "admitted", []],
    ["an outage of the webhooks", "unanswered", "admitted", []],
    ["an outage of the server", "unknown", "unknown", []],
    ["a rule that does not fire", "admitted", "admitted", [/a rule denies was admitted/]],
    ["an outage that takes others along", "unanswered", "unanswered", [/\(audited\) was unanswered/]],
    ["a rule that is too wide", "denied", "denied", [/\(audited\) was denied/]],
  ])("%s", ([, guarded, audited, expected]) => {
    expect(verdictOn(11, ["ruled", { guarded, bystanders: { audited } }]).violations).toEqual(matching(...expected));
  });
});

test("12. a field must outlast an older release's start, and only reads after one are evidence", () => {
  const [started, read] = [["fault", { sort: "olderRelease" }], lost => ["sitesRead", { count: 2, lost }]];
  expect(verdictOn(12, read([]), started).lacking).toEqual(["sites read after one"]);
  expect(verdictOn(12, started, read([]))).toMatchObject({ lacking: [], violations: [] });
  expect(verdictOn(12, started, read(["s"]), read(["s"])).violations).toEqual(["s has lost its added field"]);
});

describe("13. load cannot sink it", () => {
  const sound = { process: "a", statuses: { 200: 30, 503: 70 }, healthz: 200, small: 200, dropped: 9, peakMB: 250 };

  test.for([
    ["refusals in bounded memory", {}, []],
    ["memory that follows the load", { peakMB: 800 }, [/took 800 MB/]],
    ["a process that has gone", { peakMB: NaN }, [/ended/]],
    ["a failed probe", { healthz: 0 }, [/healthz/]],
    ["a small review that is shut out", { small: 503 }, [/small review/]],
    ["nothing but refusals", { statuses: { 503: 100 } }, [/any large review/]],
    ["wrong answers, and none", { statuses: { 0: 2, 200: 9, 413: 1 } }, [/left 2/, /1 reviews with 413/]],
  ])("%s", ([, fields, expected]) => {
    expect(verdictOn(13, ["overload", { ...sound, ...fields }]).violations).toEqual(matching(...expected));
  });
});

describe("with shards", () => {
  const [x, y] = [29, 139];
  const start = [leading({ shards: [x] }), leading({ shards: [y], by: "b" }), ...delivered(1, "ADDED")];
  const move = [["paused", { shards: [x], gave: true }], leading({ shards: [x], by: "b" })];

  test("two replicas may work at once, but each only on its own", () => {
    const own = [note(2, "ADDED", "y"), call(2, "ADDED", { name: "y", uid: "y", by: "b" })];
    expect(verdictOn(8, ...start, ...own, ...delivered(3, "MODIFIED")).violations).toEqual([]);
    expect(verdictOn(8, ...start, ...move, ...delivered(2, "MODIFIED")).violations).toEqual(["a worked while b led"]);
  });

  test("a deletion must outlive a move", () => {
    const namesake = [
      ["note", { seq: 3, phase: "ADDED", name: "x", uid: "x2" }],
      call(3, "ADDED", { uid: "x2", by: "b" }),
    ];
    const later = [ending({ at: 60_000 })];
    const noted = call(1, "DELETED", { by: "b" });
    const onMoves = (...facts) => verdictsOn(...facts).find(({ guarantee }) => guarantee.includes("shards move"));
    const [gives, takes] = move;
    const between = [gives, note(2, "DELETED"), takes];
    expect(onMoves(...start, ...between, noted, ...namesake, ...later)).toMatchObject({ violations: [], lacking: [] });
    const lost = matching(/deletion of x was lost when a handed it over/);
    expect(onMoves(...start, ...between, ...namesake, ...later).violations).toEqual(lost);
    expect(onMoves(...start, note(2, "DELETED"), ...move, ...namesake, ...later).violations).toEqual(lost);

    const takenBack = [...start, gives, note(2, "DELETED"), leading({ shards: [x], continued: true }), ...later];
    expect(onMoves(...takenBack).violations).toEqual([]);
    expect(verdictOn(1, ...takenBack).pending, "it is still owed").not.toEqual([]);

    const blind = ["historyLost", { until: 4500 }];
    expect(onMoves(...start, blind, ...between, ...namesake, ...later).violations).toEqual([]);
    const older = ["note", { at: -60_000, seq: 0, phase: "ADDED", name: "x", uid: "x" }];
    expect(onMoves(older, ...start, blind, ...between, ...namesake, ...later).violations).toEqual(lost);
  });
});

test("after a restore, only what follows it is judged: what is still owed, and increments that collide", () => {
  const increment = (by, counts) => [
    ["write", { by, key: "counter", n: 9 }],
    ["acknowledged", { by, key: "counter", n: 9, counts }],
  ];
  const verdicts = (second, problems) =>
    judge(
      [
        ["restoring", {}],
        ...increment("a", { a: 1 }),
        ...increment("b", second),
        ["restored", { since: 1, problems }],
      ].map(([type, fields], index) => ({ type, at: 1000 * index, ...fields })),
    ).flatMap(({ violations }) => violations);
  expect(verdicts({ a: 1, b: 1 }, [])).toEqual([]);
  expect(verdicts({ b: 1 }, ["x is stale"])).toEqual(["x is stale", "an increment after a restore was lost"]);
});
