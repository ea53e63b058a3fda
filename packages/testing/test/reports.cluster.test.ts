import { a, Client } from "@keelson/client";
import { Capability } from "@keelson/module";
import {
  clusterPolicyReportKind,
  exceptionKind,
  policyReportKind,
  Workloads,
  type PolicyReport,
} from "@keelson/policy";
import { runModule, waitUntil } from "@keelson/testing";
import { describe } from "vitest";
import { test, uniqueName, patience } from "../../../tools/test-support/src/index.js";

const spec = (image: string) => ({ containers: [{ name: "app", image }] });

function company(namespace: string) {
  const rules = new Capability({ name: "company" });
  const { When, View } = rules;
  const secrets = View(a.Secret, { namespace });
  When(a.Pod)
    .IsCreated()
    .Mutate(pod => void (pod.Raw.spec!.containers[0]!.image = "mended:1"));
  When(Workloads)
    .IsCreatedOrUpdated()
    .Alias("no-latest")
    .Validate(pod => (pod.PodSpec.containers[0]!.image!.endsWith(":latest") ? pod.Deny("pin it") : pod.Approve()), {
      mode: "audit",
    });
  When(a.Pod)
    .IsDeleted()
    .Alias("deletion")
    .Validate(pod => pod.Approve());
  When(a.Namespace)
    .IsCreated()
    .Alias("owner")
    .Validate(each => each.Deny("x".repeat(2_000_000)));
  When(a.Secret)
    .IsCreated()
    .Alias("weak")
    .Validate(secret => secret.Deny(`weak: ${secret.Raw.data!.password}`));
  When(a.ConfigMap)
    .IsCreated()
    .WithLabel("judged")
    .Alias("nosy")
    .Validate(() => {
      throw new Error(`saw ${atob(secrets.get("login")!.data!.password!)}`);
    });
  return rules;
}

/** A module with reports, under its generated permissions, and what its reports say. */
async function rig({ cluster, namespace, link, onTestFinished }, block = {}) {
  const client = new Client({ kubeconfig: cluster.kubeconfig });
  onTestFinished(() => client.close());
  const uuid = uniqueName("reports");
  const start = async (capability = company(namespace)) => {
    const module = await runModule({
      manifest: { keelson: { uuid, onError: "reject", reports: true, ...block } },
      capabilities: [capability],
      ...{ cluster, kubeconfig: link.kubeconfig, permissions: "generated", only: [namespace], logLevel: "silent" },
    });
    onTestFinished(module.stop);
    return module;
  };
  const reports = async () => {
    const labelSelector = `keelson.dev/reporter=keelson-${uuid}`;
    const lists = [policyReportKind, clusterPolicyReportKind].map(kind =>
      client.list<PolicyReport>(kind, { labelSelector }),
    );
    return (await Promise.all(lists)).flatMap(({ items }) => items);
  };
  const said = async (kind?: string) =>
    (await reports())
      .filter(({ scope }) => !kind || scope.kind === kind)
      .flatMap(({ scope, results }) =>
        results.map(({ rule, result, properties = {} }) =>
          [scope.name, rule, result, ...Object.values(properties).sort()].join(" "),
        ),
      )
      .sort();
  const writes = () =>
    link.requests.filter(({ method, path }) => method !== "GET" && path.includes("/apis/wgpolicyk8s.io/"));
  return { client, start, reports, said, writes };
}

