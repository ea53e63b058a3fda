import { readFile } from "node:fs/promises";
import { a, K8s } from "keelson";
import { createLink, runModule } from "keelson/testing";
import { beforeAll, describe, inject, test } from "vitest";
import { apiFor, uniqueName } from "../../../tools/test-support/src/index.js";
import manifest from "../package.json" with { type: "json" };
import { Package } from "../src/package.js";
import { packages } from "../src/packages.js";

const cluster = inject("cluster");
const only = Array.from({ length: 11 }, () => uniqueName("app"));
const unused = [...only];
let module, client, link;

beforeAll(async () => {
  await Promise.all(only.map(name => apiFor(cluster)("POST", "/api/v1/namespaces", { metadata: { name } })));
  link = await createLink(cluster);
  const options = { cluster, only, kubeconfig: link.kubeconfig, logLevel: "silent" };
  module = await runModule({ manifest, capabilities: [packages], ...options });
  client = module.client;
  return async () => {
    await module.stop();
    await link.close();
  };
});

const dns = { name: "dns", to: { namespace: "kube-system" }, ports: [{ port: 53, protocol: "UDP" }] };
const peers = { name: "peers", from: { pods: {} } };
const web = { service: "web", port: 80, host: "web.example.com" };

const reaches = (at, phase) =>
  module.waitFor(
    Package,
    at,
    ({ metadata, status }) => status.phase === phase && status.observedGeneration === metadata.generation,
  );

async function deployed(spec) {
  const at = { name: "app", namespace: unused.pop() };
  await client.create(Package, { metadata: at, spec });
  await reaches(at, "Ready");
  return at;
}

async function children({ namespace }) {
  const lists = await Promise.all([a.NetworkPolicy, a.Ingress].map(kind => client.list(kind, { namespace })));
  return lists.flatMap(({ items }) => items);
}
const childNames = async at => (await children(at)).map(({ metadata }) => metadata.name);

