import { a, withWriteScope } from "@keelson/client";
import { describe } from "vitest";
import { defineKind } from "../../../tools/test-support/src/index.js";
import { configMap, failure, pod, test } from "./support.js";

/** Every way in which `K8s()` writes, to a pod and a ReplicationController named "a". */
const writesOf = (K8s, namespace, options = {}) => {
  const at = { namespace, name: "a", ...options };
  return [
    () => K8s(a.ConfigMap, options).Apply(configMap(namespace, "applied")),
    () => K8s(a.ConfigMap, options).Create(configMap(namespace, "created")),
    () => K8s(a.Pod, at).Patch([{ op: "add", path: "/metadata/labels/patched", value: "yes" }]),
    () => K8s(a.Pod, at).PatchStatus({ status: { message: "patched" } }),
    () => K8s(a.Pod, at).Finalize("add", "example.com/hold"),
    () => K8s(a.ReplicationController, at).Scale(3),
    () => K8s(a.Pod, at).Evict(),
    () => K8s(a.Pod, at).Delete(),
    () => K8s(a.Pod, { namespace, labels: { app: "" }, ...options }).Delete(),
    () => K8s(a.Pod, options).Raw(`/api/v1/namespaces/${namespace}/pods/a`, "DELETE"),
  ];
};

async function populate(client, namespace) {
  const template = pod(namespace, "a", { app: "web" });
  await client.create(a.Pod, template);
  await client.create(a.ReplicationController, { metadata: template.metadata, spec: { replicas: 0, template } });
  const kinds = [a.Pod, a.ReplicationController, a.ConfigMap];
  return () => Promise.all(kinds.map(async kind => (await client.list(kind, { namespace })).items));
}

describe.concurrent("K8s()", () => {
  test("refuses every write once its scope has aborted, and still reads", async ({ client, namespace, expect }) => {
    const contents = await populate(client, namespace);
    const before = await contents();
    const reason = new Error("over");
    await withWriteScope({ signal: AbortSignal.abort(reason) }, async () => {
      for (const write of writesOf(client.K8s, namespace)) expect(await failure(write())).toBe(reason);
      expect(await client.K8s(a.Pod).InNamespace(namespace).Get("a")).toEqual(before[0][0]);
    });
    expect(await contents()).toEqual(before);
  });

  test("stores nothing in a dry run's scope, and reports no write", async ({ client, namespace, expect }) => {
    const contents = await populate(client, namespace);
    const before = await contents();
    const reported = [];
    await withWriteScope({ dryRun: true, onWrite: write => reported.push(write) }, async () => {
      for (const write of writesOf(client.K8s, namespace)) await write();
    });
    expect([await contents(), reported]).toEqual([before, []]);
  });

  test("takes a signal, for reads and writes", async ({ client: { K8s }, namespace, link, expect }) => {
    const abort = new AbortController();
    const { signal } = abort;
    const at = { namespace, name: "a", signal };
    link.delay(Infinity);
    const calls = [
      ...writesOf(K8s, namespace, { signal }),
      () => K8s(a.ConfigMap).Apply(configMap(namespace, "other"), { signal }),
      () => K8s(a.Pod, at).Get(),
      () => K8s(a.Pod, { signal }).Get(),
      () => K8s(a.Pod, at).Logs(),
      () => K8s(a.Pod, at).Proxy(),
    ].map(call => failure(call()));
    await expect.poll(() => link.requests.length).toBeGreaterThan(calls.length);
    abort.abort(new Error("enough"));
    expect(new Set(await Promise.all(calls))).toEqual(new Set([signal.reason]));
  });
});

test.concurrent("integers beyond 2^53 keep their digits when copied", async ({ client, cluster, api, expect }) => {
  const kind = await defineKind(cluster, { namespaced: false });
  const path = `/apis/${kind.apiVersion}/${kind.plural}`;
  const list = "[9007199254740993,9007199254740992,-9223372036854775807,1000000000000000001]";
  const head = `"apiVersion":"${kind.apiVersion}","kind":"${kind.kind}","metadata":{"name":"a"}`;
  await api("POST", path, `{${head},"spec":{"list":${list},"text":":9007199254740993"}}`);

  const { spec } = await client.get(kind, { name: "a" });
  expect(spec.list.map(Math.sign)).toEqual([1, 1, -1, 1]);
  await client.create(kind, { metadata: { name: "created" }, spec: { ...spec, written: 1e18 } });
  await client.apply(kind, { metadata: { name: "applied" }, spec: { ...spec, written: 1e18 } });
  await client.patch(kind, { name: "a" }, { spec: { ...spec, written: 1e18 } });
  for (const name of ["created", "applied", "a"]) {
    expect(await client.request({ method: "GET", path: `${path}/${name}`, text: true })).toContain(
      `"spec":{"list":${list},"text":":9007199254740993","written":1000000000000000000}`,
    );
  }
});

describe.concurrent("a scope inside another", () => {
  test("stays a dry run", async ({ client, namespace, expect }) => {
    const create = () => client.K8s(a.ConfigMap).Create(configMap(namespace, "a"));
    const { signal } = new AbortController();
    await withWriteScope({ dryRun: true }, () => withWriteScope({ signal, dryRun: false }, create));
    expect(await client.find(a.ConfigMap, { namespace, name: "a" })).toBeUndefined();
  });

  test("ends with either signal", async ({ client, namespace, expect }) => {
    const create = () => client.K8s(a.ConfigMap).Create(configMap(namespace, "a"));
    const [live, over] = [{ signal: new AbortController().signal }, { signal: AbortSignal.abort() }];
    expect(await failure(withWriteScope(over, () => withWriteScope(live, create)))).toBe(over.signal.reason);
    expect(await failure(withWriteScope(live, () => withWriteScope(over, create)))).toBe(over.signal.reason);
    await withWriteScope(over, () => withWriteScope(undefined, create));
  });

  test("is the same work, unless it has hooks of its own", async ({ client, namespace, expect }) => {
    const create = name => client.K8s(a.Secret).Create({ metadata: { namespace, name }, data: { k: btoa(name) } });
    const heard = [];
    const run = { onWrite: ({ scope }) => heard.push(scope), onSecret: ({ data }) => heard.push(atob(data.k)) };
    await withWriteScope(run, () => withWriteScope({}, () => withWriteScope({}, () => create("own"))));
    await withWriteScope(run, () => withWriteScope({ onWrite() {} }, () => create("other")));
    expect(heard).toEqual([run, "own"]);
  });
});
