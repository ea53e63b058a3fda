import type { Profile } from "@keelson/compat";
import { withProtection } from "@keelson/kinds";
import { podPort } from "@keelson/module";
import { enforcementTemplate } from "./enforcement.js";
import { electedLabel, portName } from "./plan.js";

/** Stands for the namespace in `objects.json`. */
export const namespacePlaceholder = "KEELSON-NAMESPACE-PLACEHOLDER";

const helpers = `{{/* The module's objects, as the plain manifests have them. The templates lay the values over these. */}}
{{- define "keelson.objects" -}}
{{- $built := .Files.Get "objects.json" | replace "${namespacePlaceholder}" .Values.namespace.name }}
{{- range $key, $value := ($built | fromJson).fixed }}
{{- if ne (index $.Values $key) $value }}
{{- fail (printf "The value %s must be %s, as in the bundle that this chart holds. Leave it out; in place of --reuse-values, use --reset-then-reuse-values." $key $value) }}
{{- end }}
{{- end }}
{{- $built }}
{{- end }}

{{/* An object that holds the user's text. Given a control character, toYaml would change it or print nothing at all. */}}
{{- define "keelson.print" -}}
{{- $json := toPrettyJson . }}
{{- range concat (untilStep 127 160 1) (list 65279 65534 65535) }}
{{- $json = replace (printf "%c" .) (printf "\\\\u%04x" .) $json }}
{{- end }}
{{- $json }}
{{- end }}

{{/* Given the root and a live object: not empty if this release installed it. */}}
{{- define "keelson.isOurs" -}}
{{- $root := first . }}
{{- $annotations := dig "metadata" "annotations" dict (last .) }}
{{- if and (eq (get $annotations "meta.helm.sh/release-name") $root.Release.Name) (eq (get $annotations "meta.helm.sh/release-namespace") $root.Release.Namespace) }}yes{{ end }}
{{- end }}

{{/* Not empty if Helm itself is installing, and not printing for another tool to apply. */}}
{{- define "keelson.hasCluster" -}}
{{- if lookup "v1" "Namespace" "" "kube-system" }}yes{{ end }}
{{- end }}

{{/* Given the root and a security context: the context, less its ids if the platform is to choose them. */}}
{{- define "keelson.security" -}}
{{- $context := default dict (last .) }}
{{- if eq (toString (first .).Values.fixedUserIds) "false" }}{{ $context = omit $context "runAsUser" "runAsGroup" "fsGroup" }}{{ end }}
{{- toJson $context }}
{{- end }}

{{/* What the admission pods register with the API server. */}}
{{- define "keelson.webhooks" -}}
{{- $values := .Values.admission }}
{{- $registration := index (include "keelson.objects" . | fromJson).registrations $values.failurePolicy }}
{{- $_ := set $registration.planned "timeoutSeconds" $values.webhookTimeout }}
{{- range $entries := list $registration.mutate $registration.validate }}
{{- range $entry := $entries }}
{{- $_ := set $entry "timeoutSeconds" $values.webhookTimeout }}
{{- $exempt := first $entry.namespaceSelector.matchExpressions }}
{{- if eq $exempt.operator "NotIn" }}
{{- $_ = set $exempt "values" (default list $.Values.additionalIgnoredNamespaces | concat $exempt.values | uniq) }}
{{- end }}
{{- end }}
{{- end }}
{{- $_ := set $registration "labels" (merge $registration.labels (default dict $values.webhookLabels)) }}
{{- set $registration "annotations" $values.webhookAnnotations | toPrettyJson }}
{{- end }}
`;

const namespace = `{{- /* Other modules may share it, and it holds their stored data, so it is never claimed and never deleted. */}}
{{- $live := lookup "v1" "Namespace" "" .Values.namespace.name }}
{{- /* The release's own can be missing only under --create-namespace, and Helm 3 would then create it twice. */}}
{{- $leftToHelm := and (eq .Values.namespace.name .Release.Namespace) (include "keelson.hasCluster" .) }}
{{- $isWanted := ne (toString .Values.namespace.create) "false" }}
{{- if and $isWanted (or (not (or $live $leftToHelm)) (include "keelson.isOurs" (list . $live))) }}
{{- $own := default dict .Values.namespace.annotations }}
{{- $annotations := merge (fromJson ${JSON.stringify(JSON.stringify(withProtection()))}) $own }}
{{- range $key := list "argocd.argoproj.io/sync-options" }}
{{- with get $own $key }}{{ $_ := set $annotations $key (print (get $annotations $key) "," .) }}{{ end }}
{{- end }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ .Values.namespace.name | quote }}
  labels: {{ .Values.namespace.labels | toJson }}
  annotations: {{ toJson $annotations }}
{{- end }}
`;

