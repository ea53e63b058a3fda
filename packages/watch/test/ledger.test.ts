import { setImmediate as nextTurn } from "node:timers/promises";
import { silentLogger } from "@keelson/client";
import { Ledger } from "@keelson/watch";
import { expect, test, vi } from "vitest";
import { ManualClock } from "../../../tools/test-support/src/manual-clock.js";

function object(name: string, resourceVersion = "1", uid = `uid-${name}`) {
  return { metadata: { uid, name, namespace: "team", resourceVersion, labels: { a: "private" } }, data: "private" };
}

function setUp() {
  const clock = new ManualClock();
  const saved = new Map<string, string>();
  const warn = vi.fn();
  const checkpoints = {
    keys: () => [...saved.keys()],
    getItem: (key: string) => saved.get(key) ?? null,
    setItemAndWait: vi.fn(async (key: string, value: string): Promise<unknown> => saved.set(key, value)),
    removeItemAndWait: async (key: string) => saved.delete(key),
    fresh: vi.fn(async () => {}),
  };
  async function open() {
    const ledger = new Ledger({ checkpoints, clock, logger: { ...silentLogger, warn } });
    await ledger.load();
    return ledger;
  }
  return { clock, saved, checkpoints, warn, open };
}

test("a later process learns what it missed, and no content is saved", async () => {
  const { open, saved } = setUp();
  const first = await open();
  for (const name of ["same", "changed", "unhandled", "deleted", "replaced", "cleaned"]) {
    await first.enter(object(name));
    if (name !== "unhandled") first.advance(`uid-${name}`, "1", { again: name === "same" });
  }
  first.remove("uid-cleaned");
  await first.flush();
  expect([...saved.values()].join()).not.toContain("private");

  const second = await open();
  const now = [object("same"), object("changed", "2"), object("unhandled"), object("replaced", "3", "other")];
  expect(now.map(each => second.missed(each))).toEqual([undefined, "MODIFIED", "ADDED", "ADDED"]);
  expect(second.vanished(name => now.find(each => each.metadata.name === name))).toMatchObject([
    { uid: "uid-deleted", name: "deleted", namespace: "team" },
    { uid: "uid-replaced", name: "replaced", namespace: "team" },
  ]);
  expect([second.get("uid-same")?.again, second.get("uid-changed")?.again]).toEqual([true, false]);
});

test("an entry is saved at once, and progress within a second, in one write", async () => {
  const { open, clock, checkpoints } = setUp();
  const ledger = await open();
  await ledger.enter(object("a"));
  expect((await open()).get("uid-a")).toMatchObject({ name: "a", resourceVersion: undefined });
  expect(ledger.enter(object("a"))).toBeUndefined();

  for (const version of ["1", "2", "3"]) ledger.advance("uid-a", version);
  await clock.advance(1000);
  expect((await open()).get("uid-a")?.resourceVersion).toBe("3");
  expect(checkpoints.setItemAndWait).toHaveBeenCalledTimes(2);
  expect(clock.pending).toEqual([]);
});

test("a failed write is retried after a pause, and those who wait for it are released in order", async () => {
  const { open, clock, saved, checkpoints, warn } = setUp();
  const ledger = await open();
  checkpoints.setItemAndWait.mockRejectedValueOnce(new Error("unavailable"));
  const released: string[] = [];
  void ledger.enter(object("a"))!.then(() => released.push("a"));
  await nextTurn();
  void ledger.enter(object("b"))!.then(() => released.push("b"));
  await clock.advance(999);
  expect([released, warn.mock.calls.length]).toEqual([[], 1]);
  await clock.advance(1);
  expect(released).toEqual(["a", "b"]);
  expect([...saved.keys()]).toEqual(["uid-a", "uid-b"]);
});

test("what changes during a write is saved after it", async () => {
  const { open, checkpoints, saved } = setUp();
  const ledger = await open();
  let finish!: () => void;
  checkpoints.setItemAndWait.mockImplementationOnce(async (key, value) => {
    await new Promise<void>(resolve => (finish = resolve));
    saved.set(key, value);
  });
  void ledger.enter(object("a"));
  await nextTurn();
  ledger.remove("uid-a");
  const flushed = ledger.flush();
  await nextTurn();
  finish();
  await flushed;
  expect(saved.size).toBe(0);
});

test("loading retries, and an unreadable entry makes its object new", async () => {
  const { open, clock, saved, checkpoints, warn } = setUp();
  saved.set("uid-a", "{not json").set("uid-b", "[1,2,3]");
  checkpoints.fresh.mockRejectedValueOnce(new Error("unavailable"));
  const opening = open();
  await clock.advance(1000);
  const ledger = await opening;
  expect([ledger.missed(object("a")), ledger.missed(object("b"))]).toEqual(["ADDED", "ADDED"]);
  expect(warn).toHaveBeenCalledTimes(3);
});

test("a closed ledger writes nothing more", async () => {
  const { open, clock } = setUp();
  const ledger = await open();
  await ledger.enter(object("a"));
  ledger.advance("uid-a", "1");
  ledger.close();
  expect(clock.pending).toEqual([]);
  void ledger.flush();
  await nextTurn();
  expect((await open()).missed(object("a"))).toBe("ADDED");
});

test("a bad flushMs is refused", () => {
  const { checkpoints } = setUp();
  expect(() => new Ledger({ checkpoints, flushMs: 0 })).toThrow("flushMs must be a finite number above 0; received 0");
});

test("those who wait are released after more failed saves than the stack could hold", async () => {
  let retry = () => {};
  let isFull = true;
  const full = new Error("full");
  const { checkpoints } = setUp();
  const ledger = new Ledger({
    checkpoints: { ...checkpoints, setItemAndWait: () => (isFull ? Promise.reject(full) : Promise.resolve()) },
    clock: { now: () => 0, monotonic: () => 0, setTimeout: fire => ((retry = fire), failed(), () => {}) },
  });
  let failed = () => {};
  const failure = () => new Promise<void>(resolve => (failed = resolve));
  const entered = ledger.enter(object("a"));
  for (let n = 0; n < 130_000; n++) {
    await failure();
    void ledger.flush();
    isFull = n < 129_999;
    retry();
  }
  await expect(entered).resolves.toBeUndefined();
});
