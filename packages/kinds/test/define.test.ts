import { kindOf } from "@keelson/client";
import { defineKind, diffCrds } from "@keelson/kinds";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { firstSite, names, secondSite } from "./support.js";

const define = (fields, options = {}) => defineKind({ ...names(), version: "v1", spec: z.object(fields), ...options });
const tree = z.object({
  get children() {
    return z.array(tree);
  },
});

describe("defineKind", () => {
  test.for([
    [z.date(), "a Date"],
    [z.bigint(), "the type bigint"],
    [z.set(z.string()), "the type set"],
    [z.string().refine(Boolean), "a check in JavaScript"],
    [z.object({}).superRefine(() => {}), "a check in JavaScript"],
    [z.custom(), "a check in JavaScript"],
    [z.string().refine(Boolean).nullable().optional(), "a check in JavaScript"],
    [z.union([z.int(), z.string().refine(Boolean)]), "a check in JavaScript"],
    [z.string().transform(Number), "a transform"],
    [z.string().trim(), "a transform"],
    [z.string().catch(""), "a transform"],
    [z.string().regex(/a/i), "a pattern's flags"],
    [z.string().regex(/^(?!kube-)/), "the pattern ^(?!kube-)"],
    [z.string().regex(/(a)\1/), "the pattern (a)\\1"],
    [z.httpUrl(), "a URL's protocol"],
    [z.url({ normalize: true }), "a transform"],
    [z.email({ pattern: /^(?!root@)/ }), "the pattern ^(?!root@)"],
    [z.string().regex(/^(?!root@)/).email(), "the pattern ^(?!root@)"], // prettier-ignore
    [z.jwt(), "the format jwt"],
    [z.jwt().startsWith("e"), "the format jwt"],
    [z.stringFormat("even", text => text.length % 2 === 0).lowercase(), "a check in JavaScript"],
    [z.tuple([z.string()]), "a tuple"],
    [z.union([z.string(), z.boolean()]), "this union"],
    [z.union([z.object({ a: z.string() }), z.object({ b: z.string() })]), "this union"],
    [z.literal(["a", true]), "constants of several types"],
    [z.record(z.string().max(3), z.string()), "checks on a map's keys"],
    [z.object({ a: z.string() }).catchall(z.int()), "an object that has named fields and is also a map"],
    [z.enum(["a"]).nullable(), "constants that may be null"],
    [z.string().default(() => crypto.randomUUID()), "a default that changes"],
    [z.string().prefault(() => crypto.randomUUID()), "a default that changes"],
    [z.string().nullable().default(null), "a default of null"],
    [z.never(), "the keyword not"],
    [z.string().meta({ imutable: true }), "the keyword imutable"],
    [z.array(z.object({ id: z.string().optional() })).meta({ listKeys: ["id"] }), "the list key id"],
  ])("names the field that it cannot express: %#", ([field, why]) => {
    expect(() => define({ list: z.array(z.object({ field })) })).toThrow(
      `The kind Site: spec.list[].field: a CRD cannot express ${why}`,
    );
  });

  test.for([
    [{ tree }, {}, "spec.tree.children[]: a CRD cannot express a type that contains itself"],
    [{ list: z.array(z.string().meta({ immutable: true })) }, {}, "spec.list[]: a CRD cannot express an immutable"],
    [{}, { spec: { type: "object" } }, "spec must be a schema that offers Standard JSON Schema"],
    [{}, { status: z.string() }, "status must be the schema of an object"],
    [{}, { group: "example" }, "group must be a domain name; received 'example'"],
    [{}, { shortnames: ["st"] }, "there is no option shortnames"],
    [{}, { stored: "v2" }, "stored must be one of its versions"],
    [{}, { columns: [{ name: "URL", jsonPath: ".status.ulr" }] }, "The column URL names .status.ulr, which is not"],
    [
      { n: z.string() },
      { scale: { spec: ".spec.n", status: ".status.n" } },
      "scale.spec must name a field of the type",
    ],
    [{}, { older: { v0: { spec: z.object({}) } } }, "version v0: up and down must be functions"],
    [{}, { older: { v0: { spec: z.object({ at: z.date() }), up() {}, down() {} } } }, "version v0: spec.at: a CRD"],
  ])("says what is wrong with its options: %#", ([fields, options, message]) => {
    expect(() => define(fields, options)).toThrow(message);
  });

  test("takes any library's schema", () => {
    const json = {
      type: "object",
      properties: { a: { $ref: "#/$defs/a" }, b: { type: ["string", "null"] }, c: { enum: [1, 2] } },
      $defs: { a: { type: "array", items: { type: "string" }, uniqueItems: true } },
    };
    const spec = { "~standard": { vendor: "other", jsonSchema: { input: () => json } } };
    expect(define({}, { spec }).crd.spec.versions[0].schema.openAPIV3Schema.properties.spec.properties).toEqual({
      a: { type: "array", items: { type: "string" }, "x-kubernetes-list-type": "set" },
      b: { type: "string", nullable: true },
      c: { type: "integer", enum: [1, 2] },
    });
  });

  test("gives classes that know their version, also two of one name and their subclasses", () => {
    class Mine extends secondSite() {}
    expect([firstSite(), Mine, Mine.older.v1alpha1].map(each => kindOf(each).version)).toEqual([
      "v1alpha1",
      "v1",
      "v1alpha1",
    ]);
  });
});

