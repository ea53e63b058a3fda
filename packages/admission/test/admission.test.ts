import { once } from "node:events";
import { Admission, applyPatch } from "@keelson/admission";
import { afterEach, beforeEach, describe, expect, test, vi } from "vitest";
import { mutate, named, never, patchOf, recorder, requestFor, reviewOf } from "./support.js";

const pod = { kind: "Pod", metadata: { name: "web" } };
const label = (key: string) => request => void request.SetLabel(key, "yes");
const fail = () => {
  throw new Error("boom");
};
const validate = (validations, options = {}) => new Admission({ validations, ...options }).validate(requestFor(pod));

describe("mutations", () => {
  test("run in order on one shared object, whether or not they are async", async () => {
    const { result, response } = await mutate({ seen: [] }, [
      async request => request.Merge({ seen: [await Promise.resolve(1)] }),
      request => request.Raw.seen.push(2),
    ]);
    expect(result).toEqual({ seen: [1, 2] });
    expect(response.patchType).toBe("JSONPatch");
  });

  test("are picked by a function of the request", async () => {
    const admission = new Admission({ mutations: ({ name }) => (name === "web" ? named(label("a")) : []) });
    expect(patchOf(await admission.mutate(requestFor(pod)))).toHaveLength(1);
    expect(await admission.mutate(requestFor(pod, { name: "db" }))).toEqual({
      uid: "uid-1",
      allowed: true,
      warnings: [],
    });
  });

  test("keep their annotation: started, then succeeded or warning", async () => {
    const mutations = [
      { name: "a", annotation: "x/a", run: ({ Raw }) => (Raw.during = Raw.metadata.annotations["x/a"]) },
      { name: "b", annotation: "x/b", run: fail },
    ];
    const { result } = await mutate(pod, [], { mutations, onError: "ignore" });
    expect(result.during).toBe("started");
    expect(result.metadata.annotations).toEqual({ "x/a": "succeeded", "x/b": "warning" });
  });

  test.each([
    { operation: "DELETE", object: null, oldObject: pod },
    { operation: "CONNECT", object: { kind: "PodExecOptions" } },
  ])("run for $operation, but give no patch", async overrides => {
    const run = vi.fn(request => request.SetLabel("a", "b").HasAnnotation("x/a"));
    const admission = new Admission({ mutations: [{ name: "a", annotation: "x/a", run }] });
    expect(await admission.mutate(requestFor(pod, overrides))).toEqual({ uid: "uid-1", allowed: true, warnings: [] });
    expect(run).toHaveReturnedWith(false);
  });

  test("onError reject, the default, stops and denies with the message and no patch", async () => {
    const later = vi.fn();
    const { response } = await mutate(pod, [label("a"), fail, later]);
    const message = "Action failed: boom";
    expect(response).toEqual({ uid: "uid-1", allowed: false, status: { code: 500, message }, warnings: [message] });
    expect(later).not.toHaveBeenCalled();
  });

  test.each(["audit", "ignore"] as const)("onError %s goes on and keeps every edit", async onError => {
    const editThenFail = async request => fail(request.SetLabel("a", "yes"));
    const { response, result } = await mutate(pod, [editThenFail, fail, label("b")], { onError });
    expect(result.metadata.labels).toEqual({ a: "yes", b: "yes" });
    expect(response).toMatchObject({ allowed: true, warnings: ["Action failed: boom", "Action failed: boom"] });
    const audited = [expect.stringMatching(/^\d{13}$/), "Action failed: boom"];
    expect(Object.entries(response.auditAnnotations ?? {})).toEqual(onError === "audit" ? [audited, audited] : []);
  });

  test.each([
    ["text", "text"],
    [{ status: 403, data: { message: "forbidden" } }, "forbidden"],
    [{ code: 7 }, "{ code: 7 }"],
    [undefined, "undefined"],
  ])("a thrown %j is reported as %j", async (thrown, text) => {
    const { response } = await mutate(pod, () => Promise.reject(thrown));
    expect(response.status.message).toBe(`Action failed: ${text}`);
  });

  test("replacing Raw with nothing is a failure, not a patch that empties the object", async () => {
    const { response } = await mutate(pod, request => (request.Raw = undefined), { onError: "ignore" });
    expect(response.patch).toBeUndefined();
    expect(response.warnings[0]).toContain("h1 replaced Raw");
  });
});

