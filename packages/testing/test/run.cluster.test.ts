import { describe } from "vitest";
import { a } from "@keelson/client";
import { Capability, K8s } from "@keelson/module";
import { runModule } from "@keelson/testing";
import { serviceAccount, test, uniqueName } from "../../../tools/test-support/src/index.js";

const pod = (name, namespace) => ({
  metadata: { name, namespace },
  spec: { containers: [{ name: "app", image: "x" }] },
});

async function run({ cluster, namespace, onTestFinished }, declare, options = {}) {
  const rules = new Capability({ name: "rules" });
  declare(rules);
  const module = await runModule({ cluster, only: [namespace], capabilities: [rules], ...options });
  onTestFinished(module.stop);
  return module;
}

describe.concurrent("a module on the control plane", () => {
  test("governs its namespaces from the first request until it stops", async ({
    cluster,
    namespace,
    onTestFinished,
    api,
    expect,
  }) => {
    const { client, stop } = await run({ cluster, namespace, onTestFinished }, ({ When }) =>
      When(a.Pod)
        .IsCreated()
        .Mutate(request => request.SetLabel("seen", "yes"))
        .Validate(request => (request.Raw.metadata.name === "bad" ? request.Deny("a bad name") : request.Approve())),
    );
    expect((await client.create(a.Pod, pod("good", namespace))).metadata.labels).toEqual({ seen: "yes" });
    await expect(client.create(a.Pod, pod("bad", namespace))).rejects.toThrow("a bad name");

    const other = uniqueName("other");
    await client.create(a.Namespace, { metadata: { name: other } });
    expect((await client.create(a.Pod, pod("bad", other))).metadata.labels).toBeUndefined();

    await stop();
    const created = await api("POST", `/api/v1/namespaces/${namespace}/pods`, pod("bad", namespace));
    expect(created).toMatchObject({ metadata: { name: "bad" } });
  });

  test("guards exec, scale and ephemeral containers", async ({ cluster, namespace, onTestFinished, api, expect }) => {
    const { client } = await run({ cluster, namespace, onTestFinished }, ({ When }) => {
      When(a.Pod)
        .IsConnected()
        .SubResource("exec")
        .InNamespace(namespace)
        .WithName("web")
        .Validate(exec => exec.Deny(`no ${exec.Raw.command} here`));
      When(a.Deployment)
        .IsUpdated()
        .SubResource("scale")
        .Validate(scale => (scale.Raw.spec.replicas > 3 ? scale.Deny("too many") : scale.Approve()));
      When(a.Pod)
        .IsUpdated()
        .Validate(update => update.Deny(`no ${update.Request.subResource}`));
    });
    const pods = `/api/v1/namespaces/${namespace}/pods`;
    await client.create(a.Pod, pod("web", namespace));
    await expect(api("POST", `${pods}/web/exec?command=sh&stdout=true`)).rejects.toThrow("no sh here");
    const debug = { spec: { ephemeralContainers: [{ name: "debug", image: "x" }] } };
    await expect(api("PATCH", `${pods}/web/ephemeralcontainers`, debug)).rejects.toThrow("no ephemeralcontainers");

    const labels = { app: "web" };
    const spec = { selector: { matchLabels: labels }, template: { ...pod(), metadata: { labels } } };
    await client.create(a.Deployment, { metadata: { name: "web", namespace }, spec });
    const scale = replicas => client.K8s(a.Deployment).InNamespace(namespace).Scale(replicas, "web");
    await scale(3);
    await expect(scale(4)).rejects.toThrow("too many");
  });

  test("reconciles, stores and finalizes, and can be waited for", async ({
    cluster,
    namespace,
    onTestFinished,
    expect,
  }) => {
    const module = await run({ cluster, namespace, onTestFinished }, ({ When, Store }) =>
      When(a.ConfigMap)
        .IsCreatedOrUpdated()
        .Owns(a.Secret)
        .Reconcile((map, _phase, _log, context) => context.apply(a.Secret, { metadata: { name: map.metadata.name } }))
        .Finalize(map => Store.setItemAndWait("gone", map.metadata.name)),
    );
    const at = { name: "a", namespace };
    const created = await module.client.create(a.ConfigMap, { metadata: at });
    expect(created.metadata.finalizers).toEqual(["keelson.dev/test.rules"]);
    const child = await module.waitFor(a.Secret, at);
    await module.client.delete(a.Secret, at);
    await module.waitFor(a.Secret, at, again => again.metadata.uid !== child.metadata.uid);

    await module.client.delete(a.ConfigMap, at);
    await module.waitForGone(a.ConfigMap, at);
    expect(await module.stored({ name: "rules" })).toEqual({ gone: "a" });
    await expect.poll(module.metrics).toMatch(/action="finalize",outcome="succeeded"} [1-9]/);
    await expect(module.waitFor(a.ConfigMap, at, undefined, { timeoutMs: 1 })).rejects.toThrow(
      `ConfigMap ${namespace}/a`,
    );
  });

  test.for([false, true])(
    "is given every change from the first on, however late it gets its Lease (sharding: %s)",
    async (sharding, { cluster, namespace, link, onTestFinished, expect }) => {
      const phases = [];
      const note = (_map, phase) => void phases.push(phase);
      const declare = ({ When }) => {
        When(a.ConfigMap).IsCreatedOrUpdated().WithName("brief").Reconcile(note);
        When(a.ConfigMap).IsDeleted().WithName("brief").Reconcile(note);
      };
      link.delay(1000, { match: ({ method, path }) => method === "POST" && path.endsWith("/leases") });
      const manifest = { keelson: { uuid: uniqueName("first"), onError: "reject", sharding } };
      const context = { cluster, namespace, onTestFinished };
      const { client, stop } = await run(context, declare, { manifest, namespace, kubeconfig: link.kubeconfig });
      const at = { name: "brief", namespace };
      await client.create(a.ConfigMap, { metadata: at });
      await client.patch(a.ConfigMap, at, { data: { color: "red" } });
      await client.delete(a.ConfigMap, at);
      await expect.poll(() => phases).toEqual(["ADDED", "MODIFIED", "DELETED"]);

      const second = await run(context, declare, { manifest, namespace });
      expect(await second.metrics()).toMatch(/^keelson_leader 0$/m);
      await second.stop();
      await stop();
    },
  );

  test("has begun once two replicas with shards have started at once", async ({
    cluster,
    namespace,
    link,
    api,
    expect,
    onTestFinished,
  }) => {
    // The second replica resolves before it has its share, which may never have been the first one's. So there are enough for both.
    const names = Array.from({ length: 40 }, (_, n) => `old-${n}`);
    const path = `/api/v1/namespaces/${namespace}/configmaps`;
    await Promise.all(names.map(name => api("POST", path, { metadata: { name } })));
    const seen = [];
    const declare = ({ When }) =>
      When(a.ConfigMap)
        .IsCreated()
        .Watch(map => void seen.push(map.metadata.name));
    link.delay(1000, { match: ({ path, watch }) => !watch && path.endsWith("/configmaps") });
    const manifest = { keelson: { uuid: uniqueName("pair"), onError: "reject", sharding: true } };
    const options = { manifest, namespace, kubeconfig: link.kubeconfig };
    const pair = await Promise.all([1, 2].map(() => run({ cluster, namespace, onTestFinished }, declare, options)));
    const seenAtOnce = [...seen];
    link.heal();
    await Promise.all(pair.map(({ stop }) => stop()));
    expect(seenAtOnce).toContainEqual(expect.stringMatching(/^old-/));
  });

  test("is judged and given permissions as deployed, whatever `only` hides", async ({
    cluster,
    namespace,
    onTestFinished,
    expect,
  }) => {
    const declare = ({ When }) => {
      When(a.Node)
        .IsCreated()
        .Watch(() => {});
      When(a.Secret)
        .IsCreated()
        .NotInNamespace(namespace)
        .Watch(() => {});
      When(a.ConfigMap)
        .IsCreated()
        .Watch(() => {});
    };
    const manifest = { keelson: { uuid: uniqueName("wide"), onError: "reject", strict: true, namespacedRbac: true } };
    const module = await run({ cluster, namespace, onTestFinished }, declare, { manifest });
    const { items } = await module.client.list(a.ClusterRole);
    const own = items.filter(({ metadata }) => metadata.name.includes(manifest.keelson.uuid));
    expect(own.flatMap(({ rules }) => rules.flatMap(({ resources }) => resources))).toContain("configmaps");
  });

  test("writes as its deployed account, also once a second replica has stopped", async ({
    cluster,
    namespace,
    onTestFinished,
    expect,
  }) => {
    const uuid = uniqueName("self");
    const home = uniqueName("home");
    const declare = ({ When }) => {
      When(a.Secret)
        .IsCreated()
        .NotByUser(`system:serviceaccount:${home}:keelson-${uuid}`)
        .Validate(secret => secret.Deny("only the operator may"));
      When(a.ConfigMap)
        .IsCreated()
        .Owns(a.Secret)
        .Reconcile((map, _phase, _log, context) => context.apply(a.Secret, { metadata: { name: map.metadata.name } }));
    };
    const options = { manifest: { keelson: { uuid, onError: "reject", strict: true } }, namespace: home };
    const { client, waitFor } = await run({ cluster, namespace, onTestFinished }, declare, options);
    await (await run({ cluster, namespace, onTestFinished }, declare, options)).stop();
    const metadata = { name: "a", namespace };
    await expect(client.create(a.Secret, { metadata })).rejects.toThrow("only the operator may");
    await client.create(a.ConfigMap, { metadata });
    await waitFor(a.Secret, metadata);
  });

  test("leaves its namespace's labels alone at a restart", async ({ cluster, namespace, onTestFinished, expect }) => {
    const start = () => run({ cluster, namespace, onTestFinished }, () => {}, { namespace });
    const first = await start();
    await first.client.apply(a.Namespace, { metadata: { name: namespace, labels: { tier: "prod" } } });
    await first.stop();
    const { client } = await start();
    expect((await client.get(a.Namespace, { name: namespace })).metadata.labels).toMatchObject({ tier: "prod" });
  });

  test("has stopped when any call of stop resolves", async ({ cluster, namespace, onTestFinished, expect }) => {
    const { stop, stored } = await run({ cluster, namespace, onTestFinished }, () => {});
    const ended = [];
    await Promise.all(["first", "second"].map(call => stop().then(() => ended.push(call))));
    expect(ended).toEqual(["first", "second"]);
    await expect(stored({ name: "rules" })).rejects.toThrow("has stopped");
  });

  test("that never becomes ready says what it waits for", async ({ cluster, namespace, onTestFinished, expect }) => {
    const { kubeconfig } = await serviceAccount(cluster, namespace, "powerless");
    const options = { kubeconfig, timeoutMs: 500, logLevel: "silent" };
    await expect(run({ cluster, namespace, onTestFinished }, () => {}, options)).rejects.toThrow(
      /not ready.*keelson-test-store/,
    );
  });
});

// Apart from the concurrent tests, since a process has one K8s().
test("K8s() goes back to the running module when a later one stops", async ({
  cluster,
  namespace,
  onTestFinished,
  expect,
}) => {
  const start = () => run({ cluster, namespace, onTestFinished }, () => {});
  const read = () => K8s(a.Namespace).Get(namespace);
  const first = await start();
  await (await start()).stop();
  expect((await read()).metadata.name).toBe(namespace);
  await first.stop();
  await expect(read()).rejects.toThrow();
});
