import { a, Client } from "@keelson/client";
import { Capability } from "@keelson/module";
import { exceptionKind, policyReportKind, Workloads, type PolicyReport } from "@keelson/policy";
import { runModule } from "@keelson/testing";
import { describe } from "vitest";
import { patience, test, uniqueName } from "../../../tools/test-support/src/index.js";

const labels = { app: "web" };
const template = (image: string) => ({ metadata: { labels }, spec: { containers: [{ name: "app", image }] } });
const specOf = (image: string) => ({ replicas: 0, selector: { matchLabels: labels }, template: template(image) });
const ownedBy = ({ apiVersion, kind, metadata }) => [
  { apiVersion, kind, name: metadata.name, uid: metadata.uid, controller: true },
];

/** A module with reports, and an exception for the workload "web" of this kind. */
async function rig({ cluster, namespace, link, onTestFinished }, kind: string) {
  const client = new Client({ kubeconfig: cluster.kubeconfig });
  onTestFinished(() => client.close());
  const rules = new Capability({ name: "company" });
  rules
    .When(Workloads)
    .IsCreatedOrUpdated()
    .Alias("never")
    .Validate(each => each.Deny("no"), { mode: "audit" });
  const uuid = uniqueName("owners");
  const module = await runModule({
    manifest: { keelson: { uuid, onError: "reject", reports: true, exceptions: { namespace } } },
    capabilities: [rules],
    ...{ cluster, kubeconfig: link.kubeconfig, only: [namespace], logLevel: "silent" },
  });
  onTestFinished(module.stop);
  const spec = { rules: ["never"], match: { kinds: [kind], names: ["web"] }, reason: "A vendor's" };
  await client.apply(exceptionKind, { metadata: { name: "vendor", namespace }, spec });
  const resultOf = async (name: string) => {
    const { items } = await client.list<PolicyReport>(policyReportKind, { namespace }).catch(() => ({ items: [] }));
    return items.find(({ scope }) => scope.name === name)?.results[0]!.result;
  };
  const lag = (plural: string) => link.delay(2000, { match: ({ watch, path }) => watch && path.endsWith(plural) });
  return { client, resultOf, lag };
}

describe.concurrent("with the owners' watch 2 s late, an exception comes to cover", () => {
  test("the pod of a Deployment's new revision", async ({ cluster, namespace, link, onTestFinished, expect }) => {
    const { client, resultOf, lag } = await rig({ cluster, namespace, link, onTestFinished }, "Deployment");
    const web = await client.create(a.Deployment, { metadata: { name: "web", namespace }, spec: specOf("web:1") });
    const make = async (name: string, image: string) => {
      const under = owner => ({ name, namespace, ownerReferences: ownedBy(owner) });
      const replicaSet = await client.create(a.ReplicaSet, { metadata: under(web), spec: specOf(image) });
      await client.create(a.Pod, { ...template(image), metadata: under(replicaSet) });
    };
    await make("web-1", "web:1");
    await expect.poll(() => Promise.all(["web", "web-1"].map(resultOf)), patience).toEqual(["skip", "skip"]);

    lag("/deployments");
    await client.patch(a.Deployment, web.metadata!, { spec: specOf("web:2") });
    await make("web-2", "web:2");
    await expect.poll(() => resultOf("web-2"), patience).toBe("skip");
  });

  test("the pod of a workload that was made again", async ({ cluster, namespace, link, onTestFinished, expect }) => {
    const { client, resultOf, lag } = await rig({ cluster, namespace, link, onTestFinished }, "ReplicaSet");
    const make = () => client.create(a.ReplicaSet, { metadata: { name: "web", namespace }, spec: specOf("web:1") });
    const first = await make();
    await expect.poll(() => resultOf("web"), patience).toBe("skip");

    lag("/replicasets");
    await client.delete(a.ReplicaSet, first.metadata!);
    const metadata = { name: "pod", namespace, ownerReferences: ownedBy(await make()) };
    await client.create(a.Pod, { ...template("web:1"), metadata });
    await expect.poll(() => resultOf("pod"), patience).toBe("skip");
  });
});
