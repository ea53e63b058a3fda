import { withWriteScope } from "@keelson/client";
import { attachMemory, limits, Store } from "@keelson/store";
import { expect, test } from "vitest";
import { contents, increment, recordingLogger } from "./support.js";

test("a store takes writes before it is attached, and applies them in order on top of what loads", async () => {
  const store = new Store("main");
  const { setItem, getItem, removeItem, update, keys, flush } = store;
  expect([getItem("n"), keys()]).toEqual([null, []]);
  setItem("early", "yes");
  removeItem("old");
  const counted = update("n", increment);
  const fresh = store.fresh();
  expect(contents(store)).toEqual({ early: "yes" });

  attachMemory(store, { n: "41", old: "x" });
  await Promise.all([flush(), fresh]);
  expect(await counted).toBe("42");
  expect(contents(store)).toEqual({ early: "yes", n: "42" });
});

test("onReady runs once and before subscribers, promptly when late, and again for a new attachment", async () => {
  const store = new Store("main");
  const calls: unknown[] = [];
  const unsubscribe = store.subscribe(data => calls.push(["subscriber", data]));
  store.onReady(data => calls.push(["ready", data]));
  attachMemory(store, { color: "red" });
  store.setItem("color", "");
  await expect.poll(() => calls).toHaveLength(3);
  unsubscribe();
  store.onReady(data => calls.push(["late", data]));
  await expect.poll(() => calls).toHaveLength(4);
  attachMemory(store);
  expect(calls).toEqual([
    ["ready", { "v2-color": "red" }],
    ["subscriber", { "v2-color": "red" }],
    ["subscriber", { "v2-color": "" }],
    ["late", { "v2-color": "" }],
    ["ready", {}],
    ["late", {}],
  ]);
});

test("a subscriber that throws, rejects or edits its snapshot affects no other, and its message is not logged", async () => {
  const store = new Store("main");
  const { lines, logger } = recordingLogger();
  const seen: unknown[] = [];
  store.subscribe(data => JSON.parse(data["v2-k"]!));
  store.subscribe(async data => Promise.reject(new Error(`bad\n    at ${data["v2-k"]}`)));
  store.subscribe(data => delete data["v2-k"]);
  store.subscribe(data => seen.push(data));
  attachMemory(store, { k: "hunter2" }, { logger });
  await expect.poll(() => lines).toHaveLength(2);
  expect(seen).toEqual([{ "v2-k": "hunter2" }]);
  expect(lines[0]).toMatch(/subscriber failed.*SyntaxError.*memory\.test\.ts/s);
  expect(lines.join()).not.toContain("hunter2");
});

test("anything but a string is refused, naming the key and not the value", async () => {
  const store = new Store("main");
  attachMemory(store);
  for (const value of [7, undefined, null, { secret: "hunter2" }, ["hunter2"], Buffer.from("hunter2")] as never[]) {
    const refusal =
      /^Store "main", key "port": a value must be a string; received (number|undefined|null|object|an array)$/;
    expect(() => store.setItem("port", value)).toThrow(refusal);
    await expect(store.setItemAndWait("port", value)).rejects.toThrow(refusal);
  }
  expect(() => store.setItem(7 as never, "v")).toThrow("a key must be a string; received number 7");
  expect(() => store.removeItem(undefined as never)).toThrow("a key must be a string; received undefined");
  await expect(store.update("port", "8" as never)).rejects.toThrow('key "port": update needs a function');
  expect(() => store.subscribe(undefined as never)).toThrow("subscribe needs a function");
  expect(() => attachMemory(store, { port: 7 as never })).toThrow('key "port"');
  expect(store.keys()).toEqual([]);
});

test("memory has the cluster's limit on values", async () => {
  const store = new Store("main");
  const { lines, logger } = recordingLogger();
  attachMemory(store, {}, { logger });
  store.setItem("big", "x".repeat(limits.valueBytes + 1));
  await store.flush();
  expect(store.getItem("big")).toBeNull();
  expect(lines).toEqual([expect.stringContaining("a value may take 262144 bytes; received 262145")]);
});

test("a scope inside a dry run shares its writes, and keeps none", () => {
  const store = new Store("main");
  attachMemory(store);
  withWriteScope({ dryRun: true }, () => {
    store.setItem("outer", "1");
    withWriteScope({ signal: new AbortController().signal }, () => store.setItem("inner", `${store.getItem("outer")}`));
    expect(contents(store)).toEqual({ outer: "1", inner: "1" });
  });
  expect(store.keys()).toEqual([]);
});
