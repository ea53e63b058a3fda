import { intOrString, isFields, keepsUnknown, own, type Fields, type Rule, type Schema } from "../crd.js";
import { checkedInCode, inexpressible, overlaid } from "./standard.js";
import { valueChecks } from "./values.js";

/** Where in a schema the translation is. */
interface Place {
  root: Fields;
  /** Such as `spec.hosts[].name`. */
  path: string;
  /** The references that are being followed. */
  following: readonly string[];
  /** Within a list whose items the server cannot match with their earlier selves. */
  unkeyed: boolean;
  /** The fields from the nearest list or map down to here, and the immutable ones that were found below it. */
  fields: readonly string[];
  immutable: (readonly string[])[];
}

/** They say nothing about values. */
const ignored = /* @__PURE__ */ "$schema $id id $defs definitions $comment readOnly writeOnly".split(" ");
const passed =
  /* @__PURE__ */ "title description default example externalDocs nullable minItems maxItems minProperties maxProperties".split(
    " ",
  );
const extensions =
  /^x-kubernetes-(preserve-unknown-fields|embedded-resource|int-or-string|list-type|list-map-keys|map-type)$/;

/** Turns JSON Schema into what a CRD takes. It throws, naming the field, for whatever would be lost. */
export function structuralSchema(json: Fields, path: string): Schema {
  return within(json, { root: json, path, following: [], unkeyed: false, fields: [], immutable: [] });
}

/** A rule on a field runs only while the field is there, so its coming and going is checked from above. */
function within(json: unknown, place: Place): Schema {
  const immutable: Place["immutable"] = [];
  const schema = translate(json, { ...place, fields: [], immutable });
  const rules = immutable.map(fields => {
    const has = (object: string): string =>
      fields.map((_, index) => `has(${[object, ...fields.slice(0, index + 1).map(celName)].join(".")})`).join(" && ");
    return { rule: `(${has("self")}) == (${has("oldSelf")})`, message: `${fields.join(".")} is immutable` };
  });
  return withRules(schema, rules);
}

function translate(json: unknown, place: Place): Schema {
  const refuse = (what: string): never => {
    throw new TypeError(`${place.path}: a CRD cannot express ${what}`);
  };
  if (json !== true && !isFields(json)) return refuse("a field that allows no value");
  const given: Fields = json === true ? {} : json;

  if (typeof given.$ref === "string") {
    const { $ref, ...rest } = given;
    if (place.following.includes($ref)) refuse("a type that contains itself; allow any value where it recurs");
    const target = resolve($ref, place.root) ?? refuse(`the reference ${$ref}`);
    return translate(overlaid(target, rest), { ...place, following: [...place.following, $ref] });
  }
  if (given[inexpressible]) refuse(String(given[inexpressible]));
  if (given.default === null) refuse("a default of null, which the API server ignores; make the field optional");
  if (given.anyOf || given.oneOf || Array.isArray(given.type)) return translate(oneType(given, refuse), place);

  const { rules = [], immutable, embedded, listKeys, examples, deprecated, [checkedInCode]: inCode, ...rest } = given;
  const checks = [rules, rest["x-kubernetes-validations"] ?? []].flat() as Rule[];
  if (checks.some(check => typeof check?.rule !== "string")) refuse("rules other than a list of { rule, message }");
  if (inCode && !embedded && checks.length === 0) {
    refuse("a check in JavaScript; state it in CEL with `rules`, or mark a Kubernetes type with `embedded`");
  }
  if (immutable) {
    if (place.unkeyed) refuse("an immutable field in a list without keys; give the list `listKeys`");
    if (!place.fields.every(field => /^[a-zA-Z_./-][\w./-]*$/.test(field))) refuse("an immutable field of this name");
    checks.push({ rule: "self == oldSelf", message: "is immutable" });
    if (place.fields.length > 0) place.immutable.push(place.fields);
  }
  if (embedded) {
    if (embedded !== true && embedded !== "resource") refuse('`embedded` other than true or "resource"');
    Object.assign(rest, { type: "object", [keepsUnknown]: true });
    if (embedded === "resource") rest["x-kubernetes-embedded-resource"] = true;
  }
  if (listKeys) Object.assign(rest, { "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": listKeys });
  if (Array.isArray(examples)) rest.example ??= examples[0];
  if (deprecated) rest.description = `Deprecated. ${String(rest.description ?? "")}`.trim();

  // Each of these takes the keywords that it understands out of `rest`.
  const schema: Schema = { ...valueChecks(rest, refuse), ...shape(rest, place, refuse) };
  for (const [keyword, value] of Object.entries(rest)) {
    if (passed.includes(keyword) || extensions.test(keyword)) schema[keyword] = value;
    else if (!ignored.includes(keyword) && keyword !== "x-kubernetes-validations") refuse(`the keyword ${keyword}`);
  }
  if (!schema.type && !schema[intOrString]) Object.assign(schema, { [keepsUnknown]: true, nullable: true });
  if (schema["x-kubernetes-list-map-keys"]) checkKeys(schema, refuse);
  return withRules(schema, checks);
}

