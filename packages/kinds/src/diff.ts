import { inspect, isDeepStrictEqual as same } from "node:util";
import { intOrString, keepsUnknown, own, schemaOf, storageOf, valuesOf, versionOf } from "./crd.js";
import type { Crd, Schema, Version } from "./crd.js";

export interface CrdChange {
  /** Undefined for a change to the kind as a whole. */
  version?: string;
  /** Such as `spec.hosts[].name`. Undefined for a change to a version as a whole. */
  field?: string;
  change: string;
  /** Whether objects or clients that were fine before may not be now. */
  breaking: boolean;
}

type Report = (change: string, breaking: boolean) => void;

/** How `after` differs from `before`, which may be a live CRD. Descriptions and columns are not compared. */
export function diffCrds(before: Crd, after: Crd): CrdChange[] {
  for (const [name, crd] of Object.entries({ before, after })) {
    if (crd?.spec?.names && Array.isArray(crd.spec.versions)) continue;
    const received = Array.isArray(crd) ? "a list" : inspect(crd, { depth: 0 });
    throw new TypeError(
      `In diffCrds, ${name} must be one CustomResourceDefinition, such as a defined kind's crd; received ${received}`,
    );
  }
  const changes: CrdChange[] = [];
  const about =
    (place: Pick<CrdChange, "version" | "field">): Report =>
    (change, breaking) =>
      void changes.push({ ...place, change, breaking });
  const changed = (what: string, from: unknown, to: unknown, breaking: boolean): void =>
    from === to ? undefined : about({})(`${what} changes from ${String(from)} to ${String(to)}`, breaking);
  changed("the scope", before.spec.scope, after.spec.scope, true);
  changed("the kind", before.spec.names.kind, after.spec.names.kind, true);
  const [had, has] = [before.spec.names, after.spec.names];
  // A new kind brings its own, which is no second break.
  if (had.kind === has.kind) changed("the singular", singularOf(had), singularOf(has), true);
  for (const [list, what] of [
    ["shortNames", "short name"],
    ["categories", "category"],
  ] as const) {
    for (const name of had[list] ?? []) if (!has[list]?.includes(name)) about({})(`loses the ${what} ${name}`, true);
  }
  changed("the stored version", storageOf(before), storageOf(after), false);
  const [converted, converts] = [before, after].map(({ spec }) => spec.conversion?.strategy === "Webhook");
  if (converted && !converts && after.spec.versions.length > 1) about({})("its versions are no longer converted", true);
  const [from, to] = [before, after].map(storageOf);
  if (from !== to && !converted && !converts && versionOf(after, from)) {
    // The objects go from one schema to the other as they are.
    const [old, next] = [rootOf(versionOf(before, from)), rootOf(versionOf(after, to))];
    compare(old, next, "", field => about(field ? { version: to, field } : { version: to }));
  }

  for (const old of before.spec.versions) {
    const [version, next] = [old.name, versionOf(after, old.name)];
    const report = about({ version });
    const isStored = old.storage || Boolean(before.status?.storedVersions?.includes(version));
    if (!next) {
      if (isStored || old.served)
        report(isStored ? "is dropped while objects are stored in it" : "is dropped", isStored);
      continue;
    }
    if (old.served !== next.served) report(next.served ? "is served again" : "is no longer served", false);
    compareAccess(old, next, report);
    compare(rootOf(old), rootOf(next), "", field => about(field ? { version, field } : { version }));
  }
  for (const { name } of after.spec.versions) if (!versionOf(before, name)) about({ version: name })("is added", false);
  return changes;
}

function singularOf({ singular, kind }: Crd["spec"]["names"]): string {
  return singular || kind?.toLowerCase();
}

/** With the fields that every object has, so that naming one is no change, and checking one is. */
function rootOf(version: Version | undefined): Schema {
  const [root, text] = [schemaOf(version), { type: "string" }];
  const properties = { name: text, generateName: text, ...root.properties?.metadata?.properties };
  const metadata = { type: "object", properties };
  return { ...root, properties: { apiVersion: text, kind: text, ...root.properties, metadata } };
}

function compareAccess(old: Version, next: Version, report: Report): void {
  const [had = {}, has = {}] = [old.subresources, next.subresources];
  for (const name of ["status", "scale"] as const) {
    if (had[name] && !has[name]) report(`loses its ${name} subresource`, true);
  }
  if (has.status && !had.status) report("gains a status subresource, so a write to the object skips status", true);
  const [from, to] = [had.scale?.specReplicasPath, has.scale?.specReplicasPath];
  if (from && to && from !== to) report(`scales ${to} in place of ${from}`, true);
  if (had.scale?.labelSelectorPath && has.scale && !has.scale.labelSelectorPath) {
    report("no longer gives an autoscaler the selector of its pods", true);
  }
  for (const { jsonPath } of old.selectableFields ?? []) {
    if (next.selectableFields?.some(each => each.jsonPath === jsonPath)) continue;
    report(`can no longer be selected by ${jsonPath}`, true);
  }
}

