import { isDeepStrictEqual } from "node:util";
import type { AdmissionRequest } from "@keelson/admission";
import type { a, KubernetesObject } from "@keelson/client";
import type { Candidate } from "./match.js";

// Whoever writes an object writes its owner references too, so each one needs evidence that its writer cannot supply.

export interface MakerKind {
  readonly group: string;
  readonly version: string;
  readonly kind: string;
  readonly plural: string;
  /** The kind that its controller makes. */
  readonly makes: string;
  /** That controller's ServiceAccount in `kube-system`. */
  readonly account: string;
}

/** The workloads for which Kubernetes' own controllers make pods, or make what makes them. */
export const makerKinds: readonly MakerKind[] = /* @__PURE__ */ (
  [
    ["", "ReplicationController", "Pod", "replication-controller"],
    ["apps", "ReplicaSet", "Pod", "replicaset-controller"],
    ["apps", "StatefulSet", "Pod", "statefulset-controller"],
    ["apps", "DaemonSet", "Pod", "daemon-set-controller"],
    ["apps", "Deployment", "ReplicaSet", "deployment-controller"],
    ["batch", "Job", "Pod", "job-controller"],
    ["batch", "CronJob", "Job", "cronjob-controller"],
  ] as const
).map(([group, kind, makes, account]) => ({
  ...{ group, kind, makes, account },
  ...{ version: "v1", plural: `${kind.toLowerCase()}s` },
}));

/** Reads a workload as it is now. Undefined if there is none. */
export type FindOwner = (
  kind: { group: string; version: string; kind: string; plural: string },
  at: { name: string; namespace: string },
  options?: { timeoutMs: number },
) => KubernetesObject | undefined | Promise<KubernetesObject | undefined>;

/** What is known of where a request's object comes from. */
export interface Provenance {
  findOwner: FindOwner;
  /** It exists already, and no one is writing it. A controller soon disowns or deletes what is not its own. */
  stored?: boolean;
  /** It stands for what this workload's controller would make. */
  madeBy?: KubernetesObject;
  /** For an update, whether the rule objects to the object as it was too. */
  objectedBefore(): Promise<boolean>;
  /** The rule is a mutation, and objects by changing the object. */
  isMutation?: boolean;
}

interface Owner {
  kind: MakerKind;
  object: KubernetesObject;
}

/** The workloads that the request's object is known to have been made for, nearest first. */
export async function makersOf(request: AdmissionRequest, provenance: Provenance): Promise<Candidate[]> {
  const { findOwner, madeBy } = provenance;
  const namespace = request.namespace ?? "";
  const ownerOf = async (kind: string, object: KubernetesObject | undefined): Promise<Owner | undefined> => {
    const claim = claimOf(kind, object);
    const found = claim && (await findOwner(claim.kind, { name: claim.name, namespace }));
    return found && found.metadata?.uid === claim.uid ? { kind: claim.kind, object: found } : undefined;
  };

  const given = madeBy && makerKindOf(madeBy);
  const nearest = given
    ? { kind: given, object: madeBy }
    : await ownerOf(request.kind.kind, await believed(request, provenance));
  if (!nearest) return [];
  const further = await ownerOf(nearest.kind.kind, nearest.object);
  return [nearest, ...(further && vouchesFor(further, nearest.object) ? [further] : [])].map(({ kind, object }) => {
    const { name = "", generateName, labels } = object.metadata ?? {};
    return { group: kind.group, kind: kind.kind, namespace, name, generateName, labels };
  });
}

function makerKindOf({ apiVersion, kind }: { apiVersion?: string; kind?: string }): MakerKind | undefined {
  return makerKinds.find(
    each => each.kind === kind && [each.group, each.version].filter(Boolean).join("/") === apiVersion,
  );
}

