// Compiled by types.test.ts. Each expected error is a chain that must not compile.
import { expectTypeOf } from "vitest";
import { a, GenericKind, WatchPhase } from "@keelson/client";
import type { ReconcileContext } from "@keelson/controller";
import { Capability, K8s, sdk, type MetadataOnly } from "@keelson/module";
import { Workloads, type Container, type PodSpec, type Workload } from "@keelson/policy";

const { When, View } = new Capability({ name: "types" });
const nothing = (): void => {};
const pods = () => When(a.Pod).IsCreated();

class Site extends GenericKind {
  declare spec?: { host: string };
  declare status?: { ready?: boolean };
}

pods()
  .InNamespace("a")
  .WithName("b")
  .WithLabel("c")
  .WithAnnotation("d", "e")
  .WithDeletionTimestamp()
  .Alias("f")
  .Mutate(pod => {
    expectTypeOf(pod.Raw).toEqualTypeOf<a.Pod>();
    expectTypeOf(sdk.containers(pod)[0]?.image).toEqualTypeOf<string | undefined>();
  })
  .Validate(pod => pod.Approve(), { mode: "warn" })
  .Watch((pod, phase) => {
    expectTypeOf(pod).toEqualTypeOf<a.Pod>();
    return phase === WatchPhase.Added;
  })
  .Finalize(pod => expectTypeOf(pod).toEqualTypeOf<a.Pod>());

When(Site)
  .IsCreatedOrUpdated()
  .Owns(a.Deployment)
  .InNamespace("a")
  .Watches(a.Secret, (secret, sites) => {
    expectTypeOf(secret).toEqualTypeOf<a.Secret>();
    expectTypeOf(sites.list()).toEqualTypeOf<Site[]>();
    return [];
  })
  .Reconcile(
    async (site, _phase, _log, context) => {
      expectTypeOf(site.spec?.host).toEqualTypeOf<string | undefined>();
      expectTypeOf(await context.apply(a.Deployment, { spec: { replicas: 1 } })).toEqualTypeOf<a.Deployment>();
      await context.status({ ready: true });
      // @ts-expect-error -- replicas is a number
      await context.apply(a.Deployment, { spec: { replicas: "1" } });
    },
    { coalesce: true },
  );

When(a.Pod)
  .IsConnected()
  .SubResource("exec")
  .InNamespace("a")
  .Validate(exec => (exec.Raw.tty ? exec.Deny() : exec.Approve()));

const secrets = View(a.Secret, { indexes: { type: secret => secret.type } });
expectTypeOf(secrets.byIndex("type", "Opaque")).toEqualTypeOf<a.Secret[]>();
K8s(a.Pod)
  .InNamespace("a")
  .Watch(pod => void expectTypeOf(pod).toEqualTypeOf<a.Pod>());

const names = View(a.Secret, { metadataOnly: true, indexes: { app: ({ metadata }) => metadata?.labels?.app } });
expectTypeOf(names.byIndex("app", "web")).toEqualTypeOf<Pick<a.Secret, "apiVersion" | "kind" | "metadata">[]>();
void names.fresh({ name: "a", namespace: "b" });
pods()
  .Owns(a.Secret, { metadataOnly: true })
  // @ts-expect-error -- only its metadata is there
  .Watches(a.Secret, secret => ({ name: String(secret.data) }), { metadataOnly: true });
pods()
  .Owns(a.Secret, { metadataOnly: true })
  .Owns(a.ConfigMap)
  .References(a.Service, () => "web", { metadataOnly: true })
  .WithLabel("app")
  .Watches(a.Deployment, () => [], { metadataOnly: true })
  .Watches(a.StatefulSet, () => [])
  .Reconcile(async (_pod, _phase, _log, context) => {
    const { get } = context;
    expectTypeOf(await get(a.Secret, "a")).toEqualTypeOf<Bare<a.Secret> | undefined>();
    expectTypeOf(await get(a.Service, "a")).toEqualTypeOf<Bare<a.Service> | undefined>();
    expectTypeOf(await get(a.Deployment, "a", "b")).toEqualTypeOf<Bare<a.Deployment> | undefined>();
    expectTypeOf(await get(a.ConfigMap, "a")).toEqualTypeOf<a.ConfigMap | undefined>();
    expectTypeOf(await get(a.StatefulSet, "a")).toEqualTypeOf<a.StatefulSet | undefined>();
    expectTypeOf(context).toExtend<ReconcileContext<a.Pod>>();
  })
  .Finalize(async (_pod, _log, { get }) =>
    expectTypeOf(await get(a.Secret, "a")).toEqualTypeOf<Bare<a.Secret> | undefined>(),
  );
