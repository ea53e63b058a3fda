import { api, ensureNamespace, until } from "../api.js";
import { apiPath, ready } from "../contenders.js";
import { podOf } from "../pod.js";
import { median, p99, type Budget, type Figures } from "../scenario.js";

const warmUps = 300;
const creates = 1000;
const admission = "/apis/admissionregistration.k8s.io/v1";
const sides = { none: "with no rule", policy: "with a ValidatingAdmissionPolicy", keelson: "with a Keelson rule" };

export const latency: Budget = {
  kind: "budget",
  name: "latency",
  title: "Creating a pod of 6 kB through the API server",
  rows: [
    ...Object.entries(sides).map(([side, label]) => ({ label: `Median, ${label}`, figure: side, unit: "ms" }) as const),
    ...Object.entries(sides).map(
      ([side, label]) => ({ label: `p99, ${label}`, figure: `${side}P99`, unit: "ms" }) as const,
    ),
  ],
  async measure(stage) {
    const { cluster } = stage;
    const id = stage.id();
    const server = await stage.start("keelson", "one-rule");
    await ready("keelson", server);
    const only = (side: string): object => ({ matchLabels: { "kubernetes.io/metadata.name": `${id}-${side}` } });
    const rules = [{ apiGroups: [""], apiVersions: ["v1"], operations: ["CREATE"], resources: ["pods"] }];
    const clientConfig = {
      url: `https://127.0.0.1:${await server.port()}/validate/${apiPath}`,
      caBundle: btoa(cluster.tls.ca),
    };
    const webhook = {
      name: "bench.keelson.dev",
      admissionReviewVersions: ["v1"],
      sideEffects: "None",
      clientConfig,
      rules,
    };
    const validations = [
      { expression: "!has(object.spec.hostNetwork) || !object.spec.hostNetwork", message: "host network" },
    ];
    const registered = {
      validatingwebhookconfigurations: { webhooks: [{ ...webhook, namespaceSelector: only("keelson") }] },
      validatingadmissionpolicies: {
        spec: { matchConstraints: { resourceRules: rules, namespaceSelector: only("policy") }, validations },
      },
      validatingadmissionpolicybindings: { spec: { policyName: id, validationActions: ["Deny"] } },
    };
    const create = (side: string, name: string, hostNetwork = false): Promise<unknown> => {
      const pod = podOf(name, `${id}-${side}`, 6000);
      // With the host's network, containers that share a port would be invalid before any rule saw them.
      if (hostNetwork) Object.assign(pod.spec, { hostNetwork, containers: pod.spec.containers.slice(0, 1) });
      return api(cluster, "POST", `/api/v1/namespaces/${id}-${side}/pods${hostNetwork ? "?dryRun=All" : ""}`, pod);
    };

    for (const side of Object.keys(sides)) await ensureNamespace(cluster, `${id}-${side}`);
    for (const [resource, body] of Object.entries(registered)) {
      await api(cluster, "POST", `${admission}/${resource}`, { metadata: { name: id }, ...body });
    }
    const denies = (side: string): Promise<boolean> =>
      create(side, "bad", true).then(
        () => false,
        (error: Error) => error.message.includes("host network"),
      );
    await until("both rules to deny", async () => (await denies("policy")) && denies("keelson"), 100);

    // One at a time, and in turn, so that a busy moment of the machine falls on all three.
    const times = Object.keys(sides).map(side => ({ side, ms: [] as number[] }));
    for (let index = 0; index < warmUps + creates; index++) {
      for (const { side, ms } of times) {
        const startedAt = performance.now();
        await create(side, `pod-${index}`);
        if (index >= warmUps) ms.push(performance.now() - startedAt);
      }
    }
    for (const resource of Object.keys(registered)) await api(cluster, "DELETE", `${admission}/${resource}/${id}`);
    return Object.assign(
      {},
      ...times.map(({ side, ms }) => ({ [side]: median(ms), [`${side}P99`]: p99(ms) })),
    ) as Figures;
  },
};
