import { isDeepStrictEqual } from "node:util";
import { own, type Fields } from "../crd.js";

/** What Keelson needs of https://standardschema.dev/json-schema. Zod offers it from 4.2 on. */
export interface StandardJsonSchema<Input = unknown, Output = Input> {
  readonly "~standard": {
    readonly vendor: string;
    readonly types?: { readonly input: Input; readonly output: Output } | undefined;
    readonly jsonSchema: {
      readonly input: (options: { target: "draft-2020-12"; libraryOptions?: Fields | undefined }) => Fields;
    };
  };
}

/** Keywords of our own, for what a library would otherwise leave out of its JSON Schema without a word. */
export const inexpressible = "x-keelson-inexpressible";
export const checkedInCode = "x-keelson-checked-in-code";

/** `outer` laid over `inner`, where rules add up instead of replacing each other. */
export function overlaid(inner: Fields | undefined, outer: Fields | undefined): Fields {
  return { ...inner, ...outer, ...rulesOf([inner, outer]) };
}

function rulesOf(layers: readonly (Fields | undefined)[]): Fields {
  const lists = ["rules", "x-kubernetes-validations"].flatMap(keyword => {
    const rules = new Map(layers.flatMap(layer => layer?.[keyword] ?? []).map(rule => [JSON.stringify(rule), rule]));
    return rules.size > 0 ? [[keyword, [...rules.values()]] as const] : [];
  });
  return Object.fromEntries(lists);
}

/** What a writer may send, as JSON Schema. */
export function jsonSchemaOf(schema: StandardJsonSchema, field: string): Fields {
  const standard = schema?.["~standard"];
  if (typeof standard?.jsonSchema?.input !== "function") {
    throw new TypeError(`${field} must be a schema that offers Standard JSON Schema, as those of zod 4.2 or later do`);
  }
  const libraryOptions = standard.vendor === "zod" ? { unrepresentable: "any", override: markZod } : undefined;
  try {
    return standard.jsonSchema.input({ target: "draft-2020-12", libraryOptions });
  } catch (cause) {
    throw new TypeError(`${field} has no JSON Schema: ${(cause as Error).message}`, { cause });
  }
}

interface ZodSchema {
  /** `parent` is the schema that it adds a check or metadata to, and `innerType` the one that it wraps. */
  _zod: { parent?: ZodSchema; def: Fields & { type: string; checks?: ZodSchema[]; innerType?: ZodSchema } };
  meta?(): Fields | undefined;
}

/** Zod's names for the formats that only the API server's own check stands in for. */
const serversFormats: Fields = { url: "uri", email: "email", hostname: "hostname" };

const notJson = /* @__PURE__ */ "bigint symbol undefined void nan map set function promise file".split(" ");

function markZod({ zodSchema, jsonSchema }: { zodSchema: ZodSchema; jsonSchema: Fields }): void {
  const { def } = zodSchema._zod;
  const checks = [def, ...(def.checks ?? []).map(check => check._zod.def)];
  const isCode = ({ check, fn, pattern }: Fields): unknown =>
    check === "custom" || check === "property" || (fn && !pattern);
  if (checks.some(isCode) || def.type === "custom") jsonSchema[checkedInCode] = true;
  // Zod gives only the last of a schema's formats, which a pattern counts among, and only the last of its `rules`.
  for (const { format } of checks) {
    const known = own(serversFormats, String(format));
    if (known) jsonSchema.format = known;
  }
  Object.assign(jsonSchema, rulesOf(metadataOf(zodSchema)));
  // Each read calls the function that was given as the default.
  const varies = !isDeepStrictEqual(def.defaultValue, def.defaultValue);
  const why = varies ? "a default that changes; set the field in a Mutate" : whyNot(def.type, checks);
  if (why) jsonSchema[inexpressible] = why;
}

/** Of a schema and of those that it was made from, innermost first. */
function metadataOf(schema: ZodSchema | undefined): (Fields | undefined)[] {
  return schema ? [...metadataOf(schema._zod.parent ?? schema._zod.def.innerType), schema.meta?.()] : [];
}

function whyNot(type: string, checks: Fields[]): string | undefined {
  if (type === "date") return "a Date; use a string, such as z.iso.datetime()";
  if (notJson.includes(type)) return `the type ${type}, which is not JSON`;
  if (
    ["pipe", "transform", "catch", "success"].includes(type) ||
    checks.some(({ check, normalize }) => check === "overwrite" || normalize)
  ) {
    return "a transform, since the API server stores a value as it is given";
  }
  if (checks.some(({ pattern }) => pattern instanceof RegExp && /[ims]/.test(pattern.flags))) {
    return "a pattern's flags; write them into the pattern, as in [a-zA-Z]";
  }
  if (checks.some(check => check.format === "url" && (check.protocol || check.hostname))) {
    return "a URL's protocol or host name; use z.url() with .regex()";
  }
  if (checks.some(({ format }) => format === "jwt")) return "the format jwt, which the API server does not know";
  return undefined;
}
