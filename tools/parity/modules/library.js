// Everything that needs no cluster.
import { once } from "node:events";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { a, Capability, fetch, fetchStatus, kind, Log, metricsCollector, PeprModule, PeprUtils, R } from "pepr";
import { PeprMutateRequest, PeprValidateRequest, RegisterKind, sdk } from "pepr";
import { attempt, manifest, note } from "./probe.js";

const required = createRequire(import.meta.url)("pepr");
const types = (object, names) => Object.fromEntries(names.split(" ").map(name => [name, typeof object[name]]));
const names = object =>
  Object.keys(object)
    .filter(name => name !== "default")
    .sort();

const exported =
  "a Capability fetch fetchStatus K8s kind Log metricsCollector PeprModule PeprMutateRequest PeprUtils " +
  "PeprValidateRequest R RegisterKind sdk";
note("exports", types({ ...required }, exported));
note("kinds", Object.fromEntries(Object.entries(kind).map(([name, model]) => [name, model.name])));
note("a is kind", a.Pod === kind.Pod && names(a).join() === names(kind).join());
note("R", { names: names(R), result: R.mergeDeepRight({ x: { y: 1 } }, { x: { z: R.sum([1, 2]) } }) });
note("fetchStatus", { ...fetchStatus });
note("sdk", names(sdk));
note("PeprUtils", names(PeprUtils));

const child = Log.child({ part: "library" });
child.level = "warn";
note("Log", { level: Log.level, child: child.level, bindings: child.bindings(), levels: Log.levels.values });
Log.info({ sample: true }, "A line of %s", "text");

const texts = [
  "",
  "plain",
  "Team A/b_c",
  "--x--",
  "9lives9",
  "a--b",
  "a. b",
  "café ☕",
  "tab\there\n",
  "\0",
  "x".repeat(70),
];
const overTexts = action => Object.fromEntries(texts.map(text => [JSON.stringify(text), action(text)]));
note("sanitizeResourceName", overTexts(sdk.sanitizeResourceName));
note("base64Encode", overTexts(PeprUtils.base64Encode));
note("base64Decode", overTexts(R.pipe(PeprUtils.base64Encode, PeprUtils.base64Decode)));
note(
  "isAscii",
  overTexts(text => PeprUtils.isAscii.test(text)),
);
for (const [name, secret] of Object.entries({ empty: {}, mixed: { data: { t: "aGk=", b: "/wA=", e: "" } } })) {
  await attempt(`base64 maps: ${name}`, () => {
    const skipped = PeprUtils.convertFromBase64Map(secret);
    const decoded = structuredClone(secret);
    PeprUtils.convertToBase64Map(secret, skipped);
    return { skipped, decoded, encoded: secret };
  });
}

const owner = { apiVersion: "v1", kind: "ConfigMap", metadata: { name: "owner", uid: "1" } };
note(
  "getOwnerRefFrom",
  [[], [true], [false, true], [undefined, false]].map(flags => sdk.getOwnerRefFrom(owner, ...flags)),
);

const pod = () => ({
  metadata: { name: "p", labels: { set: "1", empty: "" }, annotations: { set: "1", empty: "" } },
  spec: { containers: [{ name: "c" }], initContainers: [{ name: "i" }], ephemeralContainers: [{ name: "e" }] },
});
const review = (more = {}) => ({ uid: "1", operation: "UPDATE", object: pod(), oldObject: { old: true }, ...more });
for (const [name, Request] of Object.entries({ PeprMutateRequest, PeprValidateRequest })) {
  await attempt(`${name}: no object`, () => new Request(review({ object: undefined })).Raw, {
    fails: /request.object/,
  });
  await attempt(`${name}: DELETE`, () => new Request(review({ operation: "DELETE", object: null })).Raw);
  const request = new Request(review());
  sdk.containers(request)[0].image = "edited";
  note(name, {
    ...{ Raw: request.Raw, Request: request.Request, OldResource: request.OldResource },
    has: ["set", "empty", "absent"].map(key => [request.HasLabel(key), request.HasAnnotation(key)]),
    lists: [undefined, "containers", "initContainers", "ephemeralContainers"].map(list =>
      sdk.containers(request, list),
    ),
    none: sdk.containers(new Request(review({ object: {} }))),
  });
}
note(
  "dry runs",
  [true, false, undefined].map(dryRun =>
    R.pick(["IsDryRun", "PermitSideEffects"], new PeprMutateRequest(review({ dryRun }))),
  ),
);
const bare = new PeprMutateRequest(review({ object: {} }));
note("setters", bare.RemoveLabel("x").RemoveAnnotation("x").SetLabel("l", "1").SetAnnotation("n", "2").Raw);
note("removers", new PeprMutateRequest(review()).RemoveLabel("set").RemoveAnnotation("set").Raw.metadata);
const emptied = new PeprMutateRequest(review()).RemoveLabel("empty").RemoveAnnotation("empty");
note("empty values are removed", !emptied.HasLabel("empty") && !emptied.HasAnnotation("empty"));
const merged = new PeprMutateRequest(review());
const before = merged.Raw;
const result = merged.Merge({
  metadata: { labels: { set: null, more: "2" }, name: undefined },
  spec: { containers: [] },
});
note("Merge", { result, Raw: merged.Raw, before, same: before === merged.Raw });
const judge = new PeprValidateRequest(review());
note("Approve", { plain: judge.Approve(), warned: judge.Approve(["w"]), empty: judge.Approve([]) });
note("Deny", {
  bare: judge.Deny(),
  plain: judge.Deny("no"),
  coded: judge.Deny("no", 403),
  warned: judge.Deny("no", 403, ["w"]),
});

