import { once } from "node:events";
import { mkdir, rename, symlink, writeFile } from "node:fs/promises";
import { Agent, request } from "node:https";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { connect } from "node:tls";
import { Worker } from "node:worker_threads";
import { Admission, WebhookServer } from "@keelson/admission";
import { describe, expect, onTestFinished, vi } from "vitest";
import { test, patience } from "../../../tools/test-support/src/index.js";
import { keyPair, named, never, recorder, requestFor, reviewOf } from "./support.js";

const [first, second] = await Promise.all([keyPair("first"), keyPair("second")]);
const ca = [first.cert, second.cert];
const limit = 64 * 1024 * 1024;
const good = reviewOf(requestFor({ kind: "Pod" }));

async function serve(options = {}, admissionOptions = {}) {
  const { lines, logger } = recorder();
  const refused = [];
  const admission = new Admission({ logger: { ...logger, debug() {} }, ...admissionOptions });
  const onRefused = status => refused.push(status);
  const server = new WebhookServer({ admission, path: "s3cret", tls: first, logger, onRefused, ...options });
  const port = await server.listen(0, "127.0.0.1");
  const agent = new Agent({ keepAlive: true });
  onTestFinished(async () => {
    agent.destroy();
    await server.close({ lingerMs: 0, drainMs: 0 });
  });

  function open(path: string, init = {}) {
    const outgoing = request({ host: "127.0.0.1", port, path, method: "POST", ca, agent, ...init });
    const answer = once(outgoing, "response").then(async ([response]) => {
      const subject = response.socket.getPeerCertificate().subject?.CN;
      return { status: response.statusCode, headers: response.headers, subject, body: await text(response) };
    });
    return { outgoing: outgoing.on("error", () => {}), answer };
  }
  function post(body: string | undefined, path = "/validate/s3cret", init = {}) {
    const { outgoing, answer } = open(path, init);
    outgoing.end(body);
    return answer;
  }
  const get = (path: string) => post(undefined, path, { method: "GET" });
  return { server, port, lines, refused, open, post, get };
}

