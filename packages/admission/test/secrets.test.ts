import { Admission, redactor } from "@keelson/admission";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { base64, mutate, named, patchOf, patchText, recorder, requestFor } from "./support.js";

const binary = base64(Buffer.from([0xff, 0x00, 0xfe, 0x80]));
const data = {
  text: base64("line one\n\ttwo"),
  binary,
  accents: base64("pässwörd"),
  empty: "",
  loose: "aGl=",
  bare: "aGk",
};
const secret = { apiVersion: "v1", kind: "Secret", metadata: { name: "web" }, data };

describe("decoding", () => {
  test.each(["mutate", "validate"])("%s sees ASCII as text, and the rest as it came", async phase => {
    let seen;
    const handlers = named(request => ((seen = request), { allowed: true }));
    const request = requestFor(secret, { operation: "UPDATE", oldObject: structuredClone(secret) });
    const response = await new Admission({ mutations: handlers, validations: handlers })[phase](request);
    expect(seen.Raw.data).toEqual({ ...data, text: "line one\n\ttwo", loose: "hi", bare: "hi" });
    expect([seen.Request.object.data.text, seen.OldResource.data.text]).toEqual([data.text, data.text]);
    expect(response.patch).toBeUndefined();
  });

  test("a kind named Secret in another group is left alone", async () => {
    const request = requestFor(secret, { kind: { group: "example.com", version: "v1", kind: "Secret" } });
    const response = await new Admission({ mutations: named(({ Raw }) => (Raw.data.x = Raw.data.text)) }).mutate(
      request,
    );
    expect(patchOf(response)).toEqual([{ op: "add", path: "/data/x", value: data.text }]);
    expect(redactor(request)).toBeUndefined();
  });

  test("changed and new values are encoded, and only they are in the patch", async () => {
    const { patch } = await mutate(secret, ({ Raw }) =>
      Object.assign(Raw.data, { text: "ünï", empty: undefined, bytes: Buffer.from([0xff]), port: 5432 }),
    );
    expect(patch).toEqual([
      { op: "replace", path: "/data/text", value: base64("ünï") },
      { op: "remove", path: "/data/empty" },
      { op: "add", path: "/data/bytes", value: "/w==" },
      { op: "add", path: "/data/port", value: base64("5432") },
    ]);
  });

  test("a Uint8Array stays bytes through Merge and later mutations", async () => {
    const bytes = Uint8Array.of(0xff);
    const runs = [({ Raw }) => (Raw.data.set = bytes), request => request.Merge({ data: { merged: bytes } })];
    expect((await mutate(secret, runs)).result.data).toEqual({ ...data, set: "/w==", merged: "/w==" });
  });

  test("an undecoded key takes base64 as it is, and encodes anything else", async () => {
    const { result } = await mutate(secret, ({ Raw }) =>
      Object.assign(Raw.data, { binary: "//8=", accents: "new one" }),
    );
    expect(result.data).toEqual({ ...data, binary: "//8=", accents: base64("new one") });
  });

  test.each([{}, { data: null }, { data: {} }])("%j reads as an empty map, and stays as it was", async rest => {
    const object = { kind: "Secret", ...rest };
    expect((await mutate(object, ({ Raw }) => Object.keys(Raw.data))).response).toEqual({
      uid: "uid-1",
      allowed: true,
    });
    expect((await mutate(object, ({ Raw }) => (Raw.data.a = "b"))).result.data).toEqual({ a: base64("b") });
  });

  test("stringData is not encoded", async () => {
    const { patch } = await mutate(secret, request => request.Merge({ stringData: { a: "b" } }));
    expect(patch).toEqual([{ op: "add", path: "/stringData", value: { a: "b" } }]);
  });
});