describe.concurrent("a Package", () => {
  // This comes first, because the garbage collector takes up to 30 s to learn of a new kind. Foreground deletion ends as
  // soon as it has, whereas children left by a background deletion would wait out its backoff.
  test("takes its children along when it is deleted, unless asked to orphan them", async ({ expect, skip }) => {
    skip(!inject("garbageCollector"));
    const orphans = ["app.allow-dns", "app.default-deny", "theirs", "app.web"];
    for (const [policy, left] of Object.entries({ Foreground: ["theirs"], Orphan: orphans, Background: ["theirs"] })) {
      const at = await deployed({ allow: [dns], expose: [web] });
      await client.create(a.NetworkPolicy, { metadata: { ...at, name: "theirs" }, spec: { podSelector: {} } });
      // The collector overlooks children that its watches have yet to bring. Once it has removed these, it has the rest.
      const ownerReferences = [{ apiVersion: "v1", kind: "ConfigMap", name: "absent", uid: "absent" }];
      const metadata = { ...at, name: "marker", ownerReferences };
      const defaultBackend = { service: { name: "web", port: { number: 80 } } };
      await client.create(a.NetworkPolicy, { metadata, spec: { podSelector: {} } });
      await client.create(a.Ingress, { metadata, spec: { defaultBackend } });
      await expect.poll(() => childNames(at)).toEqual(orphans);

      await client.delete(Package, at, { propagationPolicy: policy });
      await module.waitForGone(Package, at, { timeoutMs: 100_000 });
      await expect.poll(() => childNames(at)).toEqual(left);
      expect((await children(at)).filter(({ metadata }) => metadata.ownerReferences)).toEqual([]);
    }
  });

  test("does not bring children back while it is being deleted", async ({ expect }) => {
    const at = await deployed({ allow: [dns] });
    await client.patch(Package, at, { metadata: { finalizers: ["example.com/hold"] } });
    await client.delete(Package, at);
    await client.patch(Package, at, { spec: { allow: [dns, peers] } });
    // Packages and policies come over separate watches, so each gets a marker.
    const marker = { ...at, name: "marker" };
    await client.create(Package, { metadata: marker });
    await reaches(marker, "Ready");

    for (const name of ["app.allow-dns", "marker.default-deny"]) await client.delete(a.NetworkPolicy, { ...at, name });
    await module.waitFor(a.NetworkPolicy, { ...at, name: "marker.default-deny" });
    expect(await childNames(at)).toEqual(["app.default-deny", "marker.default-deny"]);
  });

  test("yields a default deny, a policy per rule and an Ingress per service", async ({ expect }) => {
    const at = { name: "shop", namespace: unused.pop() };
    await client.request({
      method: "POST",
      path: `/apis/apps.keelson.dev/v1/namespaces/${at.namespace}/packages`,
      headers: { "content-type": "application/yaml" },
      query: { fieldValidation: "Strict" },
      body: await readFile(new URL("../shop.yaml", import.meta.url), "utf8"),
    });
    const { metadata, status } = await reaches(at, "Ready");
    expect(status).toMatchObject({
      networkPolicies: 5,
      ingresses: 1,
      endpoints: ["https://shop.example.com/"],
      conditions: [{ type: "Ready", status: "True", observedGeneration: 1 }],
    });

    const made = await children(at);
    const inNamespace = name => ({ matchLabels: { "kubernetes.io/metadata.name": name } });
    const tcp = port => ({ port, protocol: "TCP" });
    const backend = { service: { name: "web", port: { number: 80 } } };
    expect(Object.fromEntries(made.map(({ metadata, spec }) => [metadata.name, spec]))).toEqual({
      "shop.default-deny": { podSelector: {}, policyTypes: ["Ingress", "Egress"] },
      "shop.allow-dns": {
        podSelector: {},
        policyTypes: ["Egress"],
        egress: [
          {
            to: [
              {
                namespaceSelector: inNamespace("kube-system"),
                podSelector: { matchLabels: { "k8s-app": "kube-dns" } },
              },
            ],
            ports: [{ port: 53, protocol: "UDP" }, tcp(53)],
          },
        ],
      },
      "shop.allow-visitors": {
        podSelector: { matchLabels: { app: "web" } },
        policyTypes: ["Ingress"],
        ingress: [{ from: [{ namespaceSelector: inNamespace("ingress"), podSelector: {} }], ports: [tcp(8080)] }],
      },
      "shop.allow-payments": {
        podSelector: { matchLabels: { app: "web" } },
        policyTypes: ["Egress"],
        egress: [{ to: [{ ipBlock: { cidr: "203.0.113.0/24" } }], ports: [tcp(443)] }],
      },
      "shop.allow-kubernetes": {
        podSelector: { matchLabels: { app: "worker" } },
        policyTypes: ["Egress"],
        egress: expect.any(Array),
      },
      "shop.web": {
        tls: [{ hosts: ["shop.example.com"], secretName: "shop-tls" }],
        rules: [{ host: "shop.example.com", http: { paths: [{ path: "/", pathType: "Prefix", backend }] } }],
      },
    });
    for (const child of made) {
      expect(child.metadata.ownerReferences).toMatchObject([{ uid: metadata.uid, controller: true }]);
    }
  });

  test("follows the API server's Service and EndpointSlices", async ({ expect, onTestFinished }) => {
    const service = { name: "kubernetes", namespace: "default" };
    const slice = { name: uniqueName("kubernetes"), namespace: "default" };
    const { clusterIP, ports } = (await client.get(a.Service, service)).spec;
    onTestFinished(async () => {
      await client.patch(a.Service, service, { spec: { ports } });
      await client.delete(a.EndpointSlice, slice);
    });
    const at = await deployed({ allow: [{ name: "api", to: { apiServer: true } }] });
    const allowed = async () => {
      const { spec } = await client.get(a.NetworkPolicy, { ...at, name: "app.allow-api" });
      return spec.egress.map(({ to, ports }) => `${to?.map(peer => peer.ipBlock.cidr)} ${ports?.map(p => p.port)}`);
    };
    const byService = `${clusterIP}/32 443`;
    expect(await allowed()).toEqual([byService]);

    const endpoints = (...ips) => ips.map(ip => ({ addresses: [ip] }));
    await client.create(a.EndpointSlice, {
      metadata: { ...slice, labels: { "kubernetes.io/service-name": "kubernetes" } },
      addressType: "IPv4",
      endpoints: endpoints("192.0.2.1"),
      ports: [{ name: "https", port: 6443 }],
    });
    await expect.poll(allowed).toEqual([byService, "192.0.2.1/32 6443"]);

    await client.patch(a.EndpointSlice, slice, { endpoints: endpoints("192.0.2.3", "192.0.2.2") });
    await expect.poll(allowed).toEqual([byService, "192.0.2.2/32,192.0.2.3/32 6443"]);

    // No addresses must not turn into all addresses.
    await client.patch(a.EndpointSlice, slice, { endpoints: [] });
    await expect.poll(allowed).toEqual([byService]);

    await client.patch(a.Service, service, { spec: { ports: [...ports, { name: "second", port: 8443 }] } });
    await expect.poll(allowed).toEqual([`${byService},8443`]);
  });

  test("goes Pending, then Ready or Failed, once for each edit", async ({ expect, onTestFinished }) => {
    const at = { name: "app", namespace: unused.pop() };
    const seen = [];
    const watch = K8s(Package)
      .InNamespace(at.namespace)
      .Watch(({ status }) => {
        const step = status && `${status.observedGeneration} ${status.phase} ${status.conditions[0].status}`;
        if (step && step !== seen.at(-1)) seen.push(step);
      });
    await watch.start();
    onTestFinished(() => watch.close());

    await client.create(Package, { metadata: at, spec: { expose: [web] } });
    await reaches(at, "Ready");
    await client.patch(Package, at, { spec: { expose: [{ ...web, host: "not a host" }] } });
    const { status } = await reaches(at, "Failed");
    expect(status.conditions[0].message).toContain('spec.rules[0].host: Invalid value: "not a host"');
    expect(await childNames(at)).toEqual(["app.default-deny", "app.web"]);
    await expect
      .poll(async () => (await client.list(a.Event, { namespace: at.namespace })).items)
      .toMatchObject([{ type: "Warning", reason: "ReconcileFailed", regarding: { name: "app" } }]);

    await client.patch(Package, at, { spec: { expose: [{ ...web, path: "/v2" }] } });
    expect((await reaches(at, "Ready")).status.endpoints).toEqual(["http://web.example.com/v2"]);
    await expect
      .poll(() => seen.join(", "))
      .toBe("1 Pending Unknown, 1 Ready True, 2 Pending Unknown, 2 Failed False, 3 Pending Unknown, 3 Ready True");
  });

  test("recovers by itself once the obstacle has gone", async ({ expect }) => {
    const at = { name: "app", namespace: unused.pop() };
    const { metadata } = await client.create(a.ConfigMap, { metadata: { ...at, name: "rival" } });
    const taken = { ...at, name: "app.default-deny" };
    const ownerReferences = [
      { apiVersion: "v1", kind: "ConfigMap", name: "rival", uid: metadata.uid, controller: true },
    ];
    await client.create(a.NetworkPolicy, { metadata: { ...taken, ownerReferences }, spec: { podSelector: {} } });

    await client.create(Package, { metadata: at });
    await module.waitFor(Package, at, ({ status }) =>
      status.conditions[0].message.includes("controlled by ConfigMap rival"),
    );
    await client.delete(a.NetworkPolicy, taken);
    expect((await reaches(at, "Ready")).metadata.generation).toBe(1);
  });

  test("loses the children of removed rules and services, and only those", async ({ expect }) => {
    const at = await deployed({ allow: [dns, peers], expose: [web, { ...web, service: "admin", path: "/admin" }] });
    await client.create(a.NetworkPolicy, { metadata: { ...at, name: "app.allow-theirs" }, spec: { podSelector: {} } });

    await client.patch(Package, at, { spec: { allow: [peers], expose: [web] } });
    const { status } = await reaches(at, "Ready");
    expect(status).toMatchObject({ networkPolicies: 2, ingresses: 1, endpoints: ["http://web.example.com/"] });
    expect(await childNames(at)).toEqual(["app.allow-peers", "app.allow-theirs", "app.default-deny", "app.web"]);
  });

  test("gets a deleted or loosened child back, and nothing else is written", async ({ expect }) => {
    const at = await deployed({ allow: [dns], expose: [web] });
    const writes = () =>
      link.requests
        .filter(({ method, path }) => method !== "GET" && path.includes(at.namespace))
        .map(({ path }) => path.split("/").at(-1));
    const before = writes().length;

    const deny = { ...at, name: "app.default-deny" };
    await client.patch(a.NetworkPolicy, deny, { spec: { policyTypes: ["Ingress"] } });
    await module.waitFor(a.NetworkPolicy, deny, ({ spec }) => spec.policyTypes.includes("Egress"));
    await client.delete(a.Ingress, { ...at, name: "app.web" });
    await module.waitFor(a.Ingress, { ...at, name: "app.web" });
    expect(writes().slice(before)).toEqual(["app.default-deny", "app.web"]);
  });

  test("cannot have its default deny opened by an added rule", async ({ expect }) => {
    const at = await deployed({});
    const deny = { ...at, name: "app.default-deny" };
    await client.patch(a.NetworkPolicy, deny, { spec: { ingress: [{}], egress: [{}] } });
    await expect
      .poll(async () => (await client.get(a.NetworkPolicy, deny)).spec)
      .toEqual({ podSelector: {}, policyTypes: ["Ingress", "Egress"] });
  });

  test.for([
    [[{ name: "a" }], "give either from or to"],
    [[{ ...dns, from: { pods: {} } }], "give either from or to"],
    [[{ name: "a", to: {} }], "give exactly one of"],
    [[{ name: "a", to: { namespace: "x", cidr: "192.0.2.0/24" } }], "give exactly one of"],
    [[{ name: "a", to: { cidr: "everywhere" } }], "spec.allow[0].to.cidr"],
    [[{ name: "a", from: { apiServer: true } }], "apiServer goes in to"],
    [[{ ...dns, to: { apiServer: true } }], "leave ports out"],
    [[{ ...dns, ports: [] }], "at least 1 items"],
    [[dns, dns], "Duplicate value"],
  ])("is refused with the rules %j", async ([allow, message], { expect }) => {
    const app = { metadata: { name: "bad", namespace: only[0] }, spec: { allow } };
    await expect(client.create(Package, app, { dryRun: true })).rejects.toThrow(message);
  });
});