describe("bodies", () => {
  test("64 MiB is served, and one byte more is not", async () => {
    const { post, refused } = await serve();
    expect((await post(good.padEnd(limit))).status).toBe(200);
    expect(await post(good.padEnd(limit + 1))).toMatchObject({ status: 413, body: expect.stringContaining("64 MiB") });
    expect((await post(good.padEnd(limit + 1), undefined, { agent: false })).status).toBe(413);
    expect((await post(good)).status).toBe(200);
    expect(refused).toEqual([413, 413]);
  });

  test("a large review may follow a large answer at once on the same connection", async () => {
    // The thread is busy after each answer, so the next review has arrived before the socket is looked at again.
    const stall = () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 30);
    const { port } = await serve(
      { around: (_review, answer) => answer().then(stall) },
      { mutations: named(pod => pod.SetLabel("large", "x".repeat(80_000))) },
    );
    const caller = `
      const { parentPort, workerData: { body, ...options } } = require("node:worker_threads");
      const { Agent, request } = require("node:https");
      const agent = new Agent({ keepAlive: true, maxSockets: 1 });
      const post = () => new Promise(resolve =>
        request({ ...options, agent }, reply => reply.resume().on("end", () => resolve(reply.statusCode)))
          .on("error", error => resolve(error.code))
          .end(body));
      Promise.all(Array.from({ length: 10 }, post)).then(all => parentPort.postMessage(all));`;
    const workerData = {
      host: "127.0.0.1",
      port,
      path: "/mutate/s3cret",
      method: "POST",
      ca,
      body: good.padEnd(100_000),
    };
    const worker = new Worker(caller, { eval: true, workerData });
    onTestFinished(async () => void (await worker.terminate()));
    expect((await once(worker, "message"))[0]).toEqual(Array(10).fill(200));
  });

  test.for([
    ["announced", { "content-length": 2 ** 30 }, 1],
    ["chunked", {}, limit + 1],
  ])("an oversized one that is %s gets 413 before it ends", async ([, headers, sent]) => {
    const { open, post } = await serve();
    const { outgoing, answer } = open("/mutate/s3cret", { headers });
    outgoing.write(Buffer.alloc(sent));
    expect((await answer).status).toBe(413);
    outgoing.destroy();
    expect((await post(good)).status).toBe(200);
  });

  test.for([
    ["", "The body is empty"],
    ['{"data":hunter2}', "The body is not valid JSON"],
    ['{"a":1,}', "The body is not valid JSON at position 7"],
    ["null", 'with a "request" object'],
    ['{"kind":"AdmissionReview"}', 'with a "request" object'],
    ['{"request":{}}', "request.uid must be a string"],
    [reviewOf(requestFor({}, { kind: "Pod" })), "request.kind must be"],
    [reviewOf(requestFor({}, { operation: "PATCH" })), "request.operation must be"],
    [reviewOf(requestFor(null)), "request.object must be an object"],
    [reviewOf(requestFor({ deep: "X" })).replace('"X"', "[".repeat(1e5) + "]".repeat(1e5)), "nested too deeply"],
  ])("a bad one gets 400 with the cause, and the next is served (%#)", async ([body, cause]) => {
    const { post, lines, refused } = await serve();
    const answer = await post(body);
    expect(answer).toMatchObject({ status: 400, body: expect.stringContaining(cause) });
    expect(JSON.stringify([answer, lines])).not.toContain("hunter2");
    expect((await post(good)).status).toBe(200);
    expect(refused).toEqual([400]);
  });

  test("the deepest nesting that is accepted can be mutated", async () => {
    const { post } = await serve({}, { mutations: named(request => request.Merge({ copy: request.Raw.deep })) });
    const body = reviewOf(requestFor({ deep: "X" })).replace('"X"', `${'{"a":'.repeat(497)}1${"}".repeat(497)}`);
    const { response } = JSON.parse((await post(body, "/mutate/s3cret")).body);
    expect(response).toMatchObject({ allowed: true, patchType: "JSONPatch" });
  });

  test("a character split between chunks is whole again", async () => {
    const { open } = await serve({}, { validations: named(request => request.Deny(request.Raw.text)) });
    const { outgoing, answer } = open("/validate/s3cret");
    for (const byte of Buffer.from(reviewOf(requestFor({ text: "日本語" })))) outgoing.write(Buffer.of(byte));
    outgoing.end();
    expect(JSON.parse((await answer).body).response.status.message).toBe("日本語");
  });

  test("a caller that hangs up halfway is no failure", async () => {
    const accepting = vi.fn(() => true);
    const { open, post, server, refused, lines } = await serve({ accepting });
    const { outgoing, answer } = open("/validate/s3cret");
    outgoing.write("{");
    await expect.poll(() => accepting).toHaveBeenCalled();
    outgoing.destroy();
    await expect(answer).rejects.toThrow();
    expect((await post(good)).status).toBe(200);
    await server.close({ lingerMs: 0 });
    expect([refused, lines.filter(({ level }) => level !== "info")]).toEqual([[], []]);
  });
});