describe("diffCrds", () => {
  const text = z.string().optional();
  const list = z.array(z.object({ id: z.string() }));
  const embedding = embedded => z.custom().meta({ embedded });
  const lines = (before, after) =>
    diffCrds(before, after).map(each => `${each.breaking ? "!" : ""}${each.field ?? each.version} ${each.change}`);

  test("a short name that goes is a break", () => {
    const [before, after] = [
      ["st", "si"],
      ["si", "s"],
    ].map(shortNames => define({}, { shortNames }).crd);
    expect(diffCrds(before, after)).toEqual([{ change: "loses the short name st", breaking: true }]);
  });

  test("a category or a singular that goes is a break", () => {
    const [plain, named] = [{}, { singular: "place", categories: ["all"] }].map(names => define({}, names).crd);
    expect(diffCrds(named, plain)).toEqual([
      { change: "the singular changes from place to site", breaking: true },
      { change: "loses the category all", breaking: true },
    ]);
    expect(diffCrds(define({}, { singular: "site" }).crd, plain)).toEqual([]);
  });

  test.for([
    [{ a: text }, {}, "!spec.a is removed"],
    [{ a: text }, { a: z.boolean().optional() }, "!spec.a changes from string to boolean"],
    [{ a: z.object({}) }, { a: z.record(z.string(), z.int()) }, "!spec.a changes from object to map"],
    [{}, { a: z.string() }, "!spec.a is new and required"],
    [{}, { a: z.string().default("") }, "spec.a is added"],
    [{ a: text }, { a: z.string() }, "!spec.a becomes required"],
    [{ a: text.default("x") }, { a: text }, '!spec.a default changes from "x" to none'],
    [{ a: text.default("x") }, { a: text.default("y") }, 'spec.a default changes from "x" to "y"'],
    [{ a: z.number().min(0) }, { a: z.number().min(1) }, "!spec.a minimum changes from 0 to 1"],
    [{ a: z.number().min(0) }, { a: z.number().gt(0) }, "!spec.a minimum becomes exclusive"],
    [{ a: z.number().max(1) }, { a: z.number() }, "spec.a maximum changes from 1 to none"],
    [{ a: z.array(z.string()) }, { a: z.array(z.string().max(0)) }, "!spec.a[] maxLength changes from none to 0"],
    [{ a: z.enum(["x", "y"]) }, { a: z.enum(["x"]) }, '!spec.a enum changes from ["x","y"] to ["x"]'],
    [{ a: z.enum(["x"]) }, { a: z.enum(["x", "y"]) }, 'spec.a enum changes from ["x"] to ["x","y"]'],
    [{ a: z.string() }, { a: z.string().regex(/x/) }, '!spec.a pattern changes from none to "x"'],
    [{ a: z.looseObject({}) }, { a: z.object({}) }, "!spec.a no longer keeps unknown fields"],
    [{ a: z.looseObject({}) }, { a: z.looseObject({ b: text }) }, "!spec.a.b changes from any value to string"],
    [{ a: z.looseObject({}) }, { a: z.looseObject({ b: z.unknown().optional() }) }, "spec.a.b is added"],
    [{ a: embedding(true) }, { a: embedding("resource") }, "!spec.a becomes an embedded resource"],
    [{ a: list.meta({ listKeys: ["id"] }) }, { a: list }, "!spec.a changes from a list of the type map id to atomic"],
    [
      { a: z.object({}) },
      { a: z.object({}).meta({ "x-kubernetes-map-type": "atomic" }) },
      "!spec.a becomes atomic for server-side apply",
    ],
    [
      { a: z.string() },
      { a: z.unknown().meta({ rules: [{ rule: "false" }] }).nonoptional() }, // prettier-ignore
      "spec.a changes from string to any value",
      "!spec.a gains the rule false",
    ],
    [{ a: z.string().nullable() }, { a: z.string() }, "!spec.a no longer allows null"],
    [{ a: z.string() }, { a: z.string().meta({ rules: [{ rule: "false" }] }) }, "!spec.a gains the rule false"],
  ])("finds a change: %#", ([before, after, ...expected]) => {
    const crdOf = fields => define({ id: z.string(), ...fields }).crd;
    expect(lines(crdOf(before), crdOf(after))).toEqual(expected);
  });

  test("finds what clients lose beside the schema", () => {
    const crdOf = options =>
      define({ a: text, m: z.int(), n: z.int() }, { status: z.object({ n: z.int() }), ...options }).crd;
    const scale = spec => ({ scale: { spec, status: ".status.n" } });
    expect(lines(crdOf({ selectable: [".spec.a"], ...scale(".spec.m") }), crdOf(scale(".spec.n")))).toEqual([
      "!v1 scales .spec.n in place of .spec.m",
      "!v1 can no longer be selected by .spec.a",
    ]);
    const selecting = { scale: { ...scale(".spec.m").scale, selector: ".spec.a" } };
    expect(lines(crdOf(selecting), crdOf(scale(".spec.m")))).toEqual([
      "!v1 no longer gives an autoscaler the selector of its pods",
    ]);
    const plain = crdOf({});
    delete plain.spec.versions[0].subresources;
    expect(lines(plain, crdOf({}))).toEqual(["!v1 gains a status subresource, so a write to the object skips status"]);
  });

  test("compares the stored versions when nothing converts between them", () => {
    const [first, converted] = [firstSite().crd, secondSite().crd];
    const unconverted = { ...converted, spec: { ...converted.spec, conversion: undefined } };
    const breaking = (before, after) => lines(before, after).filter(line => line.startsWith("!"));
    expect(breaking(first, converted)).toEqual([]);
    expect(breaking(first, unconverted)).toEqual(["!spec.size is removed", "!spec.legacy is removed"]);
    expect(diffCrds(converted, unconverted)).toEqual([
      { change: "its versions are no longer converted", breaking: true },
    ]);
  });

  test("lets a version go only when nothing is stored in it", () => {
    const [live, next] = [secondSite().crd, secondSite(undefined, { older: {} }).crd];
    expect(lines(live, live)).toEqual([]);
    expect(lines(live, next)).toEqual(["v1alpha1 is dropped"]);
    expect(lines({ ...live, status: { storedVersions: ["v1alpha1", "v1"] } }, next)).toEqual([
      "!v1alpha1 is dropped while objects are stored in it",
    ]);
  });
});

test("diffCrds names the argument that is no CRD", () => {
  const { crd } = defineKind({
    group: "example.com",
    kind: "Site",
    plural: "sites",
    version: "v1",
    spec: z.object({}),
  });
  expect(() => diffCrds([crd], [crd])).toThrow(/before must be one CustomResourceDefinition.*received a list/);
  expect(() => diffCrds(crd, undefined)).toThrow(/after must be one CustomResourceDefinition.*received undefined/);
});
