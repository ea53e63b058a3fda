import { sanitizeResourceName } from "@keelson/compat";
import { passesForNamespace, subResourcesOf } from "./built-in.js";
import type { Declared, DescribedBinding, DescribedKind, DescribedSelection } from "./description.js";
import { isAdmission } from "./entries.js";
import { escalations } from "./escalation.js";
import { distinct, groupsBy } from "./lists.js";
import { misaddressed, misnamed } from "./misnamed.js";
import { badLabels, badNamespaces, mistakesOf, patternOf, type Remark } from "./mistakes.js";
import { mostClasses } from "./namespace-classes.js";
import { resourceOf } from "./passes.js";
import { operationsOf } from "./requests.js";
import { doubtfulRollout, mistakenModes } from "./rollout-findings.js";

/** Something in a module that does not mean what it says. */
export interface Finding {
  /** Absent for one about the block, a capability or a view. */
  binding?: string;
  cause: string;
  fix: string;
  /**
   * A `defect` fails every build, although a module that runs all the same only logs it. A `mistake` fails the build
   * and the start of a strict module. A `doubt` may be meant, and fails nothing.
   */
  grade: "defect" | "mistake" | "doubt";
  /** Whether it fails this module's build. */
  severity: "error" | "warning";
}

export function findingText({ binding, cause, fix }: Finding): string {
  return `${binding === undefined ? "" : `${binding}: `}${cause}; ${fix}`;
}

export function graded(
  { config }: Pick<Declared, "config">,
  grade: Finding["grade"],
  remarks: Iterable<Remark>,
  binding?: string,
): Finding[] {
  const severity = grade === "defect" || (grade === "mistake" && config.strict) ? "error" : "warning";
  return [...remarks].map(([cause, fix]) => ({ binding, cause, fix, grade, severity }));
}

export function findingsOf(
  module: Declared,
  { exempt, widened }: { exempt: readonly string[]; widened: readonly DescribedBinding[] },
): Finding[] {
  const bindings = module.bindings.filter(({ addsFinalizer }) => !addsFinalizer);
  const passable = passedByUpdates(bindings);
  const wide = new Set(widened);
  const early = outOfOrder(bindings);
  const all = [
    ...graded(module, "defect", capabilityNames(module)),
    ...graded(module, "mistake", unknownKeys(module)),
    ...graded(module, "mistake", unfinishedChains(module)),
    ...module.views.flatMap(view =>
      graded(module, "mistake", [
        ...misnamed(module, view.kind),
        ...badSelection(`The view of ${view.kind.kind}`, view),
      ]),
    ),
    ...graded(module, "mistake", mistakenModes(module)),
    ...graded(module, "doubt", [...guessedPlurals(module), ...doubtfulRollout(module, exempt)]),
    ...bindings.flatMap(binding => {
      const doubts = [
        passable.has(binding) && createdOnly,
        early.get(binding),
        wide.has(binding) && tooManyFilters,
        strangeSubResource(module, binding),
        unselectable(module, binding),
        ...escalations(module, binding),
      ].filter(remark => typeof remark === "object");
      const names = kindsOf(binding).flatMap(kind => misnamed(module, kind));
      const mistakes = [
        ...(names.length === 0 && isAdmission(binding) ? misaddressed(module, binding) : names),
        ...mistakesOf(module, binding, exempt),
        ...(binding.references ?? []).flatMap(named => badSelection("References", named)),
        ...binding.watches.flatMap(related => badSelection("Watches", related)),
      ];
      return [
        ...graded(module, "defect", outsideItsNamespaces(module, binding), binding.name),
        ...graded(module, "mistake", mistakes, binding.name),
        ...graded(module, "doubt", doubts, binding.name),
      ];
    }),
  ];
  // The actions of one chain share their alias and their filters.
  return groupsBy(all, findingText).map(([finding]) => finding);
}

function capabilityNames({ capabilities }: Declared): Remark[] {
  return capabilities
    .filter(({ name }) => sanitizeResourceName(name) !== name)
    .map(({ name }) => [
      `The capability name "${name}" is not a Kubernetes name`,
      `use "${sanitizeResourceName(name)}"`,
    ]);
}

function unknownKeys({ config: { flavor, unknownKeys = [] } }: Declared): Remark[] {
  return unknownKeys.map(({ path, known }) => {
    const given = path.slice(path.lastIndexOf(".") + 1).toLowerCase();
    const meant = known.find(key => key.toLowerCase().replace(/s$/, "") === given.replace(/[-_]|s$/g, ""));
    const fix = meant ? `write "${meant}"` : `remove it, or write one of ${known.join(", ")}`;
    return [`${flavor}.${path} is not a key that Keelson reads, so it has no effect`, fix];
  });
}

function badSelection(what: string, { namespace, labels }: DescribedSelection): Remark[] {
  return [...badNamespaces(what, namespace === undefined ? [] : [namespace]), ...badLabels(what, labels)];
}

