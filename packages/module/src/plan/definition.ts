import type { AdmissionRequest, MutateResponse } from "@keelson/admission";
import { profileOf } from "@keelson/compat";
import type { Capability } from "../declare/capability.js";
import type { Crd } from "../declare/crd.js";
import type { Config, FailurePolicy } from "../config/config.js";
import { namesOf, type Names } from "../config/names.js";
import { callback, ConfigurationError, dnsLabel, listOf, oneOf, refuse } from "../config/refuse.js";
import { entriesOf, savesState, type Entry } from "./entries.js";
import { knownPlural } from "./plurals.js";
import { rolloutOf, type Rollout } from "./rollout.js";

export interface Hooks {
  /** Called once per review, before matching. It is not awaited, and a throw answers 500. */
  beforeHook?(request: AdmissionRequest): unknown;
  /** Called once per mutating review, and once per validation that ran. It is not awaited, and a throw answers 500. */
  afterHook?(response: MutateResponse): unknown;
}

/** A whole module as data. Its plan is made from this, less the functions. */
export interface Definition {
  config: Config;
  names: Names;
  capabilities: readonly Capability[];
  entries: readonly Entry[];
  crds: readonly Crd[];
  hooks: Hooks;
  /** Confines its reports to these namespaces, so that tests can share a cluster. */
  only?: readonly string[];
  /** For a module with exceptions, or modes that go by labels. Its capability is the last of `capabilities`. */
  rollout?: Rollout;
  /** What the installation has its webhooks do for the rules that name none. Default: what `onError` implies. */
  failurePolicy?: FailurePolicy;
  /** Further namespaces for which the installation's webhooks are not called. */
  exempt?: readonly string[];
}

/** Throws a `ConfigurationError` for a module that cannot run. It starts nothing. */
export function defineModule(config: Config, given: readonly Capability[], hooks: Hooks = {}): Definition {
  const capabilities = listOf("The module's capabilities", given, readCapability);
  const rollout = rolloutOf(config, capabilities);
  if (rollout) capabilities.push(rollout.capability);
  for (const name of ["beforeHook", "afterHook"] as const) {
    if (hooks[name]) callback(`The option ${name}`, hooks[name]);
  }
  // The name becomes part of a finalizer. Where that is shared, a bad name is only a finding.
  if (!profileOf(config).sharedFinalizer) for (const { name } of capabilities) dnsLabel("A capability's name", name);
  refuseTwins(
    capabilities,
    ({ name }) => name,
    twin => `Two capabilities are named "${twin.name}"; rename one`,
  );

  const crds = capabilities.flatMap(capability => capability.crds);
  refuseTwins(
    crds,
    crd => crd.metadata.name,
    twin => `The CRD ${twin.metadata.name} is declared twice; keep one`,
  );

  const entries = entriesOf(config, capabilities).map(entry => withPlural(entry, crds));
  refuseTwins(
    entries.filter(savesState),
    ({ id }) => id,
    ({ capability, kind, alias }) =>
      `In capability ${capability}, two bindings on ${kind.kind} would save their state under one identity` +
      `${alias ? `, "${alias}"` : ""}; give each an Alias of its own`,
  );
  refuseUnknownAliases(config, entries);

  return { config, names: namesOf(config), capabilities, entries, crds, hooks, ...(rollout && { rollout }) };
}

/** By shape, since a library of capabilities may bring its own copy of Keelson. */
function readCapability(key: string, value: unknown): Capability {
  const capability = value as Capability | undefined;
  return capability && Array.isArray(capability.views) ? capability : refuse(key, "a Capability", value);
}

function refuseTwins<T>(items: readonly T[], identity: (item: T) => string, message: (twin: T) => string): void {
  const seen = new Set<string>();
  for (const item of items) {
    if (seen.has(identity(item))) throw new ConfigurationError(message(item));
    seen.add(identity(item));
  }
}

/** A request for a subresource names its parent only by plural, so matching one needs the plural for certain. */
function withPlural(entry: Entry, crds: readonly Crd[]): Entry {
  if (entry.filters.subResource === undefined && entry.event !== "CONNECT") return entry;
  const plural = knownPlural(entry.kind, crds);
  if (plural) return { ...entry, kind: { ...entry.kind, plural } };
  throw new ConfigurationError(
    `${entry.name} selects a subresource, which needs the plural of ${entry.kind.kind}; give it to RegisterKind`,
  );
}

/** A misspelt override would leave a policy enforcing, or not enforcing, with nobody the wiser. */
export function refuseUnknownAliases(config: Config, entries: readonly Pick<Entry, "action" | "alias">[]): void {
  const aliases = entries.flatMap(({ action, alias }) => (action === "validate" && alias ? [alias] : []));
  for (const alias of Object.keys({ ...config.validationModes, ...config.namespaceModes })) {
    const key = `Each alias in ${config.flavor}.validationModes and KEELSON_VALIDATION_MODES`;
    if (aliases.length === 0) refuse(key, "the Alias of a Validate binding, and no such binding has one", alias);
    oneOf(key, alias, [...new Set(aliases)]);
  }
}
