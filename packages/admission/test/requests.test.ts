import { containers, MutateRequest, ValidateRequest } from "@keelson/admission";
import { describe, expect, test } from "vitest";
import { requestFor } from "./support.js";

describe.each([MutateRequest, ValidateRequest])("%o", Request => {
  test("Raw is a deep copy, and the request stays as it arrived", () => {
    const input = requestFor({ spec: { list: [{ n: 1 }] } }, { operation: "UPDATE", oldObject: { old: true } });
    const request = new Request(input);
    request.Raw.spec.list[0].n = 2;
    expect(request.Request).toBe(input);
    expect(input.object).toEqual({ spec: { list: [{ n: 1 }] } });
    expect(request.OldResource).toEqual({ old: true });
  });

  test("Raw is the old object for DELETE, and a missing object is refused", () => {
    expect(new Request(requestFor(null, { operation: "DELETE", oldObject: { n: 1 } })).Raw).toEqual({ n: 1 });
    expect(() => new Request(requestFor(null))).toThrow("request.object must be an object");
    expect(() => new Request(requestFor({}, { operation: "DELETE" }))).toThrow("request.oldObject must be an object");
  });

  test("HasLabel and HasAnnotation test presence, even when destructured", () => {
    const { HasLabel, HasAnnotation } = new Request(
      requestFor({ metadata: { labels: { a: "" }, annotations: { b: "" } } }),
    );
    expect(["a", "b", "constructor", "__proto__"].filter(HasLabel)).toEqual(["a"]);
    expect(["a", "b", "toString"].filter(HasAnnotation)).toEqual(["b"]);
    expect(new Request(requestFor({})).HasLabel("a")).toBe(false);
  });

  test("containers() gives live references, in Pepr's order", () => {
    const spec = { ephemeralContainers: [{ name: "e" }], initContainers: [{ name: "i" }], containers: [{ name: "c" }] };
    const request = new Request(requestFor({ spec }));
    expect(containers(request).map(({ name }) => name)).toEqual(["c", "i", "e"]);
    expect(containers(request)[1]).toBe(request.Raw.spec.initContainers[0]);
    expect(containers(request, "ephemeralContainers")).toBe(request.Raw.spec.ephemeralContainers);
    expect(containers(new Request(requestFor({})))).toEqual([]);
    expect(containers(new Request(requestFor({ spec: {} })), "initContainers")).toEqual([]);
  });
});

test("setters chain and create missing maps; removal goes by presence", () => {
  const request = new MutateRequest(requestFor({}));
  request.RemoveLabel("absent").RemoveAnnotation("absent");
  expect(request.Raw).toEqual({});
  request.SetLabel("a", "").SetLabel("b", "1").SetAnnotation("c", "").SetAnnotation("d", "2");
  request.RemoveLabel("a").RemoveAnnotation("c");
  expect(request.Raw).toEqual({ metadata: { labels: { b: "1" }, annotations: { d: "2" } } });
});

test("Merge merges deeply, replaces arrays and reassigns Raw", () => {
  const request = new MutateRequest(requestFor({ spec: { keep: 1, list: [1, 2], inner: { a: 1 } } }));
  const before = request.Raw;
  expect(request.Merge({ spec: { list: [3], inner: { b: 2 } } })).toBeUndefined();
  expect(request.Raw).toEqual({ spec: { keep: 1, list: [3], inner: { a: 1, b: 2 } } });
  expect(request.Raw).not.toBe(before);
});

test("a constant given to Merge does not collect one request's edits for the next", () => {
  const defaults = { metadata: { labels: { team: "shop" } } };
  const request = new MutateRequest(requestFor({}));
  request.Merge(defaults);
  request.SetLabel("user", "alice");
  expect(defaults).toEqual({ metadata: { labels: { team: "shop" } } });
});

test("IsDryRun and PermitSideEffects follow the request", () => {
  const dry = new MutateRequest(requestFor({}, { dryRun: true }));
  const real = new MutateRequest(requestFor({}, { dryRun: false }));
  expect([dry.IsDryRun, dry.PermitSideEffects, real.IsDryRun, real.PermitSideEffects]).toEqual([
    true,
    false,
    false,
    true,
  ]);
});

test("Approve and Deny build verdicts", () => {
  const { Approve, Deny } = new ValidateRequest(requestFor({}));
  expect(Approve(["w"])).toEqual({ allowed: true, warnings: ["w"] });
  expect(Deny("no", 403, ["w"])).toEqual({ allowed: false, statusMessage: "no", statusCode: 403, warnings: ["w"] });
});
