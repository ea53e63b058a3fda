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
  const module = await runModule({
    ...{ cluster, only: ["default"], capabilities: [rules], kubeconfig: link.kubeconfig, logLevel: "silent" },
    manifest: { keelson: { uuid: "test", onError: "reject", exceptions: { namespace: "default" } } },
  });
  onTestFinished(module.stop);
  const exceptions = "/apis/keelson.dev/v1/namespaces/default/policyexceptions";
  await api("POST", exceptions, {
    ...{ apiVersion: "keelson.dev/v1", kind: "PolicyException", metadata: { name: "old" } },
    spec: { rules: ["stamp"], match: { names: ["legacy"] }, reason: "For a test" },
  });
  const stamp = async () =>
    (await api("POST", "/api/v1/namespaces/default/configmaps?dryRun=All", { metadata: { name: "legacy" } })).metadata
      .labels?.stamp;
  expect(await stamp()).toBeUndefined();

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
});
