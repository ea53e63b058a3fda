import { existsSync } from "node:fs";
import { dirname, join, relative, resolve, sep } from "node:path";
import { build, type BuildFailure, type BuildOptions, type BuildResult, type Message, type Metafile } from "esbuild";
import { readJson } from "../files.js";
import { progress, UserError, warn } from "../output.js";
import { ManifestFields } from "./bundle-manifest.js";
import { OptionalParts } from "./bundle-optional.js";
import { httpParser, importMeta, importMetaFile, keelsonFiles, kinds } from "./bundle-plugins.js";
import { frameworkOf, installAdvice } from "./packages.js";
import { foldersUpFrom, type PackageJson, type Project } from "./project.js";

export interface BundleOptions {
  /** Default true. */
  minify?: boolean;
  /** False makes a library, which leaves every package outside. Default true. */
  embed?: boolean;
  /** Makes the bundle export `offlineFrom` of its own copy of Keelson, in place of the entry's exports. */
  offline?: boolean;
}

export interface Bundle {
  /** CommonJS. It does not name its source map. */
  code: string;
  /** Its sources are relative to the project. */
  map: string;
  /** Every file that went in, as an absolute path. */
  inputs?: string[];
}

/** Minified, or as a library, the same sources give the same bytes, wherever they and their dependencies lie. */
export async function bundle(project: Project, options: BundleOptions = {}): Promise<Bundle> {
  const { directory } = project;
  const fields = new ManifestFields(project);
  const optional = new OptionalParts(path => portableName(relative(directory, path).replaceAll(sep, "/"), directory));
  const { plugins = [], ...rest } = settings(project, options);
  const filesOf = (inputs: object): string[] =>
    Object.keys(inputs)
      .map(input => resolve(directory, input))
      .filter(file => existsSync(file));
  const lacksPart = ({ outputs }: Metafile): boolean =>
    options.embed !== false && optional.areMissingFrom(Object.values(outputs).flatMap(({ inputs }) => filesOf(inputs)));
  const compile = (): Promise<BuildResult<{ write: false; metafile: true }>> =>
    build({
      ...rest,
      define: rest.define && { ...rest.define, ...optional.defines },
      plugins: [fields.plugin, ...plugins, optional.plugin],
      write: false,
      metafile: true,
    }).then(
      result => (lacksPart(result.metafile) || fields.isStale ? compile() : result),
      (error: Partial<BuildFailure>) => {
        if (fields.isStale) return compile();
        if (!error.errors?.[0]) throw error;
        const more = error.errors.length > 1 ? ` (and ${error.errors.length - 1} more)` : "";
        throw new UserError(explain(error.errors[0], directory) + more);
      },
    );
  const { outputFiles, metafile, warnings } = await compile();
  if (fields.named.length > 0) progress(`The bundle also holds package.json's ${fields.named.join(", ")}`);
  for (const warning of warnings) warn(explain(warning, directory));

  const output = (suffix: string): string => outputFiles.find(({ path }) => path.endsWith(suffix))?.text ?? "";
  const map = JSON.parse(output(".map")) as { sources: string[] };
  return {
    code: output(".js"),
    map: JSON.stringify({ ...map, sources: map.sources.map(source => portableName(decodeURI(source), directory)) }),
    inputs: filesOf(metafile.inputs),
  };
}

function settings(project: Project, { minify = true, embed = true, offline }: BundleOptions): BuildOptions {
  const { directory, entry, names } = project;
  const common: BuildOptions = {
    absWorkingDir: directory,
    outfile: "module.js",
    bundle: true,
    platform: "node",
    format: "cjs",
    target: "node20.19",
    minify,
    // Kinds are registered by class name.
    keepNames: true,
    sourcemap: "external",
    sourcesContent: false,
    logLevel: "silent",
    inject: [importMetaFile],
  };
  if (!embed) return { ...common, entryPoints: [entry], packages: "external", plugins: [importMeta] };

  const { name, folder } = frameworkOf(project);
  const contents = `import ${JSON.stringify(entry)}; export { offlineFrom } from "${name}/testing";`;
  return {
    ...common,
    ...(offline ? { stdin: { contents, resolveDir: directory } } : { entryPoints: [entry] }),
    define: { "process.env.KEELSON_FIELD_MANAGER": JSON.stringify(names.fieldManager) },
    plugins: [importMeta, kinds(folder), keelsonFiles, httpParser],
  };
}

/** A dependency's file is named by its package, so that hoisting and links leave no trace. */
function portableName(input: string, directory: string): string {
  const inPackage = /^.*\bnode_modules\/(.*)$/.exec(input)?.[1];
  if (inPackage) return `node_modules/${inPackage}`;
  if (!input.startsWith("../")) return input;
  const file = resolve(directory, input);
  for (const folder of foldersUpFrom(dirname(file))) {
    const manifest = join(folder, "package.json");
    const name = existsSync(manifest) && readJson<PackageJson>(manifest).name;
    if (name) return ["node_modules", name, ...relative(folder, file).split(sep)].join("/");
  }
  return input;
}

function explain({ text, location }: Message, directory: string): string {
  const unresolved = /^Could not resolve "(.+)"$/.exec(text)?.[1];
  const advice = text.startsWith("Top-level await")
    ? "a module is bundled as CommonJS, so move the await into an async function"
    : unresolved && installAdvice(unresolved, directory);
  return [location && `${location.file}:${location.line}:${location.column + 1}`, text, advice]
    .filter(Boolean)
    .join(": ");
}
