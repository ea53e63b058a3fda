import { PermanentError, type Job, type JobState } from "@keelson/queue";
import fc from "fast-check";
import { expect, test } from "vitest";
import { manualQueue, settle } from "./harness.js";

interface Modelled {
  key: string;
  lane: string;
  item: string;
  state: JobState;
  dueAt: number;
  failures: number;
  final: boolean;
  interrupted: boolean;
  handle: Job;
}

const pick = fc.nat(50);
const add = fc.record({
  do: fc.constant("add" as const),
  key: fc.constantFrom("a", "b", "c"),
  lane: fc.constantFrom("", "x"),
  coalesce: fc.boolean(),
  background: fc.boolean(),
  delayMs: fc.constantFrom(0, 0, 0, 1000, 2000),
});
const end = fc.record({ do: fc.constantFrom("succeed" as const, "fail" as const, "giveUp" as const), pick });
const step = fc.oneof(
  { weight: 5, arbitrary: add },
  { weight: 5, arbitrary: end },
  { weight: 1, arbitrary: fc.record({ do: fc.constant("cancel" as const), pick }) },
  { weight: 2, arbitrary: fc.record({ do: fc.constant("tick" as const) }) },
  fc.record({ do: fc.constantFrom("pause" as const, "resume" as const, "interrupt" as const) }),
);

// The model is one array in order of arrival, searched from the start. Which free key goes first is the queue's choice.
test("any sequence of operations agrees with a plain model", async () => {
  const steps = fc.array(step, { maxLength: 80, size: "max" });
  const property = fc.asyncProperty(fc.integer({ min: 1, max: 3 }), steps, async (concurrency, steps) => {
    // Every retry falls due within the next tick.
    const { queue, started, last, clock, advance } = manualQueue({ concurrency, firstRetryMs: 999, maxRetryMs: 999 });
    const added: Modelled[] = [];
    const order: Modelled[] = [];
    let paused = false;
    let checked = 0;

    const running = () => order.filter(job => job.state === "running");
    const open = () => order.filter(job => job.state !== "done");
    const next = (key: string) => {
      const jobs = open().filter(job => job.key === key);
      if (jobs.some(job => job.state === "running")) return undefined;
      return jobs.find(job => job.state === "ready" && jobs.find(({ lane }) => lane === job.lane) === job);
    };
    const makeReady = (job: Modelled) => {
      if (!order.includes(job)) order.push(job);
      job.state = "ready";
    };
    const timers: Modelled[] = [];
    const wait = (job: Modelled, dueAt: number) => {
      job.dueAt = dueAt;
      if (timers.includes(job)) timers.splice(timers.indexOf(job), 1);
      timers.push(job);
    };
    const checkStarts = () => {
      for (const { item, call } of started.slice(checked)) {
        const job = next(call.key);
        expect([item, call.attempt, paused]).toEqual([job?.item, job!.failures + 1, false]);
        job!.state = "running";
      }
      checked = started.length;
      expect(running().length).toBeLessThanOrEqual(concurrency);
    };

    for (const [index, step] of steps.entries()) {
      if (step.do === "add") {
        const { key, lane, delayMs } = step;
        const item = `item ${index}`;
        const handle = queue.add(key, item, step);
        const newest = step.coalesce ? added.findLast(job => job.key === key && job.lane === lane) : undefined;
        let job = newest;
        if (newest?.state === "running") newest.final = true;
        if (!job || job.state === "running" || job.state === "done") {
          const fresh = { dueAt: Infinity, failures: 0, final: false, interrupted: false };
          added.push((job = { key, lane, item, state: "delayed", handle, ...fresh }));
        }
        expect(handle).toBe(job.handle);
        Object.assign(job, { item, failures: 0 });
        if (delayMs === 0) makeReady(job);
        else if (job.state !== "ready" && clock.monotonic() + delayMs <= job.dueAt)
          wait(job, clock.monotonic() + delayMs);
      } else if (step.do === "cancel") {
        const job = added[step.pick % added.length];
        job?.handle.cancel();
        if (job) Object.assign(job, { final: true, state: job.state === "running" ? "running" : "done" });
      } else if (step.do === "tick") {
        // Paused, so that all of the tick's timers fire before anything starts.
        void queue.pause();
        await advance(1000);
        if (!paused) queue.resume();
        const waiting = timers.filter(job => job.state === "delayed" || job.state === "retrying");
        for (const job of waiting.sort((a, b) => a.dueAt - b.dueAt)) if (job.dueAt <= clock.monotonic()) makeReady(job);
      } else if (step.do === "pause") {
        paused = true;
        void queue.pause();
      } else if (step.do === "resume") {
        paused = false;
        queue.resume();
      } else if (step.do === "interrupt") {
        queue.interrupt();
        for (const job of running()) job.interrupted = true;
      } else if ("pick" in step) {
        const job = running()[step.pick % running().length];
        if (!job) continue;
        const call = last(job.item);
        expect(call.call.signal.aborted).toBe(job.interrupted);
        if (job.final || (step.do !== "fail" && !job.interrupted)) job.state = "done";
        else if (job.interrupted) job.state = "ready";
        else {
          Object.assign(job, { state: "retrying", failures: job.failures + 1 });
          wait(job, clock.monotonic() + 999);
        }
        job.interrupted = false;
        if (step.do === "succeed") await call.succeed();
        else await call.fail(step.do === "giveUp" ? new PermanentError("no") : undefined);
      }
      await settle();
      checkStarts();

      const idle = !paused && running().length < concurrency;
      expect(idle ? ["a", "b", "c"].filter(next) : []).toEqual([]);
      expect(added.map(job => job.handle.state)).toEqual(added.map(job => job.state));
      const count = (state: JobState) => added.filter(job => job.state === state).length;
      expect(queue.stats).toEqual({
        delayed: count("delayed"),
        ready: count("ready"),
        running: count("running"),
        retrying: count("retrying"),
        keys: new Set(added.filter(job => job.state !== "done").map(job => job.key)).size,
      });
      expect(clock.pending).toHaveLength(count("delayed") + count("retrying"));
    }
  });
  await fc.assert(property, { seed: 20_260_301, numRuns: 200 });
});

test("keys start in order of arrival, whichever are cancelled", async () => {
  const property = fc.asyncProperty(fc.array(fc.boolean(), { maxLength: 200, size: "max" }), async keep => {
    const { queue, items } = manualQueue({ concurrency: Infinity });
    const jobs = keep.map((_, index) => queue.add(`${index}`, `${index}`));
    for (const [index, job] of jobs.entries()) if (!keep[index]) job.cancel();
    await settle();
    expect(items()).toEqual(keep.flatMap((kept, index) => (kept ? `${index}` : [])));
  });
  await fc.assert(property, { seed: 7, numRuns: 50 });
});