describe("load", () => {
  const large = good.padEnd(200_000);
  const patient = "/validate/s3cret?timeout=30s";
  const converters = new Map([["sites", review => String(review.length)]]);

  /** Its handler keeps each review until `open()`, apart from those of an object that is `quick`. */
  async function gated(options = {}, admissionOptions = {}) {
    const signals = [];
    let open;
    const gate = new Promise(resolve => (open = resolve));
    const hold = async (request, { signal }) => {
      if (!request.Raw.quick) await (signals.push(signal), gate);
      return request.Approve();
    };
    const [second, onDropped] = [vi.fn(request => request.Approve()), vi.fn()];
    const served = await serve(
      { memoryBytes: 1024 * 1024, onDropped, converters, ...options },
      { validations: named(hold, second), ...admissionOptions },
    );
    return { ...served, signals, release: open, second, onDropped };
  }
  const quick = reviewOf(requestFor({ quick: true }));
  const statuses = async answers => (await Promise.all(answers)).map(({ status }) => status);

  test("large reviews wait for room, small ones pass them, and waiting counts as time", async () => {
    const reports = [];
    const { post, server, signals, release } = await gated({}, { onReviewed: report => reports.push(report) });
    const answers = [1, 2, 3].map(() => post(large, patient));
    await expect.poll(() => [signals.length, server.waiting]).toEqual([1, 2]);
    const since = performance.now();
    expect((await post(quick)).status).toBe(200);
    const waitedMs = performance.now() - since;
    release();
    expect(await statuses(answers)).toEqual([200, 200, 200]);
    expect(reports.slice(1).map(({ durationMs }) => durationMs > waitedMs)).toEqual([true, true, true]);
  });

  test.for([
    ["is refused aloud, and not denied", [], 503, "overloaded"],
    ["keeps another rule's denial", [request => request.Deny("no such team")], 200, "no such team"],
  ])("a review that waits and then runs out of time %s", async ([, others, status, body]) => {
    const releases = [];
    const hold = request => new Promise(resolve => releases.push(() => resolve(request.Approve())));
    const { post, server } = await gated({}, { validations: named(...others, hold) });
    const first = post(large, patient);
    await expect.poll(() => releases).toHaveLength(1);
    vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
    const late = post(large, "/validate/s3cret?timeout=30s");
    try {
      await expect.poll(() => server.waiting).toBe(1);
      const since = performance.now();
      await expect.poll(() => performance.now() - since).toBeGreaterThan(300);
      releases[0]();
      await expect.poll(() => releases).toHaveLength(2);
      vi.advanceTimersByTime(30_000);
    } finally {
      vi.useRealTimers();
    }
    expect((await first).status).toBe(200);
    expect(await late).toMatchObject({ status, body: expect.stringContaining(body) });
  });

  test("small reviews are bounded too, and one that cannot start in time is refused aloud", async () => {
    const { post, server, signals, release, refused, lines } = await gated();
    const answers = Array.from({ length: 20 }, () => post(good, patient));
    await expect.poll(() => signals.length + server.waiting).toBe(20);
    expect(signals.length).toBeLessThan(15);
    const late = await post(good, "/validate/s3cret?timeout=50ms");
    expect(late).toMatchObject({ status: 503, body: expect.stringContaining("overloaded") });
    expect([refused, lines]).toMatchObject([[503], [{ level: "warn", status: 503 }]]);
    release();
    expect(await statuses(answers)).toEqual(Array(20).fill(200));
  });

  test("reviews that arrive together are answered together, unless judging them takes time", async () => {
    let [steps, takesMs, now] = ["", 0, performance.now()];
    const rule = async request => {
      steps += "(";
      await undefined;
      now += takesMs;
      steps += ")";
      return request.Approve();
    };
    // On a clock that only the rule moves, a starved machine makes no review slow.
    const clock = vi.spyOn(performance, "now").mockImplementation(() => now);
    onTestFinished(() => clock.mockRestore());
    const around = (_review, answer) => answer().then(() => (steps += "a"));
    const { post } = await serve({ around }, { validations: named(rule) });
    const burst = async () => {
      steps = "";
      expect(await statuses(Array.from({ length: 32 }, () => post(good, patient)))).toEqual(Array(32).fill(200));
      return steps;
    };
    // It opens the connections, one in each round.
    await burst();
    expect(await burst()).toContain("a".repeat(15));
    // Each is judged alone, so that what follows an `await` counts against the slice too.
    expect(steps.replaceAll("a", "")).toBe("()".repeat(32));
    takesMs = 30;
    expect(await burst()).toBe("()a".repeat(32));
  });

  test("a review weighs by its structure, and text that looks like structure does not", async () => {
    const running = async filling => {
      const { post, server, signals, release } = await gated({ memoryBytes: 8 * 1024 * 1024 });
      const answers = [1, 2, 3].map(() => post(reviewOf(requestFor({ filling })), patient));
      await expect.poll(() => signals.length + server.waiting).toBe(3);
      await post(quick);
      const count = signals.length;
      release();
      await Promise.all(answers);
      return count;
    };
    expect(await running(["\\", Array(30_000).fill({})])).toBe(1);
    expect(await running(['"'.concat("{},".repeat(30_000))])).toBe(3);
  });

  test("when a caller goes, its signal aborts, no further handler starts, and its room is freed", async () => {
    const { open, post, server, signals, release, second, onDropped, refused, lines } = await gated();
    const callers = [1, 2, 3].map(() => open(patient));
    for (const { outgoing } of callers) outgoing.end(large);
    await expect.poll(() => [signals.length, server.waiting]).toEqual([1, 2]);
    for (const { outgoing } of callers) outgoing.destroy();
    await Promise.allSettled(callers.map(({ answer }) => answer));
    await expect.poll(() => signals[0].aborted).toBe(true);
    release();
    await expect.poll(() => onDropped).toHaveBeenCalledTimes(3);
    expect([second.mock.calls, refused, lines]).toEqual([[], [], []]);
    expect((await post(large, patient)).status).toBe(200);
  });

  test("a mutation that gives up on its signal has not failed", async () => {
    const run = vi.fn((_, { signal }) => once(signal, "abort").then(() => Promise.reject(new Error("gave up"))));
    const [onDropped, onHandled] = [vi.fn(), vi.fn()];
    const { open, lines } = await serve({ onDropped }, { mutations: named(run), onHandled });
    const { outgoing, answer } = open("/mutate/s3cret?timeout=30s");
    outgoing.end(good);
    await expect.poll(() => run).toHaveBeenCalled();
    outgoing.destroy();
    await expect(answer).rejects.toThrow();
    await expect.poll(() => onDropped).toHaveBeenCalledOnce();
    expect([onHandled.mock.calls, lines]).toEqual([[], []]);
  });

  test("a handler that runs on after its timeout keeps a large review's room", async () => {
    const { post, server, release } = await gated({}, { timeoutMs: 20 });
    expect((await post(large)).body).toContain("h1 timed out");
    const next = post(quick.padEnd(200_000), patient);
    await expect.poll(() => server.waiting).toBe(1);
    await post(quick);
    expect(server.waiting).toBe(1);
    release();
    expect((await next).status).toBe(200);
  });

  test("a slow sender loses its room to those who wait, and headers alone take none", async () => {
    const accepting = vi.fn(() => true);
    const { open, post, refused } = await serve({ accepting, converters });
    const headers = { "content-length": limit };
    const [silent, stranger] = [open(patient, { headers }), open("/convert/sites?timeout=30s", { headers })];
    silent.outgoing.write("{");
    stranger.outgoing.write(large);
    await expect.poll(() => accepting).toHaveBeenCalled();
    expect([(await post(large, patient)).status, refused]).toEqual([200, []]);

    const slow = open(patient, { headers });
    slow.outgoing.write(large);
    await expect.poll(async () => [(await post(large, patient)).status, refused]).toEqual([200, [408]]);
    expect(await slow.answer).toMatchObject({ status: 408, body: "The body arrives too slowly" });
    for (const { outgoing } of [silent, stranger]) outgoing.destroy();
    await Promise.allSettled([silent.answer, stranger.answer]);
  });

  test("past 100 that wait, a large conversion is refused at once", async () => {
    const { post, release, signals, server, refused } = await gated();
    const review = post(large, patient);
    await expect.poll(() => signals.length).toBe(1);
    const answers = Array.from({ length: 102 }, () => post(good.padEnd(70_000), "/convert/sites?timeout=30s"));
    await expect.poll(() => [server.waiting, refused]).toEqual([101, [503]]);
    release();
    expect((await statuses([review, ...answers])).filter(status => status !== 200)).toEqual([503]);
  });

  test("a conversion may be a long list, unless it could not fit in memory", async () => {
    const { post } = await serve({ converters });
    const list = JSON.stringify(Array(5000).fill({ text: "x".repeat(4000) }));
    expect(await post(list, "/convert/sites")).toMatchObject({ status: 200, body: String(list.length) });
    const dense = await post(`[${"{},".repeat(2_500_000)}{}]`, "/convert/sites");
    expect(dense).toMatchObject({ status: 413, body: expect.stringContaining("List them in pages") });
  });

  test("memoryBytes is checked", () => {
    expect(() => new WebhookServer({ tls: first, memoryBytes: 0 })).toThrow(/memoryBytes must be .* received 0/);
  });
});

