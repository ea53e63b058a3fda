import { a, ApiError, isMissingKind, kindOf, type Client, type GroupVersionKind } from "@keelson/client";
import type { KindRef, KubernetesObject, ListOptions } from "@keelson/client";
import { profileOf } from "@keelson/compat";
import type { Config, DescribedKind } from "@keelson/module";
import { moduleLabel, type ClusterObject } from "../manifests/index.js";

/** The kinds that an installation has, in the order in which to remove them. */
const installedKinds = [
  ...[a.Deployment, a.PodDisruptionBudget, a.Service, a.ConfigMap, a.Secret],
  ...[a.RoleBinding, a.Role, a.ClusterRoleBinding, a.ClusterRole, a.ServiceAccount],
].map(model => kindOf(model));

export const webhookKinds = {
  mutate: kindOf(a.MutatingWebhookConfiguration),
  validate: kindOf(a.ValidatingWebhookConfiguration),
};

export interface Ref {
  kind: GroupVersionKind;
  name: string;
  namespace?: string;
}

export function refOf({ apiVersion = "", kind = "", metadata }: KubernetesObject | ClusterObject): Ref {
  const [version = "", group = ""] = apiVersion.split("/").reverse();
  return { kind: { group, version, kind }, name: metadata?.name ?? "", namespace: metadata?.namespace };
}

export function titleOf({ kind, name, namespace }: Ref): string {
  return `${kind.kind} ${namespace ? `${namespace}/` : ""}${name}`;
}

/** What any installer has applied for the module, in the order in which to remove it. */
export async function installed(client: Client, module: string, namespace: string): Promise<Ref[]> {
  const labelSelector = `${moduleLabel}=${module}`;
  // Derived Roles lie in the namespaces that the module watches.
  const lists = installedKinds.map(kind =>
    listNames(client, kind, { labelSelector, ...(!kind.kind.startsWith("Role") && { namespace }) }),
  );
  return (await Promise.all(lists)).flat().map(refOf);
}

/** Only the objects' metadata, and none of a kind that is not installed. */
export async function listNames(
  client: Client,
  kind: KindRef<KubernetesObject>,
  options: ListOptions = {},
): Promise<KubernetesObject[]> {
  try {
    return (await client.list(kind, { ...options, metadataOnly: true })).items;
  } catch (error) {
    if (await isUninstalled(client, kind, error)) return [];
    throw error;
  }
}

/** Whether a list failed for want of a CRD. While that is there, so may the objects be, whatever the list answered. */
export async function isUninstalled(client: Client, ref: KindRef<unknown>, error: unknown): Promise<boolean> {
  if (!isMissingKind(error)) return false;
  const { group, kind, plural, isGuessed }: Partial<DescribedKind> = kindOf(ref);
  if (!group || !plural) return true;
  try {
    if (await client.find(a.CustomResourceDefinition, { name: `${plural}.${group}` })) return false;
    // A CRD is named after the plural, so a wrong guess would not find it.
    const crds = isGuessed ? (await client.list(a.CustomResourceDefinition)).items : [];
    return !crds.some(({ spec }) => spec.group === group && spec.names.kind === kind);
  } catch (refusal) {
    // Someone who may read the objects need not be allowed to read CRDs.
    return refusal instanceof ApiError && refusal.status === 403;
  }
}

/** What the program that this module takes over from installs. A cluster may still run it. */
export function installedByPredecessor(config: Config, module: string, namespace: string): Ref[] {
  const suffixes = profileOf(config).predecessor?.suffixes ?? {};
  return installedKinds.flatMap(kind =>
    (suffixes[kind.kind] ?? []).map(suffix => ({
      ...{ kind, name: module + suffix },
      ...(!kind.kind.startsWith("Cluster") && { namespace }),
    })),
  );
}

/** The namespace of an existing installation, since a cluster holds a module only once. */
export async function installedIn(client: Client, module: string): Promise<string | undefined> {
  return (await client.find(a.ClusterRoleBinding, { name: module }))?.subjects?.[0]?.namespace;
}

/** The same for a command that takes no permission on ClusterRoleBindings, and so does without the answer. */
export function knownHome(client: Client, module: string): Promise<string | undefined> {
  return installedIn(client, module).catch((error: unknown) => {
    if (error instanceof ApiError && error.status === 403) return undefined;
    throw error;
  });
}

/** Deletes the module's webhook configurations, and gives those that there were. */
export async function removeWebhooks(client: Client, name: string): Promise<Ref[]> {
  const removed: Ref[] = [];
  for (const kind of Object.values(webhookKinds)) if (await client.delete(kind, { name })) removed.push({ kind, name });
  return removed;
}

/** On a namespace that `deploy` created, and that `undeploy --purge` may therefore delete. It names the module. */
export const createdAnnotation = "keelson.dev/created-by-deploy";
