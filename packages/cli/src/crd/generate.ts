import { existsSync, readdirSync, readFileSync } from "node:fs";
import { mkdir, writeFile } from "node:fs/promises";
import { basename, dirname, join, relative } from "node:path";
import ts from "typescript";
import { toYaml } from "../manifests/yaml.js";
import { plain, print, UserError, warn } from "../output.js";
import { checkNames, type CrdNames } from "./names.js";
import { schemaOf, type Schema } from "./schema.js";

interface Declared {
  file: string;
  names: CrdNames;
  spec: Schema;
  status: Schema | undefined;
}

/** Writes a CRD for each kind under `api/`, with all of its versions. It writes nothing if any is wrong. */
export async function generate({ output }: { output: string }): Promise<void> {
  const found = existsSync("api") ? readdirSync("api", { recursive: true, encoding: "utf8" }) : [];
  const files = found
    .map(file => join("api", file))
    .filter(declaresKind)
    .sort();
  if (files.length === 0)
    throw new UserError("There is no api/<version>/<kind>_types.ts; make one with keelson crd create");

  const program = ts.createProgram(files, {
    ...{ strict: true, types: [], lib: ["lib.es2022.d.ts"], target: ts.ScriptTarget.ES2022 },
    ...{ module: ts.ModuleKind.ESNext, moduleResolution: ts.ModuleResolutionKind.Bundler },
  });
  const byKind = new Map<string, Declared[]>();
  for (const file of files) {
    const declared = read(program, file);
    byKind.set(declared.names.kind, [...(byKind.get(declared.names.kind) ?? []), declared]);
  }
  const crds = [...byKind].map(
    ([kind, versions]) => [join(output, `${kind.toLowerCase()}.yaml`), crdOf(versions)] as const,
  );

  await mkdir(output, { recursive: true });
  for (const [file, crd] of crds) {
    await writeFile(file, toYaml(crd, { version: "1.1" }));
    print(plain(`Wrote ${file}`));
  }
}

/** Pepr goes by the comment, whatever the file is called. */
function declaresKind(file: string): boolean {
  return (
    file.endsWith("_types.ts") || (file.endsWith(".ts") && /^\uFEFF?\/\/\s*Kind:/m.test(readFileSync(file, "utf8")))
  );
}

function read(program: ts.Program, file: string): Declared {
  const source = program.getSourceFile(file) as ts.SourceFile;
  // An unknown name would otherwise pass for `any`.
  const [mistake] = [...program.getSyntacticDiagnostics(source), ...program.getSemanticDiagnostics(source)];
  if (mistake) {
    const line = source.getLineAndCharacterOfPosition(mistake.start ?? 0).line + 1;
    throw new UserError(`${file}:${line}: ${ts.flattenDiagnosticMessageText(mistake.messageText, " ")}`);
  }

  const header = (name: string): string | undefined =>
    new RegExp(`^//\\s*${name}:\\s*(\\S+)`, "m").exec(source.text)?.[1];
  const names = checkNames(
    {
      ...{ scope: "Namespaced", ...detailsOf(source) },
      ...{ kind: header("Kind"), group: header("Group"), domain: header("Domain") ?? "pepr.dev" },
      version: basename(dirname(file)),
    },
    key =>
      `${file}: ${["kind", "group", "domain"].includes(key) ? `the comment that gives its ${key}` : key === "version" ? "its folder" : `details.${key}`}`,
  );
  const schema = (name: string): Schema | undefined => {
    const declaration = source.statements.find(
      node => (ts.isInterfaceDeclaration(node) || ts.isTypeAliasDeclaration(node)) && node.name.text === name,
    );
    return declaration && schemaOf(program.getTypeChecker(), declaration);
  };
  const spec = schema(`${names.kind}Spec`);
  if (!spec) throw new UserError(`${file} must declare the interface ${names.kind}Spec`);
  return { file: relative(".", file), names, spec, status: schema(`${names.kind}Status`) };
}

function detailsOf(source: ts.SourceFile): Record<string, string> {
  const variables = source.statements.filter(ts.isVariableStatement).flatMap(node => node.declarationList.declarations);
  let value = variables.find(({ name }) => name.getText(source) === "details")?.initializer;
  while (value && (ts.isAsExpression(value) || ts.isSatisfiesExpression(value))) value = value.expression;
  const properties =
    value && ts.isObjectLiteralExpression(value) ? value.properties.filter(ts.isPropertyAssignment) : [];
  return Object.fromEntries(
    properties.map(({ name, initializer }) => [
      ts.isStringLiteral(name) ? name.text : name.getText(source),
      ts.isStringLiteralLike(initializer) ? initializer.text : "",
    ]),
  );
}

/** Kubernetes' own order of versions: stable before beta before alpha, and then by number. */
function rank(version: string): number {
  const [, major, stage, minor = 0] = /^v(\d+)(?:(alpha|beta)(\d+))?$/.exec(version) ?? [];
  return major ? (stage === "alpha" ? 1 : stage === "beta" ? 2 : 3) * 1e12 + Number(major) * 1e6 + Number(minor) : 0;
}

/** Nothing converts these versions, so the API server drops from an object whatever the one in use does not name. */
function warnOfUnsharedFields(versions: Declared[]): void {
  const paths = versions.map(({ spec, status }) => pathsIn({ properties: { spec, ...(status && { status }) } }, ""));
  const all = [...new Set(paths.flat())];
  for (const [index, { file }] of versions.entries()) {
    const lacking = all.filter(path => !paths[index]?.includes(path));
    const outermost = lacking.filter(path => !lacking.some(other => path.startsWith(`${other}.`)));
    if (outermost.length === 0) continue;
    const fields = outermost.map(path => path.slice(1)).join(", ");
    warn(`${file} lacks ${fields} of another version, and nothing converts them, so writes can lose their values`);
  }
}

function pathsIn({ properties = {}, items, additionalProperties }: Schema, path: string): string[] {
  const each = (items ?? additionalProperties) as Schema | undefined;
  if (each) return pathsIn(each, `${path}.*`);
  return Object.entries(properties as Record<string, Schema>).flatMap(([key, field]) => [
    `${path}.${key}`,
    ...pathsIn(field, `${path}.${key}`),
  ]);
}

function crdOf(declared: Declared[]): object {
  const versions = declared.toSorted((one, other) => rank(other.names.version) - rank(one.names.version));
  const [newest] = versions as [Declared];
  for (const key of ["group", "domain", "plural", "scope"] as const) {
    const odd = versions.find(({ names }) => names[key] !== newest.names[key]);
    if (odd) throw new UserError(`${odd.file} and ${newest.file} are versions of one kind; give them the same ${key}`);
  }
  warnOfUnsharedFields(versions);
  const { kind, plural, shortName, scope } = newest.names;
  const group = `${newest.names.group}.${newest.names.domain}`;
  return {
    apiVersion: "apiextensions.k8s.io/v1",
    kind: "CustomResourceDefinition",
    metadata: { name: `${plural}.${group}` },
    spec: {
      ...{ group, scope, names: { kind, plural, singular: kind.toLowerCase(), shortNames: shortName && [shortName] } },
      versions: versions.map(({ names, spec, status }, index) => ({
        ...{ name: names.version, served: true, storage: index === 0, subresources: status && { status: {} } },
        schema: { openAPIV3Schema: { type: "object", properties: { spec, status } } },
      })),
    },
  };
}
