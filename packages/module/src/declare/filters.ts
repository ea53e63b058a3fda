import { nonEmptyText, refuse, text } from "../config/refuse.js";
import type { Filters, Subject } from "./binding.js";

/** The filters of one chain so far, and the steps that change them. */
export class FilterSteps {
  readonly #filters: Filters = {
    namespaces: [],
    namespacePatterns: [],
    labels: {},
    annotations: {},
    deletionTimestamp: false,
  };
  readonly #slips: NonNullable<Subject["slips"]> = [];
  /** What no action has taken yet. Replacing a filter after that is how a loop reuses a chain. */
  readonly #untaken = new Map<string, string>();

  /** Each takes its arguments as a list. The caller may have spread so many that the stack has no room for them again. */
  readonly steps: Record<string, (args: unknown[]) => unknown> = {
    InNamespace: given => append(this.#filters.namespaces, names("InNamespace", this.#some("InNamespace", given))),
    InNamespaceRegex: given =>
      append(
        this.#filters.namespacePatterns,
        this.#some("InNamespaceRegex", given).map(pattern => regExp("InNamespaceRegex", pattern)),
      ),
    InNamespaceWithLabel: ([key, value]) =>
      this.#want("InNamespaceWithLabel", (this.#filters.namespaceLabels ??= {}), key, value),
    NotInNamespace: given => append((this.#filters.notNamespaces ??= []), names("NotInNamespace", given)),
    WithName: ([name]) => {
      this.#filters.name = this.#only("WithName", text("The name given to WithName", name)) || undefined;
      if (name === "") this.#slips.push(['WithName("") matches every name', "give a name, or remove the filter"]);
    },
    WithNameRegex: ([pattern]) =>
      (this.#filters.namePattern = this.#only("WithNameRegex", regExp("WithNameRegex", pattern))),
    WithLabel: ([key, value]) => this.#want("WithLabel", this.#filters.labels, key, value),
    WithOldOrNewLabel: ([key, value]) =>
      this.#want("WithOldOrNewLabel", (this.#filters.oldOrNewLabels ??= {}), key, value),
    WithoutLabel: ([key, value]) => {
      if (value !== undefined)
        refuse("A second argument to WithoutLabel", "absent, since it takes one key and no value", value);
      (this.#filters.withoutLabels ??= []).push(nonEmptyText("The key given to WithoutLabel", key));
    },
    WithAnnotation: ([key, value]) => this.#want("WithAnnotation", this.#filters.annotations, key, value),
    WithDeletionTimestamp: () => (this.#filters.deletionTimestamp = true),
    SubResource: ([name]) => (this.#filters.subResource = this.#only("SubResource", subResourceName(name))),
    NotByUser: given => append((this.#filters.notUsers ??= []), names("NotByUser", given)),
    NotByGroup: given => append((this.#filters.notGroups ??= []), names("NotByGroup", given)),
  };

  /** A copy, for an action, which may have slips of its own. */
  take(more: NonNullable<Subject["slips"]>): Pick<Subject, "filters" | "slips"> {
    const slips = [...this.#slips, ...more];
    this.#untaken.clear();
    return { filters: structuredClone(this.#filters), ...(slips.length > 0 && { slips }) };
  }

  #some(method: string, given: unknown[]): unknown[] {
    if (given.length === 0)
      this.#slips.push([`an empty ${method}() means everywhere`, "name some, or remove the filter"]);
    return given;
  }

  /** For a filter that holds one value. */
  #only<T extends string | RegExp>(filter: string, value: T): T {
    const [earlier, now] = [
      this.#untaken.get(filter),
      typeof value === "string" ? JSON.stringify(value) : String(value),
    ];
    if (earlier !== undefined && earlier !== now) {
      this.#slips.push([`${filter} is given ${now}, which replaces ${earlier}`, "write a binding for each"]);
    }
    this.#untaken.set(filter, now);
    return value;
  }

  #want(method: string, wanted: Record<string, string>, givenKey: unknown, givenValue: unknown): void {
    const key = nonEmptyText(`The key given to ${method}`, givenKey);
    wanted[key] = this.#only(
      `${method}(${JSON.stringify(key)})`,
      text(`The value given to ${method}`, givenValue ?? ""),
    );
  }
}

function append<T>(list: T[], more: readonly T[]): void {
  for (const each of more) list.push(each);
}

function names(method: string, given: unknown[]): string[] {
  const what = method.endsWith("Namespace") ? "namespace" : "name";
  return given.map(name => nonEmptyText(`Each ${what} given to ${method}`, name));
}

function regExp(method: string, pattern: unknown): RegExp {
  return pattern instanceof RegExp ? pattern : refuse(`The pattern given to ${method}`, "a RegExp", pattern);
}

function subResourceName(name: unknown): string {
  return typeof name === "string" && /^[a-z][a-z0-9-]*$/.test(name)
    ? name
    : refuse("The name given to SubResource", 'the part after the slash, such as "exec" or "scale"', name);
}
