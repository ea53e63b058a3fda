import { createHash } from "node:crypto";
import type { IdentityNames } from "@keelson/certificates";
import type { Config } from "./config.js";

/** The names that reach the cluster. With a `pepr` block they are Pepr's, so that an installation upgrades in place. */
export interface Names {
  /** Of the Deployment, ServiceAccount and webhook configurations, and the stem of every other name. */
  module: string;
  defaultNamespace: string;
  /** Of labels, annotations and webhook entries. */
  domain: string;
  fieldManager: string;
  store: string;
  scheduleStore: string;
  progressStore: string;
  lease: string;
}

type Identified = Pick<Config, "flavor" | "id">;

export function namesOf({ flavor, id }: Identified): Names {
  const module = `${flavor}-${id}`;
  return {
    module,
    defaultNamespace: `${flavor}-system`,
    domain: `${flavor}.dev`,
    fieldManager: flavor === "pepr" ? "pepr" : module,
    store: `${module}-store`,
    scheduleStore: `${module}-schedule`,
    progressStore: `${module}-progress`,
    lease: `${module}-watcher`,
  };
}

/** Objects in users' clusters carry this name, so it must never change for a given module and capability. */
export function finalizerOf({ flavor, id }: Identified, capability: string): string {
  if (flavor === "pepr") return "pepr.dev/finalizer";
  const name = `${id}.${capability}`;
  if (name.length <= 63) return `keelson.dev/${name}`;
  // Kubernetes allows 63 characters after the slash. The digest keeps long names apart.
  return `keelson.dev/${name.slice(0, 52)}-${createHash("sha256").update(name).digest("hex").slice(0, 10)}`;
}

/** Pepr modules all use one finalizer, so each notes in this annotation which objects are its own to release. */
export function finalizerMarkerOf({ flavor, id }: Identified): string | undefined {
  return flavor === "pepr" ? `keelson.dev/finalizer.${id}` : undefined;
}

/** The annotation in which a mutation leaves its progress. Only Pepr modules have one. */
export function annotationOf({ flavor, id }: Identified, capability: string): string | undefined {
  return flavor === "pepr" ? `${id}.pepr.dev/${capability}` : undefined;
}

/** The module's ClusterRoles, each with a binding of the same name. No id has a colon, so no other module's can collide. */
export function clusterRolesOf(config: Identified): { declared: string; derived: string; webhooks: string } {
  const { module } = namesOf(config);
  return { declared: module, derived: `${module}:keelson`, webhooks: `${module}:webhooks` };
}

/** The role that permits writing the webhook configurations also owns them, so that they go when admission does. */
export function identityNamesOf(config: Identified): IdentityNames {
  const { module } = namesOf(config);
  const adoptedSecret = config.flavor === "pepr" ? `${module}-tls` : undefined;
  return { name: module, owner: clusterRolesOf(config).webhooks, adoptedSecret };
}
