import { a } from "keelson";
import { createLink, runModule, startControlPlane } from "keelson/testing";
import { expect, test } from "vitest";
import manifest from "../package.json" with { type: "json" };
import { disturbLabel, drift, replicasLabel } from "../src/drift.js";

function deployment(name, labels) {
  const template = { metadata: { labels: { app: name } }, spec: { containers: [{ name: "app", image: "app" }] } };
  const spec = { replicas: 3, selector: { matchLabels: { app: name } }, template };
  return { metadata: { name, namespace: "default", labels }, spec };
}

test("replicas are disturbed and restored through dropped connections and a restart", async ({ onTestFinished }) => {
  // A control plane of its own, since its API server is restarted.
  const cluster = await startControlPlane();
  onTestFinished(() => cluster.stop());
  const link = await createLink(cluster);
  onTestFinished(() => link.close());
  const options = { cluster, kubeconfig: link.kubeconfig, logLevel: "silent" };
  const module = await runModule({ manifest, capabilities: [drift], ...options });
  onTestFinished(module.stop);
  const { client } = module;

  const at = name => ({ name, namespace: "default" });
  const generationOf = async name => (await client.get(a.Deployment, at(name))).metadata.generation;
  const scale = (name, replicas) => client.patch(a.Deployment, at(name), { spec: { replicas } });
  const restoredAfter = (name, generation) =>
    module.waitFor(
      a.Deployment,
      at(name),
      ({ metadata, spec }) => metadata.generation > generation && spec.replicas === 3,
      { timeoutMs: 60_000 },
    );
  /** Only the module writes to this Deployment, so two more generations are a disturbance and its repair. */
  const anotherRound = async () => restoredAfter("disturbed", (await generationOf("disturbed")) + 1);

  await client.create(a.Deployment, deployment("disturbed", { [replicasLabel]: "3", [disturbLabel]: "true" }));
  await client.create(a.Deployment, deployment("kept", { [replicasLabel]: "3" }));
  await client.create(a.Deployment, deployment("quiet", { [replicasLabel]: "3" }));
  await client.create(a.Deployment, deployment("unlabelled", {}));
  await client.create(a.Deployment, deployment("mislabelled", { [replicasLabel]: "", [disturbLabel]: "true" }));

  // A change made while the module cannot connect is not missed.
  link.cut({ newConnections: true });
  const missed = await scale("kept", 9);
  link.heal();
  await restoredAfter("kept", missed.metadata.generation);

  // Nor is a repair that fails given up.
  link.respondWith(500, { match: ({ path }) => path.endsWith("/kept/scale"), times: 2 });
  await restoredAfter("kept", (await scale("kept", 0)).metadata.generation);
  await anotherRound();

  link.cut();
  await anotherRound();

  await cluster.restartApiServer();
  await restoredAfter("kept", (await scale("kept", 7)).metadata.generation);
  await anotherRound();

  expect(await Promise.all(["quiet", "unlabelled", "mislabelled"].map(generationOf))).toEqual([1, 1, 1]);
});
