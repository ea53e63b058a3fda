// The fluent client, in a process with no module.
import * as fluent from "kubernetes-fluent-client";
import { a, K8s, RegisterKind, sdk } from "pepr";
import { append, attempt, note, until } from "./probe.js";

const namespace = "client";
const at = (name, more) => ({ name, namespace, ...more });
const maps = () => K8s(a.ConfigMap).InNamespace(namespace);
const named = list => list.items.map(item => item.metadata.name);
const managers = async name =>
  (await maps().Get(name)).metadata.managedFields.map(each => `${each.manager} ${each.operation}`);

const partial = { metadata: at("applied", { labels: { tier: "web", flag: "" } }), data: { k: "1" } };
await attempt("Apply", () => K8s(a.ConfigMap).Apply(partial));
note("Apply fills in its argument", partial);
await attempt("Apply: unknown field", () => K8s(a.ConfigMap).Apply({ metadata: at("applied"), bogus: 1 }), {
  fails: 500,
});
await attempt("Create", () =>
  K8s(a.ConfigMap).Create({ metadata: at("created", { labels: { tier: "db" } }), data: { k: "1" } }),
);
await attempt("Create: exists", () => K8s(a.ConfigMap).Create({ metadata: at("created") }), { fails: 409 });
await attempt(
  "Create: generateName",
  async () => (await K8s(a.Secret).Create({ metadata: { generateName: "g-", namespace } })).metadata.generateName,
);
await attempt("manager of Apply", () => managers("applied"));
await attempt("manager of Create", () => managers("created"));
const contested = () => ({ metadata: at("created"), data: { k: "2" } });
await attempt("Apply: conflict", () => K8s(a.ConfigMap).Apply(contested()), { fails: 409 });
await attempt("Apply: force", () => K8s(a.ConfigMap).Apply(contested(), { force: true }));
await attempt("Patch", () => K8s(a.ConfigMap, at("created")).Patch([{ op: "add", path: "/data/p", value: "1" }]));
await attempt(
  "Patch: failed test",
  () => K8s(a.ConfigMap, at("created")).Patch([{ op: "test", path: "/data/p", value: "2" }]),
  { fails: 422 },
);
await attempt("Patch: empty", () => K8s(a.ConfigMap, at("created")).Patch([]), { fails: /No operations/ });

