import { a, kindOf, type Client } from "@keelson/client";
import { peprStoreKind, profileOf } from "@keelson/compat";
import type { Description } from "@keelson/module";
import { databaseSelector, storeCrd, storeKind } from "@keelson/store";
import { keyOf } from "@keelson/watch";
import { moduleLabel } from "../manifests/index.js";
import { createdAnnotation, listNames, refOf, type Ref } from "./objects.js";
import { deployedModules } from "./uuid.js";

const leaseKind = { group: "coordination.k8s.io", version: "v1", kind: "Lease" };

export interface Purged {
  deleted: Ref[];
  kept: (Ref & { reason: string })[];
}

/**
 * Deletes the data, Lease, CRDs and namespace of a module that has been removed. `home` is where it ran, if that is
 * known, and `held` still have its finalizer.
 */
export async function purge(
  client: Client,
  description: Description,
  home: string | undefined,
  held: Ref[],
): Promise<Purged> {
  const { config, names, crds } = description;
  const namespace = home ?? names.defaultNamespace;
  const { predecessor } = profileOf(config);
  const result: Purged = { deleted: [], kept: [] };
  const remove = async (ref: Ref, reasonToKeep?: string | false): Promise<void> => {
    if (reasonToKeep) result.kept.push({ ...ref, reason: reasonToKeep });
    else if (await client.delete(ref.kind, ref)) result.deleted.push(ref);
  };

  for (const name of [names.store, names.scheduleStore, names.progressStore]) {
    for (const bucket of await listNames(client, storeKind, { namespace, labelSelector: databaseSelector(name) })) {
      await remove(refOf(bucket));
    }
    if (predecessor) await remove({ kind: predecessor.storeKind, name, namespace });
  }
  await remove({ kind: leaseKind, name: names.lease, namespace });

  // With namespacedRbac, only Roles name the kinds that a module watches.
  const lists = await Promise.all([client.list(a.ClusterRole), client.list(a.Role)]);
  const roles = lists.flatMap(({ items }): (a.ClusterRole | a.Role)[] => items);
  const userOf = ({ metadata, spec }: a.CustomResourceDefinition): Ref | undefined => {
    const user = roles.find(
      role =>
        (role.metadata?.labels?.[moduleLabel] ?? role.metadata?.name?.startsWith("pepr-")) &&
        role.rules?.some(
          ({ apiGroups, resources, resourceNames }) =>
            resourceNames?.includes(metadata?.name ?? "") ||
            (apiGroups?.includes(spec.group) && resources?.some(each => each === spec.names.plural || each === "*")),
        ),
    );
    return user && refOf(user);
  };
  const buckets = await listNames(client, storeKind);
  for (const crd of [...crds, storeCrd] as a.CustomResourceDefinition[]) {
    const user = userOf(crd);
    const isHeld = held.some(({ kind }) => kind.group === crd.spec.group && kind.kind === crd.spec.names.kind);
    await remove(
      { kind: kindOf(a.CustomResourceDefinition), name: crd.metadata?.name ?? "" },
      (config.crds === "external" && "the module leaves CRDs to someone else") ||
        (user && `another module's ${user.kind.kind}, ${keyOf(user)}, names it`) ||
        (isHeld && "its objects hold the module's finalizer, so its deletion would never finish") ||
        (crd === storeCrd && buckets.length > 0 && "it holds another module's data"),
    );
  }

  const live = await client.find(a.Namespace, { name: namespace });
  if (!live) return result;
  const neighbour = (await deployedModules(client, namespace)).find(({ name }) => name !== names.module);
  const data = [...buckets, ...(await listNames(client, peprStoreKind, { namespace }))];
  const isOurs = namespace === names.defaultNamespace || live.metadata?.annotations?.[createdAnnotation];
  await remove(
    { kind: kindOf(a.Namespace), name: namespace },
    (neighbour && `${neighbour.name} runs there`) ||
      (data.some(({ metadata }) => metadata?.namespace === namespace) && "it holds another module's data") ||
      (!home && `nothing shows that ${names.module} ran there; if it did, give --namespace ${namespace}`) ||
      (!isOurs && "keelson deploy did not create it"),
  );
  return result;
}