const crds = `{{- /*
Helm only creates those that are missing, and as hooks, so that no upgrade, rollback or removal touches them. The pods
keep them up to date. Another tool gets plain objects, since it may delete a hook in order to run it again.
*/}}
{{- $hasCluster := include "keelson.hasCluster" . }}
{{- $isWanted := ne (toString (default dict .Values.crds).create) "false" }}
{{- $files := .Subcharts.bundle.Files }}
{{- range $path, $_ := $files.Glob "definitions/*" }}
{{- $crd := $files.Get $path | fromJson }}
{{- if and $isWanted (not (lookup $crd.apiVersion $crd.kind "" $crd.metadata.name)) }}
{{- if $hasCluster }}{{ $_ := set $crd.metadata.annotations "helm.sh/hook" "pre-install" }}{{ end }}
---
{{ include "keelson.print" $crd }}
{{- end }}
{{- end }}
`;

const common = `{{- $built := include "keelson.objects" . | fromJson }}
{{- range $built.common }}
{{- if and (eq .kind "ClusterRole") (eq .metadata.name $.Values.uuid) }}
{{- $_ := set . "rules" $.Values.rbac }}
{{- end }}
---
{{ toYaml . }}
{{- end }}
{{- range $built.payload }}
{{- $file := keys .data | first }}
---
{{ set . "data" (dict $file (include $file $)) | toYaml }}
{{- end }}
{{- with .Values.secrets.apiPath }}
{{- if not (regexMatch "^[A-Za-z0-9_.~-]+\\\\s*$" (b64dec .)) }}
{{- fail "The value secrets.apiPath must be the base64 of letters, digits and the characters _ . ~ -" }}
{{- end }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $.Values.uuid }}-api-path
  namespace: {{ $.Values.namespace.name | quote }}
type: Opaque
data:
  value: {{ quote . }}
{{- end }}
`;

