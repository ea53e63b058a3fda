import { readFileSync } from "node:fs";
import type { Plugin } from "esbuild";

/** A file that is in the bundle. */
interface Input {
  path: string;
  /** Within the project, or `node_modules/<package>/…` wherever the package lies. */
  name: string;
}

interface Part {
  /** The import to replace. */
  specifier: RegExp;
  /** The names of the files in which to replace it. */
  importer: RegExp;
  /** What stands in for it. */
  contents: string;
  isNeededBy(input: Input): boolean;
}

const keelsons = /^node_modules\/(@keelson\/[^/]+|keelson|pepr)\//;

/** Keelson's own files name everything, and so do not count. */
const mentions = ({ name, path }: Input, words: RegExp): boolean =>
  !keelsons.test(name) && words.test(readFileSync(path, "utf8"));

/** pino's packages name each other. */
const mentionsOutsidePino = (input: Input, words: RegExp): boolean =>
  !/^node_modules\/pino[/-]/.test(input.name) && mentions(input, words);

const refusal = (message: string): string => `function () { throw new Error(${JSON.stringify(message)}); }`;

const isUndiciIndex = ({ name }: Input): boolean => /^node_modules\/undici\/index(-fetch)?\.js$/.test(name);

/** Large libraries that Keelson can reach, and so esbuild keeps, although only some modules lead it there. */
const parts: Part[] = [
  {
    // Keelson sends no forms. Whoever does has undici's index.
    specifier: /^\.\.\/web\/fetch\/body\.js$/,
    importer: /^node_modules\/undici\/lib\/dispatcher\/client-h[12]\.js$/,
    contents: `export const extractBody = ${refusal('To send a form, import "undici" itself')};`,
    isNeededBy: isUndiciIndex,
  },
  {
    specifier: /^\.\/client-h2\.js$/,
    importer: /^node_modules\/undici\/lib\/dispatcher\/client\.js$/,
    contents: `module.exports = ${refusal('To use HTTP/2, import "undici" itself')};`,
    isNeededBy: isUndiciIndex,
  },
  {
    // Keelson uses none of pino's transports.
    specifier: /^\.\/(lib\/)?transport$/,
    importer: /^node_modules\/pino\//,
    contents: `module.exports = ${refusal('To use a transport, import "pino" itself')};`,
    isNeededBy: input => mentionsOutsidePino(input, /["']pino["']/),
  },
  {
    // Keelson hands pino-pretty a stream of pino's, and so needs no second copy of that library.
    specifier: /^sonic-boom$/,
    importer: /^node_modules\/pino-pretty\//,
    contents: `module.exports = ${refusal('To write with it, import "pino-pretty" itself')};`,
    isNeededBy: input => mentionsOutsidePino(input, /["']pino-pretty["']/),
  },
  {
    specifier: /^croner$/,
    importer: keelsons,
    contents: `export const Cron = ${refusal("The bundle has no cron parser, since none of its files names OnSchedule")};`,
    isNeededBy: input => mentions(input, /\bOnSchedule\b|\bcron["']?\s*[:,}]/),
  },
];

/** Keys of the block, each with the variable behind which the runtime keeps the code for it. */
const features = { sharding: "KEELSON_BUILT_WITHOUT_SHARDING", reports: "KEELSON_BUILT_WITHOUT_REPORTS" };

/** Leaves each of those parts and features out, until a file that needs it turns up. */
export class OptionalParts {
  readonly #needed = new Set<Part>();
  readonly #unmentioned = new Map(Object.entries(features));
  readonly #nameOf: (path: string) => string;

  constructor(nameOf: (path: string) => string) {
    this.#nameOf = nameOf;
  }

  /** True if a bundle of these files lacks a part, and so must be built again. */
  areMissingFrom(paths: string[]): boolean {
    const files = paths.map(path => ({ path, name: this.#nameOf(path) }));
    const missing = parts.filter(part => !this.#needed.has(part) && files.some(part.isNeededBy));
    for (const part of missing) this.#needed.add(part);
    const keys = [...this.#unmentioned.keys()].filter(key =>
      files.some(file => mentions(file, RegExp(`\\b${key}["']?\\s*[:,=}]`))),
    );
    for (const key of keys) this.#unmentioned.delete(key);
    return missing.length + keys.length > 0;
  }

  /** For esbuild, which then drops what only those features use. */
  get defines(): Record<string, string> {
    return Object.fromEntries([...this.#unmentioned.values()].map(variable => [`process.env.${variable}`, "true"]));
  }

  readonly plugin: Plugin = {
    name: "optional-parts",
    setup: build => {
      for (const [index, part] of parts.entries()) {
        if (this.#needed.has(part)) continue;
        build.onResolve({ filter: part.specifier }, ({ importer }) =>
          part.importer.test(this.#nameOf(importer)) ? { path: String(index), namespace: "left-out" } : undefined,
        );
      }
      build.onLoad({ filter: /./, namespace: "left-out" }, ({ path }) => ({ contents: parts[Number(path)]?.contents }));
    },
  };
}
