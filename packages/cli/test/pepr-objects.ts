import { randomBytes } from "node:crypto";
import { issueCertificate } from "@keelson/certificates";

/** An installation of a module in the shape that Pepr gives it. */
export async function peprObjects({ name = "pepr-shop", namespace = "pepr-system", apps = "pepr-apps" } = {}) {
  const { cert, key, ca } = await issueCertificate({
    hosts: [`${name}.${namespace}.svc`],
    lifetimeMs: 365 * 86_400_000,
  });
  const path = randomBytes(32).toString("hex");
  const object = (apiVersion: string, kind: string, suffix: string, fields: object = {}) => ({
    ...{ apiVersion, kind, metadata: { name: name + suffix, ...(!/^Cluster|Webhook/.test(kind) && { namespace }) } },
    ...fields,
  });
  const rbac = "rbac.authorization.k8s.io";
  const role = (kind: string, suffix: string) => [
    object(`${rbac}/v1`, kind, suffix, {
      rules: [{ apiGroups: ["pepr.dev"], resources: ["peprstores"], verbs: ["watch"] }],
    }),
    object(`${rbac}/v1`, `${kind}Binding`, suffix, {
      roleRef: { apiGroup: rbac, kind, name: name + suffix },
      subjects: [{ kind: "ServiceAccount", name, namespace }],
    }),
  ];
  const workload = (side: string, suffix: string) => {
    const labels = { app: name + suffix, "pepr.dev/controller": side };
    const mounts = [
      { name: "tls-certs", mountPath: "/etc/certs", secretName: `${name}-tls` },
      { name: "module", mountPath: "/app/load", secretName: `${name}-module` },
      ...(side === "admission"
        ? [{ name: "api-path", mountPath: "/app/api-path", secretName: `${name}-api-path` }]
        : []),
    ];
    const container = {
      name: side === "admission" ? "server" : "watcher",
      image: "pepr/controller",
      args: ["/app/node_modules/pepr/dist/controller.js", "0"],
      env: [
        { name: "PEPR_WATCH_MODE", value: String(side === "watcher") },
        { name: "DROPPED", value: "since" },
      ],
      readinessProbe: { httpGet: { path: "/healthz", port: 3000, scheme: "HTTPS" }, initialDelaySeconds: 10 },
      volumeMounts: mounts.map(({ name, mountPath }) => ({ name, mountPath, readOnly: true })),
    };
    const volumes = mounts.map(({ name, secretName }) => ({ name, secret: { secretName } }));
    const template = { metadata: { labels }, spec: { serviceAccountName: name, containers: [container], volumes } };
    const scale = side === "admission" ? { replicas: 2 } : { replicas: 1, strategy: { type: "Recreate" } };
    return [
      object("apps/v1", "Deployment", suffix, { spec: { ...scale, selector: { matchLabels: labels }, template } }),
      object("v1", "Service", suffix, { spec: { selector: labels, ports: [{ port: 443, targetPort: 3000 }] } }),
    ];
  };
  const webhook = (kind: string, phase: string) =>
    object("admissionregistration.k8s.io/v1", `${kind}WebhookConfiguration`, "", {
      webhooks: [
        {
          ...{ name: `${name}.pepr.dev`, admissionReviewVersions: ["v1"], sideEffects: "None", failurePolicy: "Fail" },
          clientConfig: { caBundle: btoa(ca), service: { name, namespace, path: `/${phase}/${path}` } },
          namespaceSelector: {
            matchExpressions: [{ key: "kubernetes.io/metadata.name", operator: "In", values: [apps] }],
          },
          rules: [{ apiGroups: [""], apiVersions: ["v1"], operations: ["CREATE"], resources: ["configmaps"] }],
        },
      ],
    });
  return [
    { apiVersion: "v1", kind: "Namespace", metadata: { name: namespace } },
    object("v1", "ServiceAccount", ""),
    ...[...role("ClusterRole", ""), ...role("Role", "-store")],
    object("v1", "Secret", "-tls", {
      type: "kubernetes.io/tls",
      data: { "tls.crt": btoa(cert), "tls.key": btoa(key) },
    }),
    object("v1", "Secret", "-api-path", { type: "Opaque", data: { value: btoa(path) } }),
    object("v1", "Secret", "-module", { type: "Opaque", data: { "module-0.js.gz": btoa("old") } }),
    ...[...workload("admission", ""), ...workload("watcher", "-watcher")],
    ...[webhook("Mutating", "mutate"), webhook("Validating", "validate")],
  ];
}
