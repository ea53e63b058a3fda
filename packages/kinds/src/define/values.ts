import { intOrString, own, type Fields, type Schema } from "../crd.js";

/** The formats that the API server checks. It ignores any other. */
const knownFormat =
  /^(bsonobjectid|uri|email|hostname|ipv[46]|cidr|mac|uuid[345]?|isbn(10|13)?|creditcard|ssn|hexcolor|rgbcolor|byte|password|date|date-time|int32|int64|float|double|k8s-(short|long)-name)$/;

/** How zod's own patterns for these formats begin. They need lookahead, and the server's check stands in for them. */
const coveredPatterns = { email: "^(?!\\.)(?!.*\\.\\.)", hostname: "^(?=.{1,253}" };

/** Takes the keywords that constrain a scalar out of `rest`, and gives them as a CRD spells them. */
export function valueChecks(rest: Fields, refuse: (what: string) => never): Schema {
  const schema: Schema = {};
  const take = (keyword: string): unknown => {
    const value = rest[keyword];
    delete rest[keyword];
    return value;
  };
  for (const keyword of ["minimum", "maximum", "multipleOf", "minLength", "maxLength", "enum"]) {
    if (keyword in rest) schema[keyword] = take(keyword);
  }
  for (const [exclusive, bound, sign] of [
    ["exclusiveMinimum", "minimum", 1],
    ["exclusiveMaximum", "maximum", -1],
  ] as const) {
    const value = take(exclusive);
    const isLooser = typeof value === "number" && sign * (value - (schema[bound] as number)) < 0;
    if (typeof value === "number" && !isLooser) Object.assign(schema, { [bound]: value, [exclusive]: true });
    else if (value === true) schema[exclusive] = true;
  }

  if ("const" in rest) schema.enum = [take("const")];
  if (schema.enum) {
    // The API server refuses null there, even when it is listed.
    if (rest.nullable || schema.enum.includes(null)) refuse("constants that may be null; make the field optional");
    if (!rest.type) Object.assign(rest, typeOfConstants(schema.enum, refuse));
  }

  const parts = (take("allOf") ?? []) as Fields[];
  if (parts.some(part => Object.keys(part).some(key => key !== "pattern" && key !== "type") || !part.pattern)) {
    refuse("an intersection; write one object with all the fields");
  }
  const patterns = [take("pattern") ?? [], parts.map(({ pattern }) => pattern)].flat() as string[];
  const [encoding, given] = [take("contentEncoding"), take("format") as string | undefined];
  const format = encoding === "base64" ? "byte" : given;
  if (format && knownFormat.test(format)) schema.format = format;
  else if (format && patterns.length === 0) refuse(`the format ${format}, which the API server does not know`);

  const covered = own(coveredPatterns, format ?? "");
  const [pattern, ...more] = patterns.flatMap(
    each =>
      forGo(each) ??
      (covered && each.startsWith(covered)
        ? []
        : refuse(`the pattern ${each}, since Go has no lookaround or backreferences`)),
  );
  return {
    ...schema,
    ...(pattern && { pattern }),
    ...(more.length > 0 && { allOf: more.map(pattern => ({ pattern })) }),
  };
}

function typeOfConstants(values: readonly unknown[], refuse: (what: string) => never): Schema {
  const types = new Set<string>(values.map(value => (Number.isInteger(value) ? "integer" : typeof value)));
  if (types.has("number")) types.delete("integer");
  if (types.size === 1 && !types.has("object")) return { type: [...types][0] };
  const isIntOrString = types.size === 2 && types.has("integer") && types.has("string");
  return isIntOrString ? { [intOrString]: true } : refuse("constants of several types");
}

/** The pattern in Go's syntax. Undefined if Go cannot run it. */
function forGo(pattern: string): string | undefined {
  let isPossible = true;
  const spelt = pattern.replace(
    /\\u\{?((?<=\{)[\da-f]+(?=\})|[\da-f]{4})\}?|\\.|\(\?<?[=!]/gi,
    (token, code?: string) => {
      if (/^(\(|\\[1-9k])/.test(token)) isPossible = false;
      return code ? `\\x{${code}}` : token;
    },
  );
  return isPossible ? spelt : undefined;
}
