import type { Mode } from "@keelson/admission";
import type { GroupVersionKind } from "@keelson/client";
import type { Schedule } from "@keelson/controller";
import type { BindingEvent, DeclaredKind, Filters, Selection } from "../declare/binding.js";
import type { Crd } from "../declare/crd.js";
import type { Config, FailurePolicy, ReinvocationPolicy } from "../config/config.js";
import type { Names } from "../config/names.js";
import type { Definition } from "./definition.js";
import { isAdmission, type Entry } from "./entries.js";
import { findingText, type Finding } from "./findings.js";
import { planToRun } from "./plan.js";
import { defaultPlural, knownPlural } from "./plurals.js";

export interface DescribedKind extends GroupVersionKind {
  plural: string;
  /** Nothing declares the plural, so it is the kind with an `s`. */
  isGuessed?: boolean;
}

export type DescribedSelection = Selection & { kind: DescribedKind };

export interface DescribedBinding extends Pick<
  Entry,
  | "name"
  | "capability"
  | "alias"
  | "action"
  | "reach"
  | "finalizer"
  | "idle"
  | "otherVersions"
  | "addsFinalizer"
  | "slips"
  | "modes"
  | "workload"
> {
  event: BindingEvent;
  kind: DescribedKind;
  filters: Omit<Filters, "namePattern" | "namespacePatterns"> & { namePattern?: string; namespacePatterns: string[] };
  mode?: Mode;
  failurePolicy?: FailurePolicy;
  reinvocationPolicy?: ReinvocationPolicy;
  resume: boolean;
  owns: DescribedKind[];
  references?: DescribedSelection[];
  watches: DescribedSelection[];
}

/** A definition without its functions, so that it survives JSON. A plan is made from this. */
export interface Declared {
  config: Config;
  names: Names;
  capabilities: { name: string; description: string; namespaces: string[]; unfinished?: string[] }[];
  bindings: DescribedBinding[];
  views: (DescribedSelection & { capability: string })[];
  schedules: (Omit<Schedule, "run" | "startTime"> & { capability: string; startTime?: string })[];
  crds: readonly Crd[];
  /** Namespaces that the build exempts from the webhooks, although the module itself does not ignore them. */
  exempt?: readonly string[];
}

/** With the findings of its plan for the default namespace, as text. */
export interface Description extends Declared {
  /** Those on which a build must fail. */
  problems: string[];
  warnings: string[];
}

export function describeModule(definition: Definition): Description {
  const declared = declaredBy(definition);
  const { findings } = planToRun(declared);
  const texts = (wanted: Finding["severity"]): string[] =>
    findings.filter(({ severity }) => severity === wanted).map(findingText);
  return { ...declared, problems: texts("error"), warnings: texts("warning") };
}

export function declaredBy(definition: Definition): Declared {
  const { config, names, capabilities, entries, crds } = definition;

  const describeKind = ({ kind }: DeclaredKind): DescribedKind => {
    const known = knownPlural(kind, crds);
    const plural = known ?? defaultPlural(kind);
    return { group: kind.group, version: kind.version, kind: kind.kind, plural, ...(!known && { isGuessed: true }) };
  };
  const describeSelection = (declared: DeclaredKind & Selection): DescribedSelection => ({
    kind: describeKind(declared),
    namespace: declared.namespace,
    labels: declared.labels,
  });
  const describeBinding = (entry: Entry): DescribedBinding => {
    const { name, capability, alias, action, event, reach, finalizer, filters } = entry;
    const { idle, otherVersions, addsFinalizer, slips } = entry;
    const kind = describeKind(entry);
    // A plural such as "pods/status" is how a module written for Pepr asks for a subresource.
    const [plural = "", subResource] = isAdmission(entry) ? kind.plural.split("/") : [kind.plural];
    return {
      ...{ name, capability, alias, action, event, reach, finalizer, idle, otherVersions, addsFinalizer, slips },
      kind: { ...kind, plural },
      ...(entry.workload && { workload: entry.workload }),
      filters: {
        ...(subResource && { subResource }),
        ...filters,
        namePattern: filters.namePattern?.toString(),
        namespacePatterns: filters.namespacePatterns.map(String),
      },
      mode: entry.action === "validate" ? entry.mode : undefined,
      modes: entry.modes,
      failurePolicy: "failurePolicy" in entry ? entry.failurePolicy : undefined,
      reinvocationPolicy: entry.action === "mutate" ? entry.reinvocationPolicy : undefined,
      resume: "options" in entry && entry.options.resume === true,
      owns: entry.action === "reconcile" ? entry.owns.map(describeKind) : [],
      references: entry.action === "reconcile" ? entry.references?.map(describeSelection) : undefined,
      watches: entry.action === "reconcile" ? entry.watches.map(describeSelection) : [],
    };
  };

  return {
    config,
    names,
    capabilities: capabilities.map(({ name, description, namespaces, unfinished }) => ({
      ...{ name, description, namespaces },
      ...(unfinished?.size && { unfinished: [...unfinished].map(({ written }) => written) }),
    })),
    bindings: entries.map(describeBinding),
    views: capabilities.flatMap(({ name, views }) =>
      views.map(view => ({ capability: name, ...describeSelection(view) })),
    ),
    schedules: capabilities.flatMap(({ name: capability, schedules }) =>
      schedules.map(({ name, every, unit, cron, timeZone, completions, timeoutMs, startTime }) => ({
        ...{ capability, name, every, unit, cron, timeZone, completions, timeoutMs },
        startTime: startTime && new Date(startTime).toISOString(),
      })),
    ),
    crds,
  };
}
