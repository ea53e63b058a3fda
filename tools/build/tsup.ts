import type { Options } from "tsup";

/** How every package is built: ES modules with declarations, for the oldest Node that Keelson supports. */
export function packageBuild(overrides: Options = {}): Options {
  return {
    entry: ["src/index.ts"],
    format: "esm",
    platform: "node",
    target: "node20.19",
    dts: true,
    clean: true,
    removeNodeProtocol: false,
    ...overrides,
  };
}
