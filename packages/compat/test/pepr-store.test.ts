import { readPeprStore } from "@keelson/compat";
import { expect, test } from "vitest";

function read(data: Record<string, unknown> | undefined, names: string[]) {
  const { capabilities, unclaimed } = readPeprStore({ data }, names);
  return { ...Object.fromEntries([...capabilities].map(([name, pairs]) => [name, [...pairs]])), unclaimed };
}

test("keys and values are literal, in both forms, and the placeholder is not data", () => {
  const data = {
    __pepr_do_not_delete__: "k-thx-bye",
    "shop-v2-a/b~1": "",
    "shop-__proto__": "YQ==",
    "shop-v2-v2-": "x",
  };
  expect(read(data, ["shop", "idle"])).toEqual({
    shop: [
      ["a/b~1", ""],
      ["__proto__", "YQ=="],
      ["v2-", "x"],
    ],
    idle: [],
    unclaimed: [],
  });
});

test.for([
  ["a", "a-b"],
  ["a-b", "a"],
])("the longest capability name claims a key (%s, %s)", names => {
  expect(read({ "a-b-v2-k": "1", "a-b-old": "2", "a-v2-b-k": "3", "a-bk": "4" }, names)).toEqual({
    a: [
      ["b-k", "3"],
      ["bk", "4"],
    ],
    "a-b": [
      ["k", "1"],
      ["old", "2"],
    ],
    unclaimed: [],
  });
});

test("version 2 wins a collision", () => {
  expect(read({ "a-k": "old", "a-v2-k": "new" }, ["a"]).a).toEqual([["k", "new"]]);
  expect(read({ "a-v2-k": "new", "a-k": "old" }, ["a"]).a).toEqual([["k", "new"]]);
  expect(read({ "a-v2-k": "1", "a-v2-v2-k": "2" }, ["a-v2", "a"])).toMatchObject({
    a: [["k", "1"]],
    "a-v2": [["k", "2"]],
  });
});

test("what belongs to no capability, or is no string, is named", () => {
  expect(read({ "gone-v2-k": "x", "a-v2-n": 7 }, ["a"])).toEqual({ a: [], unclaimed: ["gone-v2-k", "a-v2-n"] });
  expect(read(undefined, ["a"])).toEqual({ a: [], unclaimed: [] });
});