await attempt("Get", () => maps().Get("applied"));
await attempt("Get: name in the constructor", () => K8s(a.ConfigMap, at("applied")).Get());
await attempt("Get: missing", () => maps().Get("missing"), { fails: 404 });
await attempt("Get: two names", () => K8s(a.ConfigMap, at("applied")).Get("created"), {
  fails: /Name already specified/,
});
await attempt("Get: no namespace", () => K8s(a.ConfigMap).Get("applied"), { fails: 404, statusOnly: true });
await attempt("Get: cluster-scoped", () => K8s(a.Namespace).Get(namespace));
await attempt("a failure is an Error", () =>
  maps()
    .Get("missing")
    .catch(error => error instanceof Error),
);
await attempt("list", async () => {
  const { items, ...list } = await maps().Get();
  return { ...list, items: items.map(({ metadata, data }) => ({ metadata, data })) };
});
await attempt("kind of a listed object", async () => (await maps().Get()).items[0].kind);
await attempt("WithLabel", async () => named(await maps().WithLabel("tier", "web").Get()));
await attempt("WithLabel: key", async () => named(await K8s(a.ConfigMap).WithLabel("tier").Get()));
await attempt("WithLabel: twice", async () => named(await maps().WithLabel("tier").WithLabel("flag", "").Get()));
await attempt(
  "WithLabel: a second condition in the value",
  async () => named(await maps().WithLabel("tier", "web,flag").Get()),
  { fails: /value of label tier/ },
);
await attempt(
  "WithLabel: a second condition in the key",
  async () => named(await maps().WithLabel("tier,flag").Get()),
  { fails: /label's key/ },
);
const selections = {
  "!key": "!flag",
  "a set of one": "tier in (web)",
  "a set of two": "tier in (web, cache)",
  "outside a set": "tier notin (web)",
};
for (const [name, selector] of Object.entries(selections)) {
  await attempt(`WithLabel: ${name}`, async () => named(await maps().WithLabel(selector).Get()));
}
await attempt("WithField", async () => named(await maps().WithField("metadata.name", "created").Get()));
await attempt("filters in the constructor", async () =>
  named(await K8s(a.ConfigMap, { namespace, labels: { tier: "db" }, fields: { "metadata.name": "created" } }).Get()),
);
await attempt("kindOverride", () =>
  K8s(a.GenericKind, { ...at("applied"), kindOverride: { group: "", version: "v1", kind: "ConfigMap" } }).Get(),
);
await attempt("InNamespace: twice", () => maps().InNamespace("other").Get(), {
  fails: /InNamespace is not a function/,
});
await attempt(
  "InNamespace: also in the constructor",
  () => K8s(a.ConfigMap, { namespace }).InNamespace("other").Get(),
  { fails: /Namespace already specified/ },
);
await attempt("Raw", () => K8s(a.ConfigMap).Raw(`/api/v1/namespaces/${namespace}/configmaps/applied`));
await attempt("Raw: text", () => K8s(a.ConfigMap).Raw("/livez"));
await attempt(
  "Raw: a method",
  () => K8s(a.ConfigMap).Raw(`/api/v1/namespaces/${namespace}/configmaps/missing`, "DELETE"),
  { fails: 404 },
);

class Widget extends a.GenericKind {}
class Absent extends a.GenericKind {}
RegisterKind(Widget, { group: "example.com", version: "v1", kind: "Widget" });
RegisterKind(Absent, { group: "absent.example.com", version: "v1", kind: "Absent", plural: "absentees" });
await attempt("Apply: custom kind", () => K8s(Widget).Apply({ metadata: at("w"), spec: { size: 1 } }));
await attempt("PatchStatus", () =>
  K8s(Widget).PatchStatus({ metadata: at("w"), spec: { size: 2 }, status: { ready: true } }),
);
await attempt("PatchStatus: merges", () =>
  K8s(Widget).PatchStatus({ metadata: at("w"), status: { ready: null, n: 1 } }),
);
class Gizmo extends fluent.GenericKind {}
fluent.RegisterKind(Gizmo, { group: "example.com", version: "v1", kind: "Gizmo" });
await attempt("one kind registry", async () => [(await K8s(Gizmo).Get()).kind, (await fluent.K8s(Widget).Get()).kind]);
await attempt("Get: no CRD", () => K8s(Absent).Get(), { fails: 404 });
await attempt("Delete: no CRD", () => K8s(Absent).InNamespace(namespace).Delete("x"));

const finalizers = async (...steps) => {
  for (const [operation, name] of steps) await maps().Finalize(operation, name, "applied");
  return (await maps().Get("applied")).metadata.finalizers;
};
await attempt("Finalize: add", () =>
  finalizers(["add", "example.com/a"], ["add", "example.com/a"], ["add", "example.com/b"]),
);
await attempt("Finalize: remove", () => finalizers(["remove", "example.com/a"], ["remove", "example.com/a"]));
await attempt("Finalize: remove the last", () => finalizers(["remove", "example.com/b"]));
await attempt(
  "Finalize: remove from a missing object",
  () =>
    maps()
      .Finalize("remove", "example.com/a", "missing")
      .then(() => "resolves"),
  { fails: 404, statusOnly: true },
);

const labels = { app: "web" };
const spec = { containers: [{ name: "c", image: "web" }] };
const deployments = () => K8s(a.Deployment).InNamespace(namespace);
await K8s(a.Deployment).Apply({
  metadata: at("web"),
  spec: { selector: { matchLabels: labels }, template: { metadata: { labels }, spec } },
});
await K8s(a.Service).Apply({
  metadata: at("web"),
  spec: { selector: labels, clusterIP: "None", ports: [{ port: 80 }] },
});
for (const name of ["web-1", "web-2"])
  await K8s(a.Pod).Apply({ metadata: at(name, { labels }), spec: { ...spec, nodeName: "node" } });
const pods = () => K8s(a.Pod).InNamespace(namespace);
await attempt("Scale", async () => [
  await deployments().Scale(3, "web"),
  (await deployments().Get("web")).spec.replicas,
]);
await attempt("Logs: Pod", () => pods().Logs("web-1"));
await attempt("Logs: Deployment", () => deployments().Logs("web"));
await attempt("Logs: Service", () => K8s(a.Service).InNamespace(namespace).Logs("web"));
await attempt("Logs: ConfigMap", () => maps().Logs("applied"), { fails: /must be Pod|works on Pod/ });
await attempt("Proxy: no endpoints", () => K8s(a.Service).InNamespace(namespace).Proxy("web", "80"), { fails: 404 });
await attempt("Proxy: ConfigMap", () => maps().Proxy("applied"), { fails: /Pod, Service/ });
await attempt("Evict", async () => [
  await pods().Evict("web-1"),
  (await pods().Get("web-1")).metadata.deletionTimestamp,
]);
await attempt("Evict: missing", () => pods().Evict("missing"));

await attempt("writeEvent", async () => {
  const source = { eventType: "Normal", eventReason: "Seen", reportingComponent: "parity", reportingInstance: "one" };
  const result = await sdk.writeEvent(await maps().Get("applied"), { message: "hello", type: "Warning" }, source);
  const [{ metadata, ...event }] = (await K8s(a.CoreEvent).InNamespace(namespace).Get()).items;
  return { result, event: { ...event, kind: "Event", apiVersion: "v1" }, generateName: metadata.generateName };
});

const events = new Set();
let deleted = false;
const watcher = maps()
  .WithLabel("tier", "web")
  .Watch((object, phase) => {
    append("Watch", [phase, object.metadata.name, object.data]);
    deleted ||= phase === "DELETED";
  });
for (const name of ["list", "connect", "data", "init_cache_miss"]) watcher.events.on(name, () => events.add(name));
note("Watch: start", (await watcher.start()) instanceof AbortController);
await until(() => events.has("connect"));
await K8s(a.ConfigMap, at("applied")).Patch([{ op: "add", path: "/data/k", value: "2" }]);
await attempt("Delete: by object", () => K8s(a.ConfigMap).Delete({ metadata: at("applied") }));
await until(() => deleted);
watcher.close();
note("Watch: events", [...events].sort());

const left = async action => [await action(), named(await maps().Get())];
for (const name of ["one", "two"]) await K8s(a.ConfigMap).Create({ metadata: at(name) });
await attempt("Delete: missing", () => maps().Delete("missing"));
await attempt(
  "Delete: no namespace",
  () =>
    K8s(a.ConfigMap)
      .Delete("one")
      .then(() => "resolves"),
  { fails: 404, statusOnly: true },
);
await attempt("Delete: by name", () => left(() => maps().Delete("one")));
await attempt("Delete: by label", () => left(() => maps().WithLabel("tier", "db").Delete()));
await attempt(
  "Delete: no name",
  async () =>
    (
      await left(() =>
        maps()
          .Delete()
          .catch(() => {}),
      )
    )[1],
);

note("finished", true);
