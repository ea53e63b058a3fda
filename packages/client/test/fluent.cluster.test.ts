import { createServer } from "node:https";
import { a, createK8s, GenericKind, K8s, setDefaultClient } from "@keelson/client";
import { describe, expect } from "vitest";
import { defineKind, uniqueName } from "../../../tools/test-support/src/index.js";
import { configMap, failure, listen, pod, test } from "./support.js";

const names = list => list.items.map(item => item.metadata.name).join();
const deployment = (namespace, selector = { matchLabels: { app: "web" } } as object) => ({
  metadata: { namespace, name: "web" },
  spec: { replicas: 0, selector, template: { metadata: { labels: { app: "web" } }, spec: pod("", "").spec } },
});

describe.concurrent("K8s()", () => {
  test("Get gives an object, or a paged list narrowed by filters", async ({ client: { K8s }, namespace, link }) => {
    await K8s(a.Pod).Create(pod(namespace, "a", { app: "web", tier: "" }));
    await K8s(a.Pod).Create(pod(namespace, "b", { app: "db" }));
    const pods = () => K8s(a.Pod).InNamespace(namespace);

    expect((await pods().Get("a")).metadata?.creationTimestamp).toBeTypeOf("string");
    expect(await K8s(a.Pod, { namespace, name: "b" }).Get()).toMatchObject({ kind: "Pod" });
    expect(await pods().Get()).toMatchObject({
      kind: "PodList",
      apiVersion: "v1",
      items: [{ kind: "Pod" }, { kind: "Pod" }],
    });
    expect(link.requests.at(-1)?.query.get("limit")).toBe("500");
    expect(names(await pods().WithLabel("app", "db").Get())).toBe("b");
    expect(names(await pods().WithLabel("app").WithLabel("tier").Get())).toBe("a");
    expect(names(await K8s(a.Pod).WithField("metadata.namespace", namespace).Get())).toBe("a,b");
    expect(await failure(pods().Get("c"))).toMatchObject({
      status: 404,
      ok: false,
      data: { message: 'pods "c" not found' },
    });
  });

  test("filter values stay values, and filters add up in place", async ({ client: { K8s }, namespace }) => {
    await K8s(a.Pod).Create(pod(namespace, "a", { app: "web" }));
    const given = Object.freeze({ namespace });
    expect(names(await K8s(a.Pod, given).WithField("metadata.name", "a,metadata.name=a").Get())).toBe("");
    await expect(K8s(a.Pod, given).WithLabel("app", "web,app").Get()).rejects.toThrow("received 'web,app'");
    const chain = K8s(a.Pod, given);
    chain.WithLabel("absent");
    expect(names(await chain.Get())).toBe("");
    expect(() => chain.InNamespace("other")).toThrow("Namespace already specified");
    await expect(K8s(a.Pod, { name: "a" }).Get("b")).rejects.toThrow("Name already specified");
  });

  test("Apply is strict, conflicts unless forced, and uses Pepr's managers", async ({ client, namespace }) => {
    const { K8s } = client.fork({ fieldManager: "pepr" });
    await K8s(a.ConfigMap).Create(configMap(namespace, "c", { kept: "1", fought: "1" }));
    const wanted = configMap(namespace, "c", { fought: "2" });
    expect((await failure(K8s(a.ConfigMap).Apply(wanted))).status).toBe(409);
    const { metadata } = await K8s(a.ConfigMap).Apply(wanted, { force: true });
    expect(metadata?.managedFields?.map(entry => `${entry.manager} ${entry.operation}`)).toEqual([
      "pepr Apply",
      "kubernetes-fluent-client Update",
    ]);
    expect(wanted).toMatchObject({ apiVersion: "v1", kind: "ConfigMap" });
    await expect(K8s(a.ConfigMap).Apply({ ...wanted, typo: 1 } as never)).rejects.toThrow("typo");
    expect((await K8s(a.ConfigMap, { namespace, name: "d" }).Apply(Object.freeze({}))).metadata?.name).toBe("d");
    await expect(K8s(a.ConfigMap, { namespace: "other" }).Apply(wanted)).rejects.toThrow(
      "was given the namespace other",
    );
  });

  test("Patch, PatchStatus and Raw work on an overridden kind", async ({ client: { K8s }, namespace, cluster }) => {
    const kindOverride = await defineKind(cluster);
    const metadata = { namespace, name: "w" };
    const widget = K8s(GenericKind, { kindOverride, ...metadata });
    await widget.Create({ metadata, spec: { size: 1 } });
    expect((await widget.Patch([{ op: "replace", path: "/spec/size", value: 2 }])).spec.size).toBe(2);
    await expect(widget.Patch([])).rejects.toThrow("No operations specified");
    const patched = await K8s(GenericKind, { kindOverride }).PatchStatus({
      metadata,
      spec: { size: 9 },
      status: { ready: true },
    });
    expect(patched).toMatchObject({ spec: { size: 2 }, status: { ready: true } });
    const path = `/apis/${kindOverride.apiVersion}/namespaces/${namespace}/widgets`;
    expect(names(await widget.Raw(`${path}?labelSelector=a notin (b)`))).toBe("w");
    await widget.Raw(`${path}/w`, "DELETE");
    expect((await failure(widget.Raw(`${path}/w`))).status).toBe(404);
    expect(await widget.Raw("/livez/ping")).toBe("ok");
    await expect(widget.Raw("version")).rejects.toThrow('path must start with "/"');
  });

  test("Delete takes a name, an object or a selector, and nothing less", async ({ client: { K8s }, namespace }) => {
    for (const name of "abcd") await K8s(a.Pod).Create(pod(namespace, name, { name }));
    const pods = () => K8s(a.Pod).InNamespace(namespace);
    await expect(pods().Delete()).rejects.toThrow("Refusing to delete every Pod");
    await expect(K8s(a.Pod, { namespace, labels: {} }).Delete(undefined)).rejects.toThrow("Refusing");
    await expect(pods().WithLabel("").Delete()).rejects.toThrow("must not be empty");
    await expect(pods().WithLabel("name").Delete("")).rejects.toThrow("name must be");
    await expect(pods().WithLabel("name").Delete({ metadata: {} })).rejects.toThrow("name must be");
    await pods().Delete("a");
    await pods().Delete("a");
    await K8s(a.Pod).Delete(pod(namespace, "b"));
    await pods().WithLabel("name", "c").Delete();
    expect(names(await pods().Get())).toBe("d");
  });

  test("Evict removes a pod, and takes a missing one as done", async ({ client: { K8s }, namespace, link }) => {
    await K8s(a.Pod).Evict(await K8s(a.Pod).Create(pod(namespace, "a")));
    await K8s(a.Pod).InNamespace(namespace).Evict("a");
    expect(
      link.requests.filter(request => request.path.endsWith("/a/eviction")).map(request => request.status),
    ).toEqual([201, 404]);
    expect(names(await K8s(a.Pod).InNamespace(namespace).Get())).toBe("");
  });

  test("Scale works from zero and back", async ({ client: { K8s }, namespace }) => {
    await K8s(a.Deployment).Apply(deployment(namespace));
    const deployments = K8s(a.Deployment).InNamespace(namespace);
    for (const replicas of [3, 0]) {
      await deployments.Scale(replicas, "web");
      expect((await deployments.Get("web")).spec?.replicas).toBe(replicas);
    }
    await expect(deployments.Scale(NaN, "web")).rejects.toThrow("received NaN");
  });

  test("Finalize is idempotent, and keeps what others add at the same time", async ({
    client: { K8s },
    namespace,
    link,
  }) => {
    await K8s(a.ConfigMap).Create(configMap(namespace, "c"));
    const maps = K8s(a.ConfigMap).InNamespace(namespace);
    const all = ["example.com/a", "example.com/b", "example.com/c"];
    link.dropReply({ match: request => request.method === "PATCH" });
    await Promise.all([...all, ...all].map(finalizer => maps.Finalize("add", finalizer, "c")));
    expect((await maps.Get("c")).metadata?.finalizers?.sort()).toEqual(all);
    await maps.Delete("c");
    for (const finalizer of [...all, ...all]) await maps.Finalize("remove", finalizer, "c");
    expect((await failure(maps.Get("c"))).status).toBe(404);
  });

  test("Finalize removes its entry after a 404 for the whole kind has passed", async ({ client, namespace, link }) => {
    const maps = client.K8s(a.ConfigMap).InNamespace(namespace);
    await client.create(a.ConfigMap, { metadata: { name: "c", namespace, finalizers: ["example.com/a"] } });
    link.respondWith(404, { times: 2 });
    await maps.Finalize("remove", "example.com/a", "c");
    link.heal();
    expect((await maps.Get("c")).metadata?.finalizers).toBeUndefined();
  });

  test("Logs reads a pod, or those that a workload or Service selects", async ({
    client,
    namespace,
    cluster,
    onTestFinished,
  }) => {
    const { K8s } = client;
    const kubelet = createServer(cluster.tls, (request, response) =>
      response.end(`from ${request.url?.split("/")[3]}\n\nend\n`),
    );
    const Port = await listen(kubelet, onTestFinished);
    const nodeName = uniqueName("node");
    const status = {
      addresses: [{ type: "InternalIP", address: "127.0.0.1" }],
      daemonEndpoints: { kubeletEndpoint: { Port } },
    };
    await K8s(a.Node).Create({ metadata: { name: nodeName }, status });
    for (const app of ["web", "db"]) {
      const { metadata, spec } = pod(namespace, app, { app });
      await K8s(a.Pod).Create({ metadata, spec: { ...spec, nodeName } });
    }
    await K8s(a.Deployment).Apply(
      deployment(namespace, { matchExpressions: [{ key: "app", operator: "In", values: ["web"] }] }),
    );
    for (const [name, selector] of [
      ["db", { app: "db" }],
      ["manual", undefined],
    ] as const) {
      await K8s(a.Service).Apply({ metadata: { namespace, name }, spec: { clusterIP: "None", selector } });
    }

    expect(await K8s(a.Pod).InNamespace(namespace).Logs("db")).toEqual(["[pod/db] from db", "[pod/db] end"]);
    expect(await K8s(a.Deployment).InNamespace(namespace).Logs("web")).toEqual(["[pod/web] from web", "[pod/web] end"]);
    expect(await K8s(a.Service, { namespace, name: "db" }).Logs()).toEqual(["[pod/db] from db", "[pod/db] end"]);
    expect(await K8s(a.Service).InNamespace(namespace).Logs("manual")).toEqual([]);
    await expect(K8s(a.Pod).Logs("db")).rejects.toThrow("no namespace was given");
    await expect(K8s(a.Secret).InNamespace(namespace).Logs("db")).rejects.toThrow("received Secret");
    await K8s(a.Node).Delete(nodeName);
  });

  test("Proxy reaches the server's proxy, and gives the reply as text", async ({
    client: { K8s },
    namespace,
    link,
  }) => {
    await K8s(a.Service).Apply({
      metadata: { namespace, name: "web" },
      spec: { clusterIP: "None", ports: [{ port: 80 }] },
    });
    const services = K8s(a.Service).InNamespace(namespace);
    await expect(services.Proxy("web", "81")).rejects.toThrow(/no service port 81|endpoints/);
    // The API server refuses to proxy to loopback, so the link stands in for the pod.
    link.respondWith(200, { body: '{"up":true}', headers: { "content-type": "application/json" } });
    expect(await services.Proxy("web", "80")).toBe('{"up":true}');
    await expect(K8s(a.Secret).Proxy("web")).rejects.toThrow("received Secret");
  });

  test("the exported one uses the default client, made at first use", async ({ client, namespace }) => {
    let made = 0;
    const namespaces = K8s(a.Namespace);
    setDefaultClient(() => (made++, client));
    expect(made).toBe(0);
    await Promise.all([namespaces.Get(namespace), namespaces.Get(namespace)]);
    expect(made).toBe(1);
  });

  test("can be extended with methods that see the chain's filters", ({ client }) => {
    const extended = createK8s(
      () => client,
      (model, filters) => ({ Describe: () => ({ model, ...filters }) }),
    );
    expect(extended(a.Pod).InNamespace("n").WithLabel("a", "b").Describe()).toEqual({
      model: a.Pod,
      namespace: "n",
      labels: { a: "b" },
    });
  });
});
