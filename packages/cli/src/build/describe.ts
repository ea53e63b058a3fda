import type { Webhook } from "@keelson/certificates";
import type { DescribedBinding, PolicyRule } from "@keelson/module";
import { clusterRules, confinedRules, isNeeded, namespaceRules, registrationOf } from "../manifests/index.js";
import { oneLine, print, printJson, progress, table, warn } from "../output.js";
import { describeProject, readProject } from "../project/index.js";
import { checkName } from "./plan.js";

export interface DescribeOptions {
  entryPoint?: string;
  namespace?: string;
  json?: boolean;
}

export async function describe(options: DescribeOptions): Promise<void> {
  const project = readProject({ directory: process.cwd(), entry: options.entryPoint });
  const namespace = checkName("--namespace", options.namespace) ?? project.names.defaultNamespace;
  progress("Loading the module");
  const description = await describeProject(project);
  const { names, bindings, views, schedules, problems, warnings } = description;
  for (const warning of [...problems, ...warnings]) warn(warning);

  const { mutate, validate } = registrationOf(description, namespace);
  const webhooks = [
    ...mutate.map(entry => ({ phase: "mutate", ...entry })),
    ...validate.map(entry => ({ phase: "validate", ...entry })),
  ];
  const [cluster, local] = [clusterRules(description), namespaceRules(description)];
  const admits = isNeeded("admission", description);
  const permissions: (PolicyRule & { namespace?: string })[] = [
    ...[...cluster.declared, ...cluster.derived, ...(admits ? cluster.webhooks : [])],
    ...confinedRules(description).flatMap(([namespace, rules]) => rules.map(rule => ({ ...rule, namespace }))),
    ...[...local.store, ...(admits ? local.identity : [])].map(rule => ({ ...rule, namespace })),
  ];
  if (options.json)
    return printJson({ name: names.module, namespace, bindings, views, schedules, webhooks, permissions });

  print(
    `${names.module} in ${namespace}${description.config.description && `: ${oneLine(description.config.description)}`}`,
  );
  section(["BINDING", "KIND", "EVENT", "ACTION", "FILTERS"], bindings.map(bindingRow));
  section(
    ["VIEW", "CAPABILITY", "NAMESPACE"],
    views.map(view => [view.kind.kind, view.capability, view.namespace ?? "all"]),
  );
  section(
    ["SCHEDULE", "CAPABILITY", "WHEN"],
    schedules.map(({ name, capability, cron, every, unit }) => [name, capability, cron ?? `every ${every} ${unit}`]),
  );
  section(["WEBHOOK", "PHASE", "RESOURCES", "OPERATIONS", "ON FAILURE", "NAMESPACES"], webhooks.flatMap(webhookRows));
  section(
    ["PERMISSION", "VERBS", "WHERE", "NAMES"],
    permissions.map(rule => [
      rule.nonResourceURLs?.join(", ") ?? qualified(rule),
      rule.verbs.join(", "),
      rule.namespace ?? "cluster",
      rule.resourceNames?.join(", ") ?? "",
    ]),
  );
}

function section(header: string[], rows: string[][]): void {
  if (rows.length === 0) return;
  print();
  table(header, rows);
}

function qualified({ apiGroups = [], resources = [] }: { apiGroups?: string[]; resources?: string[] }): string {
  return apiGroups
    .flatMap(group => resources.map(name => name.replace(/^[^/]+/, it => (group ? `${it}.${group}` : it))))
    .join(", ");
}

function bindingRow({ name, kind, event, action, mode, finalizer, filters, reach, owns }: DescribedBinding): string[] {
  const pairs = (what: string, map: Record<string, string>): string[] =>
    Object.entries(map).map(([key, value]) => `${what} ${key}${value && `=${value}`}`);
  const conditions = [
    ...[...reach, ...filters.namespacePatterns].map(namespace => `in ${namespace}`),
    ...[filters.name, filters.namePattern].flatMap(each => (each ? `named ${each}` : [])),
    ...pairs("label", filters.labels),
    ...pairs("annotation", filters.annotations),
    ...(filters.deletionTimestamp ? ["terminating"] : []),
  ];
  const notes = [mode !== "enforce" && mode, finalizer && "finalize", ...owns.map(child => `owns ${child.kind}`)];
  const subject = [kind.kind, filters.subResource].filter(Boolean).join("/");
  return [name, subject, event, [action, ...notes].filter(Boolean).join(", "), conditions.join(", ")];
}

function webhookRows(webhook: Webhook & { phase: string }): string[][] {
  const { name, phase, rules = [], failurePolicy = "", namespaceSelector } = webhook;
  const namespaces = (namespaceSelector?.matchExpressions ?? [])
    .map(({ operator, values = [] }) => `${operator === "In" ? "only" : "not"} ${values.join(", ")}`)
    .join("; ");
  return rules.map(rule => [
    name,
    phase,
    qualified(rule),
    rule.operations?.join(", ") ?? "",
    failurePolicy,
    namespaces,
  ]);
}
