import { defineModule, readConfig, type Capability, type Definition, type Hooks, type Manifest } from "@keelson/module";

/** What a module's entry gives to `new Module`. Tests import these parts, since importing the entry would start it. */
export interface ModuleParts extends Hooks {
  /** The module's `package.json`. Default: a `keelson` block whose `onError` is `reject`. */
  manifest?: Manifest;
  capabilities: readonly Capability[];
}

const defaultManifest = { keelson: { uuid: "test", onError: "reject" } };

export function definitionOf({ manifest = defaultManifest, capabilities, ...hooks }: ModuleParts): Definition {
  return defineModule(readConfig(manifest), capabilities, hooks);
}
