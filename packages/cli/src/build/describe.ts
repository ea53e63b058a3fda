import {
  findingText,
  planOf,
  type DescribedBinding,
  type Plan,
  type PlannedWebhook,
  type PolicyRule,
} from "@keelson/module";
import { reportFindings } from "../findings.js";
import { oneLine, print, printJson, progress, table, warn } from "../output.js";
import { describeProject, readProject, warnOfOverrides } from "../project/index.js";
import { checkName } from "../check-name.js";
import { filtersOf, modeRows, ruleRow, standsForItsRule, unseenBy } from "./rules.js";

export interface DescribeOptions {
  entryPoint?: string;
  namespace?: string;
  json?: boolean;
}

export async function describe(options: DescribeOptions): Promise<void> {
  const project = readProject({ directory: process.cwd(), entry: options.entryPoint });
  const namespace = checkName("--namespace", options.namespace) ?? project.names.defaultNamespace;
  warnOfOverrides(project);
  progress("Loading the module");
  const plan = planOf(await describeProject(project), { namespace });
  show(plan, options);
  if (plan.description.config.strict) reportFindings(plan.findings);
  else for (const finding of plan.findings) warn(findingText(finding));
}

function show(plan: Plan, options: DescribeOptions): void {
  const { description, namespace, rules, watches, findings } = plan;
  const { names, bindings, views, schedules } = description;
  const { mutate, validate } = plan.webhooks;
  const webhooks = [
    ...mutate.map(entry => ({ phase: "mutate", ...entry })),
    ...validate.map(entry => ({ phase: "validate", ...entry })),
  ];
  const { cluster, own, confined } = plan.permissions;
  const admits = plan.roles.admission;
  const permissions: (PolicyRule & { namespace?: string })[] = [
    ...[...cluster.declared, ...cluster.derived, ...(admits ? cluster.webhooks : [])],
    ...confined.flatMap(([namespace, rules]) => rules.map(rule => ({ ...rule, namespace }))),
    ...[...own.store, ...(admits ? own.identity : [])].map(rule => ({ ...rule, namespace })),
  ];
  if (options.json)
    return printJson({
      name: names.module,
      namespace,
      bindings,
      views,
      schedules,
      rules,
      webhooks,
      watches,
      permissions,
      findings,
    });

  print(
    `${names.module} in ${namespace}${description.config.description && `: ${oneLine(description.config.description)}`}`,
  );
  section(
    ["BINDING", "KIND", "VERSION", "EVENT", "ACTION", "FILTERS"],
    bindings.filter(standsForItsRule).map(bindingRow),
  );
  section(
    ["VIEW", "CAPABILITY", "NAMESPACE"],
    views.map(view => [view.kind.kind, view.capability, view.namespace ?? "all"]),
  );
  section(
    ["SCHEDULE", "CAPABILITY", "WHEN"],
    schedules.map(({ name, capability, cron, every, unit }) => [name, capability, cron ?? `every ${every} ${unit}`]),
  );
  section(
    ["RULE", "PHASE", "THE SERVER SENDS", "WHILE THE MODULE IS DOWN"],
    rules.filter(({ binding }) => standsForItsRule(binding)).map(ruleRow),
  );
  for (const line of new Set(rules.flatMap(unseenBy))) print(oneLine(line));
  section(["RULE", "MODE", "IN THE FIRST THAT FITS"], modeRows(bindings));
  const { exceptions } = description.config;
  if (exceptions) print(`\nThe PolicyExceptions in ${exceptions.namespace} can lift any rule that has an alias.`);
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

function bindingRow(binding: DescribedBinding): string[] {
  const { name, kind, event, action, mode, modes, finalizer, filters, owns, references = [], watches } = binding;
  const notes = [
    modes ? "mode by namespace" : mode !== "enforce" && mode,
    finalizer && "finalize",
    ...owns.map(child => `owns ${child.kind}`),
    ...references.map(named => `references ${named.kind.kind}`),
    ...watches.map(related => `watches ${related.kind.kind}`),
  ];
  const subject =
    binding.workload && kind.kind === "Pod" ? "Workloads" : [kind.kind, filters.subResource].filter(Boolean).join("/");
  return [
    name,
    subject,
    kind.version || "any",
    event,
    [action, ...notes].filter(Boolean).join(", "),
    filtersOf(binding).join(", "),
  ];
}

function webhookRows(webhook: PlannedWebhook & { phase: string }): string[][] {
  const { name, phase, rules = [], failurePolicy = "", namespaceSelector } = webhook;
  const namespaces = (namespaceSelector?.matchExpressions ?? [])
    .map(({ key, operator, values }) => {
      const which =
        key === "kubernetes.io/metadata.name" && values
          ? values.join(", ")
          : `labelled ${[key, ...(values ?? [])].join("=")}`;
      return `${operator === "In" || operator === "Exists" ? "only" : "not"} ${which}`;
    })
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
