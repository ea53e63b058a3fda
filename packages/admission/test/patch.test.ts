import { isDeepStrictEqual } from "node:util";
import { Admission, applyPatch } from "@keelson/admission";
import fc from "fast-check";
import jsonPatch from "fast-json-patch";
import { describe, expect, test } from "vitest";
import { mutate, named, patchText, requestFor, reviewOf } from "./support.js";

const asJson = value => JSON.parse(JSON.stringify(value));

/** Few keys and few values, so that two objects overlap and differ in every way. */
function objects(keys: string[], ...oddities: unknown[]) {
  const { object } = fc.letrec(tie => ({
    value: fc.oneof(
      { maxDepth: 4 },
      fc.constantFrom(0, 1, 1.5, "", "x", "é", true, null, ...oddities),
      fc.array(tie("value"), { maxLength: 4 }),
      tie("object"),
    ),
    object: fc.array(fc.tuple(fc.constantFrom(...keys), tie("value")), { maxLength: 4 }).map(Object.fromEntries),
  }));
  return object;
}

class Port {
  number = 80;
  unset = undefined;
}

describe("applying the patch gives the handler's object", () => {
  const keys = ["a", "b", "0", "-", "~", "~1", "a/b"];
  const oddities = [undefined, NaN, new Date(0), new Port(), new Map([[1, 2]]), () => 1, { toJSON: () => undefined }];

  test("by an independent implementation of JSON Patch", async () => {
    const property = fc.asyncProperty(objects(keys), objects(keys, ...oddities), async (before, after) => {
      const { patch } = await mutate(before, request => (request.Raw = after));
      expect(jsonPatch.applyPatch(asJson(before), patch, true).newDocument).toEqual(asJson(after));
    });
    await fc.assert(property, { seed: 5, numRuns: 1000 });
  });

  test("when handlers edit, move and share parts of it in place, and each one's outcome is reported", async () => {
    const containersOf = (value, found = new Set()) => {
      if (typeof value === "object" && value !== null && !found.has(value)) {
        found.add(value);
        for (const child of Object.values(value)) containersOf(child, found);
      }
      return [...found];
    };
    const edit = fc.tuple(
      fc.constantFrom("set", "remove", "share", "reverse"),
      fc.nat(),
      fc.nat(),
      fc.constantFrom(...keys),
    );
    const editing = (edits, root) => {
      for (const [what, at, from, key] of edits) {
        const all = containersOf(root);
        const [target, source] = [all[at % all.length], all[from % all.length]];
        const value = what === "share" && !containersOf(source).includes(target) ? source : from;
        if (!Array.isArray(target) && what === "remove") delete target[key];
        else if (!Array.isArray(target)) target[key] = value;
        else if (what === "reverse") target.reverse();
        else target.splice(from % 3, Number(what === "remove"), ...(what === "remove" ? [] : [value]));
      }
    };
    const handlers = fc.array(fc.array(edit, { maxLength: 3 }), { minLength: 1, maxLength: 3 });
    const property = fc.asyncProperty(objects(keys), handlers, async (before, all) => {
      let edited;
      const runs = all.map(edits => request => editing(edits, (edited = request.Raw)));
      const { patch } = await mutate(before, runs, { onHandled() {} });
      expect(jsonPatch.applyPatch(asJson(before), patch, true).newDocument).toEqual(asJson(edited));
    });
    await fc.assert(property, { seed: 5, numRuns: 1000 });
  });

  test("when reviews overlap, and work that is left running edits a replaced Raw during a ruling", async () => {
    const left = new Map();
    const run = request => {
      left.set(request.Request, request.Raw);
      request.Raw = { ...structuredClone(request.Raw), added: 1 };
    };
    const ruling = async ({ request }) => {
      await null;
      left.get(request).spec.late = true;
      return {};
    };
    const mutations = [{ name: "replaces", run, ruling }];
    const review = spec => mutate({ spec }, [], { mutations });
    for (const { patch } of [await review({ a: [1, 2, {}] }), ...(await Promise.all([review({}), review({ b: 1 })]))]) {
      expect(patch).toEqual([{ op: "add", path: "/added", value: 1 }]);
    }
  });

  test("by applyPatch, with keys that JavaScript treats specially", async () => {
    const special = objects(["a", "", "__proto__", "constructor", "toJSON", "length"]);
    const property = fc.asyncProperty(special, special, async (before, after) => {
      const text = JSON.stringify(before);
      const { result } = await mutate(before, request => (request.Raw = after));
      expect(isDeepStrictEqual(result, after)).toBe(true);
      expect(JSON.stringify(before)).toBe(text);
      expect((await mutate(before, () => {})).response).toEqual({ uid: "uid-1", allowed: true });
    });
    await fc.assert(property, { seed: 5, numRuns: 500 });
  });
});

test("the patch names only what changed, with ~ and / escaped", async () => {
  const object = { metadata: { labels: { "a/b~c": "1", other: "2" } }, unknown: { list: [1, null, {}] } };
  const { patch } = await mutate(object, request => request.SetLabel("a/b~c", "3"));
  expect(patch).toEqual([{ op: "replace", path: "/metadata/labels/a~1b~0c", value: "3" }]);
});

test("inserting into an array, or removing from it, leaves the other items out of the patch", async () => {
  const object = { list: [{ n: 1 }, { n: 2 }, { n: 3 }] };
  expect((await mutate(object, ({ Raw }) => Raw.list.unshift({ n: 0 }))).patch).toEqual([
    { op: "add", path: "/list/0", value: { n: 0 } },
  ]);
  expect((await mutate(object, ({ Raw }) => Raw.list.splice(1, 1))).patch).toEqual([{ op: "remove", path: "/list/1" }]);
});

