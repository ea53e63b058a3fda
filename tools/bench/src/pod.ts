export interface Container {
  name: string;
  image: string;
  imagePullPolicy: string;
  securityContext?: Record<string, unknown>;
  [field: string]: unknown;
}

export interface Pod {
  apiVersion: string;
  kind: string;
  metadata: { name: string; namespace: string; labels: Record<string, string>; annotations: Record<string, string> };
  spec: { containers: Container[]; hostNetwork?: boolean; securityContext: object; [field: string]: unknown };
}

export const username = "system:serviceaccount:kube-system:replicaset-controller";

function container(name: string): Container {
  const probe = (path: string): object => ({
    httpGet: { path, port: 8080, scheme: "HTTP" },
    ...{ timeoutSeconds: 1, periodSeconds: 10, successThreshold: 1, failureThreshold: 3 },
  });
  return {
    name,
    image: `registry.example.com/shop/${name}:1.4.2`,
    args: ["--listen=:8080", "--config=/etc/shop/config.yaml"],
    ports: [{ name: "http", containerPort: 8080, protocol: "TCP" }],
    env: [
      { name: "POD_NAME", valueFrom: { fieldRef: { apiVersion: "v1", fieldPath: "metadata.name" } } },
      ...Array.from({ length: 8 }, (_, index) => ({ name: `SETTING_${index}`, value: `value ${index} of ${name}` })),
    ],
    resources: { limits: { cpu: "500m", memory: "256Mi" }, requests: { cpu: "100m", memory: "128Mi" } },
    volumeMounts: [
      { name: "config", readOnly: true, mountPath: "/etc/shop" },
      { name: "scratch", mountPath: "/tmp" },
    ],
    livenessProbe: probe("/healthz"),
    readinessProbe: probe("/readyz"),
    terminationMessagePath: "/dev/termination-log",
    terminationMessagePolicy: "File",
    imagePullPolicy: "IfNotPresent",
  };
}

/** A pod of about `bytes`, made up with containers, so that a larger one has more structure and not just longer text. */
export function podOf(name: string, namespace: string, bytes: number): Pod {
  const pod: Pod = {
    apiVersion: "v1",
    kind: "Pod",
    metadata: {
      name,
      namespace,
      labels: { app: "shop", "app.kubernetes.io/version": "1.4.2", "pod-template-hash": "7c9f6d5b84" },
      annotations: { "prometheus.io/scrape": "true", "prometheus.io/port": "8080" },
    },
    spec: {
      volumes: [
        { name: "config", configMap: { name: "shop", defaultMode: 420 } },
        { name: "scratch", emptyDir: {} },
      ],
      containers: [],
      ...{ restartPolicy: "Always", terminationGracePeriodSeconds: 30, dnsPolicy: "ClusterFirst" },
      ...{ serviceAccountName: "shop", securityContext: {}, schedulerName: "default-scheduler", priority: 0 },
      tolerations: ["not-ready", "unreachable"].map(state => ({
        key: `node.kubernetes.io/${state}`,
        ...{ operator: "Exists", effect: "NoExecute", tolerationSeconds: 300 },
      })),
    },
  };
  const count = Math.round((bytes - JSON.stringify(pod).length) / JSON.stringify(container("part-0")).length);
  pod.spec.containers = Array.from({ length: count }, (_, index) => container(`part-${index}`));
  return pod;
}

export function reviewOf(uid: string, pod: Pod): object {
  const kind = { group: "", version: "v1", kind: "Pod" };
  const resource = { group: "", version: "v1", resource: "pods" };
  return {
    kind: "AdmissionReview",
    apiVersion: "admission.k8s.io/v1",
    request: {
      ...{ uid, kind, resource, requestKind: kind, requestResource: resource },
      ...{ name: pod.metadata.name, namespace: pod.metadata.namespace, operation: "CREATE" },
      userInfo: { username, groups: ["system:serviceaccounts", "system:authenticated"] },
      ...{ object: pod, oldObject: null, dryRun: false },
      options: { kind: "CreateOptions", apiVersion: "meta.k8s.io/v1" },
    },
  };
}
