import type { KubernetesObject, WatchPhase } from "@keelson/client";
import type { Controller, Finalizer, ReconcileRoute, Relation, Route, WatchRoute } from "@keelson/controller";
import type { Logger } from "pino";
import type { Config } from "../config/config.js";
import type { Owned } from "../declare/binding.js";
import type { EntryOf } from "../plan/entries.js";
import { phasesOf, whyNot } from "../plan/matcher.js";
import { scopeOf } from "./data.js";
import { bindingLogs, maskError, maskingThrows, objectRedactor } from "./handler-log.js";
import { signScope } from "./rejections.js";
import { tracedRun } from "./spans.js";

type Watching = EntryOf<"watch" | "reconcile">;

/** Hands a `Watch` or `Reconcile` binding, with its `Finalize`, to the controller. */
export function addRoute(controller: Controller, entry: Watching, config: Config, log: Logger): void {
  if (entry.action === "watch") controller.watch(routeFor(entry, config, log) as WatchRoute<KubernetesObject>);
  else controller.reconcile(routeFor(entry, config, log));
}

/** The controller's form of a binding. */
export function routeFor(entry: Watching, config: Config, log: Logger): ReconcileRoute<KubernetesObject> {
  const call = caller(entry, log);
  const { finalize, finalizer: name, finalizerMarker: marker } = entry;
  const finalizer: Finalizer<KubernetesObject> | undefined =
    finalize && name
      ? {
          name,
          marker,
          run: (object, context) =>
            call(object, log => tracedRun("finalize", entry, object, () => finalize(object, log, context))),
        }
      : undefined;
  const route: ReconcileRoute<KubernetesObject> = {
    ...{ ...routeOf(entry, log), ...entry.options, finalizer, adopt: !config.strict },
    handler: (object, phase, context) =>
      call(object, log =>
        tracedRun(entry.action, entry, object, () => entry.handler(object, phase as WatchPhase, log, context)),
      ),
  };
  if (entry.action === "watch") return route;

  const { when } = entry.options;
  const relation = ({ kind, metadataOnly, optional }: Owned): Relation => ({ kind, metadataOnly, optional });
  return {
    ...route,
    when:
      typeof when === "function"
        ? (before, after) => maskingThrows(entry, () => maskingThrows(entry, () => when(before, after))(after))(before)
        : when,
    owns: entry.owns.map(relation),
    references: entry.references?.map(named => ({
      ...relation(named),
      scope: scopeOf(named),
      names: maskingThrows(entry, named.toNames),
    })),
    watches: entry.watches.map(related => ({
      ...relation(related),
      scope: scopeOf(related),
      toParents: maskingThrows(related, related.toParents),
    })),
  };
}

function routeOf(entry: Watching, log: Logger): Route<KubernetesObject> {
  const { id, name, kind, event, filters, reach } = entry;
  const { namespaceLabels, labels, withoutLabels } = filters;
  return {
    ...{ id, name, kind },
    phases: phasesOf[event],
    scope: { namespaces: reach, namespaceLabels, labels, withoutLabels, name: filters.name },
    filterMetadata(metadata) {
      const reason = whyNot(entry, metadata);
      if (reason === undefined) return true;
      const { uid, namespace } = metadata;
      log.debug({ uid, namespace, name: metadata.name, binding: name, reason }, "Skipped a binding");
      return false;
    },
  };
}

/** Calls a handler with its logger. For a Secret, neither its lines nor its errors carry the values. */
function caller(entry: Watching, log: Logger): (object: KubernetesObject, run: (log: Logger) => unknown) => unknown {
  const { kind } = entry.kind;
  const logFor = bindingLogs(log, entry);
  return (object, run) => {
    const redact = objectRedactor(entry, object);
    const child = logFor({ kind, namespace: object.metadata?.namespace, name: object.metadata?.name }, redact);
    signScope(entry.name, child);
    if (!redact) return run(child);
    return new Promise(resolve => resolve(run(child))).catch((thrown: unknown) => {
      throw maskError(thrown, redact);
    });
  };
}
