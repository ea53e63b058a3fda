import { peprStoreRules } from "@keelson/compat";
import { storeCrd, storeRules } from "@keelson/store";
import { beforeAll, describe, inject, vi } from "vitest";
import { apiFor, serviceAccount, spawnModule, test, patience } from "../../../tools/test-support/src/index.js";
import { capability, define, run } from "./support.js";

const peprStores = namespace => `/apis/pepr.dev/v1/namespaces/${namespace}/peprstores`;
const contents = ({ Store }) => Object.fromEntries(Store.keys().map(key => [key, Store.getItem(key)]));
const isPepr = ({ path }) => path.startsWith("/apis/pepr.dev");
const isPeprCrd = ({ path }) => path.endsWith("/peprstores.pepr.dev");

/** Other tests share the CRD, so only the link loses it. */
function loseCrd(link) {
  link.respondWith(404, { match: isPepr, body: "404 page not found" });
  const status = { kind: "Status", code: 404, reason: "NotFound", details: { name: "peprstores.pepr.dev" } };
  link.respondWith(404, { match: isPeprCrd, body: JSON.stringify(status) });
}

const peprCrd = {
  metadata: { name: "peprstores.pepr.dev" },
  spec: {
    group: "pepr.dev",
    scope: "Namespaced",
    names: { kind: "PeprStore", plural: "peprstores" },
    versions: [
      {
        name: "v1",
        served: true,
        storage: true,
        schema: {
          openAPIV3Schema: {
            type: "object",
            properties: { data: { type: "object", additionalProperties: { type: "string" } } },
          },
        },
      },
    ],
  },
};

beforeAll(async () => {
  const api = apiFor(inject("cluster"));
  for (const crd of [peprCrd, storeCrd]) {
    await api("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", crd).catch(error => {
      if (error.status !== 409) throw error;
    });
  }
  for (const { spec } of [peprCrd, storeCrd]) {
    const path = `/apis/${spec.group}/v1`;
    await vi.waitFor(() => api("GET", path), patience);
    await vi.waitFor(() => api("GET", `${path}/${spec.names.plural}?resourceVersion=0`), patience);
  }
});

function createPeprStore({ api, namespace }, data, name = "pepr-demo-store") {
  const object = { apiVersion: "pepr.dev/v1", kind: "PeprStore", metadata: { name } };
  return api("POST", peprStores(namespace), { ...object, data: { __pepr_do_not_delete__: "k-thx-bye", ...data } });
}

const writeAsPepr = ({ api, namespace }, data) => api("PATCH", `${peprStores(namespace)}/pepr-demo-store`, { data });

async function start(context, options = {}, shop = capability({ name: "shop" })) {
  return { shop, ...(await run(context, define(shop, {}, options.flavor ?? "pepr"), options)) };
}

