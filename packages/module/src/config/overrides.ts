import type { Mode } from "@keelson/admission";
import { modes, type Config } from "./config.js";
import { dnsLabel, oneOf, refuse } from "./refuse.js";
import { commaList, trueOrFalse, variable } from "./variables.js";

/** The configuration, with what a deployment's variables change in it. */
export function withOverrides(config: Config, env: NodeJS.ProcessEnv): Config {
  const ignored =
    variable(env, "PEPR_ADDITIONAL_IGNORED_NAMESPACES", (key, value) =>
      commaList(value).map(namespace => dnsLabel(`Each namespace in ${key}`, namespace)),
    ) ?? [];
  const leaderElection = variable(env, "KEELSON_LEADER_ELECTION", trueOrFalse) ?? config.leaderElection;
  if (config.sharding && !leaderElection) refuse("KEELSON_LEADER_ELECTION", "true in a module with sharding", "false");
  return {
    ...config,
    ignoredNamespaces: {
      admission: [...config.ignoredNamespaces.admission, ...ignored],
      watch: [...config.ignoredNamespaces.watch, ...ignored],
    },
    validationModes: { ...config.validationModes, ...variable(env, "KEELSON_VALIDATION_MODES", modesByAlias) },
    leaderElection,
  };
}

function modesByAlias(key: string, value: string): Record<string, Mode> {
  const pairs = commaList(value).map(pair => {
    const [, alias, mode] = /^(.+?)\s*=\s*([^=]*)$/.exec(pair) ?? [];
    if (alias === undefined) refuse(key, 'a comma list such as "my-alias=warn"', value);
    return [alias, oneOf(`The mode of "${alias}" in ${key}`, mode, modes)] as const;
  });
  return Object.fromEntries(pairs);
}