describe("validations", () => {
  test("all run; denials are joined under 403 and warnings are collected", async () => {
    const response = await validate(
      named(
        request => request.Deny("one", 403, ["first"]),
        async request => request.Approve(["second\nline"]),
        request => request.Deny(),
      ),
    );
    expect(response).toEqual({
      uid: "uid-1",
      allowed: false,
      status: { code: 403, message: "one; Denied by h3" },
      warnings: ["first", "second line"],
    });
  });

  test.each([
    ["warn", ["hint", "size would deny this: too big", "advice"]],
    ["audit", ["advice"]],
  ])("in mode %s, the user hears of a denial and an approval %j", async (mode, warnings) => {
    const response = await validate([
      { name: "size", mode, run: request => request.Deny("too big", 403, ["hint"]) },
      { name: "age", mode, run: request => request.Approve(["advice"]) },
    ]);
    expect(response).toMatchObject({ allowed: true, warnings });
  });

  test("none allows, and edits give no patch", async () => {
    const allowed = { uid: "uid-1", allowed: true, status: { code: 200, message: "" } };
    expect(await validate([])).toEqual(allowed);
    expect(await validate(named(request => ((request.Raw.x = 1), request.Approve())))).toEqual(allowed);
  });

  test.each([
    [fail, "Action failed with error: boom"],
    [() => undefined, "h1 gave no verdict"],
    [() => ({ allowed: "false" }), "h1 gave no verdict"],
    [request => request.Approve("text"), "h1 must give its warnings as an array"],
  ])("a broken one denies whatever onError says (%#)", async (run, message) => {
    const response = await validate(named(run), { onError: "ignore" });
    expect(response).toMatchObject({ allowed: false, status: { message: expect.stringContaining(message) } });
  });

  describe.each([
    ["a denial", request => request.Deny("too big"), "too big", { warn: "warned", audit: "audited" }],
    ["a throw", fail, "boom", { warn: "error", audit: "error" }],
    ["a hang", never, "size timed out", { warn: "timeout", audit: "timeout" }],
  ])("%s", (_, run, reason, outcomes) => {
    test.each(["warn", "audit"])("in mode %s allows, and is reported", async mode => {
      const { lines, logger } = recorder();
      const onHandled = vi.fn();
      const response = await validate([{ name: "size", mode, run }], { logger, onHandled, timeoutMs: 20 });
      expect(response.allowed).toBe(true);
      expect(response.warnings).toEqual(mode === "warn" ? [expect.stringContaining(reason)] : undefined);
      expect(lines.filter(line => line.msg === "Audit: would deny")).toMatchObject(
        mode === "audit" ? [{ uid: "uid-1", binding: "size", reason: expect.stringContaining(reason) }] : [],
      );
      expect(onHandled.mock.calls).toMatchObject([[{ name: "size", outcome: outcomes[mode] }]]);
    });
  });
});

describe("hooks", () => {
  test("beforeHook comes before matching, and afterHook gets a mutation's response", async () => {
    const calls = [];
    const request = requestFor(pod);
    const response = await new Admission({
      beforeHook: seen => calls.push(seen),
      mutations: () => (calls.push("match"), named(label("a"), label("b"))),
      afterHook: seen => calls.push(seen),
    }).mutate(request);
    expect(calls).toEqual([request, "match", response]);
  });

  test("afterHook gets each validation's own answer", async () => {
    const seen = [];
    const runs = [request => request.Approve(), request => request.Deny("a"), request => request.Deny("b", 403), fail];
    await validate(named(...runs), { afterHook: response => seen.push(response) });
    await validate([], { afterHook: response => seen.push(response) });
    expect(seen[0]).toStrictEqual({ uid: "uid-1", allowed: true });
    expect(seen.map(({ status }) => status?.code)).toEqual([undefined, 400, 403, 500]);
  });

  test("are not awaited, and a rejected one is logged", async () => {
    const { lines, logger } = recorder();
    const { response } = await mutate(pod, [], { beforeHook: never, afterHook: async () => fail(), logger });
    expect(response.allowed).toBe(true);
    await expect.poll(() => lines.at(-1)).toMatchObject({ uid: "uid-1", msg: "Hook failed", err: { message: "boom" } });
  });

  test.each(["onHandled", "onReviewed", "onAnswered"])("a rejection of %s is logged", async listener => {
    const { lines, logger } = recorder();
    const { response } = await mutate(pod, [label("a")], { [listener]: async () => fail(), logger });
    expect(response.allowed).toBe(true);
    await expect.poll(() => lines.map(({ msg }) => msg)).toContain("Hook failed");
  });

  test.each(["beforeHook", "afterHook"])("a throw in %s fails the review", async hook => {
    await expect(
      validate(
        named(request => request.Approve()),
        { [hook]: fail },
      ),
    ).rejects.toThrow("boom");
  });
});

