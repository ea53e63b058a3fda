import { a, type Client } from "@keelson/client";
import { diffCrds, type Crd, type CrdChange } from "@keelson/kinds";
import { table, warn } from "../output.js";

export type Change = CrdChange & { crd: string };

/** Those of the CRDs that the cluster has. */
export async function liveCrds(client: Client, crds: readonly Crd[]): Promise<Crd[]> {
  const found = crds.map(({ metadata }) => client.find(a.CustomResourceDefinition, { name: metadata?.name ?? "" }));
  return (await Promise.all(found)).filter(crd => crd !== undefined);
}

export function namesake(crd: Crd, among: readonly Crd[]): Crd | undefined {
  return among.find(({ metadata }) => metadata?.name === crd.metadata?.name);
}

export function changesBetween(before: readonly Crd[], after: readonly Crd[]): Change[] {
  return after.flatMap(next => {
    const old = namesake(next, before);
    const changes = old ? diffCrds(old, next) : [{ change: "is added", breaking: false }];
    return changes.map(change => ({ crd: next.metadata?.name ?? "", ...change }));
  });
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
