import { createLink, startControlPlane } from "@keelson/control-plane";
import { runModule } from "@keelson/testing";
import { expect, onTestFinished, test } from "vitest";
import { apiFor, until } from "../../../tools/test-support/src/index.js";
import { a, Capability } from "../src/index.js";

// It deletes a CRD that other tests share, so it has a control plane of its own.
test("an exception ends with its CRD, also if no watch saw that go", { timeout: 180_000 }, async () => {
  const cluster = await startControlPlane();
  onTestFinished(() => cluster.stop());
  const link = await createLink(cluster);
  onTestFinished(() => link.close());
  const api = apiFor(cluster);
  const rules = new Capability({ name: "rules" });
  rules
    .When(a.ConfigMap)
    .IsCreated()
    .Alias("stamp")
    .Mutate(map => void map.SetLabel("stamp", "done"));
  rules
    .When(a.ConfigMap)
    .IsCreated()
    .WithNameRegex(/^legacy-/)
    .Alias("never")
    .Validate(map => map.Deny("no"));
  const block = { exceptions: { namespace: "default" }, reports: true, validationModes: { never: "audit" } };
  const module = await runModule({
    ...{ cluster, only: ["default"], capabilities: [rules], kubeconfig: link.kubeconfig, logLevel: "silent" },
    manifest: { keelson: { uuid: "test", onError: "reject", ...block } },
  });
  onTestFinished(module.stop);
  const exceptions = "/apis/keelson.dev/v1/namespaces/default/policyexceptions";
  await api("POST", exceptions, {
    ...{ apiVersion: "keelson.dev/v1", kind: "PolicyException", metadata: { name: "old" } },
    spec: { rules: ["stamp", "never"], match: { names: ["legacy-*"] }, reason: "For a test" },
  });
  const maps = "/api/v1/namespaces/default/configmaps";
  const stamp = async () =>
    (await api("POST", `${maps}?dryRun=All`, { metadata: { name: "legacy-new" } })).metadata.labels?.stamp;
  const reported = async () =>
    (await api("GET", "/apis/wgpolicyk8s.io/v1alpha2/policyreports")).items.map(({ results }) => results[0].result);
  expect(await stamp()).toBeUndefined();
  await api("POST", maps, { metadata: { name: "legacy-old" } });
  await expect.poll(reported).toEqual(["skip"]);

  link.cut({ newConnections: true });
  await api("DELETE", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/policyexceptions.keelson.dev");
  await until(() =>
    api("GET", exceptions).then(
      () => false,
      ({ status }) => status === 404,
    ),
  );
  link.heal();
  expect(await stamp()).toBe("done");

  await expect.poll(reported).toEqual(["fail"]);
  // Nor is it the last known one in a later outage.
  link.respondWith(403, { match: ({ path }) => path.endsWith("/policyexceptions") });
  const audited = async () =>
    Number(/"never",phase="validate",outcome="audited"} (\d+)/.exec(await module.metrics())?.[1] ?? 0);
  const before = await audited();
  expect(await stamp()).toBe("done");
  expect(await audited()).toBe(before + 1);
});
