import { defineKind } from "@keelson/kinds";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { names, secondSite } from "./support.js";

const object = (version, spec, more = {}) => ({
  ...{ apiVersion: `example.com/${version}`, kind: "Site", metadata: { name: "blog" } },
  ...{ spec, ...more },
});

/** The spec after a client of another version has edited it. */
function edited(Kind, spec, version, edit) {
  const seen = Kind.convert(object(Kind.groupVersionKind.version, spec), version);
  edit(seen.spec);
  return Kind.convert(seen, Kind.groupVersionKind.version).spec;
}

describe("conversion", () => {
  const Site = secondSite();

  test("keeps what only one version has, in both directions, and carries the status over", () => {
    const status = { url: "u", conditions: [{ type: "Ready", status: "True" }] };
    const old = object("v1alpha1", { size: 3, legacy: "yes" }, { status });
    const site = Site.convert(old, "v1");
    expect(site).toMatchObject({ apiVersion: "example.com/v1", status });
    expect(site.spec).toEqual({ replicas: 3 });
    expect(Site.convert(site, "v1alpha1")).toEqual(old);

    site.spec.note = "hello";
    const again = Site.convert(site, "v1alpha1");
    expect(again.spec).toEqual(old.spec);
    expect(Site.convert(again, "v1")).toEqual(site);
  });

  test("leaves an embedded resource all of its metadata, as the server does", () => {
    const child = z.object({ metadata: z.object({ name: z.string() }) }).meta({ embedded: "resource" });
    const spec = z.object({ child });
    const Kind = defineKind({
      ...{ ...names(), version: "v1", spec },
      older: { v1alpha1: { spec, up: old => old, down: site => site } },
    });
    const given = { child: { apiVersion: "v1", kind: "Pod", metadata: { name: "web", labels: { app: "web" } } } };
    expect(Kind.convert(object("v1", given), "v1alpha1")).toEqual(object("v1alpha1", given));
  });

  test("lets a hidden field follow its list item through edits, moves and removals", () => {
    const ports = [
      { name: "a", port: 1, tls: true },
      { name: "b", port: 2, tls: false },
      { name: "c", port: 3, tls: true },
    ];
    const after = edited(Site, { replicas: 1, ports }, "v1alpha1", spec => {
      spec.ports = [{ name: "new", port: 9 }, spec.ports[2], { name: "b", port: 20 }, spec.ports[0]];
    });
    expect(after.ports).toEqual([{ name: "new", port: 9 }, ports[2], { ...ports[1], port: 20 }, ports[0]]);
    expect(edited(Site, { replicas: 1, ports }, "v1alpha1", spec => spec.ports.shift()).ports).toEqual(ports.slice(1));
    expect(edited(Site, { replicas: 1, ports }, "v1alpha1", spec => delete spec.ports)).toEqual({ replicas: 1 });
  });

  const [alice, bob, eve] = ["alice", "bob", "eve"].map(name => ({ name }));
  const admin = user => ({ ...user, admin: true });
  const [dev, ops] = ["dev", "ops"].map(team => user => ({ ...user, team }));
  test.for([
    ["a newcomer", [admin(alice), bob], [bob, eve], [bob, eve]],
    ["a newcomer in a shorter list", [admin(alice), bob], [eve], [eve]],
    ["a newcomer with the same team", [admin(dev(alice)), ops(bob)], [ops(bob), dev(eve)], [ops(bob), dev(eve)]],
    [
      "a newcomer with a common value",
      [admin(dev({ id: 1 })), dev({ id: 2 })],
      [dev({ id: 2 }), dev({ id: 3 })],
      [dev({ id: 2 }), dev({ id: 3 })],
    ],
    ["a new name in place", [admin(alice), bob], [eve, bob], [admin(eve), bob]],
    ["a new name in place, in a longer list", [admin(alice), bob], [eve, bob, { id: 1 }], [admin(eve), bob, { id: 1 }]],
    ["a new name beside the same neighbour", [{ id: 1 }, bob, admin(alice)], [bob, eve], [bob, admin(eve)]],
    ["an item that is edited and moved", [admin(dev(alice)), bob], [bob, ops(alice)], [bob, admin(ops(alice))]],
  ])("without keys, gives hidden fields only to the item that had them: %s", ([, users, written, expected]) => {
    const same = ({ spec }) => ({ spec });
    const specOf = more =>
      z.object({ users: z.array(z.object({ name: z.string(), id: z.int(), team: z.string(), ...more }).partial()) });
    const older = { v1: { spec: specOf({}), up: same, down: same } };
    const Team = defineKind({ ...names(), version: "v2", spec: specOf({ admin: z.boolean() }), older });
    expect(edited(Team, { users }, "v1", spec => (spec.users = written)).users).toEqual(expected);
  });

  const v1 = {
    spec: z.object({ host: z.string(), premium: z.boolean() }),
    up: ({ spec }) => ({ spec: { hosts: [spec.host], tier: spec.premium ? "silver" : "free" } }),
    down: ({ spec }) => ({ spec: { host: spec.hosts[0], premium: spec.tier !== "free" } }),
  };
  const tiered = z.object({ hosts: z.array(z.string()).min(1), tier: z.enum(["free", "silver", "gold"]) });
  const Tiered = defineKind({ ...names(), version: "v2", spec: tiered, older: { v1 } });
  const gold = { hosts: ["a", "b"], tier: "gold" };

  test("lets an edit win over what was kept, and only there", () => {
    expect(edited(Tiered, gold, "v1", spec => (spec.premium = false))).toEqual({ ...gold, tier: "free" });
    expect(edited(Tiered, gold, "v1", spec => (spec.host = "c"))).toEqual({ ...gold, hosts: ["c", "b"] });
  });

  test.for([
    ["to its default", z.int().default(2), { size: 2 }, { replicas: 2 }],
    ["that removes a field", z.int().optional(), {}, {}],
  ])("lets an edit %s win over a hidden field that would undo it", ([, size, written, expected]) => {
    const old = {
      spec: z.object({ size }),
      up: ({ spec }) => ({ spec: { replicas: spec.size } }),
      down: ({ spec }) => ({ spec: { size: spec.auto ? 0 : spec.replicas } }),
    };
    const spec = z.object({ replicas: size, auto: z.boolean().optional() });
    const Scaled = defineKind({ ...names(), version: "v2", spec, older: { v1: old } });
    const seen = Scaled.convert(object("v2", { replicas: 3, auto: true }), "v1");
    expect(Scaled.convert({ ...seen, spec: written }, "v2").spec).toEqual(expected);
  });

  test("lets an edit win where each version has something that the other lacks", () => {
    const same = ({ spec }) => ({ spec });
    const ports = more => z.object({ ports: z.array(z.object({ name: z.string(), port: z.int(), ...more })) });
    const older = { v1: { spec: ports({ legacy: z.string().optional() }), up: same, down: same } };
    const Ported = defineKind({ ...names(), version: "v2", spec: ports({ tls: z.boolean().optional() }), older });
    const seen = Ported.convert(object("v2", { ports: [{ name: "a", port: 1, tls: true }] }), "v1");
    seen.spec.ports = [
      { name: "a", port: 2, legacy: "x" },
      { name: "b", port: 3 },
    ];
    const stored = Ported.convert(seen, "v2");
    expect(stored.spec.ports).toEqual([
      { name: "a", port: 2, tls: true },
      { name: "b", port: 3 },
    ]);
    stored.spec.ports[0].port = 4;
    const again = Ported.convert(stored, "v1");
    expect(again.spec.ports).toEqual([{ name: "a", port: 4, legacy: "x" }, seen.spec.ports[1]]);
    expect(Ported.convert(again, "v2").spec).toEqual(stored.spec);

    const levels = {
      spec: z.object({ level: z.enum(["free", "trial", "paid"]) }),
      up: ({ spec }) => ({ spec: { hosts: ["a"], tier: spec.level === "paid" ? "silver" : "free" } }),
      down: ({ spec }) => ({ spec: { level: spec.tier === "free" ? "free" : "paid" } }),
    };
    const Levelled = defineKind({ ...names(), version: "v2", spec: tiered, older: { v1: levels } });
    expect(edited(Levelled, gold, "v1", spec => (spec.level = "trial"))).toEqual({ ...gold, tier: "free" });
  });

  test("loses no edit, whichever versions are written and stored", () => {
    const versions = ["v1", "v2", "v3"];
    const specOf = version => {
      const own = { [version]: z.int().optional() };
      const ports = z.array(z.object({ name: z.string(), port: z.int(), ...own }));
      return z.object({ ports: ports.meta({ listKeys: ["name"] }), ...own });
    };
    const same = ({ spec }) => ({ spec });
    const older = Object.fromEntries(["v1", "v2"].map(each => [each, { spec: specOf(each), up: same, down: same }]));
    const Kind = defineKind({ ...names(), version: "v3", spec: specOf("v3"), older });
    const edits = {
      add: ({ ports }, _at, _version, n) => ports.push({ name: `p${n}`, port: n }),
      remove: ({ ports }, at) => ports.splice(at, 1),
      reverse: ({ ports }) => ports.reverse(),
      port: ({ ports }, at, _version, n) => ports[at] && (ports[at].port = n),
      set: (spec, at, version, n) => ((spec.ports[at] ?? spec)[version] = n),
      unset: (spec, at, version) => delete (spec.ports[at] ?? spec)[version],
    };
    const version = fc.constantFrom(...versions);
    const step = fc.tuple(fc.constantFrom(...Object.keys(edits)), fc.nat(2), version, version);
    const shownIn = (version, all) =>
      JSON.parse(JSON.stringify(all, (key, value) => (versions.includes(key) && key !== version ? undefined : value)));
    const property = fc.property(fc.array(step, { maxLength: 12, size: "max" }), steps => {
      const all = { ports: [{ name: "a", port: -1 }, { name: "b", port: -2 }] }; // prettier-ignore
      let stored = object("v3", structuredClone(all));
      for (const [n, [edit, at, written, storage]] of steps.entries()) {
        const seen = Kind.convert(stored, written);
        for (const spec of [seen.spec, all]) edits[edit](spec, at, written, n);
        stored = Kind.convert(seen, storage);
      }
      for (const each of versions) expect(Kind.convert(stored, each).spec).toEqual(shownIn(each, all));
    });
    fc.assert(property, { seed: 1, numRuns: 100 });
  });

  test("keeps a field beside the spec, which a hand-written CRD has left in the live one", () => {
    const old = object("v1alpha1", { size: 3 }, { data: { a: "b" } });
    expect(Site.convert(Site.convert(old, "v1"), "v1alpha1")).toEqual(old);
  });

  test("finds the fields that an earlier release kept, after the current version has moved on", () => {
    const same = ({ spec }) => ({ spec });
    const Third = defineKind({
      ...{ ...names(), version: "v3", spec: tiered },
      older: { v1, v2: { spec: tiered, up: same, down: same } },
    });
    const stored = Tiered.convert(object("v2", gold), "v1");
    expect(Third.convert(stored, "v3").spec).toEqual(gold);
    expect(Third.convert(Third.convert(object("v2", gold), "v1"), "v2").spec).toEqual(gold);
  });

  test("finds a kept field after a later release has given it a place", () => {
    const same = ({ spec }) => ({ spec });
    const text = z.string().optional();
    const specOf = more => z.object({ ...more, ports: z.array(z.object({ name: z.string(), ...more })) });
    const release = more =>
      defineKind({
        ...{ ...names(), version: "v2", spec: specOf({ note: text, owner: text }) },
        older: { v1: { spec: specOf(more), up: same, down: same } },
      });
    const [Earlier, Later] = [release({}), release({ note: text })];
    const spec = { note: "a", owner: "b", ports: [{ name: "web", note: "c", owner: "d" }] };
    const stored = Earlier.convert(object("v2", spec), "v1");
    const read = Later.convert(stored, "v2");
    expect(read.spec).toEqual(spec);
    expect(Later.convert(Later.convert(read, "v1"), "v2").spec).toEqual(spec);
    stored.spec.note = "edited";
    expect(Later.convert(stored, "v2").spec).toEqual({ ...spec, note: "edited" });
  });

  test("keeps a field with many parts in one annotation", () => {
    const legacy = Object.fromEntries(Array.from({ length: 4000 }, (_, index) => [`k${index}`, "v"]));
    const same = ({ spec }) => ({ spec });
    const older = { v1: { spec: z.object({ legacy: z.record(z.string(), z.string()) }), up: same, down: same } };
    const Kind = defineKind({ ...names(), version: "v2", spec: z.object({}), older });
    const stored = Kind.convert(object("v1", { legacy }), "v2");
    expect(Object.keys(stored.metadata.annotations)).toHaveLength(1);
    expect(Kind.convert(stored, "v1").spec).toEqual({ legacy });
  });

  test("converts the part of an object that server-side apply asks about", () => {
    expect(Tiered.convert(object("v2", undefined), "v1").apiVersion).toBe("example.com/v1");
  });

  const review = (Kind, objects, version = "v1alpha1") =>
    Kind.review(`{"request":{"uid":"1","desiredAPIVersion":"example.com/${version}","objects":[${objects}]}}`);

  test("keeps the digits of a large integer", () => {
    const text = JSON.stringify(object("v1", { replicas: 1, extra: 0 })).replace(":0", ":9007199254740993");
    expect(review(Site, text)).toContain('"extra":9007199254740993');
  });

  test("says so if a function is async, and its rejection ends nothing", () => {
    const older = { v1: { ...v1, down: async () => JSON.parse("") } };
    const Async = defineKind({ ...names(), version: "v2", spec: tiered, older });
    expect(() => Async.convert(object("v2", gold), "v1")).toThrow("down of v1 failed: it must give its answer at once");
  });

  test("fails a review with the object and the cause", () => {
    const message = (...args) => JSON.parse(review(...args)).response.result.message;
    const older = { v1: { ...v1, down: () => JSON.parse("null").nothing } };
    const Broken = defineKind({ ...names(), version: "v2", spec: tiered, older });
    expect(message(Broken, JSON.stringify(object("v2", gold)), "v1")).toMatch(
      /^Cannot convert Site blog to v1: down of v1 failed: Cannot read/,
    );
    expect(message(Site, JSON.stringify(object("v9", {})))).toContain('this release has no version "v9"');
    const large = object("v1", { replicas: 1, note: "x".repeat(300_000) });
    expect(message(Site, JSON.stringify(large))).toContain("bytes of annotations, of 262144 allowed");
    expect(() => Site.review("{}")).toThrow("A ConversionReview has a request");
  });
});

test("a kind keeps the conversions that it was defined with", () => {
  const spec = z.object({ size: z.number() });
  const times = factor => old => ({ spec: { size: old.spec.size * factor } });
  const older = { v1alpha1: { spec, up: times(2), down: times(1 / 2) } };
  const Site = defineKind({ ...names(), version: "v1", spec, older });
  Object.assign(older.v1alpha1, { up: times(10), down: times(1 / 10) });
  expect(Site.convert(object("v1alpha1", { size: 3 }), "v1").spec).toEqual({ size: 6 });
});
