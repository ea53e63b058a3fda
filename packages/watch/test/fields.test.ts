import { changedFields } from "@keelson/watch";
import { expect, test } from "vitest";

const pathsOf = (before, after) => changedFields(before, after, "us").paths;

test("changed fields are JSON Pointers, without the server's bookkeeping", () => {
  const metadata = (version, labels) => ({ resourceVersion: version, generation: version, labels });
  const before = { metadata: metadata("1", { "a/b~": "1" }), spec: { generation: 1, gone: 0, list: [1, { x: 1 }] } };
  const after = { metadata: metadata("2", { "a/b~": "2" }), spec: { generation: 2, list: [1, { x: null }] } };
  expect(pathsOf(before, after)).toEqual([
    "/metadata/labels/a~1b~0",
    "/spec/generation",
    "/spec/list/1/x",
    "/spec/gone",
  ]);
  expect(pathsOf({ list: [1], a: {} }, { list: [1, 2], a: [], constructor: {} })).toEqual([
    "/list",
    "/a",
    "/constructor",
  ]);
});

test("their number, length and depth are bounded", () => {
  const wide = value => Object.fromEntries(Array.from({ length: 99 }, (_, at) => [`${at}`.repeat(300), value]));
  expect(pathsOf(wide(1), wide(2)).map(path => path.length)).toEqual(Array(20).fill(201));
  const deep = value => Array.from({ length: 50_000 }).reduce(inner => ({ inner }), value);
  expect(() => pathsOf(deep(1), deep(2))).not.toThrow();
});

test("a field in a keyed list is taken only from the manager of that very field", () => {
  const managed = (manager, time, fields) => ({
    ...{ manager, time },
    fieldsV1: { "f:containers": Object.fromEntries(fields.map(name => [`k:{"name":"${name}"}`, { "f:image": {} }])) },
  });
  const state = (app, proxy, ours, theirs) => ({
    metadata: { managedFields: [managed("us", "2", ours), managed("them", "1", theirs)] },
    containers: [
      { name: "app", image: app },
      { name: "proxy", image: proxy },
    ],
  });
  const before = state(1, 1, ["app"], ["proxy"]);
  expect(changedFields(before, state(1, 2, ["app"], ["proxy"]), "us")).toEqual({
    paths: ["/containers/1/image"],
    manager: "them",
  });
  expect(changedFields(before, state(2, 1, ["other"], ["app", "proxy"]), "us")).toEqual({
    paths: ["/containers/0/image"],
    manager: "them",
    taken: ["/containers/0/image"],
  });
});

test("a manager that is left with an empty map did not write what is in it now", () => {
  const managed = (manager, time, keys) => ({ manager, time, fieldsV1: { "f:data": keys } });
  const before = { metadata: { managedFields: [managed("them", "1", { "f:old": {} })] }, data: { old: "" } };
  const managedFields = [managed("us", "1", { "f:new": {} }), managed("them", "1", {})];
  expect(changedFields(before, { metadata: { managedFields }, data: { new: "" } }, "us").manager).toBe("us");
});
