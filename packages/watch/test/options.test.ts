import { a, Client } from "@keelson/client";
import { fluentWatch, labelSelector, Watcher, WatchPool } from "@keelson/watch";
import { expect, test } from "vitest";

const client = new Client();
const kind = a.Pod;

test("labels become a selector", () => {
  expect(labelSelector({ "example.com/tier": "web", a: "", b: undefined })).toBe("example.com/tier=web,a,b");
  expect(labelSelector({})).toBeUndefined();
});

test.for([
  { a: "x,b" },
  { a: "x\n" },
  { "a=b": "" },
  { "!a": "" },
  { "": "x" },
  { "a/b/c": "" },
  { a: "x".repeat(64) },
])("%j cannot become another selector", labels => expect(() => labelSelector(labels)).toThrow(/must be .*; received/));

test.for([
  [() => new Watcher({ kind }), /client must be/],
  [() => new Watcher({ client, kind: class Unknown {} }), /Unknown is not a registered kind/],
  [() => new Watcher({ client, kind, backlog: 0 }), /backlog must be .*; received 0/],
  [() => new Watcher({ client, kind, namespace: "a/b" }), /namespace must be .*; received "a\/b"/],
  [() => new Watcher({ client, kind, labelSelector: { a: "b" } }), /labelSelector must be a string/],
  [() => new Watcher({ client, kind, transform: true }), /transform must be a function/],
  [() => new Watcher({ client, kind, indexes: { node: "spec.nodeName" } }), /indexes.node must be a function/],
  [() => new Watcher({ client, kind }).fresh({ timeoutMs: NaN }), /timeoutMs must be .*; received NaN/],
  [() => new Watcher({ client, kind }).fresh(), /not running/],
  [() => new WatchPool({ client }).feed(kind, { namespaces: "a" }), /namespaces must be a list/],
  [() => new WatchPool({ client }).feed(kind, { namespaces: [""] }), /namespace must be .*; received ""/],
  [() => new WatchPool({ client }).feed(kind, { labels: { a: 1 } }), /label a must be a string/],
  [() => fluentWatch(client, kind, {}, undefined), /needs a callback/],
  [() => fluentWatch(client, kind, {}, () => {}, { relistIntervalSec: -1 }), /relistIntervalSec must be/],
])("bad input is refused with its cause (%#)", async ([act, message]) => {
  await expect(async () => act()).rejects.toThrow(message);
});

test("a feed cannot be added to a running pool", () => {
  const pool = new WatchPool({ client });
  pool.start();
  expect(() => pool.feed(kind)).toThrow("A feed of Pod must be declared before the pool starts");
});