describe("deadlines", () => {
  beforeEach(() => void vi.useFakeTimers());
  afterEach(() => void vi.useRealTimers());

  async function timed(answer) {
    const startedAt = Date.now();
    const settled = answer.then(response => ({ response, tookMs: Date.now() - startedAt }));
    await vi.advanceTimersByTimeAsync(60_000);
    return settled;
  }

  test.each([
    [undefined, 9000],
    [1000, 750],
    [30_000, 29_000],
  ])("with a timeout of %s ms, a hung validation is denied by name after %i ms", async (timeoutMs, expected) => {
    const signals = [];
    const onReviewed = vi.fn();
    const validations = named(
      async (request, { signal }) => (signals.push(signal), request.Approve()),
      (_, { signal }) => (signals.push(signal), never()),
    );
    const admission = new Admission({ validations, onReviewed });
    const { response, tookMs } = await timed(admission.validate(requestFor(pod), { timeoutMs }));
    expect(tookMs).toBe(expected);
    expect(response).toMatchObject({ allowed: false, status: { message: expect.stringContaining("h2 timed out") } });
    expect(signals.map(({ aborted }) => aborted)).toEqual([false, true]);
    expect(onReviewed).toHaveBeenCalledWith({
      phase: "validate",
      allowed: false,
      timedOut: true,
      durationMs: expected,
    });
  });

  test("a signal first asked for after the timeout is already aborted", async () => {
    let context;
    const admission = new Admission({ mutations: named((_, given) => ((context = given), never())) });
    const { response } = await timed(admission.mutate(requestFor(pod)));
    expect(response).toMatchObject({ allowed: false, status: { message: expect.stringContaining("h1 timed out") } });
    expect(context.signal.reason.name).toBe("TimeoutError");
  });

  test("however many handlers hang, the answer is in time", async () => {
    const admission = new Admission({ validations: named(never, never, never, never) });
    const { response, tookMs } = await timed(admission.validate(requestFor(pod)));
    expect(response.status.message.match(/timed out/g)).toHaveLength(4);
    expect(tookMs).toBeLessThan(9600);
  });

  test.each(["warn", "audit"] as const)("a validation in mode %s cannot change another's verdict", async mode => {
    const trial = { name: "trial", mode, run: request => (delete request.Raw.metadata, never()) };
    const slow = async request => {
      await new Promise(resolve => setTimeout(resolve, 2000));
      return request.Raw.metadata ? request.Approve() : request.Deny("it lost its metadata");
    };
    const { response } = await timed(new Admission({ validations: [trial, ...named(slow)] }).validate(requestFor(pod)));
    expect(response).toMatchObject({ allowed: true });
  });

  test("a hung mutation's later edits never reach the patch, while the next mutation's do", async () => {
    const after = (ms: number) => new Promise(resolve => setTimeout(resolve, ms));
    const mutations = named(
      async request => {
        const { labels } = request.SetLabel("early", "yes").Raw.metadata;
        await after(9100);
        labels.late = "yes";
        request.SetLabel("later", "yes");
        throw new Error("nobody is listening");
      },
      async request => after(200).then(() => request.SetLabel("next", "yes")),
    );
    const { response } = await timed(new Admission({ mutations, onError: "ignore" }).mutate(requestFor(pod)));
    expect(applyPatch(pod, response).metadata.labels).toEqual({ early: "yes", next: "yes" });
    expect(response.warnings).toEqual([expect.stringContaining("h1 timed out")]);
  });

  test.for([
    [undefined, { early: "yes", next: "yes" }],
    ["legacy", { next: "yes" }],
  ])("nor do those that it makes while an exception is looked for, and %s is found", async ([exception, labels]) => {
    const [hung, next] = named(async (request, { signal }) => {
      request.SetLabel("early", "yes");
      await once(signal, "abort");
      request.SetLabel("fallback", "yes");
    }, label("next"));
    const ruling = () => new Promise(resolve => setTimeout(resolve, 10, { exception }));
    const admission = new Admission({ mutations: [{ ...hung, ruling }, next], onError: "ignore" });
    const { response } = await timed(admission.mutate(requestFor(pod)));
    expect(applyPatch(pod, response).metadata.labels).toEqual(labels);
  });

  test("a cycle that a hung mutation leaves follows onError", async () => {
    const mutations = named(({ Raw }) => ((Raw.self = Raw), never()));
    const { response } = await timed(new Admission({ mutations, onError: "ignore" }).mutate(requestFor(pod)));
    const warnings = [expect.stringContaining("h1 timed out"), expect.stringContaining("as JSON")];
    expect(response).toEqual({ uid: "uid-1", allowed: true, warnings });
  });

  test("synchronous handlers need no timer, and async ones leave none behind", async () => {
    const counts = [];
    const count = () => void counts.push(vi.getTimerCount());
    await mutate(pod, [count, count, async () => {}, async () => {}, count]);
    expect([...counts, vi.getTimerCount()]).toEqual([0, 0, 1, 0]);
  });
});

