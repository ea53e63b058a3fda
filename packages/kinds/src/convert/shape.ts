// What the API server does to a value by its schema, done here so that conversion knows what will be left of it.
import { copy, type KubernetesObject } from "@keelson/client";
import { fieldOf, isFields, keepsUnknown, own, schemaOf, type Crd, type Fields, type Schema } from "../crd.js";

const embedded = "x-kubernetes-embedded-resource";

/** Without the fields that the schema does not have, and without the nulls that it does not allow. */
export function pruned(value: unknown, schema: Schema | undefined): unknown {
  if (!schema) return value;
  if (Array.isArray(value)) return value.map(item => pruned(item, schema.items));
  if (!isFields(value)) return value;
  const kept = Object.entries(value).flatMap(([key, inner]) => {
    // A resource has these whatever its schema says of them.
    if (schema[embedded] && inner !== null && ["apiVersion", "kind", "metadata"].includes(key))
      return [[key, copy(inner)]];
    const field = fieldOf(schema, key);
    const stays = field ? inner !== null || field.nullable : schema[keepsUnknown];
    return stays ? [[key, pruned(inner, field)]] : [];
  });
  return Object.fromEntries(kept);
}

/** Server-side apply leaves null in place of an object or a list that it has emptied. */
export function withEmpties(value: unknown, schema: Schema | undefined): unknown {
  if (!schema) return value;
  if (value === null) return schema.nullable ? null : (containers(schema, true) ?? null);
  if (Array.isArray(value)) return value.map(item => withEmpties(item, schema.items));
  if (!isFields(value)) return value;
  return Object.fromEntries(
    Object.entries(value).map(([key, inner]) => [key, withEmpties(inner, fieldOf(schema, key))]),
  );
}

/** Gives the value for a field that is missing, or undefined to leave it so. */
type Filler = (field: Schema, isRequired: boolean) => unknown;

export function filled(value: unknown, schema: Schema | undefined, filler: Filler): unknown {
  if (!schema) return value;
  if (Array.isArray(value)) return value.map(item => filled(item, schema.items, filler));
  if (!isFields(value)) return value;
  const all: Fields = { ...value };
  for (const [key, field] of Object.entries(schema.properties ?? {})) {
    const added = own(all, key) === undefined ? filler(field, schema.required?.includes(key) ?? false) : undefined;
    if (added !== undefined) all[key] = added;
  }
  return Object.fromEntries(
    Object.entries(all).map(([key, inner]) => [key, filled(inner, fieldOf(schema, key), filler)]),
  );
}

export const defaults: Filler = field => copy(field.default);

/** The object with the defaults of its version. One of another kind is returned as it is. */
export function withDefaults<T extends KubernetesObject>(object: T, crd: Crd): T {
  return filled(object, schemaFor(object, crd), defaults) as T;
}

/** The object without what its version has no place for. One of another kind is returned as it is. */
export function withoutUnknownFields<T extends KubernetesObject>(object: T, crd: Crd): T {
  const schema = schemaFor(object, crd);
  return pruned(object, schema && { ...schema, [embedded]: true }) as T;
}

function schemaFor(object: KubernetesObject, { spec }: Crd): Schema | undefined {
  const version = spec.versions.find(({ name }) => object?.apiVersion === `${spec.group}/${name}`);
  return version && object.kind === spec.names.kind ? schemaOf(version) : undefined;
}

/** Empty objects and lists, in place of those that a whole object would have. */
export const containers: Filler = (field, isRequired) => {
  if (!isRequired && field.default === undefined) return undefined;
  return field.type === "object" ? {} : field.type === "array" ? [] : undefined;
};

/** Some value for each field that a whole object would have. */
export const placeholders: Filler = (field, isRequired) => {
  if (field.default !== undefined || !isRequired) return copy(field.default);
  const zeros: Fields = { object: {}, array: [], string: "", boolean: false };
  return field.enum?.[0] ?? zeros[field.type ?? "string"] ?? 0;
};
