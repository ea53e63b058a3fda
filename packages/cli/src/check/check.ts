import { planOf, type Plan } from "@keelson/module";
import { reportFindings } from "../findings.js";
import { UserError, warn } from "../output.js";
import type { Sandbox } from "../project/sandbox.js";
import { readExport } from "../store/export-file.js";
import { asReceived } from "./as-received.js";
import { warnOfExceptions, warnOfOverlap, warnOfRelabelling, warnOfTwins } from "./context.js";
import { readInputs, type Subject } from "./inputs.js";
import { judge } from "./judge.js";
import { findModule, type ModuleToJudgeWith } from "./module.js";
import { Report, type ReportOptions } from "./report.js";
import { isOfKind } from "./workloads.js";

export interface CheckOptions extends ReportOptions {
  entryPoint?: string;
  namespace: string;
  moduleNamespace?: string;
  store?: string;
  context?: string[];
  exclude?: string[];
}

export async function check(paths: readonly string[], options: CheckOptions): Promise<number> {
  if (options.context?.includes("-")) throw new UserError("--context takes a folder or a file, and not standard input");
  const module = findModule(options.entryPoint);
  const store = options.store === undefined ? {} : await readExport(options.store);
  const report = new Report(options);
  const context = options.context === undefined ? undefined : await readInputs(options.context);
  if (context?.faults.length) {
    // A verdict from part of the context would be wrong.
    for (const fault of context.faults) report.fault(fault);
    return report.finish();
  }
  const { subjects, faults } = await readInputs(paths, options.exclude);
  for (const fault of faults) report.fault(fault);
  if (subjects.length === 0) {
    if (faults.length === 0) report.fault({ message: `There is no Kubernetes object in ${paths.join(", ")}` });
    return report.finish();
  }
  if (context) warnOfOverlap(context.subjects, subjects);

  const { sandbox, plan } = await openPolicies(module, options);
  try {
    const crdKind = { group: "apiextensions.k8s.io", kind: "CustomResourceDefinition" };
    const given = [...(context?.subjects ?? []), ...subjects]
      .map(({ object }) => object)
      .filter(object => isOfKind(object, crdKind));
    const receive = asReceived([...plan.crds, ...given], options.namespace);
    const received = (subject: Subject): Subject => ({ ...subject, object: receive(subject.object) });
    const judged = subjects.map(received);
    const supplied = context?.subjects.map(received) ?? judged;
    if (context) {
      warnOfTwins(supplied);
      warnOfRelabelling(supplied, judged);
    }
    warnOfExceptions(supplied, plan);
    await sandbox.call("seed", { objects: supplied.map(({ object }) => object), store });
    const review = judge(sandbox, plan, { namespacesFrom: context ? "--context" : "the input, or to --context" });
    for (const subject of judged) report.add(await review(subject));
  } finally {
    await sandbox.close();
  }
  return report.finish();
}

const changesVerdicts = /^(KEELSON_VALIDATION_MODES|(KEELSON|PEPR)_ADDITIONAL_IGNORED_NAMESPACES)$/;

/** The module with the variables that its pods would have, ready to review objects. */
export async function openPolicies(
  module: ModuleToJudgeWith,
  { moduleNamespace, kubeconfig }: { moduleNamespace?: string; kubeconfig?: string },
  homeOf?: (module: string) => Promise<string | undefined>,
): Promise<{ sandbox: Sandbox; plan: Plan }> {
  for (const [name, value] of Object.entries(process.env)) {
    if (value && changesVerdicts.test(name))
      warn(`${name}=${value} is set here and changes the verdicts; unset it to go by the module alone`);
  }
  const sandbox = await module.open(kubeconfig);
  try {
    const { description } = sandbox;
    const plan = planOf(description, { namespace: moduleNamespace ?? (await homeOf?.(description.names.module)) });
    reportFindings(plan.findings);
    if (policiesOf(plan).length === 0) warn("No Mutate or Validate of this module runs on a creation");
    return { sandbox, plan };
  } catch (error) {
    await sandbox.close();
    throw error;
  }
}

/** The rules that see an object being created. */
export function policiesOf({ rules }: Plan): Plan["rules"] {
  return rules.filter(({ requests }) => requests.some(sort => sort.operation === "CREATE" && !sort.subResource));
}
