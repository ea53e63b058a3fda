// The types and undeclared dependencies that modules lean on. It matters that this compiles and loads.
import { V1Container, V1OwnerReference } from "@kubernetes/client-node";
import {
  GenericClass,
  GenericKind,
  KubernetesObject,
  RegisterKind,
  WatchCfg,
  WatchEvent,
} from "kubernetes-fluent-client";
import { WatchPhase } from "kubernetes-fluent-client/dist/fluent/shared-types";
import { WatcherType } from "kubernetes-fluent-client/dist/fluent/types";
import { a, Capability, fetch, fetchStatus, K8s, kind, Log, metricsCollector, PeprUtils, R, sdk } from "pepr";
import { PeprMutateRequest, PeprValidateRequest } from "pepr";
import { WatchEventArgs } from "pepr/dist/lib/processors/watch-processor";
import { Logger } from "pino";

export const Typed: Capability = new Capability({ name: "typed", description: "Uses the types" });
export const log: Logger = Log.child({ part: "typed" });
const { When, Store } = Typed;

export class Coupon extends GenericKind {
  declare spec?: { percent: number };
  declare status?: { used?: boolean };
}
RegisterKind(Coupon, { group: "example.com", version: "v1", kind: "Coupon", plural: "coupons" });

function pin(request: PeprMutateRequest<a.Pod>, logger?: Logger): void {
  const containers: V1Container[] = sdk.containers(request, "containers");
  request.Merge({ metadata: { labels: { containers: String(R.length(containers)) } } });
  logger?.info({ user: request.Request.userInfo.username, old: request.OldResource?.metadata?.name });
}

function judge(request: PeprValidateRequest<Coupon>) {
  return (request.Raw.spec?.percent ?? 0) > 100 ? request.Deny("too generous", 400, ["check"]) : request.Approve();
}

When(a.Pod)
  .IsCreated()
  .InNamespaceRegex(/^typed/)
  .WithNameRegex(/web/)
  .Alias("pin")
  .Mutate(pin);
When(Coupon).IsUpdated().InNamespace("typed").WithDeletionTimestamp().Validate(judge);
When(a.Secret)
  .IsDeleted()
  .InNamespace("typed")
  .WithName("key")
  .WithAnnotation("note")
  .Watch((secret: a.Secret, phase: WatchPhase) => {
    if (phase === WatchPhase.Deleted) Store.setItem("last", PeprUtils.base64Encode(secret.metadata?.uid ?? ""));
  });

Store.onReady((data: Record<string, string>) => metricsCollector.addGauge("keys", `${Object.keys(data).length}`, []));

export async function redeem(coupon: Coupon, url: string): Promise<Coupon[]> {
  const ownerReferences: V1OwnerReference[] = sdk.getOwnerRefFrom(coupon, true);
  const { ok, status, data } = await fetch<{ code: string }>(url, { method: "POST" });
  if (!ok || status !== fetchStatus.OK) return [];
  const secret: kind.Secret = await K8s(kind.Secret).Apply(
    { metadata: { ownerReferences }, stringData: data },
    { force: true },
  );
  await K8s(Coupon).PatchStatus({ metadata: coupon.metadata, status: { used: true } });
  await K8s(Coupon, { name: "c", namespace: "typed" }).Patch([{ op: "remove", path: "/spec" }]);
  const source = { eventType: "Normal", eventReason: "Used", reportingComponent: "shop", reportingInstance: "one" };
  await sdk.writeEvent(coupon, { message: secret.metadata?.name }, source);
  return (await K8s(Coupon).InNamespace("typed").WithLabel("kind", "gift").Get()).items;
}

export function follow<T extends GenericClass>(model: T, config: WatchCfg): WatcherType<T> {
  const watcher = K8s(model).Watch((object: KubernetesObject) => log.info(object.metadata), config);
  watcher.events.on(WatchEvent.GIVE_UP, (error: WatchEventArgs<WatchEvent.GIVE_UP, T>) => log.error(error.message));
  return watcher;
}
