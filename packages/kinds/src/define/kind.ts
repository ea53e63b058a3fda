import { inspect } from "node:util";
import { asGiven } from "@keelson/client";
import { migrateObjects } from "../cluster/migrate.js";
import { publishConverter } from "../cluster/publish.js";
import { Converter, type Steps } from "../convert/converter.js";
import { answerReview } from "../convert/review.js";
import { definedAnnotation, type Version } from "../crd.js";
import type { StandardJsonSchema } from "./standard.js";
import type { DefinedKind, KindOptions, Scope, ServedKind } from "./types.js";
import { crdVersion, type VersionSource } from "./version.js";

type Source = Omit<KindOptions<StandardJsonSchema, StandardJsonSchema, Scope, object, object>, "older"> & {
  older?: Record<string, VersionSource & Steps>;
};

const versionKeys = "spec status description columns scale selectable rules deprecated";
const kindKeys = "group kind plural version scope singular shortNames categories labels annotations older stored";
const label = /^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$/;

/**
 * A custom resource from one schema: its class, its types and its CRD. It throws a `TypeError` that names the field for
 * whatever a CRD cannot express.
 *
 * Descriptions, defaults, bounds, patterns, formats, enums, maps and nullable fields go into the CRD, and a union of an
 * integer and a string becomes int-or-string. A default that changes or is null, a pattern with lookahead and an unknown keyword
 * are refused.
 */
export function defineKind<
  Spec extends StandardJsonSchema,
  Status extends StandardJsonSchema | undefined = undefined,
  In extends Scope = "Namespaced",
  Specs = object,
  Statuses = object,
>(options: KindOptions<Spec, Status, In, Specs, Statuses>): DefinedKind<Spec, Status, In, Specs, Statuses> {
  const source = options as Source;
  const { group, kind, plural, version, older = {} } = source;
  const crd = about(`The kind ${kind}`, () => crdOf(source));
  const converter = new Converter(crd, version, asGiven(older, 2));
  const classOf = (version: string): object => {
    const named = Object.defineProperty(class {}, "name", { value: kind });
    return Object.assign(named, { groupVersionKind: Object.freeze({ group, version, kind, plural }) });
  };
  // Reached only through a kind, so that a bundle without one holds none of this.
  const served: Omit<ServedKind, "groupVersionKind"> = {
    crd,
    convert: (object, to) => converter.convert(object, to),
    review: body => answerReview(converter, body),
    publish: options => publishConverter(crd, options),
    migrate: options => migrateObjects({ ...options, crd }),
  };
  const classes = Object.fromEntries(Object.keys(older).map(name => [name, classOf(name)]));
  return Object.assign(classOf(version), served, { older: classes }) as DefinedKind<Spec, Status, In, Specs, Statuses>;
}

function crdOf(source: Source): ServedKind["crd"] {
  const { group, kind, plural, singular, shortNames, categories, version, older = {}, labels, annotations } = source;
  const { scope = "Namespaced", stored = version } = source;
  checkKeys(source, `${kindKeys} ${versionKeys}`);
  check("kind", kind, /^[A-Z][A-Za-z0-9]{0,58}$/, "letters and digits after a capital");
  check("group", group, /^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)+$/, "a domain name");
  check("scope", scope, /^(Namespaced|Cluster)$/, "Namespaced or Cluster");
  const lists = { singular: singular ? [singular] : [], shortNames, categories, older: Object.keys(older) };
  for (const [key, names = []] of Object.entries({ plural: [plural], version: [version], ...lists })) {
    if (!Array.isArray(names)) throw new TypeError(`${key} must be a list; received ${inspect(names)}`);
    for (const name of names) check(key, name, label, "lowercase letters, digits and inner hyphens");
  }
  if (Object.hasOwn(older, version)) throw new TypeError(`${version} is its version, so it cannot be in older too`);
  if (stored !== version && !Object.hasOwn(older, stored)) {
    throw new TypeError(`stored must be one of its versions; received ${inspect(stored)}`);
  }

  const olderVersion = ([name, old]: [string, VersionSource & Steps]): Version =>
    about(`version ${name}`, () => {
      checkKeys(old, `${versionKeys} up down`);
      if (typeof old.up !== "function" || typeof old.down !== "function") {
        throw new TypeError("up and down must be functions");
      }
      return crdVersion(name, { ...old, status: old.status ?? source.status }, name === stored);
    });
  const versions = [crdVersion(version, source, version === stored), ...Object.entries(older).map(olderVersion)];
  const crd = {
    apiVersion: "apiextensions.k8s.io/v1",
    kind: "CustomResourceDefinition",
    metadata: { name: `${plural}.${group}`, labels, annotations: { ...annotations, [definedAnnotation]: "true" } },
    spec: {
      ...{ group, scope, names: { kind, plural, singular, shortNames, categories }, versions },
      conversion: versions.length > 1 ? { strategy: "Webhook" } : undefined,
    },
  };
  return JSON.parse(JSON.stringify(crd)) as ServedKind["crd"];
}

function about<T>(subject: string, make: () => T): T {
  try {
    return make();
  } catch (cause) {
    throw new TypeError(`${subject}: ${(cause as Error).message}`, { cause });
  }
}

function check(key: string, value: unknown, pattern: RegExp, allowed: string): void {
  if (typeof value === "string" && pattern.test(value)) return;
  throw new TypeError(`${key} must be ${allowed}; received ${inspect(value)}`);
}

function checkKeys(options: object, keys: string): void {
  const known = keys.split(" ");
  const unknown = Object.keys(options).find(key => !known.includes(key));
  if (unknown) throw new TypeError(`there is no option ${unknown}; the options are ${known.join(", ")}`);
}
