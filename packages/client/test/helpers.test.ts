import { getEventListeners } from "node:events";
import {
  a,
  backoffMs,
  Client,
  compareResourceVersions,
  copy,
  kindOf,
  parseJson,
  stringifyJson,
  RegisterKind,
  resourcePath,
  sleep,
  systemClock,
} from "@keelson/client";
import fc from "fast-check";
import { expect, test, vi } from "vitest";

const seeded = { seed: 1, numRuns: 200 };
const pods = { group: "", version: "v1", kind: "Pod", apiVersion: "v1", plural: "pods", namespaced: true };

test("a copy equals its original and shares nothing with it", () => {
  const parts = json => (typeof json === "object" && json ? [json, ...Object.values(json).flatMap(parts)] : []);
  fc.assert(
    fc.property(fc.jsonValue(), json => {
      const copied = copy(json);
      expect(JSON.stringify(copied)).toBe(JSON.stringify(json));
      expect(parts(copied).filter(part => parts(json).includes(part))).toEqual([]);
    }),
    seeded,
  );
});

test("a copy keeps __proto__ as data", () => {
  const text = '{"data":{"__proto__":{"admin":true}}}';
  const copied = copy(JSON.parse(text));
  expect(JSON.stringify(copied)).toBe(text);
  expect(copied.data.admin).toBeUndefined();
});

test("resource versions of any width are ordered as numbers, and others only compared", () => {
  const version = fc.bigInt(1n, 10n ** 30n);
  fc.assert(
    fc.property(version, version, (x, y) => compareResourceVersions(`${x}`, `${y}`) === Math.sign(Number(x - y))),
    seeded,
  );
  expect(compareResourceVersions("abc", "abc")).toBe(0);
  for (const other of ["abc", "0", "07", ""]) expect(compareResourceVersions(other, "7")).toBeUndefined();
});

test("paths escape names, and refuse those that would address something else", () => {
  expect(resourcePath(pods, { namespace: "a b", name: "x?y#z", subresource: "log" })).toBe(
    "/api/v1/namespaces/a%20b/pods/x%3Fy%23z/log",
  );
  expect(resourcePath({ ...pods, group: "apps", namespaced: false }, { namespace: "ignored" })).toBe(
    "/apis/apps/v1/pods",
  );
  for (const name of ["", ".", "..", "a/b"]) expect(() => resourcePath(pods, { name })).toThrow(`received '${name}'`);
  expect(() => resourcePath(pods, { namespace: ".." })).toThrow("namespace must be");
  expect(() => resourcePath(pods, { subresource: "status" })).toThrow("name must be");
});

test("backoff doubles, and never passes its maximum", () => {
  fc.assert(
    fc.property(fc.oneof(fc.integer({ min: 1, max: 9 }), fc.integer({ min: 1 })), failures => {
      const ceiling = Math.min(5000, 100 * 2 ** (failures - 1));
      const ms = backoffMs(failures, { firstMs: 100, maxMs: 5000 });
      return ms >= ceiling / 2 && ms <= ceiling;
    }),
    seeded,
  );
});

test("the system clock waits longer than Node's timers can, and cancels midway", ({ onTestFinished }) => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const day = 86_400_000;
  const [kept, cancelled] = [vi.fn(), vi.fn()];
  systemClock.setTimeout(kept, 60 * day);
  const cancel = systemClock.setTimeout(cancelled, 60 * day);
  vi.advanceTimersByTime(60 * day - 1);
  cancel();
  expect(kept).not.toHaveBeenCalled();
  vi.advanceTimersByTime(1);
  expect([kept.mock.calls.length, cancelled.mock.calls.length]).toEqual([1, 0]);
});

test("sleeps share one listener on their signal, reject with its reason, and leave none", async () => {
  const controller = new AbortController();
  const { signal } = controller;
  await sleep(1, { signal });
  expect(getEventListeners(signal, "abort")).toHaveLength(0);
  const sleeps = Array.from({ length: 50 }, () => sleep(1e9, { signal }).catch(reason => reason));
  expect(getEventListeners(signal, "abort")).toHaveLength(1);
  controller.abort("enough");
  expect(new Set(await Promise.all(sleeps))).toEqual(new Set(["enough"]));
  expect(getEventListeners(signal, "abort")).toHaveLength(0);
  await expect(sleep(1, { signal })).rejects.toBe("enough");
});

test("kinds come from the registry, and an unknown one says how to register it", () => {
  class Gadget {}
  expect(kindOf(a.CoreEvent)).toEqual({ group: "", version: "v1", kind: "Event" });
  expect(() => kindOf(Gadget)).toThrow("Call RegisterKind(Gadget,");
  RegisterKind(Gadget, { group: "example.com", version: "v1", kind: "Gadget" });
  expect(kindOf(Gadget).group).toBe("example.com");
  expect(() => kindOf(undefined!)).toThrow("received undefined");
});

test.for([
  [{ timeoutMs: 0 }, "timeoutMs must be a finite number above 0; received 0"],
  [{ timeoutMs: Infinity }, "received Infinity"],
  [{ connections: 1.5 }, "connections must be a whole number of at least 1; received 1.5"],
  [{ fieldManager: "" }, "fieldManager must be a string of 1 to 128 characters; received ''"],
] as const)("the option %j is refused at once", ([options, message]) => {
  expect(() => new Client(options)).toThrow(message);
});

test("thousands of consecutive large integers keep their digits, and stay near their values", () => {
  const integers = Array.from({ length: 20_000 }, (_, index) => 2n ** 62n + BigInt(index));
  const parsed = parseJson<number[]>(`[${integers}]`);
  expect(stringifyJson(parsed)).toBe(`[${integers}]`);
  expect(Math.max(...parsed) / 2 ** 62).toBeCloseTo(1, 6);
});

test("a constant that a program writes takes no digits from an integer that was read", () => {
  const text = "[9007199254740993,1152921504606846977,1152921504606846975,1000000000000000001,999999999999999999]";
  expect(stringifyJson(parseJson(text))).toBe(text);
  const constants = [2 ** 53, 2 ** 60, 1e18];
  expect(stringifyJson(constants)).toBe(JSON.stringify(constants));
  expect(parseJson("[9007199254740992,1152921504606846976,9223372036854775807]")).toEqual([2 ** 53, 2 ** 60, 2 ** 63]);
});

test("two large integers that round alike keep their order, whichever is read first", () => {
  const [newer, older] = parseJson<number[]>("[1700000000123456790,1700000000123456789]");
  expect(newer).toBeGreaterThan(older);
  const [first, second] = parseJson<number[]>("[1800000000123456789,1800000000123456790]");
  expect(second).toBeGreaterThan(first);
});
