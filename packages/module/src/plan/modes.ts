import type { Mode } from "@keelson/admission";
import type { NamespaceMode } from "@keelson/policy";
import type { Config, FailurePolicy } from "../config/config.js";
import type { DescribedBinding } from "./description.js";
import { distinct } from "./lists.js";
import { mostClasses, type NamespaceClass, type Requirement } from "./namespace-classes.js";
import { failurePolicyOf, nameLabel, type Zone } from "./zones.js";

export interface Modes {
  /** Where none of `modes` fits. */
  mode: Mode;
  /** Each names some namespaces. Absent if the mode is the same everywhere. */
  modes?: readonly NamespaceMode[];
}

type Moded = Pick<DescribedBinding, "mode" | "modes" | "failurePolicy" | "addsFinalizer">;

function fitsAll({ namespaces, namespaceLabels }: NamespaceMode): boolean {
  return !namespaces && !namespaceLabels;
}

/** What the configuration makes of a validation's mode. A plain one beside a list has come from a variable, and wins. */
export function configuredModes({ validationModes, namespaceModes = {} }: Config, alias: string, mode: Mode): Modes {
  if (Object.hasOwn(validationModes, alias)) return { mode: validationModes[alias] ?? mode };
  const all = Object.hasOwn(namespaceModes, alias) ? namespaceModes[alias]! : [];
  const last = all.findIndex(fitsAll);
  const modes = last < 0 ? all : all.slice(0, last);
  return { mode: all[last]?.mode ?? mode, ...(modes.length > 0 && { modes }) };
}

/**
 * The failure policies that a binding has among the namespaces that `known` selects. If there are two, `open` is a
 * requirement that helps to tell them apart.
 */
export function failurePoliciesOf(
  binding: Moded,
  zone: Pick<Zone, "failurePolicy">,
  known: readonly Requirement[],
): { policies: FailurePolicy[]; open?: Requirement } {
  const possible: (Mode | undefined)[] = [];
  let open: Requirement | undefined;
  const decided = binding.modes?.find(entry => {
    const wanted = requirementsOf(entry);
    if (wanted.some(each => holds(each, known) === false)) return false;
    const unknown = wanted.find(each => holds(each, known) === undefined);
    open ??= unknown;
    possible.push(entry.mode);
    return !unknown;
  });
  if (!decided) possible.push(binding.mode);
  const policies = distinct(possible.map(mode => failurePolicyOf({ ...binding, mode }, zone)));
  return { policies, open: policies.length > 1 ? open : undefined };
}

/**
 * Divides classes further, until each member has one failure policy in each. `undivided` are those that there was no
 * room for, and that therefore fail closed in some namespaces where they are only on trial.
 */
export function dividedByMode<Member extends { binding: Moded }>(
  given: readonly NamespaceClass<Member>[],
  zone: Zone,
): { classes: NamespaceClass<Member>[]; undivided: Member[] } {
  const classes = [...given];
  const undivided: Member[] = [];
  for (let at = 0; at < classes.length;) {
    const { selector, members } = classes[at]!;
    const openFor = ({ binding }: Member): Requirement | undefined =>
      failurePoliciesOf(binding, zone, [zone.selector, ...selector]).open;
    const mixed = members.filter(openFor);
    if (mixed[0] && classes.length < mostClasses) {
      const open = openFor(mixed[0])!;
      const opposite: Requirement = { ...open, operator: open.operator === "In" ? "NotIn" : "DoesNotExist" };
      classes.splice(at, 1, ...[open, opposite].map(each => ({ selector: [...selector, each], members })));
    } else {
      undivided.push(...mixed);
      at++;
    }
  }
  return { classes, undivided };
}

function requirementsOf({ namespaces, namespaceLabels = {} }: NamespaceMode): Requirement[] {
  return [
    ...(namespaces ? [{ key: nameLabel, operator: "In" as const, values: [...namespaces] }] : []),
    ...Object.entries(namespaceLabels).map(([key, value]): Requirement =>
      value === "" ? { key, operator: "Exists" } : { key, operator: "In", values: [value] },
    ),
  ];
}

/** Whether an `In` or an `Exists` holds for all of the namespaces that `known` selects, or for none. Else undefined. */
function holds({ key, values }: Requirement, known: readonly Requirement[]): boolean | undefined {
  const about = (operator: Requirement["operator"]): Requirement[] =>
    known.filter(each => each.key === key && each.operator === operator);
  if (about("DoesNotExist").length > 0) return false;
  if (!values) return about("In").length + about("Exists").length > 0 || undefined;

  const [within, outside] = [about("In"), about("NotIn")];
  const isPossible = (value: string): boolean =>
    within.every(each => setOf(each.values!).has(value)) && !outside.some(each => setOf(each.values!).has(value));
  if (!values.some(isPossible)) return false;
  return within[0]?.values!.every(value => setOf(values).has(value) || !isPossible(value)) || undefined;
}

const sets = new WeakMap<readonly string[], Set<string>>();

/** A requirement may name thousands of namespaces, and is asked about for each rule in each class. */
function setOf(values: readonly string[]): ReadonlySet<string> {
  return sets.get(values) ?? sets.set(values, new Set(values)).get(values)!;
}
