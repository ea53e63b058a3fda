import { setImmediate as nextTurn } from "node:timers/promises";
import { PermanentError, Queue, TimeoutError, type CallReport } from "@keelson/queue";
import { describe, expect, test, vi } from "vitest";
import { manualQueue, settle } from "./harness.js";

const empty = { delayed: 0, ready: 0, running: 0, retrying: 0, keys: 0 };

describe("order", () => {
  test("a key's jobs run in order and one at a time, across its lanes, while other keys go on", async () => {
    const { queue, items, last } = manualQueue();
    queue.add("a", "a1", { lane: "x" });
    queue.add("a", "a2", { lane: "y" });
    queue.add("a", "a3", { lane: "x" });
    queue.add("b", "b1");
    expect(items()).toEqual([]);
    await settle();
    expect(items()).toEqual(["a1", "b1"]);
    await last("a1").succeed();
    expect(items()).toEqual(["a1", "b1", "a2"]);
    await last("a2").succeed();
    expect(items()).toEqual(["a1", "b1", "a2", "a3"]);
  });

  test("64 calls run at once by default", async () => {
    const { queue, started } = manualQueue();
    for (let n = 0; n < 100; n++) queue.add(`${n}`, `${n}`);
    await settle();
    expect(started).toHaveLength(64);
    await started[0]!.succeed();
    expect(started).toHaveLength(65);
  });

  test("a busy key takes turns with the others", async () => {
    const order: string[] = [];
    const queue = new Queue<string>({ concurrency: 1, run: item => order.push(item) });
    for (const item of ["a1", "a2", "a3", "b1", "b2"]) queue.add(item[0]!, item);
    await queue.drain();
    expect(order).toEqual(["a1", "b1", "a2", "b2", "a3"]);
  });

  test("fresh work overtakes background work, which still gets one start in four", async () => {
    const order: string[] = [];
    const queue = new Queue<string>({ concurrency: 1, run: item => order.push(item) });
    for (let n = 0; n < 4; n++) queue.add(`old${n}`, "o", { background: true });
    for (let n = 0; n < 7; n++) queue.add(`new${n}`, "N");
    await queue.drain();
    expect(order.join("")).toBe("NNNoNNNoNoo");
  });

  test("fresh work takes its key's background work along, in order", async () => {
    const order: string[] = [];
    const queue = new Queue<string>({ concurrency: 1, run: item => order.push(item) });
    for (const key of ["a", "b", "c"]) queue.add(key, `${key} old`, { background: true });
    queue.add("c", "c new");
    await queue.drain();
    expect(order).toEqual(["c old", "c new", "a old", "b old"]);
  });

  test("a long queue lets the event loop turn", async () => {
    let calls = 0;
    const queue = new Queue({ concurrency: Infinity, run: () => calls++ });
    for (let n = 0; n < 5000; n++) queue.add(`${n}`, n);
    await nextTurn();
    expect(calls).toBeGreaterThan(0);
    expect(calls).toBeLessThan(1000);
    await queue.drain();
    expect(calls).toBe(5000);
    expect(queue.stats).toEqual(empty);
  });
});

describe("coalescing", () => {
  test("a waiting job takes the latest item, and a running one is followed once", async () => {
    const { queue, items, last } = manualQueue();
    for (const item of ["1", "2"]) queue.add("a", item, { coalesce: true });
    await settle();
    for (const item of ["3", "4"]) queue.add("a", item, { coalesce: true });
    await last("2").succeed();
    await last("4").succeed();
    expect(items()).toEqual(["2", "4"]);
    expect(queue.stats).toEqual(empty);
  });

  test("a superseded job is not retried, and a waiting retry is replaced at once", async () => {
    const { queue, items, last, outcomes, clock } = manualQueue();
    queue.add("a", "1");
    await settle();
    queue.add("a", "2", { coalesce: true });
    await last("1").fail();
    await last("2").fail();
    queue.add("a", "3", { coalesce: true });
    await settle();
    expect(items()).toEqual(["1", "2", "3"]);
    expect(outcomes).toEqual(["1 failed", "2 retrying"]);
    expect(last("3").call.attempt).toBe(1);
    expect(clock.pending).toEqual([]);
  });

  test("the earlier time wins", async () => {
    const { queue, items, advance, clock } = manualQueue();
    queue.add("a", "1", { delayMs: 500 });
    queue.add("a", "2", { delayMs: 100, coalesce: true });
    queue.add("a", "3", { delayMs: 900, coalesce: true });
    expect(clock.pending).toEqual([100]);
    await advance(100);
    expect(items()).toEqual(["3"]);
  });
});

