import { relative } from "node:path";
import ts from "typescript";
import { UserError, warn } from "../output.js";
import { withTag } from "./tags.js";

export type Schema = Record<string, unknown>;

const { TypeFlags } = ts;
const anything = { "x-kubernetes-preserve-unknown-fields": true };
const primitives = [
  ["string", TypeFlags.StringLike],
  ["number", TypeFlags.NumberLike],
  ["boolean", TypeFlags.BooleanLike],
] as const;

/** The structural OpenAPI schema of a declared type. It throws for a type that a CRD cannot express. */
export function schemaOf(checker: ts.TypeChecker, declaration: ts.Node): Schema {
  const enclosing = new Set<ts.Type>();

  function convert(type: ts.Type, at: ts.Node): Schema {
    const refuse = (why: string): never => {
      throw new UserError(
        `${placeOf(at)}: a CRD cannot express ${checker.typeToString(type)}, ${why}; use unknown to allow any value`,
      );
    };
    if (type.flags & (TypeFlags.Any | TypeFlags.Unknown | TypeFlags.NonPrimitive)) return anything;
    const all = type.isUnion() ? type.types : [type];
    const members = all.filter(({ flags }) => !(flags & (TypeFlags.Undefined | TypeFlags.Null)));
    const nullable = all.some(({ flags }) => flags & TypeFlags.Null) ? { nullable: true } : {};

    const kinds = new Set(members.map(({ flags }) => primitives.find(([, like]) => flags & like)?.[0]));
    if (kinds.size === 2 && kinds.has("string") && kinds.has("number"))
      return { "x-kubernetes-int-or-string": true, ...nullable };
    const [primitive] = kinds;
    if (kinds.size === 1 && primitive) {
      const values = members.flatMap(member => (member.isLiteral() ? [member.value] : []));
      return { type: primitive, ...(values.length === members.length && { enum: values }), ...nullable };
    }

    const [only] = members;
    if (!only || members.length > 1) return refuse("which is not of one kind");
    if (
      !(only.flags & (TypeFlags.Object | TypeFlags.Intersection)) ||
      only.getCallSignatures().length > 0 ||
      checker.isTupleType(only)
    ) {
      return refuse("which is not a JSON value of one type");
    }
    if (enclosing.has(only)) return refuse("which contains itself");
    enclosing.add(only);
    const schema = structure(only, at);
    enclosing.delete(only);
    return { ...schema, ...nullable };
  }

  function structure(type: ts.Type, at: ts.Node): Schema {
    if (type.getSymbol()?.name === "Date") return { type: "string", format: "date-time" };
    const items = checker.isArrayType(type) && type.getNumberIndexType();
    if (items) return { type: "array", items: convert(items, at) };

    const fields = type.getProperties();
    // In JSON, keys that are numbers or fit a template are strings like any other.
    const indexed = [...new Set(checker.getIndexInfosOfType(type).map(index => index.type))];
    const values = type.getStringIndexType() ?? (indexed.length === 1 ? indexed[0] : undefined);
    if (values && fields.length === 0) return { type: "object", additionalProperties: convert(values, at) };
    const required = fields.filter(({ flags }) => !(flags & ts.SymbolFlags.Optional)).map(nameOf);
    return {
      type: "object",
      ...(indexed.length > 0 && anything),
      properties: Object.fromEntries(fields.map(field => [nameOf(field), property(field, at)])),
      ...(required.length > 0 && { required }),
    };
  }

  function property(field: ts.Symbol, parent: ts.Node): Schema {
    const declared = field.valueDeclaration;
    const at = declared && !declared.getSourceFile().isDeclarationFile ? declared : parent;
    const description = ts.displayPartsToString(field.getDocumentationComment(checker)).replaceAll("\r", "").trim();
    const written = declared && ts.isPropertySignature(declared) ? declared.type : undefined;
    const schema = withTypeTags(convert(checker.getTypeOfSymbol(field), at), written, at);
    return { ...(description && { description }), ...tagged(schema, field, at) };
  }

  /** The checker forgets that a number was called `Port`, so the tags of a named type are found from its spelling. */
  function withTypeTags(schema: Schema, node: ts.TypeNode | undefined, at: ts.Node): Schema {
    const wrapped = node && unwrapped(node);
    if (wrapped) return withTypeTags(schema, wrapped, at);
    const [element, key] = [node && elementOf(node), schema.items ? "items" : "additionalProperties"];
    if (element && schema[key]) return { ...schema, [key]: withTypeTags(schema[key] as Schema, element, at) };
    const named = node && ts.isTypeReferenceNode(node) && checker.getSymbolAtLocation(node.typeName);
    if (!named) return schema;
    const symbol = named.flags & ts.SymbolFlags.Alias ? checker.getAliasedSymbol(named) : named;
    return tagged(withTypeTags(schema, symbol.declarations?.find(ts.isTypeAliasDeclaration)?.type, at), symbol, at);
  }

  function tagged(schema: Schema, symbol: ts.Symbol | undefined, at: ts.Node): Schema {
    return (symbol?.getJsDocTags() ?? []).reduce((sofar, { name, text }) => {
      const complain = (why: string): void => warn(`${placeOf(at)}: @${name} is left out, because ${why}`);
      return withTag(sofar, name, ts.displayPartsToString(text), complain);
    }, schema);
  }

  const type = checker.getTypeAtLocation(declaration);
  return tagged(convert(type, declaration), type.aliasSymbol ?? type.getSymbol(), declaration);
}

/** `T` in `(T)`, `readonly T` and `T | null | undefined`. */
function unwrapped(node: ts.TypeNode): ts.TypeNode | undefined {
  if (ts.isParenthesizedTypeNode(node)) return node.type;
  if (ts.isTypeOperatorNode(node) && node.operator === ts.SyntaxKind.ReadonlyKeyword) return node.type;
  const members = ts.isUnionTypeNode(node) ? node.types.filter(each => !/^(null|undefined)$/.test(each.getText())) : [];
  return members.length === 1 ? members[0] : undefined;
}

/** The type of a list's items, or of a map's values. */
function elementOf(node: ts.TypeNode): ts.TypeNode | undefined {
  if (ts.isArrayTypeNode(node)) return node.elementType;
  if (ts.isTypeLiteralNode(node)) return node.members.find(ts.isIndexSignatureDeclaration)?.type;
  const isGeneric = ts.isTypeReferenceNode(node) && /^(Array|ReadonlyArray|Record)$/.test(node.typeName.getText());
  return isGeneric ? node.typeArguments?.at(-1) : undefined;
}

/** As in Pepr, whose scaffolds capitalise their fields. */
function nameOf({ name }: ts.Symbol): string {
  return name.charAt(0).toLowerCase() + name.slice(1);
}

function placeOf(node: ts.Node): string {
  const file = node.getSourceFile();
  return `${relative(".", file.fileName)}:${file.getLineAndCharacterOfPosition(node.getStart()).line + 1}`;
}
