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

test("the chain's signal ends a fluent watch", async ({ cluster, namespace, api, onTestFinished, expect }) => {
  const client = new Client({ kubeconfig: cluster.kubeconfig });
  onTestFinished(() => client.close());
  const abort = new AbortController();
  const seen = { before: [], during: [], never: [] };
  const watch = (list, signal) => fluentWatch(client, a.ConfigMap, { namespace, signal }, () => list.push(1));
  const watchers = [watch(seen.before, AbortSignal.abort()), watch(seen.during, abort.signal), watch(seen.never)];
  onTestFinished(() => watchers.forEach(watcher => watcher.close()));
  const controllers = await Promise.all(watchers.map(watcher => watcher.start()));
  abort.abort();
  expect(controllers.map(({ signal }) => signal.aborted)).toEqual([true, true, false]);
  await api("POST", `/api/v1/namespaces/${namespace}/configmaps`, { metadata: { name: "late" } });
  await expect.poll(() => seen).toEqual({ before: [], during: [], never: [1] });
});
