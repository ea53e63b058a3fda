import { redactor, type AdmissionRequest } from "@keelson/admission";
import type { KubernetesObject } from "@keelson/client";
import { definedAnnotation, withDefaults, withoutUnknownFields } from "@keelson/kinds";
import type { Plan, Unjudged } from "@keelson/module";
import type { Admitted, AdmitOptions } from "@keelson/testing";
import { explainNoCluster, type Sandbox } from "../project/sandbox.js";
import { changesBetween, type Change } from "./changes.js";
import type { Subject } from "./inputs.js";
import { groupOf, isOfKind, podOf } from "./workloads.js";

export interface Result {
  file?: string;
  line?: number;
  apiVersion?: string;
  kind?: string;
  namespace?: string;
  name?: string;
  /** The verdict is on a pod made from this workload's template. */
  podTemplate: boolean;
  /** `exempt`: the webhooks are not called for its namespace. `unjudged`: no rule denied it, but not all could run. */
  verdict: "allowed" | "mutated" | "denied" | "exempt" | "unjudged";
  message?: string;
  warnings: string[];
  changes: Change[];
  /** Each that denied or failed has its own `message`. One in `audit` mode counts as `warned`. */
  bindings: Admitted<unknown>["handled"];
  /** The bindings that a cluster might also run, and that cannot be run here. */
  unjudged?: Unjudged[];
}

export interface JudgeOptions {
  /** The objects are a cluster's, which gives each in every version that a rule names. */
  inCluster?: boolean;
  /** No mutation runs. So no pod is made from a template either, since a real one would be mutated. */
  asIs?: boolean;
  /** Where the user can add a Namespace that is missing. */
  namespacesFrom?: string;
}

/** Has the module review an object's creation, and for a workload then that of a pod from its mutated template. */
export function judge(
  sandbox: Sandbox,
  { exempt, crds }: Plan,
  { inCluster = false, asIs = false, namespacesFrom }: JudgeOptions = {},
): (subject: Subject) => Promise<Result[]> {
  const userInfo = { username: "keelson", groups: ["system:authenticated"] };
  // What the API server adds to a defined kind's object, or drops from it, is no mutation.
  const defined = crds.filter(({ metadata }) => metadata.annotations?.[definedAnnotation]);
  const unmutated = (object: KubernetesObject): KubernetesObject =>
    defined.reduce((each, crd) => withDefaults(withoutUnknownFields(each, crd), crd), object);
  const admit = async (object: KubernetesObject, how: AdmitOptions = {}): Promise<Admitted<KubernetesObject>> => {
    const options = { userInfo, dryRun: inCluster, stored: inCluster, partial: true, explain: true, ...how };
    const admitted = await sandbox.call<Admitted<KubernetesObject>>("admit", object, options);
    const unjudged = admitted.unjudged
      ?.filter(({ lacks }) => !inCluster || lacks !== "version")
      .map(each =>
        each.lacks === "namespace" && namespacesFrom
          ? { ...each, reason: `${each.reason}; add it to ${namespacesFrom}` }
          : each,
      );
    return { ...admitted, unjudged: unjudged?.length ? unjudged : undefined };
  };

  return async ({ object, file, line, templateLine }) => {
    const { apiVersion, kind, metadata: { namespace, name = object.metadata?.generateName } = {} } = object;
    const about = { file, line, apiVersion, kind, namespace, name, podTemplate: false };
    // Not `generateName`, to which the server adds: no exempt namespace is made that way.
    const home = isOfKind(object, { group: "", kind: "Namespace" }) ? object.metadata?.name : namespace;
    if (exempt.includes(home ?? "")) return [{ ...about, verdict: "exempt", warnings: [], changes: [], bindings: [] }];

    const admitted = await admit(object, { namespace: home, asIs });
    const results = [{ ...about, ...outcomeOf(unmutated(object), admitted) }];
    const pod = asIs ? undefined : podOf(admitted.object);
    if (!pod) return results;
    const outcome = outcomeOf(pod, await admit(pod, { madeBy: admitted.object }));
    // A rule on workloads has said the same of the template already.
    const isRepeat = ({ name, outcome: ending }: Result["bindings"][number]): boolean =>
      results[0]!.bindings.some(earlier => earlier.name === name && earlier.outcome === ending);
    const remarkable = outcome.bindings.filter(each => each.outcome !== "allowed" && each.outcome !== "unchanged");
    const { unjudged = [] } = outcome;
    const addsNothing =
      unjudged.every(({ name }) => results[0]!.unjudged?.some(earlier => earlier.name === name)) &&
      outcome.warnings.length <= results[0]!.warnings.length;
    const saysSomething = remarkable.length + unjudged.length > 0;
    if (saysSomething && remarkable.every(isRepeat) && addsNothing) return results;
    return [...results, { ...about, line: templateLine, podTemplate: true, ...outcome }];
  };
}

/** Whether a binding that ended so would deny the object, if it were enforced. */
export function isObjection(outcome: Result["bindings"][number]["outcome"]): boolean {
  return ["denied", "warned", "audited", "error", "timeout"].includes(outcome);
}

function isObjectionIn(warning: string, rules: readonly { name: string }[]): boolean {
  return rules.some(({ name }) => warning.startsWith(`${name} would deny this: `));
}

function outcomeOf(
  object: KubernetesObject,
  admitted: Admitted<KubernetesObject>,
): Pick<Result, "verdict" | "message" | "warnings" | "changes" | "bindings" | "unjudged"> {
  const kind = { group: groupOf(object), version: "v1", kind: object.kind };
  const redact = redactor({ kind, object, oldObject: admitted.object } as AdmissionRequest);
  const safe = (text: string): string => (redact ? redact(explainNoCluster(text)) : explainNoCluster(text));
  const mask = (path: string, value: unknown): unknown => {
    if (!redact || value === undefined) return value;
    return path.startsWith("metadata.") && typeof value === "string" ? redact(value) : "[redacted]";
  };
  const changes = changesBetween(object, admitted.object);
  // In a cluster, only the log tells what these would have denied.
  const audited = admitted.handled.filter(({ mode, outcome }) => mode === "audit" && isObjection(outcome));
  return {
    verdict: !admitted.allowed ? "denied" : admitted.unjudged ? "unjudged" : changes.length > 0 ? "mutated" : "allowed",
    message: admitted.message && safe(admitted.message),
    warnings: [...admitted.warnings, ...audited.map(({ name, message }) => `${name} would deny this: ${message}`)]
      // A rule whose mode is unknown may do more than warn.
      .filter(warning => !isObjectionIn(warning, admitted.unjudged ?? []))
      .map(safe),
    changes: changes.map(({ path, before, after }) => ({ path, before: mask(path, before), after: mask(path, after) })),
    bindings: admitted.handled.map(binding => ({
      ...binding,
      outcome: binding.outcome === "audited" ? "warned" : binding.outcome,
      message: binding.message && safe(binding.message),
      warnings: binding.warnings?.map(safe),
    })),
    unjudged: admitted.unjudged,
  };
}