describe("routes", () => {
  test("a wrong path gets 401, and no path is logged", async () => {
    const { post, lines, refused } = await serve();
    for (const path of ["/mutate", "/mutate/", "/mutate/s3cre", "/mutate/s3creT", "/validate/s3cret/x", "/mutate/%"]) {
      expect((await post(good, path)).status).toBe(401);
    }
    expect((await post(good, "/mutate/s3cret?timeout=10s")).status).toBe(200);
    expect(refused).toEqual(Array(6).fill(401));
    expect(lines).toHaveLength(7);
    expect(JSON.stringify(lines)).not.toContain("s3cre");
  });

  test("a function gives the paths that are valid now", async () => {
    let paths = ["old", "n w"];
    const { post } = await serve({ path: () => paths });
    const statuses = () =>
      Promise.all(["old", "n%20w", ""].map(async at => (await post(good, `/mutate/${at}`)).status));
    expect(await statuses()).toEqual([200, 200, 401]);
    paths = [""];
    expect(await statuses()).toEqual([401, 401, 401]);
  });

  test("without a path the bare routes serve; without admission only health and metrics do", async () => {
    expect((await (await serve({ path: undefined })).post(good, "/mutate")).status).toBe(200);
    const { post, get } = await serve({ admission: undefined, metrics: async () => "up 1\n" });
    expect((await post(good)).status).toBe(404);
    expect(await get("/healthz")).toMatchObject({ status: 200, body: "OK" });
    expect(await get("/metrics")).toMatchObject({
      body: "up 1\n",
      headers: { "content-type": expect.stringContaining("0.0.4") },
    });
  });

  test("until it is ready, /readyz says why and reviews get 503", async () => {
    let waiting = ["permission to list exemptions"];
    const { get, post, refused } = await serve({ waitingFor: () => waiting });
    expect(await get("/readyz")).toMatchObject({ status: 503, body: expect.stringContaining(waiting[0]) });
    expect([(await get("/healthz")).status, (await post(good)).status, refused]).toEqual([200, 503, [503]]);
    waiting = [];
    expect([(await get("/readyz")).status, (await post(good)).status]).toEqual([200, 200]);
  });

  test("accepting() overrides readiness for reviews", async () => {
    const { post } = await serve({ waitingFor: () => ["the webhook configuration"], accepting: () => true });
    expect((await post(good)).status).toBe(200);
  });

  test("a hook's throw gets 500, and one line with the uid", async () => {
    const { post, lines, refused } = await serve({}, { beforeHook: () => JSON.parse("") });
    expect((await post(good)).status).toBe(500);
    expect(lines).toMatchObject([{ level: "error", uid: "uid-1" }]);
    expect(refused).toEqual([500]);
  });

  test.each([
    ["throws", () => JSON.parse("")],
    ["rejects", async () => JSON.parse("")],
  ])("a refusal is still answered if onRefused %s", async (_, onRefused) => {
    const { post, lines } = await serve({ onRefused });
    expect((await post("no review")).status).toBe(400);
    expect(lines.at(-1)).toMatchObject({ level: "error", msg: "A listener of the server threw" });
  });

  test("the deadline comes from ?timeout=, else from the option", async () => {
    const patient = await serve({}, { validations: named(never), timeoutMs: 3_600_000 });
    expect((await patient.post(good, "/validate/s3cret?timeout=50ms")).body).toContain("h1 timed out");
    const hasty = await serve({}, { validations: named(never), timeoutMs: 50 });
    expect((await hasty.post(good, "/validate/s3cret?timeout=soon")).body).toContain("h1 timed out");
  });

  test("keep-alive outlasts the API server's 90 s", async () => {
    expect((await (await serve()).post(good)).headers["keep-alive"]).toBe("timeout=120");
    expect((await (await serve({ keepAliveTimeoutMs: 95_000 })).post(good)).headers["keep-alive"]).toBe("timeout=95");
  });
});

