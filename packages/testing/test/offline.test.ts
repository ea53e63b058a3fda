import { expect, onTestFinished, test, vi } from "vitest";
import { a } from "@keelson/client";
import { Capability, K8s } from "@keelson/module";
import { offline, waitUntil } from "@keelson/testing";

const pod = (metadata = {}) => ({
  apiVersion: "v1",
  kind: "Pod",
  metadata: { name: "web", namespace: "a", ...metadata },
});
const map = (name, namespace, labels, data) => ({
  apiVersion: "v1",
  kind: "ConfigMap",
  metadata: { name, namespace, labels },
  data,
});

test("validations see the mutated object, and the caller's object is untouched", async () => {
  const rules = new Capability({ name: "rules" });
  rules
    .When(a.Pod)
    .IsCreated()
    .Mutate(request => request.SetLabel("x", "1"))
    .Validate(request => (request.HasLabel("x") ? request.Approve(["labelled"]) : request.Deny()));
  const given = pod();
  expect(await offline({ capabilities: [rules] }).admit(given)).toEqual({
    allowed: true,
    message: undefined,
    warnings: ["labelled"],
    object: pod({ labels: { x: "1" } }),
    handled: [
      { phase: "mutate", name: "rules/Pod/mutate", outcome: "mutated" },
      { phase: "validate", name: "rules/Pod/validate", outcome: "allowed" },
    ],
  });
  expect(given).toEqual(pod());
});

test("the manifest's onError decides what a throwing mutation does", async () => {
  const rules = new Capability({ name: "rules" });
  rules
    .When(a.Pod)
    .IsCreated()
    .Mutate(() => {
      throw new Error("broken");
    });
  const admit = onError =>
    offline({ manifest: { keelson: { uuid: "x", onError } }, capabilities: [rules] }).admit(pod());
  expect(await admit("reject")).toMatchObject({ allowed: false, message: expect.stringContaining("broken") });
  expect(await admit("ignore")).toMatchObject({ allowed: true, warnings: ["Action failed: broken"] });
});

test("a repeated mutation's warning is given once", async () => {
  const rules = new Capability({ name: "rules" });
  const maps = () => rules.When(a.ConfigMap).IsCreated();
  maps().Mutate(() => Promise.reject(new Error("boom")), { reinvocationPolicy: "IfNeeded" });
  maps().Mutate(map => map.SetLabel("a", "b"));
  const { admit } = offline({ capabilities: [rules], manifest: { keelson: { uuid: "test", onError: "ignore" } } });
  const { handled, warnings } = await admit({ apiVersion: "v1", kind: "ConfigMap", metadata: { name: "a" } });
  expect(handled.map(({ outcome }) => outcome)).toEqual(["error", "mutated", "error"]);
  expect(warnings).toEqual(["Action failed: boom"]);
});

test("updates, deletions and connections carry what the API server would send", async () => {
  const rules = new Capability({ name: "rules" });
  const tell = ({ Request: { userInfo, dryRun }, Raw, OldResource, Deny }) =>
    Deny(JSON.stringify([userInfo.username, dryRun, Raw.metadata?.name ?? Raw.command, OldResource?.metadata.labels]));
  rules.When(a.Pod).IsUpdated().Validate(tell);
  rules.When(a.Pod).IsDeleted().Validate(tell);
  rules.When(a.Pod).IsConnected().SubResource("exec").InNamespace("a").Validate(tell);
  const { admit } = offline({ capabilities: [rules] });
  const told = async (...args) => JSON.parse((await admit(...args)).message);

  const old = pod({ labels: { old: "" } });
  expect(await told(pod(), { oldObject: old, dryRun: true })).toEqual(["test-user", true, "web", { old: "" }]);
  expect(await told(old, { operation: "DELETE", userInfo: { username: "x" } })).toEqual([
    "x",
    false,
    "web",
    { old: "" },
  ]);
  const exec = { apiVersion: "v1", kind: "PodExecOptions", command: ["sh"] };
  const connect = { operation: "CONNECT", resource: "pods/exec", name: "web", namespace: "a" };
  expect(await told(exec, connect)).toEqual(["test-user", false, ["sh"], null]);
  expect((await admit(exec, { ...connect, resource: "pods/attach" })).allowed).toBe(true);
});

