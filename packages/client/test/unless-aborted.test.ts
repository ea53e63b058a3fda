import { getEventListeners } from "node:events";
import { unlessAborted } from "@keelson/client";
import { expect, test } from "vitest";

const never = new Promise(() => {});

test("unlessAborted settles as the work does, and leaves no listener", async () => {
  const { signal } = new AbortController();
  await expect(unlessAborted(Promise.resolve(1), signal)).resolves.toBe(1);
  await expect(unlessAborted(Promise.reject(new Error("no")), signal)).rejects.toThrow("no");
  await expect(unlessAborted(Promise.resolve(2), undefined)).resolves.toBe(2);
  expect(getEventListeners(signal, "abort")).toEqual([]);
});

test("unlessAborted rejects with the reason of an abort, earlier or later", async () => {
  const abort = new AbortController();
  const waiting = unlessAborted(never, abort.signal);
  abort.abort(new Error("stopped"));
  await expect(waiting).rejects.toThrow("stopped");
  await expect(unlessAborted(Promise.resolve(1), abort.signal)).rejects.toThrow("stopped");
  expect(getEventListeners(abort.signal, "abort")).toEqual([]);
});
