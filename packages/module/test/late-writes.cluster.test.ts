import { a } from "@keelson/client";
import { describe } from "vitest";
import { test, until } from "../../../tools/test-support/src/index.js";
import { capability, define, run } from "./support.js";

const isStoreWrite = ({ method, path }) => method !== "GET" && path.includes("/storebuckets");

describe.concurrent.for([true, false])("with sharding %s, a replica that comes back from a partition", sharding => {
  test("undoes neither its successor's store write nor its progress", async ({
    cluster,
    namespace,
    link,
    api,
    onTestFinished,
    expect,
  }) => {
    const maps = `/api/v1/namespaces/${namespace}/configmaps`;
    const buckets = `/apis/keelson.dev/v1/namespaces/${namespace}/storebuckets`;
    const commits = async () => (await api("GET", buckets)).items.reduce((sum, { commit }) => sum + commit, 0);
    /** Makes a change, and waits until its progress is saved. */
    async function saved(change) {
      const before = await commits();
      await change();
      await until(async () => (await commits()) > before);
    }
    const label = x => api("PATCH", `${maps}/web`, { metadata: { labels: { x } } });
    let deletions = 0;
    async function start(kubeconfig = cluster.kubeconfig) {
      const rules = capability({ namespaces: [namespace] });
      rules
        .When(a.ConfigMap)
        .IsDeleted()
        .WithLabel("x")
        .Alias("tidy")
        .Watch(() => void deletions++, { resume: true });
      const replica = await run({ cluster, namespace, onTestFinished }, define(rules, { sharding }), { kubeconfig });
      return { ...replica, Store: rules.Store };
    }
    const one = await start(link.kubeconfig);
    await saved(() => api("POST", maps, { metadata: { name: "web", labels: { x: "" } } }));

    // The first replica handles the lost label, but cannot save that. So the second handles it too.
    link.respondWith(503, { match: isStoreWrite });
    link.clearRequests();
    await label(null);
    await until(() => link.requests.some(isStoreWrite));
    const late = Promise.allSettled(["shared", "alone"].map(key => one.Store.setItemAndWait(key, "late")));
    link.cut({ newConnections: true });
    let two;
    await saved(async () => (two = await start()));
    expect(deletions).toBe(2);
    await saved(() => label(""));
    await two.Store.setItemAndWait("shared", "successor's");

    link.heal();
    expect(await late).toMatchObject([{ reason: { code: "Superseded" } }, { status: "fulfilled" }]);
    await Promise.all([one.runtime.stop(), two.runtime.stop()]);
    await api("DELETE", `${maps}/web`);
    const { Store } = await start();
    expect(["shared", "alone"].map(key => Store.getItem(key))).toEqual(["successor's", "late"]);
    await expect.poll(() => deletions).toBe(3);
  });
});
