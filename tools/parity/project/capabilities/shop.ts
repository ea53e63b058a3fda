// Each order gets a ticket, which only the store remembers. What the module does shows as ConfigMaps.
import { a, Capability, K8s, kind } from "pepr";

export const Shop = new Capability({ name: "shop", description: "Orders and their tickets", namespaces: ["shop"] });
const { When, Store, ScheduleStore, OnSchedule } = Shop;

const keyOf = (order: a.ConfigMap): string => `orders/${order.metadata?.name}`;
const publish = (name: string, data: Record<string, string>) =>
  K8s(kind.ConfigMap).Apply({ metadata: { name, namespace: "ledger" }, data });

When(a.ConfigMap)
  .IsCreated()
  .WithLabel("question")
  .Mutate(request => {
    request.SetAnnotation("ticket", Store.getItem(`orders/${request.Raw.metadata?.labels?.question}`) ?? "none");
  });

When(a.ConfigMap)
  .IsCreatedOrUpdated()
  .WithLabel("forbidden")
  .Validate(request => request.Deny("not for sale"));

When(a.ConfigMap)
  .IsCreatedOrUpdated()
  .WithLabel("order")
  .Reconcile(async order => {
    if (order.metadata?.deletionTimestamp) return;
    const ticket = Store.getItem(keyOf(order)) ?? String(Math.random());
    await Store.setItemAndWait(keyOf(order), ticket);
    await publish(`ticket-${order.metadata?.name}`, { ticket, pid: String(process.pid) });
  })
  .Finalize(async order => {
    await publish(`receipt-${order.metadata?.name}`, { ticket: Store.getItem(keyOf(order)) ?? "none" });
    await Store.removeItemAndWait(keyOf(order));
  });

OnSchedule({
  name: "stocktake",
  every: 20,
  unit: "seconds",
  completions: 10,
  run: () => void publish(`stocktake-${Date.now()}`, { state: ScheduleStore.getItem("stocktake") ?? "{}" }),
});