const workloads = `{{- $built := include "keelson.objects" . | fromJson }}
{{- $webhooks := include "keelson.webhooks" . }}
{{- range $side := list "admission" "watcher" }}
{{- $values := index $.Values $side }}
{{- $isAdmission := eq $side "admission" }}
{{- $supplied := and $isAdmission $.Values.certificates.secretName }}
{{- $port := int $values.port }}
{{- if and $values.hostNetwork $port (or (lt $port 1024) (eq $port 10250)) }}
{{- fail (printf "The value admission.port must be 1024 or more on the host's network, and not the kubelet's 10250; received %d" $port) }}
{{- end }}
{{- $target := ternary "${portName}" ${podPort} (gt $port 0) }}
{{- range $object := ternary (index $built $side) list $values.enabled }}

{{- if eq .kind "ConfigMap" }}
{{- $_ := set .data "webhooks.json" $webhooks }}
{{- end }}

{{- if eq .kind "Service" }}
{{- $_ := set (first .spec.ports) "targetPort" $target }}
{{- end }}

{{- if and (eq .kind "Role") $supplied }}
{{- $rule := dict "apiGroups" (list "") "resources" (list "secrets") "resourceNames" (list $supplied) "verbs" (list "get" "list" "watch") }}
{{- $_ := set . "rules" (append .rules $rule) }}
{{- end }}

{{- if eq .kind "Deployment" }}
{{- $template := .spec.template.metadata }}
{{- $pod := .spec.template.spec }}
{{- $container := first $pod.containers }}
{{- $_ := set .metadata "labels" (merge dict (default dict $values.labels) .metadata.labels) }}
{{- $_ = set .metadata "annotations" $values.annotations }}
{{- $_ = set .spec "replicas" $values.replicas }}
{{- $_ = set $template "labels" (merge $template.labels (default dict $values.podLabels)) }}
{{- $annotations := deepCopy (default dict $values.podAnnotations) }}
{{- if $isAdmission }}
{{- $_ = set $annotations "keelson.dev/webhooks" (print $webhooks $.Values.secrets.apiPath | sha256sum) }}
{{- end }}
{{- if $annotations }}{{ $_ = set $template "annotations" $annotations }}{{ end }}

{{- range $key := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- $_ = unset $pod $key }}
{{- with index $values $key }}{{ $_ = set $pod $key . }}{{ end }}
{{- end }}
{{- $security := include "keelson.security" (list $ $values.securityContext) | fromJson }}
{{- if and $port (lt $port 1024) }}
{{- $low := dict "name" "net.ipv4.ip_unprivileged_port_start" "value" (toString $port) }}
{{- $_ = set $security "sysctls" (append (default list $security.sysctls) $low | uniq) }}
{{- end }}
{{- $_ = set $pod "securityContext" $security }}
{{- $_ = set (first $container.ports) "containerPort" (default ${podPort} $port) }}
{{- $_ = unset (unset $pod "hostNetwork") "dnsPolicy" }}
{{- if $values.hostNetwork }}{{ $_ = merge $pod (dict "hostNetwork" true "dnsPolicy" "ClusterFirstWithHostNet") }}{{ end }}
{{- $_ = set $pod "terminationGracePeriodSeconds" $values.terminationGracePeriodSeconds }}
{{- $_ = set $pod "volumes" (default list $values.extraVolumes | concat $pod.volumes) }}
{{- $_ = unset $pod "imagePullSecrets" }}
{{- range $.Values.imagePullSecrets }}
{{- $_ = set $pod "imagePullSecrets" (append (default list $pod.imagePullSecrets) (dict "name" .)) }}
{{- end }}
{{- if $values.antiAffinity }}
{{- $apart := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" .spec.selector }}
{{- $key := "requiredDuringSchedulingIgnoredDuringExecution" }}
{{- $own := get (default dict (get (default dict $values.affinity) "podAntiAffinity")) $key }}
{{- $required := dict $key (append (default list $own) $apart) }}
{{- $_ = set $pod "affinity" (merge (dict "podAntiAffinity" $required) (default dict $values.affinity)) }}
{{- end }}
{{- if $isAdmission }}
{{- /* With a replica on every node, a new one fits only after an old one has gone. */}}
{{- $isCrowded := and (or $values.antiAffinity $values.hostNetwork) (gt (int $values.replicas) 1) }}
{{- $_ = set .spec.strategy.rollingUpdate "maxUnavailable" (ternary 1 0 (not (empty $isCrowded))) }}
{{- end }}

{{- range $key := list "image" "command" "envFrom" "resources" "startupProbe" "readinessProbe" "livenessProbe" }}
{{- $_ = unset $container $key }}
{{- with index $values $key }}{{ $_ = set $container $key . }}{{ end }}
{{- end }}
{{- $_ = set $container "securityContext" (include "keelson.security" (list $ $values.containerSecurityContext) | fromJson) }}
{{- $mounts := default list $values.extraVolumeMounts }}
{{- $taken := list }}
{{- range $mounts }}{{ $taken = append $taken .mountPath }}{{ end }}
{{- range reverse $container.volumeMounts }}
{{- if not (has .mountPath $taken) }}{{ $mounts = prepend $mounts . }}{{ end }}
{{- end }}
{{- $_ = set $container "volumeMounts" $mounts }}

{{- $fixed := index $built.env $side }}
{{- range $values.env }}
{{- if and (not $isAdmission) (eq .name "KEELSON_LEADER_ELECTION") (ne (toString .value) "true") }}
{{- /* With no Lease to hand over, the old watcher must end before the new one starts. */}}
{{- $_ = set $object.spec "strategy" (dict "type" "Recreate") }}
{{- $_ = unset $template.labels "${electedLabel}" }}
{{- $others := list }}
{{- range $fixed }}{{ if ne .name "KEELSON_UNELECTED_PODS" }}{{ $others = append $others . }}{{ end }}{{ end }}
{{- $fixed = $others }}
{{- end }}
{{- end }}
{{- if $port }}
{{- $fixed = append $fixed (dict "name" "KEELSON_LISTEN_PORT" "value" (toString $port)) }}
{{- end }}
{{- with $.Values.additionalIgnoredNamespaces }}
{{- $earlier := list }}
{{- range $name := list "PEPR_ADDITIONAL_IGNORED_NAMESPACES" "KEELSON_ADDITIONAL_IGNORED_NAMESPACES" }}
{{- range $values.env }}
{{- if and (eq .name $name) .valueFrom }}
{{- fail (printf "The value additionalIgnoredNamespaces cannot add to the valueFrom of %s; give them in one place" $name) }}
{{- end }}
{{- if and (eq .name $name) .value }}{{ $earlier = list .value }}{{ end }}
{{- end }}
{{- end }}
{{- $fixed = append $fixed (dict "name" "PEPR_ADDITIONAL_IGNORED_NAMESPACES" "value" (concat $earlier . | join ",")) }}
{{- end }}
{{- if and $isAdmission $.Values.secrets.apiPath }}
{{- $from := dict "secretKeyRef" (dict "name" (print $.Values.uuid "-api-path") "key" "value") }}
{{- $fixed = append $fixed (dict "name" "PEPR_API_PATH" "valueFrom" $from) }}
{{- end }}
{{- if $supplied }}
{{- $fixed = append $fixed (dict "name" "KEELSON_CERTIFICATE_SECRET" "value" $supplied) }}
{{- end }}
{{- $names := list }}
{{- /* A twin would win over the variable that is set here. */}}
{{- range $fixed }}{{ $names = concat $names (list .name (replace "PEPR_" "KEELSON_" .name)) }}{{ end }}
{{- $env := list }}
{{- range $values.env }}{{ if not (has .name $names) }}{{ $env = append $env . }}{{ end }}{{ end }}
{{- $_ = set $container "env" (concat $env $fixed) }}
{{- end }}
---
{{ include "keelson.print" $object }}
{{- end }}

{{- if and $values.enabled $values.serviceMonitor.enabled }}
{{- $monitor := index $built.monitors $side }}
{{- $_ := merge $monitor.metadata (pick $values.serviceMonitor "labels" "annotations") }}
{{- $_ = set (first $monitor.spec.endpoints) "targetPort" $target }}
---
{{ toYaml $monitor }}
{{- end }}
{{- end }}
`;