test("a view takes the seeded objects of its own kind, namespace and labels", async () => {
  const rules = new Capability({ name: "rules" });
  const view = rules.View(a.ConfigMap, {
    namespace: "a",
    labels: { x: "" },
    indexes: { team: each => each.data?.team },
  });
  const wanted = map("wanted", "a", { x: "1" }, { team: "red" });
  const objects = [wanted, map("elsewhere", "b", { x: "1" }), map("unlabelled", "a"), pod({ labels: { x: "1" } })];
  offline({ capabilities: [rules], objects });

  await view.fresh();
  view.list()[0].data.team = "edited";
  expect([view.list(), view.get("wanted"), view.byIndex("team", "red")]).toEqual([[wanted], wanted, [wanted]]);
  expect([view.get("unlabelled"), view.byIndex("team", "blue")]).toEqual([undefined, []]);
});

test("fresh({ name }) needs a namespace, as it does in a cluster", async () => {
  const rules = new Capability({ name: "rules" });
  const [maps, near, nodes] = [rules.View(a.ConfigMap), rules.View(a.Secret, { namespace: "a" }), rules.View(a.Node)];
  offline({ capabilities: [rules] });
  await expect(maps.fresh({ name: "x" })).rejects.toThrow("needs the namespace of x");
  await Promise.all([maps.fresh({ name: "x", namespace: "a" }), near.fresh({ name: "x" }), nodes.fresh({ name: "x" })]);
});

test("a Secret's stringData arrives in data, where it wins, in requests and in views", async () => {
  const rules = new Capability({ name: "rules" });
  const view = rules.View(a.Secret);
  rules
    .When(a.Secret)
    .IsUpdated()
    .Validate(({ Raw, OldResource, Deny }) =>
      Deny([Raw.data.c === "plain", "stringData" in Raw, "stringData" in OldResource].join()),
    );
  const head = { apiVersion: "v1", kind: "Secret", metadata: { name: "s", namespace: "a" } };
  const secret = { ...head, data: { a: btoa("kept"), b: btoa("lost") }, stringData: { b: "é", c: "plain" } };
  const folded = { ...head, data: { a: btoa("kept"), b: "w6k=", c: btoa("plain") } };
  const { admit } = offline({ capabilities: [rules], objects: [secret] });

  const { message, object } = await admit(secret, { oldObject: secret });
  expect([message, object, view.list()]).toEqual(["true,false,false", folded, [folded]]);
  expect(secret.stringData).toEqual({ b: "é", c: "plain" });
  await expect(admit({ ...head, stringData: { port: 80 } })).rejects.toThrow("stringData.port must be text");
});

test("each offline module starts from its own seeded store", async () => {
  const rules = new Capability({ name: "rules" });
  rules
    .When(a.Pod)
    .IsCreated()
    .Mutate(() => rules.Store.update("count", count => String(Number(count) + 1)));
  await offline({ capabilities: [rules], store: { rules: { count: "4" } } }).admit(pod());
  expect(rules.Store.getItem("count")).toBe("5");
  offline({ capabilities: [rules] });
  expect(rules.Store.keys()).toEqual([]);
});

test("a handler's K8s() call never goes to the cluster of the person who runs the test", async () => {
  vi.stubEnv("KUBECONFIG", "no-such-kubeconfig");
  onTestFinished(() => void vi.unstubAllEnvs());
  const rules = new Capability({ name: "rules" });
  rules
    .When(a.Pod)
    .IsCreated()
    .Mutate(() => K8s(a.Namespace).Delete("a"));
  const { message } = await offline({ capabilities: [rules] }).admit(pod());
  expect(message).toContain("K8s() has no cluster in an offline test");
});

test("mistakes are named", async () => {
  const capabilities = [new Capability({ name: "rules" })];
  expect(() => offline({ capabilities, store: { rule: {} } })).toThrow('name (rules); received "rule"');
  await expect(offline({ capabilities }).admit({ metadata: {} })).rejects.toThrow("needs apiVersion and kind");
  expect(() => offline({ capabilities, objects: [pod(), { metadata: {} }] })).toThrow("objects[1] needs apiVersion");
  const never = () => Promise.reject(new Error("still absent"));
  await expect(waitUntil(never, { timeoutMs: 1, what: "it" })).rejects.toThrow("waiting for it: still absent");
});