describe("certificates", () => {
  /** Lays files out as kubelet does: each is a link through `..data`, and an update swaps that one link. */
  async function project(directory: string, version: string, pair) {
    await mkdir(join(directory, version));
    await writeFile(join(directory, version, "tls.crt"), pair.cert);
    await writeFile(join(directory, version, "tls.key"), pair.key);
    await symlink(version, join(directory, "..data_tmp"));
    await rename(join(directory, "..data_tmp"), join(directory, "..data"));
  }

  test("swapped as kubelet does, they reload with no request dropped; broken pairs are ignored", async ({
    directory,
  }) => {
    const tls = { certPath: join(directory, "tls.crt"), keyPath: join(directory, "tls.key") };
    await project(directory, "..1", first);
    await symlink("..data/tls.crt", tls.certPath);
    await symlink("..data/tls.key", tls.keyPath);
    const { post, lines } = await serve({ tls });
    const seen = new Set();
    const untilLogged = (level: string, count: number) =>
      vi.waitUntil(
        async () => {
          const [kept, fresh] = [await post(good), await post(good, undefined, { agent: false })];
          seen.add(`kept ${kept.status} ${kept.subject}`).add(`new ${fresh.status} ${fresh.subject}`);
          return lines.filter(line => line.level === level && line.certPath).length >= count;
        },
        { ...patience, interval: 100 },
      );

    await project(directory, "..2", { cert: second.cert, key: first.key });
    await untilLogged("warn", 1);
    await project(directory, "..3", { cert: second.cert.slice(0, 200), key: first.key });
    await untilLogged("warn", 2);
    expect([...seen]).toEqual(["kept 200 first", "new 200 first"]);

    await project(directory, "..4", second);
    await untilLogged("info", 1);
    await untilLogged("info", 1);
    expect([...seen]).toEqual(["kept 200 first", "new 200 first", "new 200 second"]);
  });

  test("setCertificate takes a good pair, and keeps the current one over a bad one", async () => {
    const { server, post } = await serve();
    server.setCertificate(second);
    for (const pair of [
      { cert: "", key: "" },
      { ...first, key: second.key },
    ]) {
      expect(() => server.setCertificate(pair)).toThrow("must be a PEM pair");
    }
    expect((await post(good)).subject).toBe("second");
  });

  test("listen names a missing file, and rejects for a port in use", async () => {
    const tls = { certPath: "/nonexistent/tls.crt", keyPath: "/nonexistent/tls.key" };
    await expect(new WebhookServer({ tls }).listen(0, "127.0.0.1")).rejects.toThrow("/nonexistent/tls.");
    const { port } = await serve();
    await expect(new WebhookServer({ tls: first }).listen(port, "127.0.0.1")).rejects.toThrow("EADDRINUSE");
  });
});

