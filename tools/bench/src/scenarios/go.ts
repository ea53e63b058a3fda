import assert from "node:assert/strict";
import { writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { api, inParallel, until } from "../api.js";
import { GoController } from "../go-controller.js";
import type { Program, Usage } from "../program.js";
import type { Figures, Rivalry } from "../scenario.js";
import type { Stage } from "../stage.js";
import { fillPods, podCount, podNamespace } from "./cache.js";

interface List<T = object> {
  metadata: { remainingItemCount?: number };
  items: (T & { metadata: { name: string; namespace: string } })[];
}

const namespaceCount = 5000;
const published = "kube-root-ca.crt";

const figuresOf = ({ cpuMs, peakMb }: Usage): Figures => ({ cpu: cpuMs / 1000, peak: peakMb });

function start(stage: Stage, side: "keelson" | "pod" | "bare", name: string, env: NodeJS.ProcessEnv): Promise<Program> {
  const nodeArguments = side === "pod" ? ["--max-old-space-size=256", "--max-semi-space-size=4"] : [];
  const options = { role: "watcher", env: { ...env, KEELSON_NAMESPACE: "default" }, nodeArguments } as const;
  return side === "bare" ? stage.start(side, `bare-${name}`, options) : stage.start("keelson", name, options);
}

async function count({ cluster }: Stage, resource: string): Promise<number> {
  const { items, metadata } = await api<List>(cluster, "GET", `/api/v1/${resource}?limit=1`);
  return items.length + (metadata.remainingItemCount ?? 0);
}

export const publisher: Rivalry = {
  kind: "rivalry",
  name: "go-namespaces",
  rows: [
    { label: "A ConfigMap kept in each of 5,000 namespaces: CPU", figure: "cpu", unit: "s", most: 1.1 },
    { label: "The same: peak memory", figure: "peak", unit: "MB", most: 1.2 },
  ],
  async measure(stage, side) {
    const { cluster } = stage;
    const there = await count(stage, "namespaces");
    await inParallel(namespaceCount - there, index =>
      api(cluster, "POST", "/api/v1/namespaces", { metadata: { name: `team-${index}` } }),
    );
    const total = (await count(stage, "configmaps")) + namespaceCount;
    const file = join(dirname(cluster.kubeconfig), "published.crt");
    await writeFile(file, cluster.tls.ca);

    const program =
      side === "go"
        ? stage.adopt(
            await GoController.start(cluster, "root-ca-certificate-publisher-controller", [`--root-ca-file=${file}`]),
          )
        : await start(stage, side, "publisher", { CERTIFICATE: cluster.tls.ca });
    await until("every ConfigMap", async () => (await count(stage, "configmaps")) === total, 500);
    const usage = await program.usage();
    await stage.clear();

    const path = `/api/v1/configmaps?fieldSelector=metadata.name=${published}`;
    const { items } = await api<List<{ data: object }>>(cluster, "GET", path);
    assert.equal(items.length, namespaceCount);
    for (const { data } of items) assert.deepEqual(data, { "ca.crt": cluster.tls.ca });
    await inParallel(items.length, index =>
      api(cluster, "DELETE", `/api/v1/namespaces/${items[index]!.metadata.namespace}/configmaps/${published}`),
    );
    return figuresOf(usage);
  },
};

export const podCache: Rivalry = {
  kind: "rivalry",
  name: "go-pods",
  rows: [
    { label: "20,000 pods of 5.8 kB cached: CPU", figure: "cpu", unit: "s", most: 1.7 },
    { label: "The same: peak memory", figure: "peak", unit: "MB", most: 0.55 },
  ],
  async measure(stage, side) {
    const { cluster } = stage;
    await fillPods(stage);
    if (side !== "go") {
      const program = await start(stage, side, "view", { NAMESPACE: podNamespace });
      assert.equal(await program.ask("finished"), podCount);
      return figuresOf(await program.usage());
    }

    // The controller makes a ReplicaSet's pod only once its caches have synced.
    const labels = { app: "synced" };
    const template = { metadata: { labels }, spec: { containers: [{ name: "one", image: "none" }] } };
    const sets = "/apis/apps/v1/namespaces/default/replicasets";
    await api(cluster, "POST", sets, {
      metadata: { name: "synced" },
      spec: { selector: { matchLabels: labels }, template },
    });
    const program = stage.adopt(await GoController.start(cluster, "replicaset-controller"));
    const pods = "/api/v1/namespaces/default/pods";
    await until("a ReplicaSet's pod", async () => (await api<List>(cluster, "GET", pods)).items.length > 0, 200);
    const usage = await program.usage();
    await stage.clear();
    for (const path of [sets, pods]) await api(cluster, "DELETE", path);
    return figuresOf(usage);
  },
};