describe("logs and reports", () => {
  test("a review gives one info line that Pepr's monitor can read, and every line has its uid", async () => {
    const { lines, logger } = recorder();
    const { response } = await mutate(pod, [label("a"), fail], { logger, onError: "ignore" });
    await validate(
      named(request => request.Deny("no", 400, ["careful"]), fail),
      { logger },
    );
    const common = {
      level: "info",
      msg: "Check response",
      uid: "uid-1",
      namespace: "shop",
      name: "/web",
      kind: "Pod",
      operation: "CREATE",
      user: "alice",
    };
    const status = { code: 400, message: "no; Action failed with error: boom" };
    expect(lines.filter(({ level }) => level === "info")).toEqual([
      { ...common, phase: "mutate", res: response },
      { ...common, phase: "validate", res: { uid: "uid-1", allowed: false, status }, warnings: ["careful"] },
    ]);
    expect(new Set(lines.map(({ level, uid }) => `${level} ${uid}`))).toEqual(
      new Set(["debug uid-1", "info uid-1", "error uid-1"]),
    );
  });

  test("each use of an exception is logged, with the rule and the user", async () => {
    const { lines, logger } = recorder();
    const ruling = async () => ({ exception: "legacy" });
    const response = await validate([{ name: "size", ruling, run: request => request.Deny("too big") }], { logger });
    expect(response.allowed).toBe(true);
    expect(lines.filter(({ msg }) => msg === "Excepted")).toMatchObject([
      { level: "info", binding: "size", outcome: "excepted", exception: "legacy", user: "alice", reason: "too big" },
    ]);
  });

  test("a disabled level is not called", async () => {
    const { lines, logger } = recorder();
    await mutate(pod, [label("a"), fail], { logger: { ...logger, isLevelEnabled: level => level === "error" } });
    expect(lines.map(({ level }) => level)).toEqual(["error"]);
  });

  test("each handler and each review is reported once", async () => {
    const reports = [];
    const options = { onHandled: report => reports.push(report), onReviewed: report => reports.push(report) };
    await mutate(pod, [label("a"), fail], options);
    await validate(
      named(
        request => request.Approve(),
        request => request.Deny(),
      ),
      options,
    );
    expect(reports).toEqual(
      [
        { phase: "mutate", name: "h1", outcome: "mutated" },
        { phase: "mutate", name: "h2", outcome: "error", message: "boom" },
        { phase: "mutate", allowed: false, timedOut: false },
        { phase: "validate", name: "h1", outcome: "allowed" },
        { phase: "validate", name: "h2", outcome: "denied", message: "Denied by h2" },
        { phase: "validate", allowed: false, timedOut: false },
      ].map(report => ({ ...report, durationMs: expect.any(Number) })),
    );
  });
});

test("review() answers in the version that it was asked in", async () => {
  const body = reviewOf(requestFor(pod)).replace("admission.k8s.io/v1", "admission.k8s.io/v1beta1");
  expect(JSON.parse(await new Admission({}).review("mutate", body))).toEqual({
    apiVersion: "admission.k8s.io/v1beta1",
    kind: "AdmissionReview",
    response: { uid: "uid-1", allowed: true, warnings: [] },
  });
});

test.each([
  [{ onError: "rejct" }, "onError must be one of reject, audit, ignore; received 'rejct'"],
  [{ timeoutMs: 0 }, /^timeoutMs must be a number from 1 .*; received 0$/],
  [{ validations: [{ name: "size", mode: "dry" }] }, "The mode of size must be one of enforce, warn, audit"],
])("the option %j is refused", (options, message) => {
  expect(() => new Admission(options)).toThrow(message);
});

test("an unknown mode from a picking function enforces", async () => {
  const onHandled = vi.fn();
  const response = await validate(() => [{ name: "a", mode: "wran", run: request => request.Deny() }], { onHandled });
  expect(response.allowed).toBe(false);
  expect(onHandled.mock.calls).toMatchObject([[{ outcome: "denied" }]]);
});
