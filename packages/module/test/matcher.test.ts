import { describe, expect, test } from "vitest";
import { applyPatch } from "@keelson/admission";
import { a, GenericKind } from "@keelson/client";
import { admission, capability, define, request } from "./support.js";

const namespaceKind = { kind: { group: "", version: "v1", kind: "Namespace" } };

/** Whether a validation behind `chain` runs for the request. */
async function matches(chain, review, { namespaces, block } = {}) {
  const rules = capability({ namespaces });
  chain(rules.When).Validate(object => object.Deny("matched"));
  const response = await admission(define(rules, block)).admission.validate(review);
  return !response.allowed;
}

const created = When => When(a.Pod).IsCreated();

describe("events", () => {
  test.for([
    ["IsCreated", ["CREATE"]],
    ["IsUpdated", ["UPDATE"]],
    ["IsCreatedOrUpdated", ["CREATE", "UPDATE"]],
    ["IsDeleted", ["DELETE"]],
  ])("%s matches %j", async ([event, expected]) => {
    const matched = [];
    for (const operation of ["CREATE", "UPDATE", "DELETE"]) {
      if (await matches(When => When(a.Pod)[event](), request({}, { operation }))) matched.push(operation);
    }
    expect(matched).toEqual(expected);
  });
});

describe("filters", () => {
  test.for([
    ["InNamespace", c => c.InNamespace("a", "b"), { namespace: "b" }, { namespace: "c" }],
    ["InNamespace, cluster-scoped", c => c.InNamespace("a"), { namespace: "a" }, {}],
    ["InNamespaceRegex", c => c.InNamespaceRegex(/^x/, /eam/), { namespace: "team-1" }, { namespace: "ax" }],
    ["InNamespaceRegex, absent", c => c.InNamespaceRegex(/^$/), {}, { namespace: "a" }],
    ["WithName", c => c.WithName("web"), { name: "web" }, { name: "web-1" }],
    ["WithNameRegex with a flag", c => c.WithNameRegex(/WEB/i), { name: "my-web" }, { generateName: "web-" }],
    ["WithLabel by key", c => c.WithLabel("x"), { labels: { x: "" } }, { labels: { y: "" } }],
    ["WithLabel by value", c => c.WithLabel("x", "1"), { labels: { x: "1" } }, { labels: { x: "2" } }],
    ["WithLabel twice", c => c.WithLabel("x").WithLabel("y"), { labels: { x: "", y: "" } }, { labels: { x: "" } }],
    ["an inherited key", c => c.WithLabel("constructor"), { labels: { constructor: "" } }, { labels: {} }],
    ["WithAnnotation", c => c.WithAnnotation("x", "1"), { annotations: { x: "1" } }, { labels: { x: "1" } }],
    ["WithDeletionTimestamp", c => c.WithDeletionTimestamp(), { deletionTimestamp: "2030-01-01T00:00:00Z" }, {}],
  ])("%s", async ([, filter, hit, miss]) => {
    const chain = When => filter(created(When));
    expect(await matches(chain, request(hit))).toBe(true);
    expect(await matches(chain, request(miss))).toBe(false);
  });

  test("a pattern with the g flag matches every time", async () => {
    const rules = capability();
    created(rules.When)
      .WithNameRegex(/web/g)
      .Validate(pod => pod.Deny());
    const webhook = admission(define(rules)).admission;
    for (let i = 0; i < 3; i++) expect((await webhook.validate(request({ name: "web" }))).allowed).toBe(false);
  });

  test("a DELETE is judged by the old object, and never has a deletion timestamp", async () => {
    const review = request({ labels: { x: "" }, deletionTimestamp: "2030-01-01T00:00:00Z" }, { operation: "DELETE" });
    expect(await matches(When => When(a.Pod).IsDeleted().WithLabel("x"), review)).toBe(true);
    expect(await matches(When => When(a.Pod).IsDeleted().WithDeletionTimestamp(), review)).toBe(false);
  });

  test("a Namespace is not in itself, although its request says so", async () => {
    const review = request({ name: "a" }, { ...namespaceKind, namespace: "a" });
    expect(await matches(When => When(a.Namespace).IsCreated().InNamespace("a"), review)).toBe(false);
  });

  test("filters test the incoming object, not an earlier mutation's edits", async () => {
    const rules = capability();
    created(rules.When).Mutate(pod => pod.SetLabel("first", "1"));
    created(rules.When)
      .WithLabel("first")
      .Mutate(pod => pod.SetLabel("second", "1"));
    const review = request({ name: "web" });
    const response = await admission(define(rules)).admission.mutate(review);
    expect(applyPatch(review.object, response).metadata).toEqual({ name: "web", labels: { first: "1" } });
  });

  test("a filter called as a statement counts, but not for an action declared before it", async () => {
    const rules = capability();
    const chain = created(rules.When);
    chain.Validate(pod => pod.Deny("before"));
    chain.WithLabel("x");
    chain.Validate(pod => pod.Deny("after"));
    expect((await admission(define(rules)).admission.validate(request())).status.message).toBe("before");
  });
});

