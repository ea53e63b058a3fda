import type { a } from "keelson";

export type PodSpec = NonNullable<a.Pod["spec"]>;
export type Container = PodSpec["containers"][number];
type PodContext = NonNullable<PodSpec["securityContext"]>;
type ContainerContext = NonNullable<Container["securityContext"]>;

/** The settings that both a pod and a container can have. */
export type SharedContext = Pick<PodContext, keyof PodContext & keyof ContainerContext>;

/** A pod, arranged for the rules. `who` is how a denial names a part of it. */
export interface Pod {
  spec: PodSpec;
  annotations: Record<string, string>;
  containers: { who: string; container: Container; context: ContainerContext }[];
  /** The pod's own security context, then each container's. */
  contexts: { who: string; context: SharedContext }[];
}

export interface PodPolicy {
  /** What exemptions, mode overrides, metrics and denials call it. */
  name: string;
  /** Each fault, as who does what. Empty when the pod complies. */
  check(pod: Pod): string[];
  mend: string;
  linuxOnly?: true;
  /** The safe setting for a container that has made no choice of its own, if it needs one. */
  defaultFor?(context: ContainerContext, spec: PodSpec): ContainerContext | undefined;
}

export function readPod({ metadata, spec = { containers: [] } }: a.Pod): Pod {
  const list = (label: string, items: Container[] | undefined): Pod["containers"] =>
    (items ?? []).map(container => ({
      who: `${label} "${container.name}"`,
      container,
      context: container.securityContext ?? {},
    }));
  const containers = [
    ...list("container", spec.containers),
    ...list("init container", spec.initContainers),
    ...list("ephemeral container", spec.ephemeralContainers),
  ];
  const contexts = [{ who: "the pod", context: spec.securityContext ?? {} }, ...containers];
  return { spec, annotations: metadata?.annotations ?? {}, containers, contexts };
}

export function appliesTo(policy: PodPolicy, { spec }: Pod): boolean {
  return !(policy.linuxOnly && spec.os?.name === "windows");
}

/** One sentence for each part at fault. `fault` says what the part does wrong, or gives something falsy. */
export function faults<T extends { who: string }>(
  parts: T[],
  fault: (part: T) => string | false | undefined,
): string[] {
  return parts.flatMap(part => {
    const text = fault(part);
    return text ? [`${part.who} ${text}`] : [];
  });
}

/** Such as `adds capabilities A, B`, or false for an empty list. */
export function listing(lead: string, items: readonly (string | number | undefined)[]): string | false {
  return items.length > 0 && `${lead} ${items.join(", ")}`;
}
