import { readFileSync } from "node:fs";
import { expect, test, vi } from "vitest";
import { attempt } from "../modules/probe.js";
import { checkFailures, differences, problemsOf } from "../src/compare.js";
import { deliberate } from "../src/deliberate.js";
import { reported, steady } from "../src/observations.js";

test("differences are found at their innermost place, and order counts only in lists", () => {
  const pepr = { same: { x: 1, y: 2 }, deep: [{ n: 1 }], order: [1, 2], missing: null };
  const keelson = { same: { y: 2, x: 1 }, deep: [{ n: 2 }], order: [2, 1], extra: false };
  expect(Object.fromEntries(differences(pepr, keelson))).toEqual({
    "deep > 0 > n": [1, 2],
    order: [
      [1, 2],
      [2, 1],
    ],
    missing: [null, "<absent>"],
    extra: ["<absent>", false],
  });
});

test.for([
  ["is listed", { x: 2 }, { why: { x: [1, 2] } }, []],
  ["is not listed", { x: 2 }, {}, [/^Not listed: x/]],
  ["is listed with another value", { x: 3 }, { why: { x: [1, 2] } }, [/^Listed with other values: x/]],
  ["is listed and gone", { x: 1 }, { why: { x: [1, 2] } }, [/^Listed, but no longer differs: x/]],
])("a difference that %s", ([, keelson, listed, problems]) => {
  expect(problemsOf(differences({ x: 1 }, keelson), listed)).toEqual(problems.map(each => expect.stringMatching(each)));
});

const succeed = () => "fine";
const throwing = () => Promise.reject(new TypeError("out of ink"));
const missing = () => Promise.reject({ status: 404 });
const onBoth = [/^Undeclared failure on Pepr: case/, /^Undeclared failure on Keelson: case/];

test.for([
  ["succeeds", undefined, [succeed, succeed], []],
  ["throws on both, undeclared", undefined, [throwing, throwing], onBoth],
  ["gets 404 on both, undeclared", undefined, [missing, missing], onBoth],
  ["throws as declared", /ink/, [throwing, throwing], []],
  ["throws as declared on one", /ink/, [succeed, throwing], []],
  ["throws something else", /paper/, [throwing, throwing], onBoth],
  ["gets the declared status", 404, [missing, missing], []],
  ["gets another status", 409, [missing, missing], onBoth],
  ["is declared to fail, and never does", 404, [succeed, succeed], [/^Declared to fail, but succeeds on both: case/]],
])("a case that %s", async ([, fails, actions, expected], { onTestFinished }) => {
  const log = vi.spyOn(console, "log").mockImplementation(() => {});
  onTestFinished(() => log.mockRestore());
  const played = [];
  for (const action of actions) {
    await attempt("case", action, { fails });
    played.push(reported(`${log.mock.calls.join("\n")}\n`));
    log.mockClear();
  }
  const { compared, problems } = checkFailures(...played);
  expect(problems).toEqual(expected.map(each => expect.stringMatching(each)));
  expect(compared.flatMap(Object.keys).filter(name => name !== "case")).toEqual([]);
});

test("reports are read from among log lines, and what varies between runs is replaced", () => {
  const object = {
    uid: "7c9e6679-7425-40de-944b-e07fc1f90ae7",
    resourceVersion: "7",
    at: "2026-01-01T00:00:00Z",
    n: 7,
  };
  const lines = [
    { appended: "calls", value: 1 },
    { msg: "hi" },
    { appended: "calls", value: 2 },
    { observed: "object", value: object },
  ];
  const output = `${lines.map(line => JSON.stringify(line)).join("\n")}\n{"observed":"half`;
  expect(steady(reported(output))).toEqual({
    calls: [1, 2],
    object: { uid: "<uid>", resourceVersion: "<version>", at: "<time>", n: 7 },
  });
});

test("every deliberate difference is in the migration guide", () => {
  const guide = readFileSync(new URL("../../../docs/from-pepr.md", import.meta.url), "utf8");
  const phrases = Object.values(deliberate).flatMap(Object.keys);
  expect(phrases.length).toBeGreaterThan(0);
  expect(phrases.filter(phrase => !guide.includes(phrase))).toEqual([]);
});
