import {
  a,
  ApiError,
  kindOf,
  type Client,
  type KindRef,
  type KubernetesObject,
  type ListOptions,
} from "@keelson/client";
import { peprStoreKind } from "@keelson/compat";
import type { Description } from "@keelson/module";
import { databaseSelector, storeCrd, storeKind } from "@keelson/store";
import { moduleLabel } from "../manifests/index.js";
import { createdAnnotation, refOf, type Ref } from "./objects.js";
import { deployedModules } from "./uuid.js";

export interface Purged {
  deleted: Ref[];
  kept: (Ref & { reason: string })[];
}

/** Deletes the data, CRDs and namespace of a module that has been removed. `held` still have its finalizer. */
export async function purge(client: Client, description: Description, namespace: string, held: Ref[]): Promise<Purged> {
  const { config, names, crds } = description;
  const result: Purged = { deleted: [], kept: [] };
  const remove = async (ref: Ref, reasonToKeep?: string | false): Promise<void> => {
    if (reasonToKeep) result.kept.push({ ...ref, reason: reasonToKeep });
    else if (await client.delete(ref.kind, ref)) result.deleted.push(ref);
  };
  const list = async (kind: KindRef<KubernetesObject>, options: ListOptions = {}): Promise<KubernetesObject[]> => {
    try {
      return (await client.list(kind, { ...options, metadataOnly: true })).items;
    } catch (error) {
      if (error instanceof ApiError && error.status === 404) return [];
      throw error;
    }
  };

  for (const name of [names.store, names.scheduleStore, names.progressStore]) {
    for (const bucket of await list(storeKind, { namespace, labelSelector: databaseSelector(name) })) {
      await remove(refOf(bucket));
    }
    if (config.flavor === "pepr") await remove({ kind: peprStoreKind, name, namespace });
  }

  const { items: roles } = await client.list(a.ClusterRole);
  const userOf = ({ metadata, spec }: Pick<a.CustomResourceDefinition, "metadata" | "spec">): string | undefined =>
    roles.find(
      role =>
        (role.metadata?.labels?.[moduleLabel] ?? role.metadata?.name?.startsWith("pepr-")) &&
        role.rules?.some(
          ({ apiGroups, resources, resourceNames }) =>
            resourceNames?.includes(metadata?.name ?? "") ||
            (apiGroups?.includes(spec.group) && resources?.includes(spec.names.plural)),
        ),
    )?.metadata?.name;
  const buckets = await list(storeKind);
  for (const crd of [...crds, storeCrd] as a.CustomResourceDefinition[]) {
    const user = userOf(crd);
    const isHeld = held.some(({ kind }) => kind.group === crd.spec.group && kind.kind === crd.spec.names.kind);
    await remove(
      { kind: kindOf(a.CustomResourceDefinition), name: crd.metadata?.name ?? "" },
      (user && `another module's ClusterRole, ${user}, names it`) ||
        (isHeld && "its objects hold the module's finalizer, so its deletion would never finish") ||
        (crd === storeCrd && buckets.length > 0 && "it holds another module's data"),
    );
  }

  const live = await client.find(a.Namespace, { name: namespace });
  if (!live) return result;
  const neighbour = (await deployedModules(client, namespace)).find(({ name }) => name !== names.module);
  const data = [...buckets, ...(await list(peprStoreKind, { namespace }))];
  const isOurs = namespace === names.defaultNamespace || live.metadata?.annotations?.[createdAnnotation];
  await remove(
    { kind: kindOf(a.Namespace), name: namespace },
    (neighbour && `${neighbour.name} runs there`) ||
      (data.some(({ metadata }) => metadata?.namespace === namespace) && "it holds another module's data") ||
      (!isOurs && "keelson deploy did not create it"),
  );
  return result;
}
