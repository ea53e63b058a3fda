import { readVariable } from "@keelson/compat";
import type { Description } from "@keelson/module";
import { messageOf, warn } from "../output.js";
import { bundle, type Bundle } from "./bundle.js";
import type { Project } from "./project.js";
import { openSandbox } from "./sandbox.js";

/** These change what a module says of itself, so a shell's would make the manifests disagree with the pods. */
const overrides = /^KEELSON_(VALIDATION_MODES|LEADER_ELECTION)$/;
/** Of the block's variables, those that the plan reads itself, or that are for a pod's process. */
const notForCode = /^((KEELSON|PEPR)_.*|LOG_LEVEL|NODE_OPTIONS)$/;
/** What Zarf, the kubelet, envsubst or Helm will fill in is not the value that a pod gets. */
const placeholder = /###ZARF_|\$[({]|\{\{/;

function overridesInShell(): string[] {
  return Object.keys(process.env).filter(name => process.env[name] && overrides.test(name));
}

function ignoredInShell(): ReturnType<typeof readVariable> {
  return readVariable(process.env, "PEPR_ADDITIONAL_IGNORED_NAMESPACES");
}

export function warnOfOverrides({ config }: Project): void {
  const fix = `to give it to them, use ${config.flavor}.env`;
  for (const name of overridesInShell()) warn(`${name} is set here, but does not reach the pods; ${fix}`);
  const ignored = ignoredInShell();
  if (ignored) warn(`${ignored.name} is set here, and applies to the webhooks, but does not reach the pods; ${fix}`);
}

/** Runs the module in the build role, with no credentials, to learn the bindings that its pods will have. */
export async function describeProject(project: Project, built?: Bundle): Promise<Description> {
  const code = built ?? (await bundle(project));
  const key = `${project.config.flavor}.env`;
  const load = async (env?: NodeJS.ProcessEnv): Promise<Description> => {
    const sandbox = await openSandbox(project, code, { env, unset: overridesInShell() });
    await sandbox.close();
    // The API server spares the shell's namespaces their reviews, as with Pepr. But the pods will still watch them.
    const added = ignoredInShell()?.value.match(/[^,\s]+/g)?.length;
    if (added) sandbox.description.config.ignoredNamespaces.watch.splice(-added);
    return sandbox.description;
  };

  const variables = Object.entries(project.config.env).filter(
    ([name, value]) => !notForCode.test(name) && !placeholder.test(value),
  );
  if (variables.length === 0) return load();
  return load(Object.fromEntries(variables)).catch(async (error: unknown) => {
    // A variable may name a file or a service that only a pod has.
    const description = await load();
    warn(`The module loads only without ${key}, so bindings that depend on that are missed. ${messageOf(error)}`);
    return description;
  });
}
