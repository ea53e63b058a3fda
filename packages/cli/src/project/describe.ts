import { readVariable } from "@keelson/compat";
import type { Description } from "@keelson/module";
import { checkName } from "../check-name.js";
import { messageOf, warn } from "../output.js";
import { bundle, type Bundle } from "./bundle.js";
import type { Project } from "./project.js";
import { openSandbox } from "./sandbox.js";

/** These change what a module says of itself, so a shell's would make the manifests disagree with the pods. */
const overrides = /^(KEELSON_(VALIDATION_MODES|LEADER_ELECTION)|(KEELSON|PEPR)_ADDITIONAL_IGNORED_NAMESPACES)$/;
/** Of the block's variables, those that the plan reads itself, or that are for a pod's process. */
const notForCode = /^((KEELSON|PEPR)_.*|LOG_LEVEL|NODE_OPTIONS)$/;
/** What Zarf, the kubelet, envsubst or Helm will fill in is not the value that a pod gets. */
const placeholder = /###ZARF_|\$[({]|\{\{/;

function overridesInShell(): string[] {
  return Object.keys(process.env).filter(name => process.env[name] && overrides.test(name));
}

export function warnOfOverrides({ config }: Project): void {
  for (const name of overridesInShell()) {
    const effect = name.endsWith("_NAMESPACES") ? "applies only to the webhooks" : "does not reach the pods";
    warn(`${name} is set here, but ${effect}; to give it to the pods, use ${config.flavor}.env`);
  }
}

/** As with Pepr, the API server spares the shell's ignored namespaces their reviews, and the pods still watch them. */
function exemptInShell(): Pick<Description, "exempt"> {
  const found = readVariable(process.env, "PEPR_ADDITIONAL_IGNORED_NAMESPACES");
  const names = found?.value.match(/[^,\s]+/g);
  return names ? { exempt: names.map(name => checkName(`Each namespace in ${found!.name}`, name)) } : {};
}

/** Runs the module in the build role, with no credentials, to learn the bindings that its pods will have. */
export async function describeProject(project: Project, built?: Bundle): Promise<Description> {
  const code = built ?? (await bundle(project));
  const key = `${project.config.flavor}.env`;
  const load = async (env?: NodeJS.ProcessEnv): Promise<Description> => {
    const sandbox = await openSandbox(project, code, { env, unset: overridesInShell() });
    await sandbox.close();
    return { ...sandbox.description, ...exemptInShell() };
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
