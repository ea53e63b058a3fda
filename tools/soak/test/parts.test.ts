import { expect, test } from "vitest";
import { LeakScanner } from "../src/leaks.js";
import { canary } from "../src/names.js";
import { readOptions } from "../src/options.js";
import { Random } from "../src/random.js";
import { report } from "../src/report.js";
import { differences } from "../src/workload/reviews.js";

const fault = { type: "fault", at: 0, by: "campaign", sort: "cut", target: "a" };

test("a report names the guarantee and the seed, and ends with the totals", () => {
  const leak = { type: "leak", at: 1, by: "campaign", source: "log", process: "a", text: "value" };
  const { lines, violations } = report([fault, leak], 42);
  expect(lines).toContainEqual(expect.stringMatching(/^VIOLATION of guarantee 9 \(Secret.*seed 42: a value is in/));
  expect(lines).toContainEqual(expect.stringMatching(/^VIOLATION of guarantee 8 .*for want of takeovers$/));
  expect(lines.at(-1)).toBe(`faults=1 violations=${violations}`);
});

test("a run that did not finish fails", () => {
  expect(report([fault], 7, "it was interrupted").lines.slice(-2)).toEqual([
    "VIOLATION of the campaign, seed 7: it did not finish: it was interrupted",
    "faults=1 violations=1",
  ]);
});

test("a run that stopped early cannot pass", () => {
  const { lines } = report([fault, { type: "stoppedEarly", at: 1, by: "campaign", cause: "a gap" }], 7);
  expect(lines.slice(-2)).toEqual([expect.stringMatching(/stopped early.*a gap$/), "faults=1 violations=1"]);
});

test("what is outstanding is a violation once patience has run out", () => {
  const deleted = { type: "siteDeleted", at: 1, by: "campaign", uid: "s", name: "s", held: true };
  const stuck = expect.stringMatching(/guarantee 7 .*in the end, s is still terminating/);
  expect(report([deleted], 1).lines).not.toContainEqual(stuck);
  expect(report([deleted, { type: "outOfPatience", at: 2, by: "campaign" }], 1).lines).toContainEqual(stuck);
});

test("a value is found plain, and in base64 wherever it starts", () => {
  const leaks = [];
  const scanner = new LeakScanner((_type, fields) => leaks.push(fields));
  scanner.scan("log", "a", "an innocent line");
  expect(leaks).toEqual([]);
  for (const text of [canary, ...["", "x", "xy"].map(before => btoa(before + canary))]) scanner.scan("log", "a", text);
  expect(leaks).toHaveLength(4);
});

test("differences tell null, absent and empty apart", () => {
  expect(differences({ a: [1, null], b: {}, c: "" }, { a: [1], b: [], c: "", d: 0 })).toEqual(["/a/1", "/b", "/d"]);
});

test("a seed fixes the draws", () => {
  const deal = seed => new Random(seed, "lane").shuffled([1, 2, 3, 4, 5, 6, 7, 8]);
  expect(deal(1)).toEqual(deal(1));
  expect(deal(1)).not.toEqual(deal(2));
  expect(deal(1).sort()).toEqual([1, 2, 3, 4, 5, 6, 7, 8]);
});

test("bad options are refused by name", () => {
  expect(readOptions(["--minutes", "0.5", "--seed", "9"])).toMatchObject({ minutes: 0.5, seed: 9, sharding: "off" });
  expect(() => readOptions(["--sharding", "yes"])).toThrow(/--sharding must be off, on or mixed/);
  expect(() => readOptions(["--minutes", "soon"])).toThrow(/--minutes must be .*"soon"/);
  expect(() => readOptions(["--seed", "1.5"])).toThrow(/--seed must be .*"1.5"/);
  expect(() => readOptions(["--hours", "1"])).toThrow(/--hours/);
});
