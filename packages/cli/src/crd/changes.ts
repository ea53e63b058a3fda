import { a, ApiError, type Client } from "@keelson/client";
import { diffCrds, wasDeclaredBy, type Crd, type CrdChange } from "@keelson/kinds";
import { releaseOf, type Description } from "@keelson/module";
import { exceptionCrd, reportCrds } from "@keelson/policy";
import { storeCrd } from "@keelson/store";
import { table, warn } from "../output.js";

export type Change = CrdChange & { crd: string };

/** Those of the CRDs that the cluster has. */
export async function liveCrds(client: Client, crds: readonly Crd[]): Promise<Crd[]> {
  const found = crds.map(({ metadata }) => client.find(a.CustomResourceDefinition, { name: metadata?.name ?? "" }));
  return (await Promise.all(found)).filter(crd => crd !== undefined);
}

/** The cluster's CRDs that the module declares, and the metadata of those that it no longer does. */
export async function liveAndDroppedCrds(client: Client, description: Description): Promise<Crd[]> {
  const { items } = await client.list(a.CustomResourceDefinition, { metadataOnly: true }).catch((error: unknown) => {
    if (!(error instanceof ApiError && error.status === 403)) throw error;
    warn("Without permission to list CRDs, one that the module no longer declares goes unnoticed");
    return { items: [] };
  });
  const dropped = items.filter(crd => wasDeclaredBy(crd, releaseOf(description)) && !namesake(crd, description.crds));
  return [...(await liveCrds(client, description.crds)), ...dropped];
}

export function namesake(crd: Crd, among: readonly Crd[]): Crd | undefined {
  return among.find(({ metadata }) => metadata?.name === crd.metadata?.name);
}

/** Keelson's own CRDs are shared by all modules, so that one module's leaving them is no reason to delete them. */
export function droppedCrds(before: readonly Crd[], after: readonly Crd[]): Crd[] {
  const declared = [...after, storeCrd, exceptionCrd() as Crd, ...reportCrds()];
  return before.filter(crd => !namesake(crd, declared));
}

export function changesBetween(before: readonly Crd[], after: readonly Crd[]): Change[] {
  const dropped = droppedCrds(before, after).map(({ metadata }) => ({
    crd: metadata?.name ?? "",
    change: "is no longer declared",
    breaking: true,
  }));
  const changed = after.flatMap(next => {
    const old = namesake(next, before);
    const changes = old ? diffCrds(old, next) : [{ change: "is added", breaking: false }];
    return changes.map(change => ({ crd: next.metadata?.name ?? "", ...change }));
  });
  return [...changed, ...dropped];
}

export function showChanges(changes: readonly Change[]): void {
  table(
    ["CRD", "VERSION", "FIELD", "CHANGE", "BREAKING"],
    changes.map(each => [each.crd, each.version ?? "", each.field ?? "", each.change, each.breaking ? "yes" : "no"]),
  );
}

export function warnOfBreaks(before: readonly Crd[], after: readonly Crd[]): void {
  for (const { crd, version, field, change, breaking } of changesBetween(before, after)) {
    if (breaking) warn(`A breaking change to ${crd}: ${[version, field, change].filter(Boolean).join(" ")}`);
  }
}