function shape(rest: Fields, place: Place, refuse: (what: string) => never): Schema {
  const take = <T>(keyword: string): T | undefined => {
    const value = rest[keyword] as T;
    delete rest[keyword];
    return value;
  };
  const type = take<string>("type");
  if (type === "null") refuse("a field that is always null");
  if (type === "array") {
    if (rest.prefixItems || Array.isArray(rest.items)) refuse("a tuple; use an object, or a list of one type");
    const unkeyed = place.unkeyed || rest["x-kubernetes-list-type"] !== "map";
    const items = within(take("items") ?? true, { ...place, path: `${place.path}[]`, unkeyed });
    if (!take("uniqueItems")) return { type, items };
    if (["object", "array", undefined].includes(items.type)) refuse("unique items that are not scalars");
    return { type, items, "x-kubernetes-list-type": "set" };
  }
  if (type !== "object") return type ? { type } : {};

  let properties = take<Fields>("properties") ?? {};
  let values = take<unknown>("additionalProperties");
  const { type: keyType, enum: keys, ...keyChecks } = take<Schema>("propertyNames") ?? {};
  if (Object.keys(keyChecks).length > 0 || (keyType ?? "string") !== "string") {
    refuse("checks on a map's keys; state them in CEL with `rules`");
  }
  if (keys) [properties, values] = [Object.fromEntries(keys.map(key => [key, values ?? true])), false];

  const fields = Object.entries(properties).map(([name, field]): [string, Schema] => [
    name,
    translate(field, { ...place, path: `${place.path}.${name}`, fields: [...place.fields, name] }),
  ]);
  const schema: Schema = { type, ...(fields.length > 0 && { properties: Object.fromEntries(fields) }) };
  // The server fills in a default before it looks for what is required.
  const required = take<string[]>("required")?.filter(name => own(schema.properties, name)?.default === undefined);
  if (required?.length) schema.required = required;

  if (values === true || (isFields(values) && Object.keys(values).length === 0)) schema[keepsUnknown] = true;
  else if (values) {
    if (fields.length > 0) refuse("an object that has named fields and is also a map");
    schema.additionalProperties = within(values, { ...place, path: `${place.path}.*` });
  }
  return schema;
}

/** The unions that have one structural type: with null, of constants, and of an integer and a string. */
function oneType({ anyOf, oneOf, ...rest }: Fields, refuse: (what: string) => never): Fields {
  const flat = (member: Fields): Fields[] => {
    const { anyOf: members, ...more } = member;
    return members && Object.keys(more).length === 0 ? (members as Fields[]).flatMap(flat) : [member];
  };
  const listed = (anyOf ?? oneOf) as Fields[] | undefined;
  const all = listed?.flatMap(flat) ?? (rest.type as string[]).map((type): Fields => ({ type }));
  if (!listed) delete rest.type;
  const members = all.filter(({ type, const: value }) => type !== "null" && value !== null);
  if (members.length < all.length) rest.nullable = true;
  if (members.length === 1) return overlaid(members[0], rest);

  const constants = (member: Fields): unknown[] | undefined =>
    Object.keys(member).every(key => ["type", "const", "enum"].includes(key))
      ? ((member.enum as unknown[]) ?? ("const" in member ? [member.const] : undefined))
      : undefined;
  if (members.length > 1 && members.every(constants)) return { enum: members.flatMap(constants), ...rest };

  const [integer, string] = ["integer", "string"].map(wanted => members.find(({ type }) => type === wanted));
  if (
    members.length !== 2 ||
    !integer ||
    !string ||
    [integer, string].some(each => "enum" in each || "const" in each)
  ) {
    refuse("this union; use an integer or a string, or an object with optional fields and `rules`");
  }
  const merged: Fields = { ...overlaid(overlaid(integer, string), rest), [intOrString]: true };
  delete merged.type;
  return merged;
}

function checkKeys({ items, "x-kubernetes-list-map-keys": keys }: Schema, refuse: (what: string) => never): void {
  if (!Array.isArray(keys) || keys.length === 0) refuse("`listKeys` other than a list of field names");
  for (const key of keys) {
    const field = own(items?.properties, key);
    const isThere = field && (field.default !== undefined || items?.required?.includes(key));
    if (!isThere || field.nullable || field.type === "object" || field.type === "array") {
      refuse(`the list key ${key}; each item must have it as a scalar that is required or has a default`);
    }
  }
}

function withRules(schema: Schema, rules: readonly Rule[]): Schema {
  const all = [...(schema["x-kubernetes-validations"] ?? []), ...rules];
  return all.length > 0 ? { ...schema, "x-kubernetes-validations": all } : schema;
}

function resolve(reference: string, root: Fields): Fields | undefined {
  const [start, ...steps] = reference.split("/").map(step => step.replaceAll("~1", "/").replaceAll("~0", "~"));
  const found = steps.reduce<unknown>((at, step) => (at as Fields | undefined)?.[step], root);
  return start === "#" && isFields(found) ? found : undefined;
}

const reserved =
  /^(true|false|null|in|as|break|const|continue|else|for|function|if|import|let|loop|package|namespace|return|var|void|while)$/;

function celName(field: string): string {
  const escapes: Record<string, string> = { __: "underscores", ".": "dot", "-": "dash", "/": "slash" };
  return reserved.test(field) ? `__${field}__` : field.replace(/__|[./-]/g, found => `__${escapes[found]}__`);
}
