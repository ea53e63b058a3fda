import type { Options } from "tsup";

/**
 * How every package is built: ES modules, for the oldest Node that Keelson supports. Declarations come from
 * `tsc --noCheck`, which is quicker than tsup at them; `npm run typecheck` does the checking.
 */
export function packageBuild(overrides: Options = {}): Options {
  return {
    entry: ["src/index.ts"],
    format: "esm",
    platform: "node",
    target: "node20.19",
    clean: true,
    removeNodeProtocol: false,
    ...overrides,
  };
}
