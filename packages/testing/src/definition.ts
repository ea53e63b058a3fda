import { defineModule, describeModule, readConfig, withBlockVariables } from "@keelson/module";
import type { Capability, Config, Definition, Hooks, Manifest } from "@keelson/module";

/** What a module's entry gives to `new Module`. Tests import these parts, since importing the entry would start it. */
export interface ModuleParts extends Hooks {
  /** The module's `package.json`. Default: a `keelson` block whose `onError` is `reject`. */
  manifest?: Manifest;
  capabilities: readonly Capability[];
  /**
   * Whether `capabilities` are all that the module has. An alias in `validationModes` that none of them has is refused
   * if true, and ignored if false. By default it gives a warning.
   */
  allCapabilities?: boolean;
}

const defaultManifest = { keelson: { uuid: "test", onError: "reject" } };

export function definitionOf({ manifest = defaultManifest, ...parts }: ModuleParts): Definition {
  const written = define(readConfig(manifest), parts);
  if (Object.keys(written.config.env).length === 0) return written;
  // The pods get the block's variables, some of which override the block.
  return define(withBlockVariables(describeModule(written)).module.config, parts);
}

function define(
  config: Config,
  { capabilities, allCapabilities, ...hooks }: Omit<ModuleParts, "manifest">,
): Definition {
  if (allCapabilities) return defineModule(config, capabilities, hooks);
  // A test may run only some of a module's capabilities, so an override for one of the others is no mistake here.
  const { entries } = defineModule({ ...config, validationModes: {}, namespaceModes: {} }, capabilities);
  const aliases = entries.map(({ alias }) => alias);
  const strangers = Object.keys({ ...config.validationModes, ...config.namespaceModes }).filter(
    alias => !aliases.includes(alias),
  );
  if (allCapabilities === undefined) for (const alias of strangers) warnOnce(alias);
  const known = <T>(modes: Record<string, T> = {}): Record<string, T> =>
    Object.fromEntries(Object.entries(modes).filter(([alias]) => aliases.includes(alias)));
  const modes = { validationModes: known(config.validationModes), namespaceModes: known(config.namespaceModes) };
  return defineModule({ ...config, ...modes }, capabilities, hooks);
}

const warnedOf = new Set<string>();

function warnOnce(alias: string): void {
  if (warnedOf.has(alias)) return;
  warnedOf.add(alias);
  process.emitWarning(
    `validationModes names "${alias}", which none of these capabilities has, and a module with only these would not start; ` +
      "pass allCapabilities: false if the test leaves some out, or true to make this an error",
    "KeelsonWarning",
  );
}