describe("failure", () => {
  test("backoff starts within half a second, doubles up to its limit, and is forgotten after a success", async () => {
    const { queue, last, clock, advance } = manualQueue({ maxRetryMs: 3000 });
    queue.add("a", "1");
    queue.add("a", "2");
    await settle();
    for (const [index, most] of [500, 1000, 2000, 3000, 3000].entries()) {
      expect(last("1").call.attempt).toBe(index + 1);
      await last("1").fail();
      expect(clock.pending[0]).toBeGreaterThanOrEqual(most / 2);
      expect(clock.pending[0]).toBeLessThanOrEqual(most);
      await advance(most);
    }
    await last("1").succeed();
    await last("2").fail();
    expect(clock.pending[0]).toBeLessThanOrEqual(500);
  });

  test("a waiting retry holds up its own lane, and neither a worker nor another lane", async () => {
    const { queue, items, last, advance } = manualQueue({ concurrency: 1 });
    queue.add("a", "x1", { lane: "x" });
    queue.add("a", "x2", { lane: "x" });
    queue.add("a", "y1", { lane: "y" });
    await settle();
    await last("x1").fail();
    await last("y1").succeed();
    expect(items()).toEqual(["x1", "y1"]);
    await advance(500);
    await last("x1").succeed();
    expect(items()).toEqual(["x1", "y1", "x1", "x2"]);
  });

  test("a permanent error ends the job, and its key goes on", async () => {
    const { queue, items, last, outcomes, clock } = manualQueue();
    queue.add("a", "1");
    queue.add("a", "2");
    await settle();
    await last("1").fail(new PermanentError("no"));
    expect([items(), outcomes, clock.pending]).toEqual([["1", "2"], ["1 failed"], []]);
  });

  test("a synchronous throw is retried, even of undefined", async () => {
    const run = vi.fn().mockImplementationOnce(() => {
      throw undefined;
    });
    const queue = new Queue({ run, firstRetryMs: 1 });
    queue.add("a", 1);
    await queue.drain();
    expect(run).toHaveBeenCalledTimes(2);
  });

  test("a timeout aborts and is reported at once, and the retry waits for the call to return", async () => {
    const timeouts: CallReport<string>[] = [];
    const { queue, items, last, advance, outcomes } = manualQueue({
      timeoutMs: 9000,
      onTimeout: report => timeouts.push(report),
    });
    queue.add("a", "1", { timeoutMs: 100 });
    await settle();
    await advance(100);
    expect(last("1").call.signal.reason).toEqual(new TimeoutError(100));
    expect(timeouts).toMatchObject([{ key: "a", item: "1", attempt: 1, durationMs: 100, timedOut: true }]);
    await advance(600_000);
    expect(items()).toEqual(["1"]);
    await last("1").succeed();
    await advance(500);
    expect([items(), outcomes]).toEqual([["1", "1"], ["1 retrying"]]);
  });

  test("reports say how long a job waited once due, and how long it ran", async () => {
    const reports: CallReport<string>[] = [];
    const { queue, last, advance } = manualQueue({ concurrency: 1, onSettled: report => reports.push(report) });
    queue.add("a", "a");
    queue.add("b", "b", { delayMs: 10 });
    await settle();
    await advance(30);
    await last("a").succeed();
    await advance(5);
    await last("b").succeed();
    expect(reports).toMatchObject([
      { waitMs: 0, durationMs: 30 },
      { waitMs: 20, durationMs: 5 },
    ]);
  });
});

