import { expect, test } from "vitest";
import { ManualClock } from "../src/manual-clock.js";

test("timers run in order, each at its own time, unless cancelled", async () => {
  const clock = new ManualClock(1000);
  const ran = [];
  for (const ms of [30, 10, 31]) clock.setTimeout(() => ran.push(clock.now()), ms);
  clock.setTimeout(() => ran.push("cancelled"), 20)();
  await clock.advance(30);

  expect(ran).toEqual([1010, 1030]);
  expect([clock.monotonic(), clock.pending]).toEqual([30, [1]]);
});

test("a timer set after an await runs in the same advance", async () => {
  const clock = new ManualClock();
  const ran = [];
  void (async () => {
    for (;;) ran.push(await new Promise(resolve => clock.setTimeout(() => resolve(clock.monotonic()), 10)));
  })();
  await clock.advance(35);

  expect(ran).toEqual([10, 20, 30]);
});