describe("kinds", () => {
  const widget = (group, version) => request({}, { kind: { group, version, kind: "Widget" } });
  const on = kind => When => When(GenericKind, { kind: "Widget", ...kind }).IsCreated();

  test("an absent version matches any, and a given one only itself", async () => {
    expect(await matches(on({ group: "x.io" }), widget("x.io", "v7"))).toBe(true);
    expect(await matches(on({ group: "x.io", version: "v1" }), widget("x.io", "v7"))).toBe(false);
  });

  test("an empty group is the core group, not every group", async () => {
    expect(await matches(on({ group: "" }), widget("x.io", "v1"))).toBe(false);
  });
});

describe("namespaces of the capability and the module", () => {
  test("a capability's list admits its namespaces and those Namespaces, and no other cluster-scoped object", async () => {
    const options = { namespaces: ["a"] };
    const node = { kind: { group: "", version: "v1", kind: "Node" } };
    expect(await matches(created, request({ namespace: "a" }), options)).toBe(true);
    expect(await matches(created, request({ namespace: "b" }), options)).toBe(false);
    const namespaces = When => When(a.Namespace).IsCreated();
    expect(await matches(namespaces, request({ name: "a" }, namespaceKind), options)).toBe(true);
    expect(await matches(When => When(a.Node).IsCreated(), request({ name: "a" }, node), options)).toBe(false);
  });

  test("InNamespace outside the capability's list disables the binding", async () => {
    const chain = When => created(When).InNamespace("a", "b");
    expect(await matches(chain, request({ namespace: "a" }), { namespaces: ["a"] })).toBe(false);
  });

  test("an ignored namespace hides its objects and itself, and the general list replaces a side's", async () => {
    const side = { admission: { alwaysIgnore: { namespaces: ["a"] } } };
    expect(await matches(created, request({ namespace: "a" }), { block: side })).toBe(false);
    const namespaces = When => When(a.Namespace).IsCreated();
    expect(await matches(namespaces, request({ name: "a" }, namespaceKind), { block: side })).toBe(false);
    const both = { ...side, alwaysIgnore: { namespaces: ["b"] } };
    expect(await matches(created, request({ namespace: "a" }), { block: both })).toBe(true);
    expect(await matches(created, request({ namespace: "b" }), { block: both })).toBe(false);
  });
});

test("a plain binding ignores the subresource, unless another binding asked for that one", async () => {
  const rules = capability();
  const updated = () => rules.When(a.Pod).IsUpdated();
  updated().Validate(pod => pod.Deny("plain"));
  for (const name of ["status", "ephemeralcontainers"]) {
    updated()
      .SubResource(name)
      .Validate(pod => pod.Deny(name));
  }
  const webhook = admission(define(rules)).admission;
  const denial = async subResource =>
    (await webhook.validate(request({}, { operation: "UPDATE", subResource }))).status.message;
  expect(await denial(undefined)).toBe("plain");
  expect(await denial("resize")).toBe("plain");
  expect(await denial("status")).toBe("status");
  expect(await denial("ephemeralcontainers")).toBe("plain; ephemeralcontainers");
});

test("a skip is logged at debug, with the binding, the reason and the request's uid", async () => {
  const rules = capability();
  created(rules.When)
    .WithLabel("tier", "web")
    .Alias("web-only")
    .Validate(pod => pod.Approve());
  const { admission: webhook, lines } = admission(define(rules));
  await webhook.validate(request({ labels: { tier: "db" } }));
  expect(lines).toContainEqual(
    expect.objectContaining({ level: 20, uid: "review-1", binding: "web-only", reason: 'label tier is not "web"' }),
  );
});

test("a filter takes more names than the stack could hold twice", async () => {
  const users = Array.from({ length: 70_000 }, (_, n) => `user-${n}`);
  const review = request({}, { userInfo: { username: users.at(-1) } });
  expect(await matches(When => created(When).NotByUser(...users), review)).toBe(false);
});
