import { a, GenericKind, type KubernetesObject } from "@keelson/client";
import {
  exceptionCrd,
  exceptionKeys,
  exceptionKind,
  exceptionStatus,
  type FindOwner,
  type PolicyException,
} from "@keelson/policy";
import type { Config } from "../config/config.js";
import { namesOf } from "../config/names.js";
import { Capability } from "../declare/capability.js";
import type { View } from "../declare/view.js";
import { configuredModes } from "./modes.js";

/** What modes by namespace and exceptions read while a rule objects. */
export interface Rollout {
  /** Declares the views below, the CRD and the binding that writes statuses, so that they are planned like any other. */
  capability: Capability;
  /** Absent unless a mode goes by labels. */
  namespaces?: View<KubernetesObject>;
  /** Absent unless the block has `exceptions`. */
  exceptions?: View<PolicyException, "key">;
  /** Whoever runs the module sets it, as it sets the views' sources. */
  findOwner?: FindOwner;
}

export const rolloutCapability = "keelson-rollout";

/** Undefined for a module that uses neither exceptions nor modes by label. */
export function rolloutOf(config: Config, capabilities: readonly Capability[]): Rollout | undefined {
  const namespace = config.exceptions?.namespace;
  const readsLabels = Object.keys(config.namespaceModes ?? {}).some(alias =>
    configuredModes(config, alias, "enforce").modes?.some(({ namespaceLabels }) => namespaceLabels),
  );
  if (namespace === undefined && !readsLabels) return undefined;

  const capability = new Capability({
    name: rolloutCapability,
    description: "Modes by namespace, and exceptions",
    ...(namespace !== undefined && { namespaces: [namespace], crds: [exceptionCrd()] }),
  });
  const namespaces = readsLabels ? capability.View(a.Namespace, { metadataOnly: true }) : undefined;
  if (namespace === undefined) return { capability, namespaces };

  const bindings = capabilities.flatMap(each => each.bindings);
  const module = { name: namesOf(config).module, aliases: exceptable(bindings), bindings };
  capability
    .When(GenericKind, exceptionKind)
    .IsCreatedOrUpdated()
    .Alias("keelson-exception-status")
    .Reconcile(
      async (exception, _phase, _log, context) => {
        const { status, holdsForMs } = exceptionStatus(exception as PolicyException, module);
        await context.status(status);
        return holdsForMs === undefined ? undefined : { requeueAfterMs: holdsForMs };
      },
      { coalesce: true },
    );
  const indexes = { key: exceptionKeys };
  return { capability, namespaces, exceptions: capability.View(exceptionKind, { namespace, indexes }) };
}

/** The aliases that an exception can name. */
export function exceptable(bindings: readonly { action: string; alias?: string; addsFinalizer?: object }[]): string[] {
  return bindings.flatMap(({ action, alias, addsFinalizer }) =>
    (action === "mutate" || action === "validate") && alias !== undefined && !addsFinalizer ? alias : [],
  );
}
