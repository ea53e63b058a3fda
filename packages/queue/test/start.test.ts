import { describe, expect, test } from "vitest";
import { manualQueue, settle } from "./harness.js";

const idle = { delayed: 0, ready: 0, running: 0, retrying: 0, keys: 0 };

describe("a job without a key", () => {
  test("is called at once, beside any other", async () => {
    const { queue, items, last, outcomes } = manualQueue();
    const job = queue.start("a");
    queue.start("b");
    expect([items(), job.state, queue.stats]).toEqual([["a", "b"], "running", { ...idle, running: 2 }]);
    await last("b").succeed();
    await last("a").succeed();
    expect([outcomes, job.state, queue.stats]).toEqual([["b succeeded", "a succeeded"], "done", idle]);
  });

  test("is retried, and holds up no other meanwhile", async () => {
    const { queue, items, last, advance } = manualQueue();
    const job = queue.start("a");
    await last("a").fail();
    queue.start("b");
    expect([job.state, queue.stats]).toEqual(["retrying", { ...idle, retrying: 1, running: 1, keys: 1 }]);
    await advance(500);
    expect([items(), last("a").call.attempt]).toEqual([["a", "b", "a"], 2]);
    await last("a").succeed();
    await last("b").succeed();
    expect(queue.stats).toEqual(idle);
  });

  test("waits while the queue is paused or full, and overtakes no ready job", async () => {
    const { queue, items, last } = manualQueue({ concurrency: 2 });
    await queue.pause();
    queue.start("a");
    await settle();
    expect(items()).toEqual([]);
    queue.resume();
    queue.start("b");
    await settle();
    queue.start("c");
    await settle();
    expect(items()).toEqual(["a", "b"]);
    await last("a").succeed();
    expect(items()).toEqual(["a", "b", "c"]);
  });

  test("keeps its place when interrupted, whichever call returns first", async () => {
    const { queue, items, last } = manualQueue();
    for (const item of "abc") queue.start(item);
    void queue.pause();
    queue.interrupt();
    for (const item of "cab") await last(item).succeed();
    queue.resume();
    await settle();
    expect(items().join("")).toBe("abcabc");
  });

  test("gets no retry once the queue is cleared, and no call once it is closed", async () => {
    const { queue, last, outcomes } = manualQueue();
    queue.start("a");
    queue.clear();
    await last("a").fail();
    expect([outcomes, queue.stats]).toEqual([["a failed"], idle]);
    await queue.close();
    expect(() => queue.start("b")).toThrow("the queue is closed");
  });
});
