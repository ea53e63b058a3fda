import { createHash } from "node:crypto";
import type { IdentityNames } from "@keelson/certificates";
import { profileOf } from "@keelson/compat";
import type { Config } from "./config.js";

/** The names that reach the cluster. */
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

export function namesOf(config: Identified): Names {
  const { name, defaultNamespace, domain, sharedFieldManager } = profileOf(config);
  const module = `${name}-${config.id}`;
  return {
    module,
    defaultNamespace,
    domain,
    fieldManager: sharedFieldManager ?? module,
    store: `${module}-store`,
    scheduleStore: `${module}-schedule`,
    progressStore: `${module}-progress`,
    lease: `${module}-watcher`,
  };
}

/** The ConfigMap that whoever asks `why` must write. */
export function ticketNameOf(module: string): string {
  return `${module}-why`;
}

/** Objects in users' clusters carry this name, so it must never change for a given module and capability. */
export function finalizerOf(config: Identified, capability: string): string {
  const { sharedFinalizer } = profileOf(config);
  if (sharedFinalizer) return sharedFinalizer;
  const name = `${config.id}.${capability}`;
  if (name.length <= 63) return `keelson.dev/${name}`;
  // Kubernetes allows 63 characters after the slash. The digest keeps long names apart.
  return `keelson.dev/${name.slice(0, 52)}-${createHash("sha256").update(name).digest("hex").slice(0, 10)}`;
}

/** Where modules share one finalizer, each notes in this annotation which objects are its own to release. */
export function finalizerMarkerOf(config: Identified): string | undefined {
  return profileOf(config).sharedFinalizer && `keelson.dev/finalizer.${config.id}`;
}

/** The annotation in which a mutation leaves its progress, if the profile has one. */
export function annotationOf(config: Identified, capability: string): string | undefined {
  const { annotatesMutations, domain } = profileOf(config);
  return annotatesMutations ? `${config.id}.${domain}/${capability}` : undefined;
}

/** The module's ClusterRoles, each with a binding of the same name. No id has a colon, so no other module's can collide. */
export function clusterRolesOf(config: Identified): { declared: string; derived: string; webhooks: string } {
  const { module } = namesOf(config);
  return { declared: module, derived: `${module}:keelson`, webhooks: `${module}:webhooks` };
}

/** The role that permits writing the webhook configurations also owns them, so that they go when admission does. */
export function identityNamesOf(config: Identified): IdentityNames {
  const { module } = namesOf(config);
  const { predecessor } = profileOf(config);
  const adoptedSecret = predecessor && module + predecessor.certificateSuffix;
  return { name: module, owner: clusterRolesOf(config).webhooks, adoptedSecret };
}
