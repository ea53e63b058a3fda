import { profileOf } from "@keelson/compat";
import { defaultFailurePolicy } from "@keelson/module";
import { portName, selectorOf, stockImage, type Installation, type Side } from "./plan.js";

export interface SideValues {
  enabled: boolean;
  replicas: number;
  /** Null for the default. */
  port: number | null;
  hostNetwork?: boolean;
  securityContext: object;
  image: string;
  command: string[];
  env: { name: string; value: string }[];
  labels: Record<string, string>;
  annotations: Record<string, string>;
  priorityClassName: string;
  terminationGracePeriodSeconds: number;
  [value: string]: unknown;
}

/**
 * One Deployment's settings. The plain manifests use these, and the chart has them as its defaults: there always with
 * user ids, which its templates drop.
 */
export function sideValues(side: Side, { description, image, roles }: Installation, hasIds: boolean): SideValues {
  const { config, names } = description;
  const profile = profileOf(config);
  const user = profile.userOf(image);
  const { port = null, hostNetwork = false, resources } = config.pods?.[side] ?? {};
  const identity = { ...(hasIds && { runAsUser: user, runAsGroup: user }), runAsNonRoot: true };
  const probe = (path: string, periodSeconds: number, failureThreshold: number): object => ({
    httpGet: { path, port: portName, scheme: "HTTPS" },
    ...{ periodSeconds, timeoutSeconds: 5, failureThreshold },
  });
  return {
    enabled: roles[side],
    replicas: side === "admission" ? 2 : 1,
    port,
    ...(side === "admission" && { hostNetwork }),
    image,
    command: profile.imagesStartNode && image !== stockImage ? [] : ["node", ...heapFlags(config.env)],
    env: Object.entries({ LOG_LEVEL: config.logLevel, ...config.env }).map(([name, value]) => ({
      name,
      value: profile.expandsVariables ? value : value.replace(/\$(?=[$(])/g, () => "$$"),
    })),
    envFrom: [],
    labels: { ...selectorOf(side, description), [`${names.domain}/uuid`]: config.id },
    annotations: { [`${names.domain}/description`]: config.description },
    podLabels: {},
    podAnnotations: {},
    resources: resources ?? { requests: { cpu: "200m", memory: "256Mi" }, limits: { cpu: "500m", memory: "512Mi" } },
    securityContext: { ...identity, ...(hasIds && { fsGroup: user }), seccompProfile: { type: "RuntimeDefault" } },
    containerSecurityContext: {
      ...identity,
      allowPrivilegeEscalation: false,
      readOnlyRootFilesystem: true,
      capabilities: { drop: ["ALL"] },
    },
    // A module may do long work before it constructs its Module, and nothing listens until then.
    startupProbe: probe("/healthz", 2, 150),
    readinessProbe: probe("/readyz", 2, 3),
    livenessProbe: probe("/healthz", 10, 6),
    terminationGracePeriodSeconds: 30,
    priorityClassName: profile.priorityClassName,
    nodeSelector: {},
    tolerations: [],
    affinity: {},
    extraVolumes: [],
    extraVolumeMounts: [],
    serviceMonitor: { enabled: false, labels: {}, annotations: {} },
  };
}

/**
 * Under the default memory limit Node gives young objects 1 MiB, and collecting that so often takes a quarter of a busy
 * module's CPU. A flag here would win over the module's own in `NODE_OPTIONS`.
 */
function heapFlags({ NODE_OPTIONS = "" }: Record<string, string>): string[] {
  return /--max[-_]semi[-_]space[-_]size/.test(NODE_OPTIONS) ? [] : ["--max-semi-space-size=4"];
}

export function namespaceLabels({ description: { config, names } }: Installation): Record<string, string> {
  return Object.keys(config.namespaceLabels).length > 0 ? config.namespaceLabels : { [names.domain]: "" };
}

export function chartValues(plan: Installation): Record<string, unknown> {
  const { config, names } = plan.description;
  return {
    uuid: names.module,
    hash: plan.payload.hash,
    fixedUserIds: config.fixedUserIds !== false,
    namespace: {
      name: plan.namespace,
      create: config.createNamespace !== false,
      labels: namespaceLabels(plan),
      annotations: {},
    },
    crds: { create: true },
    rbac: plan.permissions.cluster.declared,
    imagePullSecrets: plan.pullSecrets,
    additionalIgnoredNamespaces: [],
    secrets: { apiPath: "" },
    certificates: { secretName: "" },
    admission: {
      failurePolicy: defaultFailurePolicy(config),
      webhookTimeout: config.webhookTimeoutSeconds,
      webhookLabels: {},
      webhookAnnotations: {},
      antiAffinity: false,
      waitForEnforcement: { enabled: false, timeoutSeconds: 240 },
      ...sideValues("admission", plan, true),
    },
    watcher: sideValues("watcher", plan, true),
  };
}