test("undefined removes, and Dates and instances are written as JSON writes them", async () => {
  const object = { gone: 1, at: "1970-01-01T00:00:00.000Z", port: { number: 80 } };
  const { patch } = await mutate(object, ({ Raw }) =>
    Object.assign(Raw, { gone: undefined, never: undefined, at: new Date(0), port: new Port(), next: new Date(1000) }),
  );
  expect(patch).toEqual([
    { op: "remove", path: "/gone" },
    { op: "add", path: "/next", value: "1970-01-01T00:00:01.000Z" },
  ]);
});

test.for([
  ["a part", (request, given) => (request.Raw.spec = given.spec)],
  ["a part, and merges", (request, given) => ((request.Raw.spec = given.spec), request.Merge({}))],
  ["the whole", (request, given) => (request.Raw = given)],
])("when a mutation assigns %s, the next one edits a copy", async ([, assign]) => {
  const given = { spec: { list: [{}] } };
  const { result } = await mutate({}, [request => assign(request, given), ({ Raw }) => (Raw.spec.list[0].n = 1)]);
  expect([result, given]).toEqual([{ spec: { list: [{ n: 1 }] } }, { spec: { list: [{}] } }]);
});

test("__proto__ is a key like any other, to setters and Merge too", async () => {
  const { patch } = await mutate({ metadata: { labels: {} } }, request => {
    request.SetLabel("__proto__", "x");
    request.Merge(JSON.parse('{"__proto__":{"polluted":true}}'));
  });
  expect(patch).toEqual([
    { op: "add", path: "/metadata/labels/__proto__", value: "x" },
    { op: "add", path: "/__proto__", value: { polluted: true } },
  ]);
  expect({}).not.toHaveProperty("polluted");
});

test.each([
  ["a cycle", request => (request.Raw.self = request.Raw)],
  ["a BigInt", request => (request.Raw.n = 1n)],
])("%s is a failure that follows onError", async (_, run) => {
  const rejected = await mutate({}, run);
  expect(rejected.response.allowed).toBe(false);
  expect(rejected.response.status.message).toContain("cannot be written as JSON");
  const ignored = await mutate({}, run, { onError: "ignore" });
  expect(ignored.response).toEqual({ uid: "uid-1", allowed: true, warnings: [expect.stringContaining("as JSON")] });
});

test.for(["/__proto__/x", "/constructor/prototype/x", "/list/__proto__/x", "/time/constructor/prototype/x"])(
  "applyPatch reaches no prototype through %s, and quotes no value",
  path => {
    const patch = btoa(JSON.stringify([{ op: "add", path, value: "hunter2" }]));
    const apply = () => applyPatch({ list: [], time: new Date(0) }, { uid: "1", allowed: true, patch });
    expect(apply).toThrow(new Error(`The patch does not fit this object: cannot add ${path}`));
  },
);

test("applyPatch refuses a patch that was made for another object", async () => {
  const { response } = await mutate({ a: { b: 1 } }, ({ Raw }) => (Raw.a.b = 2));
  expect(() => applyPatch({ a: {} }, response)).toThrow("cannot replace /a/b");
});

describe("integers beyond 2^53", () => {
  async function patchFor(objectText: string, run) {
    const body = reviewOf(requestFor("OBJECT")).replace('"OBJECT"', () => objectText);
    return patchText(JSON.parse(await new Admission({ mutations: named(run) }).review("mutate", body)).response);
  }

  test("stay out of a patch that does not concern them, and are numbers to handlers", async () => {
    expect(
      await patchFor('{"n":9223372036854775807}', ({ Raw }) => (Raw.type = `${typeof Raw.n} ${Raw.n > 9e18}`)),
    ).toBe('[{"op":"add","path":"/type","value":"number true"}]');
  });

  test("keep their digits through any copy, while strings and floats are left alone", async () => {
    const inner =
      '{"max":9223372036854775807,"min":-9223372036854775808,"text":"\\"\\\\ 9223372036854776000","float":0.1234567890123456}';
    for (const clone of [value => value, structuredClone, asJson]) {
      expect(await patchFor(`{"a":${inner}}`, ({ Raw }) => (Raw.b = clone(Raw.a)))).toBe(
        `[{"op":"add","path":"/b","value":${inner}}]`,
      );
    }
  });

  test("can be overwritten", async () => {
    expect(await patchFor('{"n":9007199254740993}', ({ Raw }) => (Raw.n = 7))).toContain('"value":7}');
  });

  test("survive shifting, filtering and reversing, even where neighbours round to one double", async () => {
    const near = fc.tuple(fc.constantFrom(2n ** 53n, -(2n ** 53n), 10n ** 18n, 2n ** 63n - 9n), fc.bigInt(-8n, 8n));
    const edit = fc.constantFrom(
      list => list.slice(1),
      list => [{ n: 0 }, ...list],
      list => list.filter((_, index) => index % 2),
      list => list.toReversed(),
    );
    const quoted = (text: string) => JSON.parse(text.replace(/(?<=:)-?\d+/g, '"$&"'));
    const property = fc.asyncProperty(fc.array(near), edit, async (pairs, change) => {
      const text = `{"list":[${pairs.map(([base, offset]) => `{"n":${base + offset}}`)}]}`;
      const patch = await patchFor(text, ({ Raw }) => (Raw.list = change(Raw.list)));
      const { list } = jsonPatch.applyPatch(quoted(text), quoted(patch), true).newDocument;
      expect(list).toEqual(change(quoted(text).list).map(({ n }) => ({ n: String(n) })));
    });
    await fc.assert(property, { seed: 5, numRuns: 300 });
  });
});