describe.concurrent("a module with a pepr block", () => {
  test("has Pepr's data before onReady, in a real process, and leaves the original", async ({
    cluster,
    api,
    namespace,
    onTestFinished,
    expect,
  }) => {
    const data = { "a-v2-x/y": "hunter2", "a-old": "1", "a-b-v2-k": "", "a-v2-starts": "41", "gone-v2-k": "hunter2" };
    const original = await createPeprStore({ api, namespace }, { ...data, "a-v2-early": "Pepr's" });
    const source = `
      import { Capability, Log, Module } from "@keelson/module";
      const [a, ab] = ["a", "a-b"].map(name => new Capability({ name }));
      a.Store.setItem("early", "mine");
      a.Store.update("starts", n => String(Number(n) + 1));
      a.Store.onReady(async data => {
        const imported = data["v2-x/y"]?.length;
        await a.Store.flush();
        const values = ["old", "early", "starts"].map(a.Store.getItem);
        Log.info({ imported, values, keys: a.Store.keys().length, other: ab.Store.getItem("k") }, "loaded");
      });
      new Module({ pepr: { uuid: "demo", onError: "reject" } }, [a, ab]);`;
    const env = { KEELSON_NAMESPACE: namespace, LOG_LEVEL: "debug" };
    const module = await spawnModule({ cluster, onTestFinished }, source, env);

    expect(await module.logged("loaded")).toMatchObject({
      imported: 7,
      values: ["1", "mine", "42"],
      keys: 4,
      other: "",
    });
    expect(module.lines).toContainEqual(expect.objectContaining({ level: 40, keys: ["gone-v2-k"] }));
    expect(JSON.stringify(module.lines)).not.toContain("hunter2");
    expect(await api("GET", `${peprStores(namespace)}/pepr-demo-store`)).toEqual(original);
  });

  test("goes on with Pepr's schedules", async ({ cluster, api, namespace, onTestFinished, expect }) => {
    const context = { cluster, api, namespace, onTestFinished };
    const state = name => JSON.stringify({ name, lastTimestamp: new Date(Date.now() - 3_599_000), completions: 0 });
    const due = JSON.stringify({ ...JSON.parse(state("due")), completions: 1 });
    await createPeprStore(context, { "shop-v2-done": state("done"), "shop-v2-due": due }, "pepr-demo-schedule");
    const shop = capability({ name: "shop" });
    const runs = [];
    const hourly = { every: 1, unit: "hour", completions: 9 };
    for (const name of ["done", "due"]) shop.OnSchedule({ ...hourly, name, run: () => runs.push(name) });
    await start(context, {}, shop);
    expect(JSON.parse(shop.ScheduleStore.getItem("done"))).toMatchObject({ completions: 0 });
    await expect.poll(() => runs).toEqual(["due"]);
    expect(JSON.parse(shop.ScheduleStore.getItem("due"))).toMatchObject({ completions: 0 });
  });

  test("has its ScheduleStore in an admission replica too", async ({
    cluster,
    api,
    namespace,
    onTestFinished,
    expect,
  }) => {
    const context = { cluster, api, namespace, onTestFinished };
    await createPeprStore(context, { "shop-v2-note": "Pepr's" }, "pepr-demo-schedule");
    const shop = capability({ name: "shop" });
    shop.OnSchedule({ name: "job", every: 1, unit: "hour", run() {} });
    await start(context, { role: "admission" }, shop);
    expect(shop.ScheduleStore.getItem("note")).toBe("Pepr's");
    expect(await shop.ScheduleStore.setItemAndWait("note", "mine")).toBe("ok");
  });

  test("carries old pods' writes over, but never over its own, also after a restart", async ({
    cluster,
    api,
    namespace,
    onTestFinished,
    expect,
  }) => {
    const context = { cluster, api, namespace, onTestFinished };
    const all = (value, ...keys) => Object.fromEntries(keys.map(key => [`shop-v2-${key}`, value]));
    await createPeprStore(context, all("1", "changed", "dropped", "written", "removed"));
    const { shop, runtime } = await start(context);
    await Promise.all([shop.Store.setItemAndWait("written", "mine"), shop.Store.removeItemAndWait("removed")]);
    await writeAsPepr(context, { ...all("2", "changed", "added", "written", "removed"), ...all(null, "dropped") });
    await expect.poll(() => contents(shop)).toEqual({ changed: "2", added: "2", written: "mine" });

    shop.Store.clear();
    await shop.Store.flush();
    await runtime.stop();
    await writeAsPepr(context, all("3", "changed", "written", "removed", "new"));
    expect(contents((await start(context)).shop)).toEqual({ new: "3" });
  });

  test("imports whole when one replica dies midway and several start together", async ({
    cluster,
    api,
    namespace,
    link,
    onTestFinished,
    expect,
  }) => {
    const context = { cluster, api, namespace, onTestFinished };
    const pairs = Array.from({ length: 30 }, (_, n) => [`k${n}`, String(n)]);
    await createPeprStore(context, Object.fromEntries(pairs.map(([key, value]) => [`shop-v2-${key}`, value])));
    const buckets = async () => (await api("GET", `/apis/keelson.dev/v1/namespaces/${namespace}/storebuckets`)).items;
    const match = ({ method }) => method !== "GET";
    link.dropReply({ match, times: 10 });
    link.respondWith(503, { match });
    const dying = await start(context, { kubeconfig: link.kubeconfig, wait: false });
    await expect.poll(() => link.requests.some(({ status }) => status === 503)).toBe(true);
    await expect.poll(buckets).not.toHaveLength(0);
    expect(dying.runtime.waitingFor().join()).toContain("the import of the PeprStore");
    link.cut({ newConnections: true });

    for (const { shop } of await Promise.all([start(context), start(context), start(context)])) {
      expect(contents(shop)).toEqual(Object.fromEntries(pairs));
    }
    expect(new Set((await buckets()).map(({ commit }) => commit))).toEqual(new Set([1]));
  });

  test("imports although discovery, and then the kind, answer 404 at first", async ({
    cluster,
    api,
    namespace,
    link,
    onTestFinished,
    expect,
  }) => {
    const context = { cluster, api, namespace, onTestFinished };
    await createPeprStore(context, { "shop-v2-k": "v" });
    link.respondWith(404, { match: ({ path }) => path === "/apis/pepr.dev/v1", times: 2 });
    link.respondWith(404, { match: ({ path }) => path.endsWith("/peprstores/pepr-demo-store"), times: 1 });
    expect(contents((await start(context, { kubeconfig: link.kubeconfig })).shop)).toEqual({ k: "v" });
  });

  test("is not ready while it may not read Pepr's store", async ({
    cluster,
    api,
    namespace,
    onTestFinished,
    expect,
  }) => {
    const context = { cluster, api, namespace, onTestFinished };
    await createPeprStore(context, { "shop-v2-k": "v" });
    const { kubeconfig } = await serviceAccount(cluster, namespace, "module", { rules: storeRules });
    const { shop, runtime, lines } = await start(context, { kubeconfig, wait: false });
    await expect.poll(() => runtime.waitingFor().join()).toContain("permission to get, list and watch peprstores");

    const role = `/apis/rbac.authorization.k8s.io/v1/namespaces/${namespace}/roles/module`;
    await api("PATCH", role, { rules: [...storeRules, ...peprStoreRules] });
    await runtime.ready();
    expect(contents(shop)).toEqual({ k: "v" });
    expect(lines.filter(({ msg }) => msg === "Waiting to read Pepr's store")).toHaveLength(1);
    await writeAsPepr(context, { "shop-v2-k": "later" });
    await expect.poll(() => contents(shop)).toEqual({ k: "later" });
  });

  test.for([
    ["Pepr's CRD is missing", "pepr", 1],
    ["discovery lacks Pepr's kind, and CRDs are forbidden", "pepr", 1],
    ["the PeprStore is missing", "pepr", 2],
    ["its block is `keelson`", "keelson", 0],
  ])(
    "starts quietly, and asks no more, when %s",
    async ([what, flavor, asked], { cluster, namespace, link, onTestFinished, expect }) => {
      if (what.includes("forbidden")) link.respondWith(403, { match: isPeprCrd });
      if (what.includes("CRD")) loseCrd(link);
      const { shop, lines } = await start(
        { cluster, namespace, onTestFinished },
        { kubeconfig: link.kubeconfig, flavor },
      );
      await shop.Store.setItemAndWait("k", "v");
      expect(link.requests.filter(isPepr)).toHaveLength(asked);
      expect(lines.filter(({ level, msg }) => level >= 40 && /store/i.test(msg))).toEqual([]);
    },
  );

  test.for(["object", "CRD"])(
    "follows through a 404 for the whole kind, and keeps the keys when Pepr's %s is deleted",
    async (deleted, { cluster, api, namespace, link, onTestFinished, expect }) => {
      const context = { cluster, api, namespace, onTestFinished };
      await createPeprStore(context, { "shop-v2-k": "v" });
      const { shop, lines } = await start(context, { kubeconfig: link.kubeconfig });
      await expect.poll(() => link.requests.some(request => isPepr(request) && request.watch)).toBe(true);
      const isFollowed = ({ path }) => path.endsWith("/peprstores");
      link.respondWith(404, { match: isFollowed, times: 2, body: "404 page not found" });
      link.cut();
      await expect.poll(() => link.requests.some(request => isFollowed(request) && request.status === 404)).toBe(true);
      await writeAsPepr(context, { "shop-v2-k": "later" });
      await expect.poll(() => contents(shop)).toEqual({ k: "later" });

      if (deleted === "object") await api("DELETE", `${peprStores(namespace)}/pepr-demo-store`);
      else {
        loseCrd(link);
        link.cut();
      }
      await expect
        .poll(() => lines.map(({ msg }) => msg))
        .toContain("Pepr's store was deleted; the imported keys stay");
      await shop.Store.fresh();
      expect(contents(shop)).toEqual({ k: "later" });
    },
  );
});
