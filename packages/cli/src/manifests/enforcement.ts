import { webhooksFileAnnotation } from "@keelson/module";

/**
 * Run as `node -e script NAME SECONDS`, with an admission pod's ServiceAccount and webhooks file. It ends once a replica
 * has registered that file. Only a first registration proves that the API server reaches the pods.
 * Kubernetes rewrites dollar signs in arguments, so there are none.
 */
export const enforcementScript = `(async () => {
  const [fs, https, crypto, consumers] = ["fs", "https", "crypto", "stream/consumers"].map(name => require("node:" + name));
  const [name, seconds] = process.argv.slice(1);
  const file = JSON.parse(fs.readFileSync(process.env.KEELSON_WEBHOOKS_FILE, "utf8"));
  const digest = crypto.createHash("sha256").update(JSON.stringify(file)).digest("hex");
  const account = part => fs.readFileSync("/var/run/secrets/kubernetes.io/serviceaccount/" + part, "utf8");
  const read = kind => new Promise((resolve, reject) => https.get({
    host: process.env.KUBERNETES_SERVICE_HOST, port: process.env.KUBERNETES_SERVICE_PORT,
    path: "/apis/admissionregistration.k8s.io/v1/" + kind + "webhookconfigurations/" + name,
    headers: { authorization: "Bearer " + account("token") },
    ca: account("ca.crt"), allowPartialTrustChain: true, signal: AbortSignal.timeout(10000),
  }, response => resolve(consumers.json(response))).on("error", reject));
  const check = async kind => {
    const live = await read(kind);
    if (live.kind === "Status") throw new Error(live.message);
    if (live.metadata.annotations?.["${webhooksFileAnnotation}"] !== digest) throw new Error("no pod has registered these webhooks");
  };
  const kinds = [file.mutate.length > 0 && "mutating", file.validate.length > 0 && "validating"].filter(Boolean);
  for (const deadline = Date.now() + seconds * 1000; ; await new Promise(resolve => setTimeout(resolve, 1000))) {
    try {
      await Promise.all(kinds.map(check));
      return console.log(name + " is enforcing");
    } catch (error) {
      if (Date.now() < deadline) continue;
      console.error(name + " is not enforcing after " + seconds + " s: " + error.message + ". Its admission pods log the cause; behind a firewall, as 'Not enforcing yet'");
      process.exit(1);
    }
  }
})()`;

/** The chart's hook that runs the script. Its pod is an admission pod with no port, so that it fits wherever those do. */
export const enforcementTemplate = `{{- $values := .Values.admission }}
{{- if and $values.enabled (dig "waitForEnforcement" "enabled" false $values) }}
{{- $built := include "keelson.objects" . | fromJson }}
{{- $seconds := int $values.waitForEnforcement.timeoutSeconds }}
{{- $container := dict "name" "wait" "imagePullPolicy" "IfNotPresent" "terminationMessagePolicy" "FallbackToLogsOnError" }}
{{- $_ := set $container "args" (list "-e" $built.enforcementScript .Values.uuid (toString $seconds)) }}
{{- $_ = set $container "env" (list (dict "name" "KEELSON_WEBHOOKS_FILE" "value" "/webhooks/webhooks.json")) }}
{{- $_ = set $container "volumeMounts" (list (dict "name" "webhooks" "mountPath" "/webhooks" "readOnly" true)) }}
{{- $pod := dict "restartPolicy" "Never" "serviceAccountName" .Values.uuid "containers" (list $container) }}
{{- $_ = set $pod "volumes" (list (dict "name" "webhooks" "configMap" (dict "name" (print .Values.uuid "-webhooks")))) }}
{{- range $key := list "image" "command" "resources" }}{{ with index $values $key }}{{ $_ = set $container $key . }}{{ end }}{{ end }}
{{- range $key := list "priorityClassName" "nodeSelector" "tolerations" }}{{ with index $values $key }}{{ $_ = set $pod $key . }}{{ end }}{{ end }}
{{- $_ = set $container "securityContext" (include "keelson.security" (list . $values.containerSecurityContext) | fromJson) }}
{{- $_ = set $pod "securityContext" (include "keelson.security" (list . $values.securityContext) | fromJson) }}
{{- range .Values.imagePullSecrets }}
{{- $_ = set $pod "imagePullSecrets" (append (default list $pod.imagePullSecrets) (dict "name" .)) }}
{{- end }}
{{- /* A sidecar would keep the Job from ending. */}}
{{- $labels := merge (dict "app" (print .Values.uuid "-wait") "sidecar.istio.io/inject" "false") (default dict $values.podLabels) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Values.uuid }}-wait
  namespace: {{ .Values.namespace.name | quote }}
  annotations:
    helm.sh/hook: post-install,post-upgrade,post-rollback
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  ttlSecondsAfterFinished: 3600
  template: {{ dict "metadata" (dict "labels" $labels) "spec" $pod | toJson }}
{{- end }}
`;
