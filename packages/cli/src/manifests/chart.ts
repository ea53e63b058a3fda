import { profileOf } from "@keelson/compat";
import { planOf, type FailurePolicy } from "@keelson/module";
import { installedCrds } from "./crds.js";
import { enforcementScript } from "./enforcement.js";
import { partsOf, webhooksFileOf } from "./objects.js";
import { sides, type Installation, type Side } from "./plan.js";
import { valuesSchema } from "./schema.js";
import { namespacePlaceholder, templatesOf } from "./templates.js";
import { chartValues } from "./values.js";
import { fixedEnv, serviceMonitorOf } from "./workloads.js";
import { toYaml } from "./yaml.js";

/** Helm refuses a chart whose version is not semantic. */
export function chartVersion({ description: { config } }: Installation): string {
  return /^\d+\.\d+\.\d+(-[\w.-]+)?(\+[\w.-]+)?$/.test(config.version) ? config.version : "0.0.0";
}

/** The chart's files, by path. */
export function chartOf(plan: Installation): Record<string, string> {
  const { config, names } = plan.description;
  const generic = { ...plan, ...planOf(plan.description, { namespace: namespacePlaceholder }) };
  const registrationFor = (failurePolicy: FailurePolicy): object =>
    webhooksFileOf(planOf(plan.description, { namespace: namespacePlaceholder, failurePolicy }), failurePolicy);
  const { common, payload, admission, watcher } = partsOf(generic);
  const bySide = (make: (side: Side, plan: Installation) => unknown): object =>
    Object.fromEntries(sides.map(side => [side, make(side, generic)]));
  const objects = {
    fixed: { uuid: names.module, hash: plan.payload.hash },
    registrations: { Fail: registrationFor("Fail"), Ignore: registrationFor("Ignore") },
    ...{ common, admission, watcher },
    payload: payload.map((secret, index) => ({ ...secret, data: { [plan.payload.files[index]?.[0] ?? ""]: "" } })),
    env: bySide(fixedEnv),
    monitors: bySide(serviceMonitorOf),
    enforcementScript,
  };
  const version = chartVersion(plan);
  const pieces = (plan.payload.inSecrets ? plan.payload.files : []).map(
    ([file, content]) => `{{- define "${file}" }}${content.toString("base64")}{{ end }}\n`,
  );
  const templates = Object.entries(templatesOf(profileOf(config))).map(([name, text]) => [`templates/${name}`, text]);
  // Not in crds/, which Helm 4 applies over what the pods have written. As data, a schema's text stays text.
  const crds = installedCrds(plan.description).map(crd => [
    `charts/bundle/definitions/${crd.metadata.name}.json`,
    `${JSON.stringify(crd, null, 2)}\n`,
  ]);
  return {
    "Chart.yaml": toYaml({
      ...{ apiVersion: "v2", name: config.id, description: config.description, type: "application" },
      ...{ version, appVersion: config.version, dependencies: [{ name: "bundle", version }] },
    }),
    "values.yaml": toYaml(chartValues(plan)),
    "values.schema.json": `${JSON.stringify(valuesSchema, null, 2)}\n`,
    "objects.json": `${JSON.stringify(objects, null, 2)}\n`,
    ...(Object.fromEntries([...crds, ...templates]) as Record<string, string>),
    // A release record holds its chart's files but not its subcharts', so there the bundle counts once and not twice.
    "charts/bundle/Chart.yaml": toYaml({ apiVersion: "v2", name: "bundle", type: "library", version }),
    "charts/bundle/templates/_bundle.tpl": pieces.join(""),
  };
}
