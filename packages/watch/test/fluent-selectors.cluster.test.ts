import { a, Client, createK8s } from "@keelson/client";
import { fluentWatch } from "@keelson/watch";
import { test } from "../../../tools/test-support/src/index.js";

test("a fluent watch selects what a fluent Get does", async ({ cluster, namespace, api, onTestFinished, expect }) => {
  const client = new Client({ kubeconfig: cluster.kubeconfig });
  onTestFinished(() => client.close());
  const labelsOf = { a: { env: "prod", legacy: "yes" }, b: { env: "test" }, c: { env: "prod" } };
  for (const [name, labels] of Object.entries(labelsOf)) {
    await api("POST", `/api/v1/namespaces/${namespace}/configmaps`, { metadata: { name, labels } });
  }
  const filters = () => ({ namespace, labels: { "!legacy": "", "env in (prod, live)": "" } });

  const { items } = await createK8s(() => client)(a.ConfigMap, filters()).Get();
  expect(items.map(({ metadata }) => metadata.name)).toEqual(["c"]);

  const seen = [];
  const watcher = fluentWatch(client, a.ConfigMap, filters(), ({ metadata }) => void seen.push(metadata.name));
  onTestFinished(() => watcher.close());
  await watcher.start();
  await expect.poll(() => seen).toEqual(["c"]);
});