const uninstall = `{{- /*
The webhooks must go before their pods do. Helm deletes what has a hook's name before it creates the hook, and then the
hook itself, so these empty ones remove them. Another tool could take them for objects to install.
*/}}
{{- if and .Values.admission.enabled (include "keelson.hasCluster" .) }}
{{- range $kind := list "MutatingWebhookConfiguration" "ValidatingWebhookConfiguration" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $.Values.uuid }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
{{- end }}
{{- end }}
`;

const fromPepr = `{{- /*
Helm deletes what a release no longer lists. These are listed again just as they are, so that Pepr's pods go on
admitting until Keelson's take over. Those then mark the configurations to be kept, and manage them from there on.
*/}}
{{- if .Values.admission.enabled }}
{{- range $kind := list "MutatingWebhookConfiguration" "ValidatingWebhookConfiguration" }}
{{- $live := lookup "admissionregistration.k8s.io/v1" $kind "" $.Values.uuid }}
{{- if and (include "keelson.isOurs" (list $ $live)) (not (hasKey $live.metadata.annotations "helm.sh/resource-policy")) }}
{{- $metadata := pick $live.metadata "name" "labels" "annotations" }}
---
{{ set (pick $live "apiVersion" "kind" "webhooks") "metadata" $metadata | toYaml }}
{{- end }}
{{- end }}
{{- $live := lookup "v1" "Secret" .Values.namespace.name (print .Values.uuid "-tls") }}
{{- if include "keelson.isOurs" (list . $live) }}
---
{{ set (pick $live "apiVersion" "kind" "type" "data") "metadata" (pick $live.metadata "name" "namespace") | toYaml }}
{{- end }}
{{- end }}
`;

/** No text of the user's is ever part of a template: it is in `objects.json` and `values.yaml`, which are data. */
export function templatesOf({ predecessor }: Profile): Record<string, string> {
  return {
    "_helpers.tpl": helpers,
    "namespace.yaml": namespace,
    "crds.yaml": crds,
    "common.yaml": common,
    "workloads.yaml": workloads,
    "enforcement.yaml": enforcementTemplate,
    "uninstall.yaml": uninstall,
    ...(predecessor && { "from-pepr.yaml": fromPepr }),
  };
}