describe("no value reaches a log or an error", () => {
  const lastApplied = "kubectl.kubernetes.io/last-applied-configuration";
  const values = {
    current: 'ZQ1-"correct"\nhorse',
    accents: "ZQ2-pässwörd",
    short: "ZQ3<",
    string: "ZQ4-string-data",
    old: "ZQ5-the-old-value",
    applied: "ZQ6<",
    written: "ZQ7-made-by-a-handler",
  };
  const annotation = JSON.stringify({ kind: "Secret", stringData: { a: values.applied } }).replace("<", "\\u003c");
  const object = {
    kind: "Secret",
    metadata: { annotations: { [lastApplied]: annotation } },
    data: { a: base64(values.current), b: base64(values.accents), c: base64(values.short), binary },
    stringData: { d: values.string },
  };
  const request = () => requestFor(object, { operation: "UPDATE", oldObject: { data: { a: base64(values.old) } } });
  const everything = ({ Raw, Request }) =>
    [JSON.stringify([Raw, Request]), ...Object.values(values).slice(0, -1), Raw.data.e, base64(Raw.data.e ?? "")].join(
      " ",
    );

  function expectClean(output: unknown) {
    const text = JSON.stringify(output);
    expect(text).toContain("[redacted]");
    for (const needle of ["ZQ", "horse", binary, ...Object.values(values).map(base64)])
      expect(text).not.toContain(needle);
  }

  test("from a patch", async () => {
    const { lines, logger } = recorder();
    const mutations = named(({ Raw }) => {
      Raw.data.e = values.written;
      Raw.metadata.annotations.copy = Raw.data.a;
    });
    const response = await new Admission({ mutations, logger }).mutate(request());
    expect(patchText(response)).toContain(base64(values.written));
    expect(patchOf(lines.find(({ res }) => res).res)).toEqual([
      { op: "add", path: "/metadata/annotations/copy", value: "[redacted]" },
      { op: "add", path: "/data/e", value: "[redacted]" },
    ]);
  });

  test.each([
    ["an Error", text => Object.assign(new Error(text, { cause: text }), { detail: text })],
    ["a string", text => text],
    ["an object", text => ({ detail: text })],
  ])("from a handler that throws %s", async (_, wrap) => {
    const { lines, logger } = recorder();
    const run = draft => {
      draft.Raw.data.e = values.written;
      throw wrap(everything(draft));
    };
    const admission = new Admission({ mutations: named(run), validations: named(run), onError: "audit", logger });
    expectClean({ ...(await admission.mutate(request())), patch: undefined });
    expectClean(await admission.validate(request()));
    expectClean(lines);
  });

  test("from a parser that quotes the start of a value", async () => {
    const { response } = await mutate(object, ({ Raw }) => JSON.parse(Raw.stringData.d.repeat(3)));
    expectClean(response);
    expect(response.status.message).toContain("is not valid JSON");
  });

  test.each(["enforce", "warn", "audit"])("from a denial or a warning in mode %s", async mode => {
    const { lines, logger } = recorder();
    const run = draft => draft.Deny(`weak: ${everything(draft)}`, 400, [everything(draft)]);
    await new Admission({ validations: [{ name: "strong", mode, run }], logger }).validate(request());
    expectClean(lines);
    expect(JSON.stringify(lines)).toContain("weak: ");
  });

  test("from a hook that throws", async () => {
    const { lines, logger } = recorder();
    const beforeHook = seen => {
      throw new Error(JSON.stringify(seen));
    };
    const error = await new Admission({ beforeHook, logger }).mutate(request()).catch(thrown => thrown);
    expectClean([error.message, error.stack, error.cause.stack]);
    expectClean(lines);
  });

  test("redactor() masks values and keeps the rest of a text", () => {
    const redact = redactor(request());
    expect(redact(`user ${values.short}, key ${base64(values.old)}.`)).toBe("user [redacted], key [redacted].");
    expect(redact("nothing to hide in a Secret")).toBe("nothing to hide in a Secret");
  });

  test("redactor() masks any eight characters in a row, from anywhere in any text", () => {
    const value = fc.string({ unit: fc.constantFrom(...'abcXYZ019 \n"é日'), minLength: 8, maxLength: 60 });
    const property = fc.property(value, fc.nat(), (text, offset) => {
      const at = offset % (text.length - 7);
      const redact = redactor(requestFor({ kind: "Secret", data: { key: base64(text) } }));
      expect(redact(`(${text.slice(at, at + 8)})`)).toBe("([redacted])");
    });
    fc.assert(property, { seed: 5, numRuns: 200 });
  });
});
