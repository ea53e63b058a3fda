import { defineModule, readConfig, type Capability, type Definition, type Hooks, type Manifest } from "@keelson/module";

/** What a module's entry gives to `new Module`. Tests import these parts, since importing the entry would start it. */
export interface ModuleParts extends Hooks {
  /** The module's `package.json`. Default: a `keelson` block whose `onError` is `reject`. */
  manifest?: Manifest;
  capabilities: readonly Capability[];
}

const defaultManifest = { keelson: { uuid: "test", onError: "reject" } };

export function definitionOf({ manifest = defaultManifest, capabilities, ...hooks }: ModuleParts): Definition {
  const config = readConfig(manifest);
  // A test may run only some of a module's capabilities, so an override for one of the others is no mistake here.
  const aliases = defineModule({ ...config, validationModes: {} }, capabilities).entries.map(({ alias }) => alias);
  const overrides = Object.entries(config.validationModes).filter(([alias]) => aliases.includes(alias));
  return defineModule({ ...config, validationModes: Object.fromEntries(overrides) }, capabilities, hooks);
}
