import { once } from "node:events";
import { createServer } from "node:http";
import { request as post } from "node:https";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { a, Client } from "@keelson/client";
import { context, propagation, SpanKind, SpanStatusCode, trace } from "@opentelemetry/api";
import { InMemorySpanExporter, NodeTracerProvider, SimpleSpanProcessor } from "@opentelemetry/sdk-trace-node";
import { afterAll, expect } from "vitest";
import { test } from "../../../tools/test-support/src/index.js";
import { capability, define, run } from "./support.js";

const exporter = new InMemorySpanExporter();
new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }).register();
afterAll(() => [trace, context, propagation].forEach(api => api.disable()));

const value = "hunter2-value";
const spans = name => exporter.getFinishedSpans().filter(span => span.name === name);
const childrenOf = parent =>
  exporter.getFinishedSpans().filter(span => span.parentSpanContext?.spanId === parent.spanContext().spanId);
const recorded = () =>
  JSON.stringify(exporter.getFinishedSpans().map(span => [span.name, span.attributes, span.events, span.status]));

test("a review continues the API server's trace, and holds its handler's calls", async ({
  cluster,
  namespace,
  api,
  onTestFinished,
}) => {
  const rules = capability({ namespaces: [namespace] });
  rules
    .When(a.ConfigMap)
    .IsCreated()
    .Validate(async map => {
      await client.list(a.Pod, { namespace, labelSelector: `owner=${map.Raw.data.key}` });
      return map.Deny(`no ${map.Raw.data.key}`);
    });
  const { runtime, client } = await run({ cluster, namespace, onTestFinished }, define(rules), { role: "admission" });
  const port = await runtime.server({ tls: cluster.tls, path: "p" }).listen(0, "127.0.0.1");
  const configurations = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
  const webhook = {
    name: "test.example.com",
    clientConfig: { url: `https://127.0.0.1:${port}/validate/p`, caBundle: btoa(cluster.tls.ca) },
    rules: [{ operations: ["CREATE"], apiGroups: [""], apiVersions: ["v1"], resources: ["configmaps"] }],
    namespaceSelector: { matchLabels: { "kubernetes.io/metadata.name": namespace } },
    ...{ admissionReviewVersions: ["v1"], sideEffects: "None", timeoutSeconds: 30 },
  };
  await api("POST", configurations, { metadata: { name: namespace }, webhooks: [webhook] });
  onTestFinished(() => api("DELETE", `${configurations}/${namespace}`));

  const map = { metadata: { name: "settings", namespace }, data: { key: value } };
  const create = () => client.create(a.ConfigMap, map, { dryRun: true }).catch(error => error.message);
  await expect.poll(create).toContain(`no ${value}`);

  const [review, write] = [spans("validate").at(-1), spans("POST").at(-1)];
  expect(review.spanContext().traceId).toBe(write.spanContext().traceId);
  expect(review).toMatchObject({ kind: SpanKind.SERVER, parentSpanContext: { isRemote: true } });
  expect(review.attributes).toEqual({
    "http.response.status_code": 200,
    "keelson.review.uid": expect.any(String),
    "keelson.review.operation": "CREATE",
    "keelson.review.allowed": false,
    "keelson.object.kind": "ConfigMap",
    "keelson.object.name": "settings",
    "k8s.namespace.name": namespace,
  });
  expect(childrenOf(review).at(-1)).toMatchObject({
    kind: SpanKind.CLIENT,
    attributes: { "url.path": `/api/v1/namespaces/${namespace}/pods`, "http.response.status_code": 200 },
  });
  expect(write).toMatchObject({
    status: { code: SpanStatusCode.ERROR },
    attributes: { "http.response.status_code": 403, "error.type": "ApiError" },
  });

  const wrong = post({ host: "127.0.0.1", port, ca: cluster.tls.ca, method: "POST", path: `/validate/${value}` });
  await once(wrong.end("{}"), "response").then(([response]) => response.resume());
  await expect.poll(() => spans("validate").at(-1).attributes["error.type"]).toBe("401");
  expect(recorded()).not.toContain(value);
});

test("each run is a trace, with its calls and the handler's own spans", async ({
  cluster,
  namespace,
  api,
  onTestFinished,
}) => {
  const rules = capability({ namespaces: [namespace] });
  const maps = () => rules.When(a.ConfigMap).IsCreatedOrUpdated().WithName("site");
  let runs = 0;
  maps()
    .Alias("seen")
    .Watch(() => {});
  maps()
    .Alias("site")
    .Owns(a.Secret)
    .Reconcile(async (map, _phase, _log, { apply }) => {
      if (++runs === 1) throw new RangeError(`cannot use ${map.data.key}`);
      trace.getTracer("mine").startSpan("own").end();
      await apply(a.Secret, { metadata: { name: "child" }, stringData: map.data });
      return runs === 2 ? { requeueAfterMs: 1 } : undefined;
    })
    .Finalize(() => {});
  rules.OnSchedule({ name: "job", every: 10, unit: "seconds", run() {} });
  await trace
    .getTracer("mine")
    .startActiveSpan("start", () => run({ cluster, namespace, onTestFinished }, define(rules), { role: "watcher" }));
  const path = `/api/v1/namespaces/${namespace}/configmaps`;
  await api("POST", path, { metadata: { name: "site" }, data: { key: value } });
  await expect.poll(() => spans("reconcile site").length).toBeGreaterThanOrEqual(3);
  await api("DELETE", `${path}/site`);
  const names = ["watch seen", "reconcile site", "finalize site", "schedule job"];
  await expect.poll(() => names.filter(name => spans(name).length === 0)).toEqual([]);

  const [failed, succeeded] = spans("reconcile site");
  expect(failed).toMatchObject({ status: { code: SpanStatusCode.ERROR }, attributes: { "error.type": "RangeError" } });
  expect(succeeded.status.code).toBe(SpanStatusCode.UNSET);
  expect(succeeded.attributes).toEqual({
    "keelson.binding": "site",
    "keelson.object.kind": "ConfigMap",
    "keelson.object.name": "site",
    "k8s.namespace.name": namespace,
  });
  expect(childrenOf(succeeded).map(({ name }) => name)).toEqual(expect.arrayContaining(["own", "PATCH"]));
  expect(names.flatMap(spans).filter(span => span.parentSpanContext)).toEqual([]);
  expect(recorded()).not.toMatch(new RegExp(`${value}|${btoa(value)}`));
});

test("a call sends its own span as the parent, on every attempt", async ({ directory, onTestFinished }) => {
  const parents = [];
  const server = createServer(({ headers }, response) => {
    response.writeHead(parents.push(headers.traceparent) === 1 ? 429 : 200).end();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const kubeconfig = join(directory, "kubeconfig");
  const cluster = { server: `http://127.0.0.1:${server.address().port}`, "insecure-skip-tls-verify": true };
  const contexts = [{ name: "a", context: { cluster: "a", user: "a" } }];
  const users = [{ name: "a", user: {} }];
  await writeFile(
    kubeconfig,
    JSON.stringify({ clusters: [{ name: "a", cluster }], users, contexts, "current-context": "a" }),
  );
  const client = new Client({ kubeconfig });
  onTestFinished(() => client.close().then(() => void server.close()));

  await client.request({ method: "GET", path: `/thing?key=${value}` });
  const calls = spans("GET").filter(({ attributes }) => attributes["url.path"] === "/thing");
  const [{ traceId, spanId }] = calls.map(span => span.spanContext());
  expect([calls.length, parents]).toEqual([1, Array(2).fill(`00-${traceId}-${spanId}-01`)]);
});