describe("closing", () => {
  test("fails readiness, and serves on with Connection: close", async () => {
    const { server, get, post } = await serve();
    expect((await post(good)).headers.connection).toBe("keep-alive");
    vi.useFakeTimers({ toFake: ["setTimeout"] });
    const closed = server.close({ lingerMs: 5000 });
    try {
      expect(await get("/readyz")).toMatchObject({ status: 503, body: "Shutting down" });
      expect(await post(good)).toMatchObject({ status: 200, headers: { connection: "close" } });
      expect((await get("/healthz")).status).toBe(200);
      vi.advanceTimersByTime(5000);
    } finally {
      vi.useRealTimers();
    }
    await closed;
    await expect(post(good)).rejects.toThrow("ECONNREFUSED");
  });

  test("waits for a review under way, and not for a connection that was never used", async () => {
    let approve;
    const validations = named(request => new Promise(resolve => (approve = () => resolve(request.Approve()))));
    const { server, port, post } = await serve({}, { validations, timeoutMs: 3_600_000 });
    const unused = connect({ host: "127.0.0.1", port, ca }).on("error", () => {});
    await once(unused, "secureConnect");
    const answer = post(good);
    await expect.poll(() => approve).toBeDefined();

    const closed = server.close({ lingerMs: 0, drainMs: 3_600_000 });
    await expect.poll(() => post("").catch(error => error.code)).toBe("ECONNREFUSED");
    approve();
    expect(JSON.parse((await answer).body).response.allowed).toBe(true);
    await closed;
  });

  test("gives up after drainMs, and says so", async () => {
    const run = vi.fn(never);
    const { server, post, lines } = await serve({}, { validations: named(run) });
    const answer = post(good).catch(error => error.code);
    await expect.poll(() => run).toHaveBeenCalled();
    await server.close({ lingerMs: 0, drainMs: 20 });
    expect(await answer).toBe("ECONNRESET");
    expect(lines).toMatchObject([{ msg: "Closing with requests unanswered", requests: 1 }]);
  });
});