describe("control", () => {
  test("a delayed job holds up nothing, and joins the order when it is due", async () => {
    const { queue, items, last, advance } = manualQueue();
    queue.add("a", "later", { delayMs: 100 });
    queue.add("a", "now");
    await settle();
    await last("now").succeed();
    await queue.drain();
    await advance(99);
    expect(items()).toEqual(["now"]);
    await advance(1);
    expect(items()).toEqual(["now", "later"]);
  });

  test("a delay beyond Node's longest timer does not fire early", async () => {
    const order: string[] = [];
    const queue = new Queue<string>({ run: item => order.push(item) });
    queue.add("a", "next month", { delayMs: 2 ** 31 + 5 });
    queue.add("a", "soon", { delayMs: 20 });
    await expect.poll(() => order).toEqual(["soon"]);
    await queue.close();
  });

  test("pause waits for running calls and starts none; drain waits for retries too", async () => {
    const { queue, items, last, advance } = manualQueue();
    queue.add("a", "1");
    await settle();
    const paused = vi.fn();
    const drained = vi.fn();
    void queue.pause().then(paused);
    void queue.drain().then(drained);
    await settle();
    expect(paused).not.toHaveBeenCalled();
    await last("1").fail();
    expect(paused).toHaveBeenCalled();
    await advance(500);
    expect(items()).toEqual(["1"]);
    expect(drained).not.toHaveBeenCalled();
    queue.resume();
    await settle();
    await last("1").succeed();
    expect(drained).toHaveBeenCalled();
  });

  test("an interrupted job runs again first, with no failure counted, however it ended", async () => {
    const { queue, items, last } = manualQueue({ concurrency: 1 });
    queue.add("a", "a");
    queue.add("b", "b");
    await settle();
    queue.interrupt("why");
    expect(last("a").call.signal.reason).toBe("why");
    await last("a").succeed();
    expect(items()).toEqual(["a", "a"]);
    expect(last("a").call).toMatchObject({ attempt: 1, signal: { aborted: false } });
  });

  test("close drops everything, aborts what runs, leaves no timer and refuses more", async () => {
    const { queue, items, last, clock } = manualQueue();
    queue.add("a", "running");
    queue.add("a", "ready");
    queue.add("b", "retrying");
    queue.add("c", "delayed", { delayMs: 5 });
    await settle();
    await last("retrying").fail();
    const closed = queue.close();
    expect(last("running").call.signal.aborted).toBe(true);
    await last("running").fail();
    await closed;
    expect([items(), queue.stats, clock.pending]).toEqual([["running", "retrying"], empty, []]);
    expect(() => queue.add("a", "more")).toThrow('cannot add work for "a": the queue is closed');
  });

  test.for([
    [{ concurrency: 0 }, "concurrency must be a whole number of at least 1, or Infinity; received 0"],
    [{ concurrency: "4" }, 'received "4"'],
    [{ timeoutMs: NaN }, "timeoutMs must be a finite number above 0; received NaN"],
    [{ firstRetryMs: 0 }, "firstRetryMs must be"],
    [{ run: undefined }, "run must be a function; received undefined"],
  ] as const)("the option %o is refused", ([options, message]) => {
    expect(() => new Queue({ run: () => {}, ...(options as object) })).toThrow(message);
  });

  test("a bad delay is refused, and leaves nothing behind", () => {
    const { queue } = manualQueue();
    expect(() => queue.add("a", "1", { delayMs: -1 })).toThrow("delayMs must be a finite number of at least 0");
    expect(queue.stats).toEqual(empty);
  });
});

test("a job that is held keeps its place, takes no worker and counts no failure", async () => {
  const holds = [100, 0];
  const holdMs = item => (item === "held" ? holds.shift() : 0);
  const { queue, items, last, advance, outcomes } = manualQueue({ concurrency: 1, holdMs });
  queue.add("a", "held");
  queue.add("a", "behind");
  queue.add("b", "other");
  await advance(0);
  await last("other").succeed();
  await advance(99);
  expect(items()).toEqual(["other"]);
  await advance(1);
  await last("held").succeed();
  expect([items(), last("held").call.attempt]).toEqual([["other", "held", "behind"], 1]);
  expect(outcomes).toEqual(["other succeeded", "held succeeded"]);
});

test("what a call starts after counts as waiting, and not towards its timeout", async () => {
  const { queue, last, advance, outcomes } = manualQueue({ timeoutMs: 100 });
  queue.add("a", "late");
  await advance(0);
  const { call } = last("late");
  let open;
  const started = call.startAfter(new Promise(resolve => (open = resolve)));
  await advance(500);
  expect([call.waiting, call.signal.aborted]).toEqual([true, false]);
  open();
  await started;
  await advance(99);
  expect([call.waiting, call.signal.aborted]).toEqual([false, false]);
  await advance(1);
  await last("late").succeed();
  expect(outcomes).toEqual(["late retrying"]);
});

test("a call's timeout waits for all that it starts after, and ends with the call", async () => {
  const timedOut = [];
  const { queue, last, advance, outcomes } = manualQueue({
    timeoutMs: 100,
    onTimeout: ({ key }) => timedOut.push(key),
  });
  for (const key of ["twice", "left"]) queue.add(key, key);
  await advance(0);
  let open;
  const gate = new Promise(resolve => (open = resolve));
  const { call } = last("twice");
  const started = [call.startAfter(Promise.resolve()), call.startAfter(gate), last("left").call.startAfter(gate)];
  await last("left").succeed();
  await advance(500);
  open();
  await Promise.all(started);
  await last("twice").succeed();
  await advance(500);
  expect([outcomes, timedOut]).toEqual([["left succeeded", "twice succeeded"], []]);
});
