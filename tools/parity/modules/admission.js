// Every filter and action of admission. ON_ERROR picks the module's onError.
import { a, Capability, PeprModule, sdk } from "pepr";
import { append, manifest } from "./probe.js";

const filters = new Capability({ name: "filters", description: "Says which bindings match" });
const scoped = new Capability({ name: "scoped", description: "Has namespaces", namespaces: ["red"] });
const actions = new Capability({ name: "actions", description: "Edits, denies and throws" });

/** The comparison sends one request at a time, and files these under it. */
const mark = (name, chain) =>
  chain()
    .Mutate(() => append("matched", `mutate ${name}`))
    .Validate(request => (append("matched", `validate ${name}`), request.Approve()));

const maps = () => filters.When(a.ConfigMap);
mark("IsCreated", () => maps().IsCreated());
mark("IsUpdated", () => maps().IsUpdated());
mark("IsCreatedOrUpdated", () => maps().IsCreatedOrUpdated());
mark("IsDeleted", () => maps().IsDeleted());
mark("InNamespace", () => maps().IsCreated().InNamespace("red", "green"));
mark("InNamespaceRegex", () => maps().IsCreated().InNamespaceRegex(/^gr/, /lu/));
mark("WithName", () => maps().IsCreatedOrUpdated().WithName("exact"));
mark("WithNameRegex", () => maps().IsCreated().WithNameRegex(/xa|^$/));
mark("WithLabel key", () => maps().IsCreatedOrUpdated().WithLabel("tier"));
mark("WithLabel value", () => maps().IsCreatedOrUpdated().WithLabel("tier", "web"));
mark("WithLabel twice", () => maps().IsCreated().WithLabel("tier", "web").WithLabel("flag", ""));
mark("WithLabel on DELETE", () => maps().IsDeleted().WithLabel("tier", "web"));
mark("WithAnnotation key", () => maps().IsCreatedOrUpdated().WithAnnotation("note"));
mark("WithAnnotation value", () => maps().IsCreatedOrUpdated().WithAnnotation("note", "yes"));
mark("WithDeletionTimestamp", () => maps().IsUpdated().WithDeletionTimestamp());
mark("WithDeletionTimestamp on DELETE", () => maps().IsDeleted().WithDeletionTimestamp());
mark("all filters", () =>
  maps().IsCreated().InNamespace("red").WithName("exact").WithLabel("tier").WithAnnotation("note"),
);
mark("Namespace", () => filters.When(a.Namespace).IsCreatedOrUpdated());
mark("Namespace InNamespace", () => filters.When(a.Namespace).IsCreatedOrUpdated().InNamespace("red"));
mark("ClusterRole", () => filters.When(a.ClusterRole).IsCreated());
mark("ClusterRole InNamespaceRegex", () => filters.When(a.ClusterRole).IsCreated().InNamespaceRegex(/^$/));
mark("GenericKind", () =>
  filters.When(a.GenericKind, { group: "example.com", version: "v1", kind: "Widget" }).IsCreated(),
);
mark("any version", () => filters.When(a.GenericKind, { group: "example.com", kind: "Widget" }).IsCreated());
mark("other version", () =>
  filters.When(a.GenericKind, { group: "example.com", version: "v2", kind: "Widget" }).IsCreated(),
);
mark("Pod", () => filters.When(a.Pod).IsUpdated());
mark("scoped ConfigMap", () => scoped.When(a.ConfigMap).IsCreated());
mark("scoped outside", () => scoped.When(a.ConfigMap).IsCreated().InNamespace("red", "green"));
mark("scoped Namespace", () => scoped.When(a.Namespace).IsCreatedOrUpdated());
mark("scoped ClusterRole", () => scoped.When(a.ClusterRole).IsCreated());
filters
  .When(a.ServiceAccount)
  .IsCreated()
  .WithNameRegex(/LOUD/i)
  .Validate(request => request.Deny("matched"));
filters
  .When(a.GenericKind, { group: "", version: "v1", kind: "Gizmo" })
  .IsCreated()
  .Validate(request => request.Deny("matched"));

const { When } = actions;
const given = (request, log) => ({
  ...{ Raw: request.Raw, Request: request.Request, OldResource: request.OldResource },
  ...{ IsDryRun: request.IsDryRun, PermitSideEffects: request.PermitSideEffects, alias: log.bindings().alias },
});
for (const event of ["IsCreatedOrUpdated", "IsDeleted"]) {
  const pods = () => When(a.Pod)[event]();
  pods()
    .Alias("first")
    .Mutate((request, log) => append("arguments", given(request, log)));
  pods().Validate((request, log) => (append("arguments", given(request, log)), request.Approve()));
}
When(a.Pod)
  .IsCreated()
  .Mutate(async request => {
    await Promise.resolve();
    request.SetLabel("added", "1").SetAnnotation("example.com/note", "é").RemoveLabel("drop").RemoveAnnotation("drop");
    for (const container of sdk.containers(request)) container.imagePullPolicy = "Never";
    request.Raw.spec.containers.push({ name: "sidecar", image: "sidecar" });
    request.Merge({ spec: { nodeSelector: { disk: "ssd" }, tolerations: [{ key: "k", operator: "Exists" }] } });
  });
When(a.Pod)
  .IsCreated()
  .WithLabel("added")
  .Mutate(request => request.SetLabel("saw-an-edit", "1"));
When(a.Pod)
  .IsCreated()
  .Mutate(request => request.SetLabel("shares-raw", String(request.HasLabel("added"))));
When(a.Pod)
  .IsDeleted()
  .Mutate(request => request.SetLabel("too", "late"));

When(a.Secret)
  .IsCreatedOrUpdated()
  .Mutate(request => {
    append("arguments", {
      Raw: request.Raw.data,
      Request: request.Request.object.data,
      old: request.OldResource?.data,
    });
    request.Raw.data[request.HasLabel("overwrite") ? "binary" : `added-${request.Request.operation}`] = "plain é";
    if (request.Raw.data.text) request.Raw.data.text += "!";
    delete request.Raw.data.drop;
  })
  .Validate(request => (append("arguments", request.Raw.data), request.Approve()));

const accounts = name => When(a.ServiceAccount).IsCreated().WithLabel(name);
const fail = () => {
  throw new Error("out of ink");
};
accounts("warn").Validate(request => request.Approve(["first warning"]));
accounts("deny").Validate(request => request.Deny("first reason"));
accounts("deny-coded").Validate(async request => request.Deny("second reason", 403, ["second warning"]));
accounts("deny-bare").Validate(request => request.Deny());
accounts("literal").Validate(() => ({ allowed: false, statusCode: 418, statusMessage: "by hand" }));
accounts("silent").Validate(() => {});
accounts("validate-throws").Validate(fail);
accounts("mutate-throws").Mutate(request => (request.SetLabel("before", "1"), fail()));
accounts("mutate-throws").Mutate(request => request.SetLabel("after", "1"));

const settings = { onError: process.env.ON_ERROR, admission: { alwaysIgnore: { namespaces: ["ignored"] } } };
const module = new PeprModule(manifest("admission", settings), [filters, scoped, actions], {
  deferStart: true,
  beforeHook(request) {
    append("hooks", `before ${request.operation}`);
    if (request.name === "hook-throws") fail();
  },
  afterHook: response =>
    append("hooks", { ...response, patch: response.patch && "<patch>", result: response.result && "<text>" }),
});
module.start(3000);
