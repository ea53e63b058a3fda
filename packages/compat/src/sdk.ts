import { K8s, kind, type GenericKind, type KubernetesObject } from "@keelson/client";

type OwnerReference = NonNullable<NonNullable<KubernetesObject["metadata"]>["ownerReferences"]>[number];

interface EventOptions {
  eventType: string;
  eventReason: string;
  reportingComponent: string;
  reportingInstance: string;
}

/** Creates a core Event about `object` with the default client: in its namespace, or in `default` if it has none. */
export async function writeEvent(
  object: GenericKind,
  event: Partial<kind.CoreEvent>,
  options: EventOptions,
): Promise<void> {
  const { name, namespace, uid } = object.metadata ?? {};
  await K8s(kind.CoreEvent).Create({
    type: options.eventType,
    reason: options.eventReason,
    ...event,
    metadata: { namespace: namespace || "default", generateName: name },
    involvedObject: { apiVersion: object.apiVersion, kind: object.kind, name, namespace, uid },
    firstTimestamp: new Date(),
    reportingComponent: options.reportingComponent,
    reportingInstance: options.reportingInstance,
  });
}

/** The `ownerReferences` that make `owner` the owner of another object. */
export function getOwnerRefFrom(
  owner: GenericKind,
  blockOwnerDeletion?: boolean,
  controller?: boolean,
): OwnerReference[] {
  const reference = {
    apiVersion: owner.apiVersion,
    kind: owner.kind,
    name: owner.metadata?.name,
    uid: owner.metadata?.uid,
  } as OwnerReference;
  if (blockOwnerDeletion !== undefined) reference.blockOwnerDeletion = blockOwnerDeletion;
  if (controller !== undefined) reference.controller = controller;
  return [reference];
}

/** A DNS label made from `text`; empty if it has no ASCII letter or digit in its first 63 characters. */
export function sanitizeResourceName(text: string): string {
  return text
    .toLowerCase()
    .replace(/[^a-z0-9-]+/g, "-")
    .slice(0, 63)
    .replace(/^-+|-+$/g, "");
}