function compare(old: Schema, next: Schema, path: string, at: (field: string) => Report): void {
  const report = at(path);
  const [from, to] = [typeOf(old), typeOf(next)];
  if (from !== to) {
    const isWider =
      to === "any value" ||
      ["integer number", "integer int-or-string", "string int-or-string"].includes(`${from} ${to}`);
    report(`changes from ${from} to ${to}`, !isWider);
    if (!isWider) return;
  }
  compareChecks(old, next, report);
  if (from !== to) return;

  const inside = (key: string): string => (path ? `${path}.${key}` : key);
  for (const [key, field] of Object.entries(old.properties ?? {})) {
    const kept = own(next.properties, key);
    if (kept) compare(field, kept, inside(key), at);
    else at(inside(key))("is removed", true);
  }
  const isAsked = (schema: Schema, key: string): boolean =>
    Boolean(schema.required?.includes(key)) && own(schema.properties, key)?.default === undefined;
  for (const key of new Set([...Object.keys(next.properties ?? {}), ...(next.required ?? [])])) {
    const [isNew, field] = [!own(old.properties, key), own(next.properties, key)];
    if (isAsked(next, key) && !isAsked(old, key))
      at(inside(key))(isNew ? "is new and required" : "becomes required", true);
    else if (isNew && field) {
      if (!old[keepsUnknown] || typeOf(field) === "any value") at(inside(key))("is added", false);
      // Objects may hold anything under that name already.
      if (old[keepsUnknown]) compare({ [keepsUnknown]: true }, field, inside(key), at);
    }
  }
  if (old.items && next.items) compare(old.items, next.items, `${path}[]`, at);
  const [values, nextValues] = [valuesOf(old), valuesOf(next)];
  if (values && nextValues) compare(values, nextValues, inside("*"), at);
}

function typeOf(schema: Schema): string {
  if (schema[intOrString]) return "int-or-string";
  return valuesOf(schema) ? "map" : schema.type === "array" ? "list" : (schema.type ?? "any value");
}

function compareChecks(old: Schema, next: Schema, report: Report): void {
  const show = (value: unknown): string => JSON.stringify(value) ?? "none";
  const changed = (keyword: string, breaking: boolean): void =>
    same(old[keyword], next[keyword])
      ? undefined
      : report(`${keyword} changes from ${show(old[keyword])} to ${show(next[keyword])}`, breaking);

  for (const bound of ["imum", "Length", "Items", "Properties"]) {
    const limit = (schema: Schema, end: string, none: number): number => (schema[end + bound] as number) ?? none;
    const floor = bound === "imum" ? -Infinity : 0;
    changed(`min${bound}`, limit(next, "min", floor) > limit(old, "min", floor));
    changed(`max${bound}`, limit(next, "max", Infinity) < limit(old, "max", Infinity));
  }
  for (const [flag, bound] of [
    ["exclusiveMinimum", "minimum"],
    ["exclusiveMaximum", "maximum"],
  ] as const) {
    if (next[flag] && !old[flag] && old[bound] === next[bound]) report(`${bound} becomes exclusive`, true);
  }
  for (const keyword of ["pattern", "format", "multipleOf", "allOf", "anyOf", "oneOf", "not"]) {
    changed(keyword, next[keyword] !== undefined);
  }
  changed("enum", Boolean(next.enum) && !old.enum?.every(value => next.enum?.some(each => same(each, value))));
  changed("default", next.default === undefined);
  if (old.nullable && !next.nullable) report("no longer allows null", true);
  if (old[keepsUnknown] && !next[keepsUnknown]) report("no longer keeps unknown fields", true);

  const listType = (schema: Schema): string =>
    [schema["x-kubernetes-list-type"] ?? "atomic", ...(schema["x-kubernetes-list-map-keys"] ?? [])].join(" ");
  if (listType(old) !== listType(next)) {
    report(`changes from a list of the type ${listType(old)} to ${listType(next)}`, true);
  }
  const [wasAtomic, isAtomic] = [old, next].map(each => each["x-kubernetes-map-type"] === "atomic");
  if (isAtomic && !wasAtomic) report("becomes atomic for server-side apply", true);
  const [wasResource, isResource] = [old, next].map(each => Boolean(each["x-kubernetes-embedded-resource"]));
  if (isResource && !wasResource) report("becomes an embedded resource", true);
  if (wasResource && !isResource) report("is no longer an embedded resource", !next[keepsUnknown]);
  const [rules = [], nextRules = []] = [old, next].map(each =>
    each["x-kubernetes-validations"]?.map(({ rule, optionalOldSelf }) =>
      optionalOldSelf ? `${rule}, also on creation` : rule,
    ),
  );
  for (const rule of nextRules) if (!rules.includes(rule)) report(`gains the rule ${rule}`, true);
  for (const rule of rules) if (!nextRules.includes(rule)) report(`loses the rule ${rule}`, false);
}
