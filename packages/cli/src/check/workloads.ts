import type { a, KubernetesObject } from "@keelson/client";
import { makerKinds, workloadKinds } from "@keelson/policy";
import { isMapping } from "./documents.js";

type Template = NonNullable<a.PodTemplate["template"]>;

/** The built-in kinds whose controllers make pods. */
export const workloads = workloadKinds.filter(({ kind }) => kind !== "Pod" && kind !== "PodTemplate");

export function groupOf({ apiVersion = "" }: { apiVersion?: string }): string {
  return apiVersion.slice(0, Math.max(apiVersion.indexOf("/"), 0));
}

export function isOfKind(
  object: { apiVersion?: string; kind?: string },
  kind: { group: string; kind: string },
): boolean {
  return object.kind === kind.kind && groupOf(object) === kind.group;
}

export function podTemplateOf(object: KubernetesObject): Template | undefined {
  const path = workloads.find(kind => isOfKind(object, kind))?.template;
  const template = path?.reduce<unknown>((holder, key) => (isMapping(holder) ? holder[key] : undefined), object);
  return isMapping(template) ? template : undefined;
}

/** A pod such as the workload's controller would create. One that another workload made, as an old revision, has none. */
export function podOf(workload: KubernetesObject): a.Pod | undefined {
  const template = podTemplateOf(workload);
  const { name = workload.metadata?.generateName, namespace, ownerReferences = [] } = workload.metadata ?? {};
  const makers = makerKinds.filter(({ makes }) => makes === workload.kind);
  if (!template || ownerReferences.some(owner => makers.some(kind => isOfKind(owner, kind)))) return undefined;
  const suffix = workload.kind === "StatefulSet" ? "0" : "xxxxx";
  const metadata = { ...template.metadata, generateName: `${name}-`, name: `${name}-${suffix}`, namespace };
  return { apiVersion: "v1", kind: "Pod", metadata, spec: template.spec };
}