function unfinishedChains({ capabilities }: Declared): Remark[] {
  return capabilities.flatMap(({ name, unfinished = [] }) =>
    unfinished.map((chain): Remark => [
      `In capability ${name}, ${chain} has no action, so it does nothing`,
      "end it in Mutate, Validate, Watch or Reconcile",
    ]),
  );
}

function kindsOf({ kind, owns, references = [], watches }: DescribedBinding): DescribedKind[] {
  return [kind, ...[...references, ...watches].map(each => each.kind), ...owns];
}

function guessedPlurals(module: Declared): Remark[] {
  return [...module.bindings.flatMap(kindsOf), ...module.views.map(({ kind }) => kind)]
    .filter(kind => kind.isGuessed && misnamed(module, kind).length === 0)
    .map(({ kind, plural }) => [
      `${kind} has no plural, so rules and roles name "${plural}"`,
      "give it to RegisterKind",
    ]);
}

function* outsideItsNamespaces({ config, capabilities }: Declared, binding: DescribedBinding): Iterable<Remark> {
  const allowed = capabilities.find(({ name }) => name === binding.capability)?.namespaces ?? [];
  const ignored = config.ignoredNamespaces[isAdmission(binding) ? "admission" : "watch"];
  const capability = `the capability's namespaces (${allowed.join(", ")})`;
  for (const name of binding.filters.namespaces) {
    if (ignored.includes(name))
      yield [`InNamespace names "${name}", which is ignored`, "remove it from one of the two"];
    if (allowed.length > 0 && !allowed.includes(name)) {
      yield [
        `InNamespace names "${name}", which is not among ${capability}, so the binding never runs`,
        "add it there",
      ];
    }
  }
  for (const pattern of binding.filters.namespacePatterns) {
    const matches = (name: string): boolean => name.search(patternOf(pattern)) >= 0;
    const hidden = ignored.find(matches);
    if (hidden) yield [`the pattern ${pattern} matches "${hidden}", which is ignored`, "narrow the pattern"];
    if (allowed.length > 0 && !allowed.some(matches)) {
      yield [`the pattern ${pattern} matches none of ${capability}`, "change one of the two"];
    }
  }
}

const createdOnly: Remark = [
  "it judges a pod only when it is created, so kubectl set image and kubectl debug pass it",
  "use IsCreatedOrUpdated()",
];

/** Validations of new pods, unless their capability has one of updates with the same filters. */
function passedByUpdates(bindings: readonly DescribedBinding[]): Set<DescribedBinding> {
  const onPods = bindings.filter(
    ({ action, kind, filters }) => action === "validate" && !kind.group && kind.kind === "Pod" && !filters.subResource,
  );
  return new Set(
    groupsBy(onPods, ({ capability, filters }) => JSON.stringify([capability, filters]))
      .filter(alike => !alike.some(({ event }) => event === "UPDATE"))
      .flatMap(alike => alike.filter(({ event }) => event === "CREATE")),
  );
}

/** Each version of a resource takes a review of its own, which runs all the mutations on that version. */
function outOfOrder(bindings: readonly DescribedBinding[]): Map<DescribedBinding, Remark> {
  const versionOf = ({ kind }: DescribedBinding): string => `${kind.group}/${kind.version ?? ""}`;
  const found = new Map<DescribedBinding, Remark>();
  const mutations = bindings.filter(({ action }) => action === "mutate");
  for (const onResource of groupsBy(mutations, resourceOf)) {
    const versions = distinct(onResource.map(versionOf));
    if (versions.length === 1) continue;
    for (const [index, binding] of onResource.entries()) {
      const overtaken = onResource
        .slice(0, index)
        .filter(({ event }) => operationsOf[event].some(each => operationsOf[binding.event].includes(each)))
        .find(earlier => versions.indexOf(versionOf(earlier)) > versions.indexOf(versionOf(binding)));
      if (!overtaken) continue;
      found.set(binding, [
        `it runs before ${overtaken.name}, which is declared earlier on another version of ${binding.kind.kind}`,
        "declare the mutations on one version side by side",
      ]);
    }
  }
  return found;
}

const tooManyFilters: Remark = [
  "its kind has more filters than the API server can apply, so a module that is down holds up more than it matches",
  `merge rules, or divide the namespaces by label into at most ${mostClasses} sets`,
];

/** A match condition can stand in for the selector of a rule's namespaces, but not for one of labels, modes or zones. */
function unselectable({ config }: Declared, binding: DescribedBinding): Remark | false {
  return (
    isAdmission(binding) &&
    passesForNamespace(binding.kind) &&
    Boolean(binding.filters.namespaceLabels ?? binding.modes ?? config.additionalWebhooks[0]) && [
      "the API server takes its labels for its namespace's",
      "test the namespace in the handler",
    ]
  );
}

function strangeSubResource({ crds }: Declared, { kind, filters: { subResource } }: DescribedBinding): Remark | false {
  if (subResource === undefined || subResourcesOf(kind, crds) || ["status", "scale"].includes(subResource))
    return false;
  return [
    `a custom resource has no subresource "${subResource}"`,
    "choose status or scale, unless its API is aggregated",
  ];
}
