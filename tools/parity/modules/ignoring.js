// Which namespaces each action sees. SETTINGS holds the module's ignore lists, and RUN the label of its objects.
import { a, Capability, PeprModule } from "pepr";
import { append, manifest } from "./probe.js";

const { RUN, SETTINGS } = process.env;
const capability = new Capability({ name: "ignoring", description: "Says where it is called" });
for (const kind of ["ServiceAccount", "Namespace"]) {
  const saw = (action, { metadata }) => append(`${action} ${kind}`, metadata.namespace ?? metadata.name);
  const chain = () => capability.When(a[kind]).IsCreatedOrUpdated().WithLabel(RUN);
  chain()
    .Mutate(request => saw("Mutate", request.Raw))
    .Validate(request => (saw("Validate", request.Raw), request.Approve()))
    .Watch(object => saw("Watch", object));
  chain().Reconcile(object => saw("Reconcile", object));
}

new PeprModule(manifest(RUN, JSON.parse(SETTINGS)), [capability]);
