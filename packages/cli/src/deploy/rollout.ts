import { registrationAnnotation, registrationDigest, whyUnreachable } from "@keelson/certificates";
import { a, ApiError, sleep, type Client } from "@keelson/client";
import { podPort, webhooksFileAnnotation } from "@keelson/module";
import { labelSelector } from "@keelson/watch";
import { portName, webhooksFileOf, type ClusterObject, type Installation } from "../manifests/index.js";
import { oneLine, progress, UserError } from "../output.js";
import { webhookKinds } from "./objects.js";

/** Resolves once every Deployment has rolled out and the webhooks are registered. It reports each change of reason. */
export async function awaitRollout(
  client: Client,
  plan: Installation,
  objects: readonly ClusterObject[],
  timeoutSeconds: number,
): Promise<void> {
  const deployments = objects.filter(({ kind }) => kind === "Deployment").map(({ metadata }) => metadata);
  const deadline = performance.now() + timeoutSeconds * 1000;
  for (let told: string[] = []; ; await sleep(500)) {
    const reasons = (await Promise.all(deployments.map(at => whyNotRolledOut(client, at)))).flat();
    if (reasons.length === 0) reasons.push(...(await whyNotRegistered(client, plan)));
    if (reasons.length === 0) return;
    if (performance.now() >= deadline) {
      const advice = "The objects stay applied; mend the cause, or wait longer with --timeout";
      throw new UserError(`Not running after ${timeoutSeconds} s: ${reasons.join("; ")}. ${advice}`);
    }
    for (const reason of reasons) if (!told.includes(reason)) progress(`Waiting: ${oneLine(reason)}`);
    told = reasons;
  }
}

async function whyNotRolledOut(client: Client, at: { name: string; namespace?: string }): Promise<string[]> {
  const { metadata, spec, status = {} } = await client.get(a.Deployment, at);
  if ((status.observedGeneration ?? 0) < (metadata?.generation ?? 0)) return [`${at.name} has not begun to roll out`];
  const { replicas = 0, updatedReplicas = 0, availableReplicas = 0, conditions = [] } = status;
  const wanted = spec?.replicas ?? 1;
  if (updatedReplicas >= wanted && replicas === updatedReplicas && availableReplicas >= wanted) return [];

  const refusals = conditions.filter(({ type, status }) => type === "ReplicaFailure" && status === "True");
  const selector = labelSelector(spec?.selector.matchLabels ?? {});
  const pods = await client.list(a.Pod, { namespace: at.namespace, labelSelector: selector });
  const unready = await Promise.all(
    pods.items.map(async pod => {
      const reason = await whyNotReady(client, pod);
      return reason ? [`the pod ${pod.metadata?.name} ${reason}`] : [];
    }),
  );
  return [
    `${at.name} has ${updatedReplicas} of ${wanted} replicas updated, and ${availableReplicas} available`,
    ...refusals.map(({ message }) => `its pods cannot be created: ${message}`),
    ...unready.flat(),
  ];
}

async function whyNotReady(client: Client, { metadata = {}, spec, status = {} }: a.Pod): Promise<string | undefined> {
  const condition = (type: string): { status: string; message?: string } | undefined =>
    status.conditions?.find(each => each.type === type);
  if (metadata.deletionTimestamp || condition("Ready")?.status === "True") return undefined;
  if (condition("PodScheduled")?.status === "False")
    return `cannot be scheduled: ${condition("PodScheduled")?.message}`;

  for (const { state, lastState, ready } of [
    ...(status.initContainerStatuses ?? []),
    ...(status.containerStatuses ?? []),
  ]) {
    const ended = state?.terminated ?? (state?.waiting && lastState?.terminated);
    if (ready || ended?.exitCode === 0) continue;
    if (ended) return `exited with code ${ended.exitCode}: ${lastWords(ended.message) ?? ended.reason}`;
    if (state?.waiting) return `is in ${[state.waiting.reason, state.waiting.message].filter(Boolean).join(": ")}`;
  }
  if (status.phase !== "Running") return "has not started";
  const port = spec?.containers.flatMap(({ ports = [] }) => ports).find(({ name }) => name === portName);
  const path = `/api/v1/namespaces/${metadata.namespace}/pods/https:${metadata.name}:${port?.containerPort ?? podPort}/proxy/readyz`;
  const answer = await client
    .request({ method: "GET", path, timeoutMs: 2000, retry: false })
    .catch((error: unknown) => error);
  const said = answer instanceof ApiError && answer.status === 503 && typeof answer.data === "string";
  return said ? `is not ready. ${answer.data}` : "is not ready";
}

/** The most telling line of the log that the kubelet saved: a thrown error's message, or else the last line. */
function lastWords(log: string | undefined): string | undefined {
  const lines = log?.trim().split("\n") ?? [];
  const line = lines.findLast(each => /^\w*Error\b/.test(each)) ?? lines.at(-1);
  return (line && /"msg":"(.*)"}$/.exec(line)?.[1]) ?? line;
}

async function whyNotRegistered(client: Client, plan: Installation): Promise<string[]> {
  const { description, namespace, roles } = plan;
  if (!roles.admission) return [];
  const name = description.names.module;
  const registration = webhooksFileOf(plan);
  for (const phase of ["mutate", "validate"] as const) {
    if (registration[phase].length === 0) continue;
    const live = await client.find<a.MutatingWebhookConfiguration>(webhookKinds[phase], { name });
    const digests = [webhooksFileAnnotation, registrationAnnotation].map(key => live?.metadata?.annotations?.[key]);
    if (digests.includes(registrationDigest(registration))) continue;
    const isProbing = live?.webhooks?.every(({ objectSelector }) => objectSelector?.matchLabels);
    const reason = isProbing && (await whyUnreachable({ client, name, namespace }));
    if (reason) return [`the webhooks are not registered, because the API server cannot reach the pods: ${reason}`];
    const restart = `kubectl --namespace ${namespace} rollout restart deployment/${name}`;
    return [`the pods have not registered the webhooks (if someone has deleted those, run ${restart})`];
  }
  return [];
}
