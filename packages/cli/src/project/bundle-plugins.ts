import { readFile } from "node:fs/promises";
import { join } from "node:path";
import type { Plugin } from "esbuild";
import { findPackage } from "./packages.js";

const fluentClient = /[\\/]kubernetes-fluent-client[\\/]dist[\\/]/;
const kindLibraries = /[\\/](kubernetes-fluent-client|@kubernetes[\\/]client-node)[\\/]dist[\\/]/;
const again = Symbol("resolving");

/**
 * Gives every copy of the fluent client the registry of Keelson's copy. It also lets esbuild drop what a module does
 * not use of that client and the official one, which generated kinds would otherwise bring whole.
 */
export function kinds(framework: string): Plugin {
  const library = findPackage("kubernetes-fluent-client", findPackage("@keelson/client", framework) ?? framework);
  return {
    name: "kinds",
    setup(build) {
      // Narrow, because each call of `build.resolve` reads the folders anew.
      const filter = /^(kubernetes-fluent-client|@kubernetes\/client-node)$|\/kinds(\.js)?$/;
      build.onResolve({ filter }, async ({ path, importer, kind, resolveDir, pluginData }) => {
        if (pluginData === again) return undefined;
        const found = await build.resolve(path, { importer, kind, resolveDir, pluginData: again });
        if (found.errors.length > 0 || !kindLibraries.test(found.path)) return undefined;
        const isRegistry = fluentClient.test(found.path) && /dist[\\/]kinds\.js$/.test(found.path);
        return { path: library && isRegistry ? join(library, "dist", "kinds.js") : found.path, sideEffects: false };
      });
    },
  };
}

/** An ES module loads a library on demand with `createRequire`, which esbuild does not follow. It does follow `require`. */
export const lazyRequires: Plugin = {
  name: "lazy-requires",
  setup(build) {
    build.onLoad({ filter: /[\\/]dist[\\/][^\\/]+\.js$/ }, async ({ path }) => {
      const source = await readFile(path, "utf8");
      const contents = source.replace(/[\w.]*createRequire\d*\(import\.meta\.url\)(?=\("pino-pretty"\))/, "require");
      return contents === source ? undefined : { contents };
    });
  },
};

export const importMetaFile = "keelson:import-meta";

/** CommonJS has no `import.meta`. Injected, this file stands in for it. */
export const importMeta: Plugin = {
  name: "import-meta",
  setup(build) {
    build.onResolve({ filter: /^keelson:import-meta$/ }, () => ({ path: "import-meta", namespace: "keelson" }));
    build.onLoad({ filter: /^import-meta$/, namespace: "keelson" }, () => ({
      contents: `
        import { pathToFileURL } from "node:url";
        const url = /* @__PURE__ */ (() => pathToFileURL(__filename).href)();
        const filename = /* @__PURE__ */ (() => __filename)();
        const dirname = /* @__PURE__ */ (() => __dirname)();
        export { url as "import.meta.url", filename as "import.meta.filename", dirname as "import.meta.dirname" };`,
    }));
  },
};