pods()
  .Owns(a.Secret, { metadataOnly: true })
  .References(a.Secret, () => "tls")
  .Owns(a.ClusterRoleBinding, { metadataOnly: true })
  .Owns(a.RoleBinding)
  .Reconcile(async (_pod, _phase, _log, { get }) => {
    expectTypeOf(await get(a.Secret, "a")).toEqualTypeOf<a.Secret | undefined>();
    expectTypeOf(await get(a.RoleBinding, "a")).toEqualTypeOf<a.RoleBinding | undefined>();
  });
type Bare<T extends MetadataOnly> = Pick<T, keyof MetadataOnly>;
let growing = pods().Owns(a.Secret);
growing = growing.Owns(a.ConfigMap);
growing.Reconcile(nothing);

// @ts-expect-error -- no such index
secrets.byIndex("name", "x");
// @ts-expect-error -- an event comes first
When(a.Pod).Mutate(nothing);
// @ts-expect-error -- one event only
pods().IsUpdated();
// @ts-expect-error -- namespaces come before labels
pods().WithLabel("x").InNamespace("a");
// @ts-expect-error -- one name only
pods().WithName("a").WithNameRegex(/b/);
// @ts-expect-error -- filters come before actions
pods().Mutate(nothing).WithLabel("x");
// @ts-expect-error -- one mutation only
pods().Mutate(nothing).Mutate(nothing);
// @ts-expect-error -- a validation gives a verdict
pods().Validate(nothing);
const validated = pods().Validate(pod => pod.Approve());
// @ts-expect-error -- mutations come before validations
validated.Mutate(nothing);
// @ts-expect-error -- Finalize follows Watch or Reconcile
validated.Finalize(nothing);
// @ts-expect-error -- Watch or Reconcile, not both
pods().Watch(nothing).Reconcile(nothing);
// @ts-expect-error -- only Reconcile coalesces
pods().Watch(nothing, { coalesce: true });
// @ts-expect-error -- a parent is reconciled
pods().Owns(a.Secret).Watch(nothing);
// @ts-expect-error -- a subresource cannot be watched
pods().SubResource("status").Watch(nothing);
// @ts-expect-error -- a connection has nothing to mutate
When(a.Pod).IsConnected().Mutate(nothing);
// @ts-expect-error -- a pod has no data
pods().Mutate(pod => pod.Raw.data);

When([a.Deployment, a.StatefulSet])
  .IsCreatedOrUpdated()
  .InNamespaceWithLabel("tier", "prod")
  .NotInNamespace("a")
  .WithName("b")
  .WithoutLabel("c")
  .WithOldOrNewLabel("d")
  .NotByUser("e")
  .NotByGroup("f")
  .Mutate(workload => void expectTypeOf(workload.Raw).toEqualTypeOf<a.Deployment | a.StatefulSet>(), {
    failurePolicy: "Ignore",
    reinvocationPolicy: "IfNeeded",
  })
  .Validate(workload => (workload.Raw.spec?.replicas ? workload.Approve() : workload.Deny()), {
    failurePolicy: "Fail",
  });
When([a.ConfigMap, a.Secret])
  .IsCreated()
  .InNamespaceWithLabel("a")
  .WithoutLabel("b")
  .Reconcile(object => void expectTypeOf(object).toEqualTypeOf<a.ConfigMap | a.Secret>());
// @ts-expect-error - a watch has no user
pods().NotByUser("a").Watch(nothing);
// @ts-expect-error - nor an old object
pods().WithOldOrNewLabel("a").Reconcile(nothing);

When(Workloads)
  .IsCreatedOrUpdated()
  .NotByUser("a")
  .InNamespace("b")
  .WithOldOrNewLabel("c")
  .Alias("d")
  .Mutate(workload => {
    expectTypeOf(workload.Raw).toEqualTypeOf<Workload>();
    expectTypeOf(workload.SetLabel("e", "f").PodSpec).toEqualTypeOf<PodSpec>();
    expectTypeOf(sdk.containers(workload)).toEqualTypeOf<Container[]>();
  })
  .Validate(workload => (workload.PodMetadata.labels ? workload.Approve() : workload.Deny()));
When(Workloads.with(Site, "spec.template"))
  .IsDeleted()
  .Validate(workload => (workload.Raw instanceof Site ? workload.Deny(workload.Raw.spec?.host) : workload.Approve()));
// @ts-expect-error - workloads are only admitted
When(Workloads).IsCreated().Watch(nothing);
// @ts-expect-error - and only as whole objects
When(Workloads).IsUpdated().SubResource("scale");
// @ts-expect-error - a rule on one kind has no PodSpec
pods().Mutate(pod => pod.PodSpec);