test("the manifest's modes apply, also when it has some for capabilities that the test leaves out", async () => {
  const rules = new Capability({ name: "rules" });
  rules
    .When(a.Pod)
    .IsCreated()
    .Alias("here")
    .Validate(request => request.Deny("no"));
  const manifest = { keelson: { uuid: "x", onError: "reject", validationModes: { here: "warn", elsewhere: "audit" } } };
  expect(await offline({ manifest, capabilities: [rules] }).admit(pod())).toMatchObject({
    allowed: true,
    warnings: [expect.stringContaining("no")],
  });
});

test("an alias that no capability has is a warning, unless the test says whether it has them all", () => {
  const warned = vi.spyOn(process, "emitWarning").mockImplementation(() => undefined);
  onTestFinished(() => warned.mockRestore());
  const manifest = { keelson: { uuid: "x", onError: "reject", validationModes: { misspelt: "warn" } } };
  const parts = { manifest, capabilities: [new Capability({ name: "rules" })] };
  expect(() => offline({ ...parts, allCapabilities: true })).toThrow('received "misspelt"');
  offline({ ...parts, allCapabilities: false });
  expect(warned).not.toHaveBeenCalled();
  offline(parts);
  offline(parts);
  expect(warned.mock.calls).toEqual([[expect.stringContaining('names "misspelt"'), "KeelsonWarning"]]);
});

test("an object that some rule cannot judge is never simply allowed", async () => {
  const rules = new Capability({ name: "rules" });
  const refuse = request => request.Deny("refused");
  rules
    .When(a.HorizontalPodAutoscaler)
    .IsCreated()
    .WithoutLabel("skip")
    .Alias("cap")
    .Mutate(() => {})
    .Validate(refuse);
  rules.When(a.Pod).IsCreated().InNamespaceWithLabel("tier", "prod").NotByUser("admin").Validate(refuse);
  const space = (name, labels) => ({ apiVersion: "v1", kind: "Namespace", metadata: { name, labels } });
  const { admit } = offline({ capabilities: [rules], objects: [space("a", { tier: "prod" }), space("b")] });
  const scaler = (version, labels) => ({
    ...pod({ labels }),
    apiVersion: `autoscaling/${version}`,
    kind: "HorizontalPodAutoscaler",
  });

  expect((await admit(scaler("v2"))).message).toContain("refused");
  await expect(admit(scaler("v1"))).rejects.toThrow("not judged by cap: it is about autoscaling/v2");
  expect(await admit(scaler("v1"), { partial: true })).toMatchObject({ allowed: true, unjudged: [{ name: "cap" }] });
  expect((await admit(scaler("v1", { skip: "" }))).allowed).toBe(true);

  expect((await admit(pod())).allowed).toBe(false);
  expect((await admit(pod(), { userInfo: { username: "admin" } })).allowed).toBe(true);
  expect((await admit(pod({ namespace: "b" }))).allowed).toBe(true);
  await expect(admit(pod({ namespace: "c" }))).rejects.toThrow('the Namespace "c", which is not among the objects');
});

test("a strict module's mistake fails its tests", () => {
  const rules = new Capability({ name: "rules" });
  rules
    .When(a.Pod)
    .IsCreated()
    .InNamespace("Prod")
    .Mutate(() => {});
  const manifest = { keelson: { uuid: "test", onError: "reject", strict: true } };
  expect(() => offline({ manifest, capabilities: [rules] })).toThrow('write "prod"');
});

test("in a strict module, a view of all namespaces refuses a name alone", () => {
  const rules = new Capability({ name: "rules" });
  const [all, one, nodes] = [rules.View(a.ConfigMap), rules.View(a.ConfigMap, { namespace: "a" }), rules.View(a.Node)];
  const objects = [map("limits", "a")];
  offline({ manifest: { keelson: { uuid: "x", onError: "reject", strict: true } }, capabilities: [rules], objects });
  expect(() => all.get("limits")).toThrow("call get(name, namespace)");
  expect([all.get("limits", "a"), one.get("limits"), nodes.get("none")]).toEqual([objects[0], objects[0], undefined]);
});