describe.concurrent("reports", { timeout: 200_000 }, () => {
  test("tell what exists as it is, follow it, and are written only when they differ", async ({
    cluster,
    namespace,
    link,
    onTestFinished,
    expect,
  }) => {
    const { client, start, reports, said, writes } = await rig({ cluster, namespace, link, onTestFinished });
    const at = (name: string) => ({ name, namespace });
    for (const [name, image] of Object.entries({
      bad: "web:latest",
      fixed: "web:latest",
      gone: "web:1",
      good: "web:1",
    })) {
      await client.create(a.Pod, { metadata: at(name), spec: spec(image) });
    }
    await client.create(a.Secret, { metadata: at("login"), stringData: { password: "swordfish-1" } });
    await client.create(a.ConfigMap, { metadata: { ...at("map"), labels: { judged: "" } } });
    await client.create(a.ConfigMap, { metadata: at("other") });

    const first = await start();
    await expect
      .poll(said, patience)
      .toEqual(
        [
          ...[
            "bad no-latest fail audited",
            "fixed no-latest fail audited",
            "gone no-latest pass",
            "good no-latest pass",
          ],
          ...["login weak fail denied", "map nosy error error", `${namespace} owner fail denied`],
        ].sort(),
      );
    const about = async (name: string) => (await reports()).find(({ scope }) => scope.name === name)!;
    const { uid } = (await client.get(a.Pod, at("bad"))).metadata!;
    expect(await about("bad")).toMatchObject({
      metadata: { namespace, ownerReferences: [{ kind: "Pod", uid }] },
      scope: { apiVersion: "v1", kind: "Pod", ...at("bad"), uid },
      summary: { pass: 0, fail: 1, warn: 0, error: 0, skip: 0 },
      results: [{ policy: "company", rule: "no-latest", message: "pin it" }],
    });
    expect((await about(namespace)).kind).toBe("ClusterPolicyReport");
    expect((await about("login")).results[0]!.message).toBe("weak: [redacted]");
    expect((await about("map")).results[0]!.message).toBe("saw [redacted]");
    expect(await first.metrics()).toContain(`keelson_policy_violations{rule="no-latest",namespace="${namespace}"} 2`);

    await client.patch(a.Pod, at("fixed"), [{ op: "replace", path: "/spec/containers/0/image", value: "web:2" }]);
    await client.delete(a.Pod, at("gone"));
    await client.patch(policyReportKind, (await about("bad")).metadata!, { results: [] });
    await client.delete(policyReportKind, (await about("good")).metadata!);
    const pods = ["bad no-latest fail audited", "fixed no-latest pass", "good no-latest pass"];
    await expect.poll(() => said("Pod"), patience).toEqual(pods);
    expect(await first.metrics()).toContain(`keelson_policy_violations{rule="no-latest",namespace="${namespace}"} 1`);
    await first.stop();

    const before = writes().length;
    const stale = (await about("map")).metadata!.name!;
    await client.patch(a.ConfigMap, at("map"), { metadata: { labels: { judged: null } } });
    const second = await start();
    await client.patch(a.Pod, at("good"), { metadata: { annotations: { changes: "no verdict" } } });
    await expect.poll(() => said("ConfigMap"), patience).toEqual([]);
    await waitUntil(async () => (await second.metrics()).includes("keelson_reports_pending 0"));
    expect(writes().slice(before)).toMatchObject([{ method: "DELETE", path: expect.stringContaining(stale) }]);
  });

  test("follow a namespace's mode, and an exception for a workload until it expires", async ({
    cluster,
    namespace,
    link,
    onTestFinished,
    expect,
  }) => {
    const { client, start, said } = await rig(
      { cluster, namespace, link, onTestFinished },
      {
        exceptions: { namespace },
        validationModes: { "no-latest": [{ mode: "warn", namespaceLabels: { tier: "prod" } }] },
      },
    );
    const labels = { app: "old" };
    const { metadata } = await client.create(a.ReplicaSet, {
      metadata: { name: "old", namespace, labels: { waived: "yes" } },
      spec: {
        replicas: 0,
        selector: { matchLabels: labels },
        template: { metadata: { labels }, spec: spec("web:latest") },
      },
    });
    const owner = { apiVersion: "apps/v1", kind: "ReplicaSet", name: "old", uid: metadata!.uid!, controller: true };
    for (const [name, ownerReferences] of Object.entries({ made: [owner], stray: [] })) {
      await client.create(a.Pod, { metadata: { name, namespace, labels, ownerReferences }, spec: spec("web:latest") });
    }
    const module = await start();
    const becomes = (made: string, stray: string) =>
      expect.poll(() => said("Pod"), patience).toEqual([`made no-latest ${made}`, `stray no-latest ${stray}`]);
    await becomes("fail audited", "fail audited");

    await client.patch(a.Namespace, { name: namespace }, { metadata: { labels: { tier: "prod" } } });
    await becomes("warn warned", "warn warned");

    const at = { name: "vendor", namespace };
    const match = { kinds: ["ReplicaSet"], labels: { waived: "yes" } };
    await client.apply(exceptionKind, { metadata: at, spec: { rules: ["no-latest"], match, reason: "No tag yet" } });
    await becomes("skip excepted vendor", "warn warned");
    await expect.poll(() => said("ReplicaSet"), patience).toEqual(["old no-latest skip excepted vendor"]);
    expect(await module.metrics()).toContain(`keelson_policy_violations{rule="no-latest",namespace="${namespace}"} 1`);

    const relabel = (waived: string) => client.patch(a.ReplicaSet, metadata!, { metadata: { labels: { waived } } });
    await relabel("no");
    await becomes("warn warned", "warn warned");
    await relabel("yes");
    await becomes("skip excepted vendor", "warn warned");

    await client.patch(exceptionKind, at, { spec: { expires: new Date(Date.now() + 2000).toISOString() } });
    await becomes("warn warned", "warn warned");

    // Under a rule on pods alone, the owner is read from the API server, which can fail.
    await module.stop();
    await client.patch(exceptionKind, at, { spec: { expires: null } });
    const podsOnly = new Capability({ name: "company" });
    podsOnly
      .When(a.Pod)
      .IsCreated()
      .Alias("no-latest")
      .Validate(pod => pod.Deny("pin it"));
    const readsOwner = ({ path }: { path: string }) => path.endsWith("/replicasets/old");
    link.clearRequests();
    link.respondWith(403, { match: readsOwner });
    await start(podsOnly);
    await expect.poll(() => link.requests.filter(readsOwner).length, patience).toBeGreaterThan(1);
    link.heal();
    await becomes("skip excepted vendor", "warn warned");
  });
});
