// Watch, Reconcile and Finalize, in the role that also answers reviews.
import { setTimeout as sleep } from "node:timers/promises";
import { a, Capability, PeprModule } from "pepr";
import { append, manifest, note } from "./probe.js";

const all = new Capability({ name: "all", description: "Watches everywhere" });
const scoped = new Capability({ name: "scoped", description: "Has namespaces", namespaces: ["north"] });
const { When } = all;

const maps = () => When(a.ConfigMap);
const chains = {
  IsCreated: () => maps().IsCreated(),
  IsUpdated: () => maps().IsUpdated(),
  IsCreatedOrUpdated: () => maps().IsCreatedOrUpdated(),
  IsDeleted: () => maps().IsDeleted(),
  InNamespace: () => maps().IsCreatedOrUpdated().InNamespace("north"),
  InNamespaceRegex: () => maps().IsCreatedOrUpdated().InNamespaceRegex(/^no/),
  WithName: () => maps().IsCreatedOrUpdated().WithName("exact"),
  WithNameRegex: () => maps().IsCreatedOrUpdated().WithNameRegex(/^ex/),
  "WithLabel key": () => maps().IsCreatedOrUpdated().WithLabel("tier"),
  "WithLabel value": () => maps().IsCreatedOrUpdated().WithLabel("tier", "web"),
  "WithLabel on DELETED": () => maps().IsDeleted().WithLabel("tier", "web"),
  WithAnnotation: () => maps().IsCreatedOrUpdated().WithAnnotation("note", "yes"),
  WithDeletionTimestamp: () => maps().IsUpdated().WithDeletionTimestamp(),
  scoped: () => scoped.When(a.ConfigMap).IsCreatedOrUpdated(),
};
const bindings = [];
for (const [name, chain] of Object.entries(chains)) {
  for (const action of ["Watch", "Reconcile"]) {
    const binding = `${action} ${name}`;
    bindings.push(binding);
    chain()[action](({ metadata, data = {} }, phase) => {
      if (data.marker) return append(`marker ${data.marker}`, binding);
      // Only the calls for one object have an order.
      if (data.step) append(`${binding}: ${metadata.namespace}/${metadata.name}`, `${phase} ${data.step}`);
      data.step = "edited by another binding";
    });
  }
}
note("bindings", bindings);

const widgets = label =>
  When(a.GenericKind, { group: "example.com", version: "v1", kind: "Widget" })
    .IsCreatedOrUpdated()
    .InNamespace("north")
    .WithLabel(label);
const given = (object, phase, log) => ({ object, phase, alias: log?.bindings().alias });
widgets("plain")
  .Alias("watching")
  .Watch((...all) => append("Watch arguments", given(...all)));
let running = 0;
widgets("plain").Reconcile(async (...all) => {
  append("Reconcile arguments", { ...given(...all), running: ++running });
  await sleep(100);
  running--;
});
When(a.Secret)
  .IsCreated()
  .WithName("existing")
  .Watch(secret => note("existing Secret", { kind: secret.kind, data: secret.data }));
When(a.Namespace)
  .IsCreated()
  .WithName("north")
  .Watch(({ metadata }) => note("existing Namespace", metadata.name));
When(a.Namespace)
  .IsCreated()
  .WithName("nowhere")
  .Watch(() => note("existing Namespace that is ignored", true));
scoped
  .When(a.Namespace)
  .IsCreated()
  .Watch(({ metadata }) => append("existing Namespaces of a capability", metadata.name));

const accounts = label => When(a.ServiceAccount).IsCreatedOrUpdated().WithLabel(label);
accounts("clean")
  .Alias("cleaning")
  .Mutate(request => request.SetLabel("mutated", "1"))
  .Validate(request => request.Approve())
  .Reconcile(({ metadata }, phase) =>
    append(`Reconcile before Finalize: ${metadata.name}`, [phase, "deletionTimestamp" in metadata]),
  )
  .Finalize(({ metadata: { name, labels, finalizers, deletionTimestamp } }, log) => {
    append(`Finalize: ${name}`, { labels, finalizers, deletionTimestamp, alias: log.bindings().alias });
    if (labels.clean === "throw") throw new Error("not yet");
    return labels.clean !== "hold";
  });
accounts("watched")
  .Watch(({ metadata }, phase) =>
    append(`Watch before Finalize: ${metadata.name}`, [phase, "deletionTimestamp" in metadata]),
  )
  .Finalize(({ metadata: { name, labels, finalizers, deletionTimestamp } }, log) => {
    append(`Finalize: ${name}`, { labels, finalizers, deletionTimestamp, alias: log.bindings().alias });
    return labels.watched !== "hold";
  });

new PeprModule(manifest("watcher", { watch: { alwaysIgnore: { namespaces: ["nowhere"] } } }), [all, scoped], {
  deferStart: true,
}).start(3000);
