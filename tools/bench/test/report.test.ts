import { cp, mkdir, mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, test } from "vitest";
import { readOptions } from "../src/options.js";
import { podOf } from "../src/pod.js";
import { missedTargets } from "../src/report/tables.js";
import { writeResults } from "../src/report/write.js";
import { checkAnswer } from "../src/scenarios/reviews.js";

const result = samples => ({ machine: "a machine", samples });
const pepr = [{ rate: 100, cpu: 9 }];
const reconcile = keelson => result({ pepr, keelson, bare: pepr });
const churn = at =>
  result({ keelson: Array.from({ length: 30 }, (_, minute) => ({ minute, objects: 9, ...at(minute) })) });

test("a target is judged on the median, upwards for a rate and downwards for a cost", () => {
  const rounds = (rate, cpu) => [
    { rate: 1, cpu: 99 },
    { rate, cpu },
    { rate: 9999, cpu: 0.1 },
  ];
  expect(missedTargets({ reconcile: reconcile(rounds(400, 1.5)) })).toEqual([]);
  expect(missedTargets({ reconcile: reconcile(rounds(399, 1.6)) })).toHaveLength(2);
});

test("a cost that outgrows the work is a miss", () => {
  const fresh = time => result({ small: [{ time: 5 }], large: [{ time }] });
  expect(missedTargets({ fresh: fresh(50) })).toEqual([]);
  expect(missedTargets({ fresh: fresh(51) })).toEqual(["`fresh()` after a write"]);
});

test("a cost above its fixed limit is a miss", () => {
  const pods = peak => result({ keelson: [{ peak, cpu: 99, fresh: 99 }] });
  expect([270, 271].map(peak => missedTargets({ pods: pods(peak) }))).toEqual([[], ["Peak memory"]]);
});

test("beside Go a cost is a factor of its, and a rate of reviews is also a share of the bare one", () => {
  const go = [{ cpu: 2, peak: 100 }];
  const pods = cpu => ({ "go-pods": result({ go, bare: go, keelson: [{ cpu, peak: 55 }] }) });
  expect([3.4, 3.5].map(cpu => missedTargets(pods(cpu)).length)).toEqual([0, 1]);
  const side = rate => [{ mutateRate: rate, validateRate: rate, mutateP99: 1, validateP99: 1 }];
  const reviews = bare => ({ reviews: result({ pepr: side(10), keelson: side(130), bare: side(bare) }) });
  expect([200, 201].map(bare => missedTargets(reviews(bare)).length)).toEqual([0, 2]);
});

test("churn allows warming up, and fails on a steady rise", () => {
  const rising = step => ({ heapMb: 13 + step / 10, sockets: 20 + step, listeners: 500 + 8 * step });
  expect(missedTargets({ churn: churn(minute => rising(Math.min(minute, 6))) })).toEqual([]);
  expect(missedTargets({ churn: churn(rising) })).toEqual(["Heap after garbage collection", "Sockets", "Listeners"]);
});

test("a missing patch or a missing denial does not count as an answer", () => {
  const pod = podOf("a", "b", 6000);
  expect(JSON.stringify(pod).length / 6000).toBeCloseTo(1, 0);
  expect(() => checkAnswer("mutate", pod, { allowed: true })).toThrow();
  expect(() => checkAnswer("validate", pod, { allowed: true })).not.toThrow();
  pod.spec.hostNetwork = true;
  expect(() => checkAnswer("validate", pod, { allowed: true })).toThrow();
});

test("--write keeps the prose, and the figures of what did not run", async ({ onTestFinished }) => {
  const root = await mkdtemp(join(tmpdir(), "keelson-bench-"));
  onTestFinished(() => rm(root, { recursive: true }));
  await cp(new URL("../../../docs/performance.md", import.meta.url), join(root, "docs/performance.md"));
  await mkdir(join(root, "tools/bench"), { recursive: true });
  for (const file of ["results", "results-24"]) await writeFile(join(root, `tools/bench/${file}.json`), "{}");

  await writeResults(root, { reconcile: reconcile([{ rate: 321, cpu: 1 }]) }, "20.19.0");
  await writeResults(root, { churn: churn(() => ({ heapMb: 12.5, sockets: 7, listeners: 99 })) }, "20.19.0");
  await writeResults(root, { reconcile: reconcile([{ rate: 654, cpu: 1 }]) }, "24.1.0");

  const page = await readFile(join(root, "docs/performance.md"), "utf8");
  expect(page).toMatch(/321\/s .* 3\.21× .* 4×: \*\*missed\*\*.*12\.5 MB.*## On Node 24.*654\/s.*## Sizing/s);
  expect(await readFile(join(root, "docs/performance.svg"), "utf8")).toContain("321/s");
});

test("options select scenarios, and a bad one is refused by name", () => {
  const names = args => readOptions(args).selected.map(({ name }) => name);
  expect(names([])).not.toContain("churn");
  expect(names(["--only", "churn", "--only", "sync"])).toEqual(["sync", "churn"]);
  expect(() => names(["--only", "all"])).toThrow(/--only must be one of reviews, .*; received "all"/);
  expect(() => names(["--rounds", "0"])).toThrow(/--rounds must be .*; received "0"/);
});