function claimOf(
  kind: string,
  object: KubernetesObject | undefined,
): { kind: MakerKind; name: string; uid: string } | undefined {
  const reference = object?.metadata?.ownerReferences?.find(({ controller }) => controller);
  const maker = reference && makerKindOf(reference);
  return reference?.name && maker?.makes === kind ? { ...reference, kind: maker } : undefined;
}

/** The state of the request's object whose owner reference can be believed, if there is one. */
async function believed(request: AdmissionRequest, provenance: Provenance): Promise<KubernetesObject | undefined> {
  const { object, oldObject, operation, kind, userInfo } = request;
  const latest = object ?? oldObject;
  const account = claimOf(kind.kind, latest)?.kind.account;
  const controllers = ["system:kube-controller-manager", `system:serviceaccount:kube-system:${account}`];
  if (provenance.stored || (account && controllers.includes(userInfo?.username ?? ""))) return latest;

  // Network plugins, the garbage collector and people update pods too. They must not bring the violation in that way.
  if (operation !== "UPDATE" || !claimOf(kind.kind, oldObject)) return undefined;
  const [before, after] = [oldObject, object].map(each => ({ ...(each as a.Pod).spec, schedulingGates: undefined }));
  if (!isDeepStrictEqual(before, after)) return undefined;
  // One that notes who wrote an object changes any, and its note must not be open to forging.
  if (provenance.isMutation && !onlyAdds(request)) return undefined;
  return (await provenance.objectedBefore()) ? oldObject : undefined;
}

function onlyAdds({ object, oldObject }: AdmissionRequest): boolean {
  return (["labels", "annotations"] as const).every(map =>
    Object.entries(oldObject?.metadata?.[map] ?? {}).every(([key, value]) => object.metadata?.[map]?.[key] === value),
  );
}

/**
 * Whether a Deployment or a CronJob bears out the claim of a ReplicaSet or a Job, whose creation nobody here saw. It does
 * for one with its own pod template, for a Job that it lists as active, and during a rollout for a ReplicaSet that is older
 * than its last edit. Whoever may create those kinds could plant one for such a moment.
 */
function vouchesFor({ kind, object }: Owner, made: KubernetesObject): boolean {
  const pods = podsOf((made as a.Job).spec?.template);
  if (kind.kind === "CronJob") {
    const { spec, status } = object as a.CronJob;
    const isActive = status?.active?.some(({ uid }) => uid === made.metadata?.uid);
    return isActive || isDeepStrictEqual(pods, podsOf(spec?.jobTemplate?.spec?.template));
  }
  const deployment = object as a.Deployment;
  return isDeepStrictEqual(pods, podsOf(deployment.spec?.template)) || isRollingAwayFrom(deployment, made);
}

const addedLabel = /^(pod-template-hash|(batch\.kubernetes\.io\/)?(controller-uid|job-name))$/;

/** A template, less the labels that Kubernetes adds to a copy of it. */
function podsOf({ metadata, spec }: NonNullable<a.PodTemplate["template"]> = {}): object {
  const labels = Object.entries(metadata?.labels ?? {}).filter(([key]) => !addedLabel.test(key));
  return { labels: Object.fromEntries(labels), annotations: metadata?.annotations ?? {}, spec };
}

/** An earlier revision has another template, and must still replace its pods until the rollout is over. */
function isRollingAwayFrom({ metadata = {}, spec, status }: a.Deployment, replicaSet: KubernetesObject): boolean {
  const { generation = 1, managedFields = [] } = metadata;
  const progress = status?.conditions?.find(({ type }) => type === "Progressing");
  const isOver = !spec?.paused && status?.observedGeneration === generation && progress?.reason === rolledOut;
  const createdAt = new Date(replicaSet.metadata?.creationTimestamp ?? NaN);
  const wasEditedSince = managedFields.some(({ subresource, time }) => !subresource && new Date(time!) >= createdAt);
  return generation > 1 && !isOver && wasEditedSince;
}

const rolledOut = "NewReplicaSetAvailable";
