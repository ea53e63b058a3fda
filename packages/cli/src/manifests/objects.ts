import { profileOf } from "@keelson/compat";
import { withProtection } from "@keelson/kinds";
import {
  clusterRolesOf,
  defaultFailurePolicy,
  type FailurePolicy,
  type Plan,
  type PolicyRule,
  type WebhooksFile,
} from "@keelson/module";
import { sides, type ClusterObject, type Installation, type Side } from "./plan.js";
import { namespaceLabels } from "./values.js";
import { budgetOf, deploymentOf, payloadSecretName, serviceOf, webhooksFile } from "./workloads.js";

/** On everything that belongs to one module alone, with the module's name as its value. */
export const moduleLabel = "keelson.dev/module";

/** On the Secrets that hold a bundle, with the start of its SHA-256 as its value. */
const bundleLabel = "keelson.dev/bundle";

const rbacGroup = "rbac.authorization.k8s.io";

/** Every object that the module could have, needed or not, in the order in which to apply them. */
export type Parts = { namespace: ClusterObject } & Record<"common" | "payload" | Side, ClusterObject[]>;

/**
 * What the admission pods register. No installer applies the webhook configurations themselves: it would make them
 * block before a pod serves, and take their CA and path away in an upgrade.
 *
 * A pod plans its entries itself, with its own variables. Those given here are for whoever reads the manifests, and for
 * pods of a release that does not plan.
 */
export function webhooksFileOf({ description, webhooks }: Plan, failurePolicy?: FailurePolicy): Required<WebhooksFile> {
  const { names, config, exempt } = description;
  const planned = {
    failurePolicy: failurePolicy ?? defaultFailurePolicy(config),
    timeoutSeconds: config.webhookTimeoutSeconds,
    ...(exempt && { exempt }),
  };
  return { ...webhooks, labels: { [moduleLabel]: names.module }, annotations: {}, planned };
}

export function partsOf(plan: Installation): Parts {
  const { description, namespace, payload } = plan;
  const { module } = description.names;
  const roles = clusterRolesOf(description.config);
  const { cluster, own, confined } = plan.permissions;
  const webhooks = JSON.stringify(webhooksFileOf(plan), null, 2);
  const core = (kind: string, name: string, fields = {}): ClusterObject => ({
    ...{ apiVersion: "v1", kind, metadata: { name, namespace } },
    ...fields,
  });
  const grant = (kind: "Role" | "ClusterRole", name: string, rules: PolicyRule[], at = namespace): ClusterObject[] => {
    const head = {
      apiVersion: `${rbacGroup}/v1`,
      kind,
      metadata: kind === "Role" ? { name, namespace: at } : { name },
    };
    const subjects = [{ kind: "ServiceAccount", name: module, namespace }];
    return [
      { ...head, rules },
      { ...head, kind: `${kind}Binding`, roleRef: { apiGroup: rbacGroup, kind, name }, subjects },
    ];
  };
  const labelled = (objects: ClusterObject[]): ClusterObject[] =>
    objects.map(object => ({
      ...object,
      metadata: { ...object.metadata, labels: { ...object.metadata.labels, [moduleLabel]: module } },
    }));

  return {
    namespace: {
      apiVersion: "v1",
      kind: "Namespace",
      metadata: { name: namespace, labels: namespaceLabels(plan), annotations: withProtection() },
    },
    common: labelled([
      core("ServiceAccount", module),
      ...confined.flatMap(([at, rules]) => grant("Role", roles.derived, rules, at)),
      ...grant("ClusterRole", roles.derived, cluster.derived),
      ...grant("ClusterRole", roles.declared, cluster.declared),
      ...grant("Role", `${module}-store`, own.store),
    ]),
    payload: labelled(
      (payload.inSecrets ? payload.files : []).map(([file, content], index) => ({
        apiVersion: "v1",
        kind: "Secret",
        type: "Opaque",
        ...(profileOf(description.config).keepsBundles && { immutable: true }),
        metadata: {
          name: payloadSecretName(plan, index),
          namespace,
          // Helm would print a digest such as 89e351463569 unquoted, and other readers of YAML would take it for a number.
          labels: { [bundleLabel]: `sha256-${payload.hash.slice(0, 12)}` },
        },
        data: { [file]: content.toString("base64") },
      })),
    ),
    admission: labelled([
      ...grant("ClusterRole", roles.webhooks, cluster.webhooks),
      ...grant("Role", `${module}-identity`, own.identity),
      core("ConfigMap", `${module}-webhooks`, { data: { [webhooksFile]: webhooks } }),
      serviceOf("admission", plan),
      deploymentOf("admission", plan, webhooks),
      budgetOf(plan),
    ]),
    watcher: labelled([serviceOf("watcher", plan), deploymentOf("watcher", plan, webhooks)]),
  };
}

/** What the module needs beside its CRDs, in the order in which to apply it. */
export function objectsOf(plan: Installation): ClusterObject[] {
  const parts = partsOf(plan);
  const needed = sides.filter(side => plan.roles[side]);
  const namespace = plan.description.config.createNamespace === false ? [] : [parts.namespace];
  return [...namespace, ...parts.common, ...parts.payload, ...needed.flatMap(side => parts[side])];
}
