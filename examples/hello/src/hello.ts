import { a, Capability, sdk } from "keelson";

export const hello = new Capability({ name: "hello", description: "Two rules for pods, and a greeter" });
const { When, Store } = hello;

When(a.Pod)
  .IsCreated()
  .Mutate(pod => pod.SetLabel("hello", "keelson"));

When(a.Pod)
  .IsCreatedOrUpdated()
  .Validate(pod => {
    const privileged = sdk.containers(pod).find(({ securityContext }) => securityContext?.privileged);
    return privileged ? pod.Deny(`container "${privileged.name}" must not be privileged`) : pod.Approve();
  });

When(a.Pod)
  .IsCreated()
  .Watch(pod => Store.setItemAndWait("last-pod", `${pod.metadata?.namespace}/${pod.metadata?.name}`));

When(a.ConfigMap)
  .IsCreatedOrUpdated()
  .WithLabel("greet")
  .Owns(a.ConfigMap)
  .Reconcile(async ({ metadata, data }, _phase, _log, context) => {
    await context.apply(a.ConfigMap, {
      metadata: { name: `${metadata?.name}-greeting` },
      data: { text: `Hello, ${data?.name ?? "world"}!` },
    });
  });
