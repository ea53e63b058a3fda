import { Admission, applyPatch } from "@keelson/admission";
import { expect, test } from "vitest";
import { named, requestFor } from "./support.js";

test.for([undefined, "example.com/progress"])(
  "only a mutation that changes the object has mutated: %s",
  async annotation => {
    const runs = [
      [request => request.SetLabel("a", "1"), "unchanged"],
      [request => request.SetLabel("a", "2"), "mutated"],
      [request => request.Merge({ metadata: { labels: { a: "2" } }, absent: undefined }), "unchanged"],
      [request => request.Raw.list.push([]), "mutated"],
      [request => request.Raw.list.pop(), "mutated"],
      [request => request.SetAnnotation("b", "1"), "mutated"],
      [request => request.Merge({ metadata: { annotations: { b: "1" } } }), "unchanged"],
      [request => (request.Raw = structuredClone(request.Raw)), "unchanged"],
      [request => request.Merge({ metadata: { annotations: { b: "2" } } }), "mutated"],
      [request => request.SetLabel("c", "1").Raw.absent.field, "error"],
      [() => {}, "unchanged"],
      [request => request.RemoveAnnotation("b"), "mutated"],
      [request => (delete request.Raw.metadata.annotations, request.Merge({ metadata: {} })), "unchanged"],
    ];
    const outcomes = [];
    const admission = new Admission({
      mutations: runs.map(([run], index) => ({ name: `${index}`, annotation, run })),
      onError: "ignore",
      onHandled: ({ outcome }) => outcomes.push(outcome),
    });
    await admission.mutate(requestFor({ metadata: { labels: { a: "1" } }, list: [] }));
    expect(outcomes).toEqual(runs.map(([, outcome]) => outcome));
  },
);

test.for([
  [[429, undefined], 429],
  [[422, undefined], 403],
  [[409, 422, 400], 400],
  [[422, 409], 422],
])("denials with the codes %j answer %i", async ([codes, code]) => {
  const validations = named(...codes.map(each => request => request.Deny("no", each)));
  expect((await new Admission({ validations }).validate(requestFor({}))).status.code).toBe(code);
});

const terminating = (finalizers, rest = {}) => ({
  metadata: { deletionTimestamp: "2026-01-01T00:00:00Z", finalizers },
  ...rest,
});
const update = object => ({ ...requestFor(object), operation: "UPDATE", oldObject: terminating(["a", "b"]) });
const deny = request => request.Deny("no");

test.for([
  ["removes a finalizer", terminating(["b"]), deny, true],
  ["removes none", terminating(["b", "a"]), deny, false],
  ["swaps two for another", terminating(["c"]), deny, false],
  ["also changes a field", terminating(["b"], { spec: {} }), deny, false],
  ["meets a rule that throws", terminating(["b"]), () => Promise.reject(new Error("down")), false],
])("an update of a terminating object that %s", async ([, object, run, allowed]) => {
  expect((await new Admission({ validations: named(run) }).validate(update(object))).allowed).toBe(allowed);
});

const readsSpec = request => (request.Raw.spec.replicas, { allowed: true });
const guardsByThrowing = request => (request.Raw.metadata.finalizers[1].length, { allowed: true });

test.for([
  ["on the object as it was too lets its finalizers go", terminating(["b"]), readsSpec, true],
  ["only at a finalizer's removal denies that", terminating(["b"]), guardsByThrowing, false],
  ["denies any other update", terminating(["b"], { data: {} }), readsSpec, false],
  ["after waiting denies", terminating(["b"]), async request => readsSpec(await request), false],
])("a handler that throws %s", async ([, object, run, allowed]) => {
  const admission = new Admission({ mutations: named(run), validations: named(run) });
  const answers = [await admission.mutate(update(object)), await admission.validate(update(object))];
  expect(answers.map(answer => answer.allowed)).toEqual([allowed, allowed]);
});

test.for([
  [false, ["/metadata/finalizers"]],
  [true, ["/metadata/finalizers", "/metadata/labels"]],
])("when finalizers are removed, a mutation with terminating: %s patches %j", async ([isMeant, paths]) => {
  const run = request => request.SetLabel("a", "1").Raw.metadata.finalizers.push("a");
  const admission = new Admission({ mutations: [{ name: "keep", terminating: isMeant, run }] });
  const { patch } = await admission.mutate(update(terminating(["b"])));
  expect(JSON.parse(atob(patch)).map(({ path }) => path.replace(/\/\d$/, ""))).toEqual(paths);
});

test("when finalizers are removed, one mutation that is meant for that lets no other's edits in", async () => {
  const mutations = [
    { name: "default", annotation: "x/y", run: ({ Raw }) => (Raw.spec = {}) },
    { name: "meant", terminating: true, run: request => request.SetLabel("a", "1").Raw.metadata.finalizers.pop() },
    { name: "keep", run: async ({ Raw }) => ((Raw.spec.relied = true), Raw.metadata.finalizers.push("a")) },
  ];
  const outcomes = [];
  const request = update(terminating(["b"]));
  const response = await new Admission({ mutations, onHandled: ({ outcome }) => outcomes.push(outcome) }).mutate(
    request,
  );
  const { metadata } = terminating(["a"]);
  expect(applyPatch(request.object, response)).toEqual({ metadata: { ...metadata, labels: { a: "1" } } });
  expect(outcomes).toEqual(["unchanged", "mutated", "mutated"]);
});

test.for([
  ["ConfigMap", { data: { key: "c2VjcmV0" } }],
  ["Secret", "[redacted]"],
])("at debug, the request and the response for a %s are logged", async ([kind, object]) => {
  const lines = {};
  const log = (fields, message) => (lines[message] = structuredClone(fields));
  const admission = new Admission({
    validations: named(deny),
    logger: { debug: log, info: log, warn: log, error: log },
  });
  await admission.validate({ ...requestFor({ data: { key: "c2VjcmV0" } }), kind: { group: "", version: "v1", kind } });
  expect(lines).toMatchObject({
    "Incoming request body": { request: { operation: "CREATE", object } },
    "Outgoing response": { kubeAdmissionResponse: { allowed: false } },
  });
});

test("when finalizers are removed, neither a progress annotation nor a hung handler's late edit gets in", async () => {
  let late;
  const mutations = [
    { name: "meant", terminating: true, annotation: "x/y", run() {} },
    { name: "hung", run: request => new Promise(() => (late = () => request.Raw.metadata.finalizers.push("a"))) },
    { name: "next", run: () => late() },
  ];
  const admission = new Admission({ mutations, onError: "ignore", timeoutMs: 20 });
  expect(await admission.mutate(update(terminating(["b"])))).not.toHaveProperty("patch");
});

test("when finalizers are removed, a discarded edit does not reach another mutation's constant", async () => {
  const labels = {};
  const mutations = named(
    ({ Raw }) => (Raw.metadata.labels = labels),
    request => request.SetLabel("a", "1"),
  );
  await new Admission({ mutations }).mutate(update(terminating(["b"])));
  expect(labels).toEqual({});
});

test.for(["DELETE", "CONNECT"])("for %s too, an edit does not reach another mutation's constant", async operation => {
  const labels = {};
  const mutations = named(
    ({ Raw }) => (Raw.metadata.labels = labels),
    request => request.SetLabel("a", "1"),
  );
  const object = { metadata: {} };
  await new Admission({ mutations }).mutate(requestFor(object, { operation, oldObject: object }));
  expect(labels).toEqual({});
});
