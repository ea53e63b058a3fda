import { peprStoreCrdName, profileOf } from "@keelson/compat";
import { needsConverter, type Release } from "@keelson/kinds";
import { storeCrd } from "@keelson/store";
import type { PolicyRule } from "../config/config.js";
import type { Declared } from "./description.js";

type Module = Pick<Declared, "config" | "names" | "crds">;

export function releaseOf({ config, names }: Pick<Module, "config" | "names">): Release {
  return { name: names.module, version: config.version };
}

/** Admission converts the kinds that have several versions. */
export function converts({ crds }: Module): boolean {
  return crds.some(needsConverter);
}

/** The leader migrates them, unless their CRDs are someone else's. */
export function migrates(module: Module): boolean {
  return converts(module) && module.config.crds !== "external";
}

/** What installing the module's CRDs and migrating their objects takes. It holds in every namespace. */
export function kindRules({ config, crds }: Module): PolicyRule[] {
  if (config.crds === "external") return [];
  const apiGroups = ["apiextensions.k8s.io"];
  const resourceNames = [storeCrd, ...crds].flatMap(({ metadata }) => metadata?.name ?? []);
  const resources = ["customresourcedefinitions"];
  return [
    { apiGroups, resources, resourceNames, verbs: ["create", "get", "patch"] },
    // To tell a cluster without Pepr's store from one that does not serve it just now.
    ...(profileOf(config).predecessor
      ? [{ apiGroups, resources, resourceNames: [peprStoreCrdName], verbs: ["get"] }]
      : []),
    ...crds.filter(needsConverter).flatMap(({ metadata, spec: { group, names } }) => [
      { apiGroups, resources: ["customresourcedefinitions/status"], resourceNames: [metadata.name], verbs: ["patch"] },
      { apiGroups: [group], resources: [names.plural], verbs: ["list"] },
      { apiGroups: [group], resources: [`${names.plural}/status`], verbs: ["patch"] },
    ]),
  ];
}