test("a namespaced object that names no namespace is admitted in default", async () => {
  const rules = new Capability({ name: "rules" });
  const tell = review => review.Deny(`${review.Request.namespace} ${review.Raw.metadata?.namespace}`);
  const custom = kind => rules.When(a.GenericKind, { group: "example.com", version: "v1", kind }).IsCreated();
  rules.When(a.Pod).IsCreatedOrUpdated().InNamespace("default").Validate(tell);
  rules.When(a.Node).IsCreated().Validate(tell);
  rules.When(a.Node).IsConnected().SubResource("proxy").Validate(tell);
  custom("Issuer").InNamespace("default").Validate(tell);
  custom("ClusterIssuer").Validate(tell);
  const { admit } = offline({ capabilities: [rules] });
  const bare = (kind, apiVersion = "v1") => ({ apiVersion, kind, metadata: { name: "web" } });
  const told = async (...args) => (await admit(...args)).message;

  expect(await told(bare("Pod"))).toBe("default default");
  expect(await told(bare("Pod"), { oldObject: bare("Pod") })).toBe("default default");
  expect(await told(bare("Issuer", "example.com/v1"))).toBe("default default");
  expect(await told(bare("Pod"), { namespace: "other" })).toBeUndefined();
  expect(await told(bare("Node"))).toBe("undefined undefined");
  expect(await told(bare("ClusterIssuer", "example.com/v1"))).toBe("undefined undefined");
  const proxy = { operation: "CONNECT", resource: "nodes/proxy", name: "n" };
  expect(await told({ apiVersion: "v1", kind: "NodeProxyOptions" }, proxy)).toBe("undefined undefined");
  expect((await admit(bare("Pod"))).object).toEqual(bare("Pod"));
});

test("a resize gives the pod that the server would store, and goes by its stored labels", async () => {
  const rules = new Capability({ name: "rules" });
  rules
    .When(a.Pod)
    .IsUpdated()
    .Mutate(each => void each.SetLabel("set", ""));
  const options = { oldObject: pod({}), resource: "pods/resize" };
  const claiming = pod({ labels: { claimed: "" } });
  expect((await offline({ capabilities: [rules] }).admit(claiming, options)).object.metadata.labels).toBeUndefined();

  rules
    .When(a.Pod)
    .IsUpdated()
    .InNamespaceWithLabel("prod")
    .WithoutLabel("claimed")
    .Validate(each => each.Approve());
  await expect(offline({ capabilities: [rules] }).admit(claiming, options)).rejects.toThrow("not judged");
});

test("a rule on the object gets a subresource only where a cluster would send it", async () => {
  const rules = new Capability({ name: "rules" });
  const widget = { group: "example.com", version: "v1", kind: "Widget", plural: "widgets" };
  for (const chain of [() => rules.When(a.Pod), () => rules.When(a.GenericKind, widget)]) {
    chain()
      .IsUpdated()
      .Mutate(each => each.SetLabel("mutated", "yes"));
    chain()
      .IsUpdated()
      .Validate(each => each.Approve());
  }
  const { admit } = offline({ capabilities: [rules] });
  const phases = async (resource, object, oldObject = object) =>
    (await admit(object, { resource, oldObject })).handled.map(({ phase }) => phase);
  const relabelled = pod({ labels: { new: "" } });
  const asWidget = object => ({ ...object, apiVersion: "example.com/v1", kind: "Widget" });

  expect(await phases("pods/resize", pod())).toEqual(["mutate", "validate"]);
  expect(await phases("pods/status", pod())).toEqual([]);
  expect(await phases("pods/status", relabelled, pod())).toEqual(["validate"]);
  expect(await phases("widgets", asWidget(pod()))).toEqual(["mutate", "validate"]);
  expect(await phases("widgets/status", asWidget(relabelled), asWidget(pod()))).toEqual([]);
});
