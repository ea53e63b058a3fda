import { redactor, type AdmissionRequest } from "@keelson/admission";
import type { KubernetesObject } from "@keelson/client";
import { webhooksOf, type Description } from "@keelson/module";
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
  /** `exempt`: the webhooks are not called for its namespace. */
  verdict: "allowed" | "mutated" | "denied" | "exempt";
  message?: string;
  warnings: string[];
  changes: Change[];
  bindings: Admitted<unknown>["handled"];
}

export interface JudgeOptions extends Pick<AdmitOptions, "dryRun"> {
  /** Where the module runs, which its webhooks exempt. */
  moduleNamespace: string;
}

/** Has the module review an object's creation, and for a workload then that of a pod from its mutated template. */
export function judge(
  sandbox: Sandbox,
  { moduleNamespace, dryRun }: JudgeOptions,
): (subject: Subject) => Promise<Result[]> {
  const exempt = exemptNamespaces(sandbox.description, moduleNamespace);
  const userInfo = { username: "keelson", groups: ["system:authenticated"] };

  return async ({ object, file, line, templateLine }) => {
    const { apiVersion, kind, metadata: { namespace, name = object.metadata?.generateName } = {} } = object;
    const about = { file, line, apiVersion, kind, namespace, name, podTemplate: false };
    const home = isOfKind(object, { group: "", kind: "Namespace" }) ? name : namespace;
    if (exempt.includes(home ?? "")) return [{ ...about, verdict: "exempt", warnings: [], changes: [], bindings: [] }];

    const admitted = await sandbox.call<Admitted<KubernetesObject>>("admit", object, {
      userInfo,
      dryRun,
      namespace: home,
    });
    const results = [{ ...about, ...outcomeOf(object, admitted) }];
    const pod = podOf(admitted.object);
    if (!pod) return results;
    const outcome = outcomeOf(pod, await sandbox.call("admit", pod, { userInfo, dryRun }));
    return [...results, { ...about, line: templateLine, podTemplate: true, ...outcome }];
  };
}

/** Those that the main webhook leaves out, and that no additional one takes. */
function exemptNamespaces(description: Description, namespace: string): string[] {
  const webhooks = (["mutate", "validate"] as const).flatMap(phase =>
    webhooksOf(description, phase, { namespace, clientConfig: {} }),
  );
  const left = webhooks[0]?.namespaceSelector?.matchExpressions?.[0]?.values ?? [];
  return left.filter(name => !description.config.additionalWebhooks.some(extra => extra.namespace === name));
}

function outcomeOf(
  object: KubernetesObject,
  admitted: Admitted<KubernetesObject>,
): Pick<Result, "verdict" | "message" | "warnings" | "changes" | "bindings"> {
  const kind = { group: groupOf(object), version: "v1", kind: object.kind };
  const redact = redactor({ kind, object, oldObject: admitted.object } as AdmissionRequest);
  const safe = (text: string): string => (redact ? redact(explainNoCluster(text)) : explainNoCluster(text));
  const mask = (path: string, value: unknown): unknown => {
    if (!redact || value === undefined) return value;
    return path.startsWith("metadata.") && typeof value === "string" ? redact(value) : "[redacted]";
  };
  const changes = changesBetween(object, admitted.object);
  return {
    verdict: !admitted.allowed ? "denied" : changes.length > 0 ? "mutated" : "allowed",
    message: admitted.message && safe(admitted.message),
    warnings: admitted.warnings.map(safe),
    changes: changes.map(({ path, before, after }) => ({ path, before: mask(path, before), after: mask(path, after) })),
    bindings: admitted.handled,
  };
}
