import { once } from "node:events";
import { request as post } from "node:https";
import { expect } from "vitest";
import { spawnModule, test as base } from "../../../tools/test-support/src/index.js";
import { request } from "./support.js";

const source = `
  import { readFileSync } from "node:fs";
  import { a, Capability, Module } from "keelson";
  const rules = new Capability({ name: "rules" });
  let release, held = 0;
  const gate = new Promise(resolve => (release = resolve));
  rules.When(a.ConfigMap).IsCreatedOrUpdated().Validate(async map => {
    const { name } = map.Raw.metadata;
    if (name === "held") await (held++, gate);
    if (name === "release") release();
    // It holds the thread as computing would, and leaves the machine's cores to other tests.
    if (name === "busy") Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 60);
    const peakMB = /VmHWM:\\s+(\\d+)/.exec(readFileSync("/proc/self/status", "utf8"))[1] * 1024 / 1e6;
    return map.Approve([JSON.stringify({ held, peakMB })]);
  });
  new Module({ keelson: { uuid: "load", onError: "reject" } }, [rules]);`;

const kind = { group: "", version: "v1", kind: "ConfigMap" };
const review = (name, data = {}, operation = "CREATE") => ({
  request: request({ name, namespace: "shop" }, { kind, operation, fields: { data } }),
});

const test = base.extend({
  async webhook({ cluster, namespace, onTestFinished }, use) {
    const env = { KEELSON_NAMESPACE: namespace, NODE_OPTIONS: "--max-old-space-size=256" };
    const module = await spawnModule({ cluster, onTestFinished }, source, env);
    await module.ready();
    const path = "/validate/path?timeout=30s";
    const options = { host: "127.0.0.1", port: await module.port(), ca: cluster.tls.ca, agent: false };
    await use({
      /** On a connection of its own. The status is 0 if there is no answer. */
      send(body, signal) {
        const outgoing = post({ ...options, method: "POST", path, signal }).on("error", () => {});
        return once(outgoing.end(body), "response").then(
          ([response]) => response.resume().statusCode,
          () => 0,
        );
      },
      ask: async name => JSON.parse(JSON.parse((await module.fetch(path, review(name))).text).response.warnings[0]),
      probe: async path => (await module.fetch(path, undefined, false)).status,
      async metrics() {
        const { text } = await module.fetch("/metrics");
        return name => Number(new RegExp(`^keelson_admission_${name}(?:\\{.*\\})? (.+)$`, "m").exec(text)?.[1] ?? 0);
      },
    });
  },
});

test("200 reviews of 900 kB wait their turn in under 350 MB, and small ones pass", async ({ webhook }) => {
  const body = Buffer.from(JSON.stringify(review("held", { text: "x".repeat(900_000) })));
  const answers = Array.from({ length: 200 }, () => webhook.send(body));
  const inFlight = async () => (await webhook.ask("small")).held + (await webhook.metrics())("waiting_reviews");
  await expect.poll(inFlight, { interval: 200 }).toBe(200);
  expect((await webhook.ask("release")).held).toBeLessThan(30);
  // On a starved machine, the last may run out of time.
  const statuses = await Promise.all(answers);
  expect(statuses.filter(status => status !== 200 && status !== 503)).toEqual([]);
  expect(statuses.filter(status => status === 200).length).toBeGreaterThan(30);
  expect((await webhook.ask("small")).peakMB).toBeLessThan(350);
});

test("reviews of the largest ConfigMap, six bytes for each, are answered in under 350 MB", async ({ webhook }) => {
  const text = JSON.stringify(review("angles", { text: "€ANGLES" }, "UPDATE"));
  const body = Buffer.from(text.replaceAll("ANGLES", "\\u003c".repeat(1_048_000)));
  // On a starved machine, one may run out of time in the line.
  const insist = () => webhook.send(body).then(status => (status === 503 ? insist() : status));
  expect(await Promise.all(Array.from({ length: 10 }, insist))).toEqual(Array(10).fill(200));
  expect((await webhook.ask("small")).peakMB).toBeLessThan(350);
});

test("behind 300 busy reviews probes are answered, waiting is measured, and callers may leave", async ({ webhook }) => {
  const body = JSON.stringify(review("busy"));
  const callers = Array.from({ length: 300 }, () => new AbortController());
  const answers = callers.map(({ signal }) => webhook.send(body, signal));
  const sum = async (...names) => names.map(await webhook.metrics()).reduce((total, value) => total + value);
  const answered = "review_duration_seconds_count";
  await expect.poll(() => sum("waiting_reviews", answered)).toBe(300);
  await expect.poll(() => sum(answered)).toBeGreaterThan(30);
  expect([await webhook.probe("/healthz"), await webhook.probe("/readyz")]).toEqual([200, 200]);
  expect(await sum("waiting_reviews")).toBeGreaterThan(0);

  for (const caller of callers) caller.abort();
  await Promise.all(answers);
  await expect.poll(() => sum("dropped_total", answered)).toBe(300);
  const metric = await webhook.metrics();
  expect(metric("dropped_total")).toBeGreaterThan(0);
  expect(metric("handler_total")).toBe(300 - metric("dropped_total"));
  expect(metric("review_duration_seconds_sum")).toBeGreaterThan(2 * metric("handler_duration_seconds_sum"));
});
