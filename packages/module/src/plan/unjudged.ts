import type { AdmissionRequest, Phase } from "@keelson/admission";
import { modeDependsOnLabels } from "@keelson/policy";
import { groupsOf } from "./built-in.js";
import type { Definition } from "./definition.js";
import { namespaceOf, selectsSubResource, whyNotFiltered } from "./matcher.js";

export interface Unjudged {
  /** The binding's. */
  name: string;
  lacks: "version" | "namespace";
  reason: string;
}

/**
 * The bindings that a cluster might run for a request that it sends, and that cannot be run without one. A mode matters only for
 * those that have `objected`.
 */
export function unjudgedBy(
  definition: Definition,
  phase: Phase,
  request: AdmissionRequest,
  objected: readonly string[] = [],
): Unjudged[] {
  const { entries, rollout } = definition;
  return entries.flatMap((entry): Unjudged | [] => {
    const { name, kind, modes = [] } = entry;
    const sent = selectsSubResource(entry) ? request.resource : request.kind;
    const isAbout = selectsSubResource(entry)
      ? kind.plural === request.resource.resource
      : kind.kind === request.kind.kind;
    if (entry.action !== phase || entry.addsFinalizer || entry.idle) return [];
    if (!isAbout || !groupsOf(kind).includes(sent.group) || whyNotFiltered(entry, request) !== undefined) return [];

    if (kind.group !== sent.group || (kind.version && kind.version !== sent.version)) {
      const apiVersion = [kind.group, kind.version].filter(Boolean).join("/");
      return {
        name,
        lacks: "version",
        reason: `it is about ${apiVersion}, to which only an API server can convert the object`,
      };
    }
    const namespace = namespaceOf(entry, request);
    const needsMode = objected.includes(name) && modeDependsOnLabels(modes, namespace);
    const namespaceView = entry.namespaceView ?? (needsMode ? rollout?.namespaces : undefined);
    if (!namespaceView || namespace === "" || namespaceView.get(namespace)) return [];
    return {
      name,
      lacks: "namespace",
      reason: `it goes by the labels of the Namespace "${namespace}", which is not among the objects`,
    };
  });
}
