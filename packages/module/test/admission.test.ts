import { expect, test } from "vitest";
import { applyPatch } from "@keelson/admission";
import { a, parseJson, stringifyJson } from "@keelson/client";
import { admission, capability, define, request } from "./support.js";

async function mutated(definition, review) {
  return applyPatch(review.object, await admission(definition).admission.mutate(review)).metadata;
}

test("mutations run in capability order, then in declaration order, on one object", async () => {
  const [one, two] = [capability({ name: "one" }), capability({ name: "two" })];
  const append = ({ When }, letter) =>
    When(a.Pod)
      .IsCreated()
      .Mutate(pod => pod.SetLabel("order", (pod.Raw.metadata.labels?.order ?? "") + letter));
  append(two, "c");
  append(one, "a");
  append(one, "b");
  expect((await mutated(define([one, two]), request())).labels).toEqual({ order: "abc" });
});

test("only a pepr block annotates what it mutates", async () => {
  const rules = capability();
  rules
    .When(a.Pod)
    .IsCreated()
    .Mutate(() => {});
  expect(await mutated(define(rules, {}, "pepr"), request())).toEqual({
    annotations: { "demo.pepr.dev/rules": "succeeded" },
  });
  expect(await mutated(define(rules), request())).toEqual({});
});

function finalized(name = "rules") {
  const rules = capability({ name });
  rules
    .When(a.Pod)
    .IsDeleted()
    .Watch(() => {})
    .Finalize(() => {});
  return rules;
}

test("Finalize adds its finalizer once, whatever the chain's event, but not to a terminating object", async () => {
  const definition = define(finalized());
  const name = "keelson.dev/demo.rules";
  const update = { operation: "UPDATE" };
  expect((await mutated(definition, request({ finalizers: ["x/y"] }))).finalizers).toEqual(["x/y", name]);
  expect((await mutated(definition, request({ finalizers: [name] }, update))).finalizers).toEqual([name]);
  const terminating = request({ deletionTimestamp: "2030-01-01T00:00:00Z" }, update);
  expect((await mutated(definition, terminating)).finalizers).toBeUndefined();
});

test("finalizer names are fixed, and fit Kubernetes' limit", async () => {
  const pepr = await mutated(define(finalized(), {}, "pepr"), request());
  expect(pepr).toMatchObject({
    finalizers: ["pepr.dev/finalizer"],
    annotations: { "keelson.dev/finalizer.demo": "true" },
  });
  const { finalizers } = await mutated(define(finalized("c".repeat(63))), request());
  expect(finalizers).toEqual([`keelson.dev/demo.${"c".repeat(47)}-ac1bc8b370`]);
});

test("no finalizer is added where the watcher would never remove it", async () => {
  const definition = define(finalized(), { watch: { alwaysIgnore: { namespaces: ["a"] } } });
  expect((await mutated(definition, request({ namespace: "a" }))).finalizers).toBeUndefined();
});

test("configuration overrides a validation's mode by its alias", async () => {
  const rules = capability();
  rules
    .When(a.Pod)
    .IsCreated()
    .Alias("strict")
    .Validate(pod => pod.Deny("no"), { mode: "warn" });
  const verdict = block => admission(define(rules, block)).admission.validate(request());
  expect(await verdict({})).toMatchObject({ allowed: true, warnings: [expect.stringContaining("no")] });
  expect(await verdict({ validationModes: { strict: "enforce" } })).toMatchObject({ allowed: false });
  const audited = await verdict({ validationModes: { strict: "audit" } });
  expect([audited.allowed, audited.warnings]).toEqual([true, undefined]);
});

test.for([
  ["keelson", "[defaults] Action failed: boom"],
  ["pepr", "Action failed: boom"],
])("with a %s block, a mutation that throws denies with %s", async ([flavor, message]) => {
  const rules = capability();
  rules
    .When(a.Pod)
    .IsCreated()
    .Alias("defaults")
    .Mutate(() => Promise.reject(new Error("boom")));
  const { status } = await admission(define(rules, {}, flavor)).admission.mutate(request({ name: "web" }));
  expect(status.message).toBe(message);
});

test.for([
  ["[root] is refused", "[root] is refused"],
  ["[rootless] is better", "[root] [rootless] is better"],
])("the denial %j names its alias once", async ([given, shown]) => {
  const rules = capability();
  rules
    .When(a.Pod)
    .IsCreated()
    .Alias("root")
    .Validate(pod => pod.Deny(given));
  expect((await admission(define(rules)).admission.validate(request())).status.message).toBe(shown);
});

test("a handler's logger carries its alias and the review's uid", async () => {
  const rules = capability();
  const created = () => rules.When(a.Pod).IsCreated();
  created().Mutate((_, log) => log.info("first"));
  created()
    .Alias("named")
    .Mutate((_, log) => log.info("second"));
  const { admission: webhook, lines } = admission(define(rules));
  await webhook.mutate(request());
  expect(lines.filter(line => line.alias)).toMatchObject([
    { msg: "first", alias: "no alias provided", uid: "review-1" },
    { msg: "second", alias: "named", uid: "review-1" },
  ]);
});

test("a Secret's values are masked in what a handler logs through its logger", async () => {
  const value = "correct horse battery";
  const encoded = Buffer.from(value).toString("base64");
  const rules = capability();
  rules
    .When(a.Secret)
    .IsCreated()
    .Mutate((secret, log) => {
      log.info(`the password is ${secret.Raw.data.password}`);
      log.info("as %s", encoded);
      log.info({ raw: secret.Raw, sent: secret.Request.object, kept: "visible" }, "whole");
      log.error(new Error(`bad ${value}`));
      log.error({ err: new Error("outer", { cause: new Error(value) }) }, "nested");
      log.child({ step: 1 }).info({ value }, "from a child");
    });
  const { admission: webhook, lines } = admission(define(rules));
  const kind = { group: "", version: "v1", kind: "Secret" };
  await webhook.mutate(request({ name: "db" }, { kind, fields: { data: { password: encoded } } }));

  expect(lines.filter(line => line.alias)).toHaveLength(6);
  const text = JSON.stringify(lines);
  expect(text).toContain("the password is [redacted]");
  expect(text).toContain('"kept":"visible"');
  expect(text).not.toContain("horse");
  expect(text).not.toContain(encoded);
});

test("an integer beyond 2^53 keeps its digits between a review and the client", async () => {
  const fromCache = parseJson("9007199254740993");
  const sent = [];
  const rules = capability();
  rules
    .When(a.Pod)
    .IsCreated()
    .Mutate(pod => void (pod.Raw.copied = fromCache))
    .Validate(pod => (sent.push(stringifyJson(pod.Raw.metadata.generation)), pod.Approve()));
  const { admission: webhook } = admission(define(rules));
  const body = JSON.stringify({ request: request({ generation: "LARGE" }) }).replace('"LARGE"', "1234567890123456789");
  const { patch } = JSON.parse(await webhook.review("mutate", body)).response;
  expect(atob(patch)).toBe('[{"op":"add","path":"/copied","value":9007199254740993}]');
  await webhook.review("validate", body);
  expect(sent).toEqual(["1234567890123456789"]);
});
