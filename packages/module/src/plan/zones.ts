import type { Config, FailurePolicy } from "../config/config.js";
import { isNamespace, isNamespaced } from "./built-in.js";
import type { Declared, DescribedBinding } from "./description.js";
import { distinct } from "./lists.js";
import type { Requirement } from "./namespace-classes.js";

export const nameLabel = "kubernetes.io/metadata.name";

export interface PlanOptions {
  /** Where the module runs. Default: its default namespace. */
  namespace?: string;
  /** For the rules that name none. Default: what `onError` implies. */
  failurePolicy?: FailurePolicy;
  /** Default: the block's. */
  timeoutSeconds?: number;
}

/** The namespace of one of the block's `additionalWebhooks`, or all the others that are reviewed. */
export interface Zone {
  namespace?: string;
  selector: Requirement & { values: string[] };
  failurePolicy: FailurePolicy;
}

/** Where no webhook is called. One that fails closed must not block its own pods, nor the nodes that they need. */
export function exemptNamespaces(
  { config, names, exempt = [] }: Pick<Declared, "config" | "names" | "exempt">,
  options: PlanOptions,
): string[] {
  const { namespace = names.defaultNamespace } = options;
  return distinct([
    "kube-system",
    namespace,
    "kube-node-lease",
    ...config.ignoredNamespaces.admission,
    ...exempt,
  ]).filter(name => !config.additionalWebhooks.some(extra => extra.namespace === name));
}

export function defaultFailurePolicy({ onError }: Config): FailurePolicy {
  return onError === "reject" ? "Fail" : "Ignore";
}

/** The default in one namespace. */
export function zoneAt(
  { config, failurePolicy = defaultFailurePolicy(config) }: Pick<Declared, "config"> & PlanOptions,
  namespace: string,
): Pick<Zone, "failurePolicy"> {
  const extra = config.additionalWebhooks.find(each => each.namespace === namespace);
  return extra ?? { failurePolicy };
}

export function zonesOf(module: Declared, options: PlanOptions): Zone[] {
  const { additionalWebhooks, ignoredNamespaces } = module.config;
  const elsewhere = [...exemptNamespaces(module, options), ...additionalWebhooks.map(({ namespace }) => namespace)];
  return [
    {
      selector: { key: nameLabel, operator: "NotIn", values: elsewhere },
      failurePolicy: options.failurePolicy ?? defaultFailurePolicy(module.config),
    },
    ...additionalWebhooks
      .filter(({ namespace }) => !ignoredNamespaces.admission.includes(namespace))
      .map((extra): Zone => ({ ...extra, selector: { key: nameLabel, operator: "In", values: [extra.namespace] } })),
  ];
}

/** Whether the binding can match there. Cluster-scoped objects belong to the first zone, and a Namespace to its own. */
export function reaches({ crds }: Declared, { idle, kind, reach }: DescribedBinding, zone: Zone): boolean {
  if (idle) return false;
  if (zone.namespace === undefined)
    return reach.length === 0 || reach.some(name => !zone.selector.values.includes(name));
  if (isNamespaced(kind, crds) === false && !isNamespace(kind)) return false;
  return reach.length === 0 || reach.includes(zone.namespace);
}

/** What refuses nothing while the module runs must refuse nothing while it is down. */
export function failurePolicyOf(
  { failurePolicy, mode, addsFinalizer }: Pick<DescribedBinding, "failurePolicy" | "mode" | "addsFinalizer">,
  zone: Pick<Zone, "failurePolicy">,
): FailurePolicy {
  return failurePolicy ?? (addsFinalizer || mode === "warn" || mode === "audit" ? "Ignore" : zone.failurePolicy);
}
