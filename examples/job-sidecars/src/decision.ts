import type { a } from "keelson";

type Container = NonNullable<a.Pod["spec"]>["containers"][number];

/**
 * Whether `sidecar` is running, and every other container has ended for good. A sidecar among the init containers
 * never counts, and nor does a pod that is ending anyway: the kubelet stops those itself.
 */
export function onlySidecarRemains({ metadata, spec, status }: a.Pod, sidecar: string): boolean {
  if (metadata?.deletionTimestamp || status?.phase === "Succeeded" || status?.phase === "Failed") return false;

  const states = new Map(status?.containerStatuses?.map(({ name, state }) => [name, state]));
  const endedForGood = (container: Container): boolean => {
    const ended = states.get(container.name)?.terminated;
    return ended !== undefined && !restarts(container, spec?.restartPolicy, ended.exitCode);
  };
  const own = spec?.containers.filter(({ name }) => name !== sidecar) ?? [];
  return states.get(sidecar)?.running !== undefined && own.length > 0 && own.every(endedForGood);
}

/** A container's own rules come first, then its own policy, then the pod's. */
function restarts(container: Container, podPolicy: string | undefined, exitCode: number): boolean {
  const byRule = container.restartPolicyRules?.some(
    ({ exitCodes }) => exitCodes && (exitCodes.values ?? []).includes(exitCode) === (exitCodes.operator === "In"),
  );
  const policy = container.restartPolicy ?? podPolicy ?? "Always";
  return byRule || policy === "Always" || (policy === "OnFailure" && exitCode !== 0);
}
