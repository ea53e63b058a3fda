// Which reconciles wait for one that is running, under the process's PEPR_RECONCILE_STRATEGY.
import { a, Capability, K8s, PeprModule, RegisterKind } from "pepr";
import { manifest, note, until } from "./probe.js";

const strategy = process.env.PEPR_RECONCILE_STRATEGY ?? "unset";
const run = strategy.toLowerCase();
/** How many calls to wait for beside the first. So a strategy that both frameworks ignored would not pass. */
const beside = { unset: 3, kindNsName: 3, kindNs: 2, kind: 1, global: 0 }[strategy];

class Widget extends a.GenericKind {}
class Gizmo extends a.GenericKind {}
RegisterKind(Widget, { group: "example.com", version: "v1", kind: "Widget" });
RegisterKind(Gizmo, { group: "example.com", version: "v1", kind: "Gizmo" });

const capability = new Capability({ name: "queues", description: "Holds up one reconcile" });
const [seen, started] = [[], []];
let release;
const released = new Promise(resolve => (release = resolve));
for (const model of [Widget, Gizmo]) {
  const chain = () => capability.When(model).IsCreatedOrUpdated().WithLabel("run", run);
  chain().Watch(({ spec }) => void seen.push(spec.step));
  chain().Reconcile(async ({ spec }) => {
    started.push(spec.step);
    if (spec.step === "first") await released;
  });
}
new PeprModule(manifest(`queues-${run}`), [capability]);

async function write(step, model, namespace, name) {
  await K8s(model).Apply({ metadata: { namespace, name: `${run}-${name}`, labels: { run } }, spec: { step } });
  await until(() => seen.includes(step));
}

await write("first", Widget, "east", "a");
await until(() => started.includes("first"));
const writes = [
  ["another kind", Gizmo, "east", "a"],
  ["another namespace", Widget, "west", "a"],
  ["the same object", Widget, "east", "a"],
  ["another name", Widget, "east", "b"],
];
for (const each of writes) await write(...each);
await until(() => started.length > beside);
const early = started.splice(0);
note(`${strategy}: run beside the first`, early.slice(1).sort());

release();
await until(() => early.length + started.length > writes.length);
// Only the changes of one kind arrive in a known order.
note(
  `${strategy}: order of those that waited`,
  started.filter(step => step !== "another kind"),
);
note("finished", true);