const capability = new Capability({ name: "shop", description: "A shop", namespaces: ["x"] });
const { When, OnSchedule } = capability;
note("Capability", R.pick(["name", "description", "namespaces", "hasSchedule"], capability));
note("Capability: no namespaces", new Capability({ name: "bare", description: "" }).namespaces);
const storeMethods = "getItem setItem removeItem clear setItemAndWait removeItemAndWait subscribe onReady";
note("stores", [types(capability.Store, storeMethods), types(capability.ScheduleStore, storeMethods)]);
const nothing = () => {};
When(a.Pod).IsCreated().InNamespace("x").WithLabel("l", "1").Alias("first").Mutate(nothing).Validate(nothing);
note(
  "bindings",
  capability.bindings.map(({ event, alias, model, kind, filters }) => [
    event,
    alias,
    model.name,
    kind.kind,
    filters.namespaces,
    filters.labels,
  ]),
);
note("bindings have isMutate", "isMutate" in capability.bindings[0]);

class Unregistered extends a.GenericKind {}
class Gadget extends a.GenericKind {}
const gadget = { group: "example.com", version: "v1", kind: "Gadget" };
const accepted = action => () => (action(), "accepted");
await attempt(
  "When: no kind",
  accepted(() => When(Unregistered)),
  { fails: /Unregistered/ },
);
await attempt(
  "When: a kind beside the class",
  accepted(() => When(Unregistered, gadget)),
);
await attempt(
  "RegisterKind",
  accepted(() => (RegisterKind(Gadget, gadget), When(Gadget))),
);
await attempt(
  "RegisterKind: twice",
  accepted(() => RegisterKind(Gadget, gadget)),
  { fails: /already registered/ },
);
await attempt(
  "OnSchedule",
  () => (OnSchedule({ name: "s", every: 1, unit: "hour", run: nothing }), capability.hasSchedule),
);
await attempt(
  "OnSchedule: too often",
  accepted(() => OnSchedule({ name: "t", every: 9, unit: "seconds", run: nothing })),
  { fails: /at least 10 seconds/ },
);
await attempt(
  "PeprModule: bad onError",
  accepted(() => new PeprModule(manifest("m", { onError: "retry" }))),
  { fails: /must be one of/i },
);
await attempt(
  "PeprModule: no onError",
  accepted(() => new PeprModule(manifest("m", { onError: undefined }))),
  { fails: /must be one of/i },
);

const metrics = metricsCollector;
metrics.addCounter("sales", "Sales");
metrics.addCounter("sales", "Again");
metrics.addGauge("stock", "Stock", ["item"]);
metrics.addSummary("wait", "Wait");
metrics.incCounter("sales");
metrics.incCounter("unknown");
metrics.incGauge("stock", { item: "pen" });
metrics.incGauge("stock", { item: "ink" }, 5);
metrics.observeEnd(performance.now(), "wait");
metrics.observeEnd(performance.now());
metrics.error();
metrics.alert();
metrics.initCacheMissWindow("first");
metrics.incCacheMiss("second");
metrics.incRetryCount("3");
await attempt(
  "addGauge without labels",
  accepted(() => metrics.addGauge("bare_level", "Level")),
  { fails: /reading 'length'/ },
);
const lines = (await metrics.getMetrics()).split("\n").filter(line => /^(# TYPE )?pepr_(?!bare)/.test(line));
note(
  "metrics count timeouts from the start",
  lines.some(line => line.includes("_timeouts")),
);
note(
  "metrics",
  Object.fromEntries(
    lines
      .filter(line => !line.includes("_timeouts"))
      .map(line => [line.replace(/ \S+$/, ""), /quantile|_sum/.test(line) || line.split(" ").at(-1)]),
  ),
);

const replies = {
  "/json": [200, "application/json; charset=utf-8", '{"n":1}'],
  "/text": [200, "text/plain", '{"n":1}'],
  "/missing": [404, "application/json", '{"message":"gone"}'],
  "/broken": [200, "application/json", "{"],
  "/empty": [204, "application/json", ""],
};
const server = createServer((request, response) => {
  const [status, type, body] = replies[request.url];
  response.writeHead(status, { "content-type": type, "x-method": request.method, connection: "close" }).end(body);
});
await once(server.listen(0, "127.0.0.1"), "listening");
const url = `http://127.0.0.1:${server.address().port}`;
const fetched = async (path, init) => {
  const { headers, e, ...rest } = await fetch(url + path, init);
  return { ...rest, method: headers?.get("x-method"), e: e?.name };
};
for (const path of Object.keys(replies)) await attempt(`fetch ${path}`, () => fetched(path));
await attempt("fetch POST", () => fetched("/json", { method: "POST", body: "x" }));
await once(server.close(), "close");
await attempt("fetch with no server", () => fetched("/json"));

note("finished", true);
