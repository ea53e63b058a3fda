import { a, ApiError, type Client, type GroupVersionKind, type KubernetesObject } from "@keelson/client";
import type { Plan } from "@keelson/module";
import { exceptionKind, makerKinds } from "@keelson/policy";
import { labelSelector } from "@keelson/watch";
import { connect, type ClusterOptions } from "../cluster.js";
import { isUninstalled, knownHome } from "../deploy/objects.js";
import { messageOf, progress, UserError, warn } from "../output.js";
import type { Sandbox } from "../project/sandbox.js";
import { readStores } from "../store/database.js";
import { openPolicies, policiesOf } from "./check.js";
import { excludingObjects } from "./exclude.js";
import { judge } from "./judge.js";
import { findModule } from "./module.js";
import { startReadOnlyProxy } from "./read-only-proxy.js";
import { Report, type ReportOptions } from "./report.js";
import { isOfKind, workloads } from "./workloads.js";

export interface AuditOptions extends ClusterOptions, ReportOptions {
  entryPoint?: string;
  moduleNamespace?: string;
  asIs?: boolean;
  exclude?: string[];
}

export async function audit(options: AuditOptions): Promise<number> {
  const module = findModule(options.entryPoint);
  const { client, context, server } = await connect(options);
  progress(`Auditing ${context} (${server})`);
  const proxy = await startReadOnlyProxy(client);
  let sandbox: Sandbox | undefined;
  try {
    await needNamespace(client, options.namespace);
    const opened = await openPolicies(module, { ...options, kubeconfig: proxy.kubeconfig }, name =>
      knownHome(client, name),
    );
    sandbox = opened.sandbox;
    return await auditWith(client, sandbox, opened.plan, options);
  } finally {
    await sandbox?.close();
    await Promise.all([proxy.close(), client.close()]);
  }
}

/** A misspelt namespace would otherwise pass its audit. */
async function needNamespace(client: Client, name: string | undefined): Promise<void> {
  if (name === undefined) return;
  await client.get(a.Namespace, { name }).catch((error: unknown) => {
    if (isMissing(error)) throw new UserError(`There is no namespace "${name}"; give --namespace one that exists`);
  });
}

async function auditWith(client: Client, sandbox: Sandbox, plan: Plan, options: AuditOptions): Promise<number> {
  const { description, namespace: moduleNamespace } = plan;
  const { namespace } = options;
  const stores = await readStores(client, { namespace: moduleNamespace, name: description.names.store });
  const store = Object.fromEntries(description.capabilities.map(({ name }) => [name, stores.get(name) ?? {}]));
  const seen = await viewed(client, plan);
  const hasExceptions = seen.some(object => isOfKind(object, exceptionKind));
  await sandbox.call("seed", {
    objects: [...seen, ...(hasExceptions ? await owners(client, plan, namespace) : [])],
    store,
  });

  const report = new Report(options);
  const review = judge(sandbox, plan, { inCluster: true, asIs: options.asIs });
  const isExcluded = excludingObjects(options.exclude ?? []);
  const read = new Set<string>();
  const unserved: GroupVersionKind[] = [];
  for (const kind of auditedKinds(plan, options)) {
    progress(`Reading ${kind.kind}`);
    let objects: KubernetesObject[] = [];
    try {
      if (namespace === undefined || (await client.resolve(kind)).namespaced)
        objects = (await client.list<KubernetesObject>(kind, { namespace })).items;
      read.add(`${kind.group}/${kind.kind}`);
    } catch (error) {
      if (await isUninstalled(client, kind, error)) warn(`The cluster does not serve ${kind.kind}`);
      else if (isMissing(error)) unserved.push(kind);
      else report.fault({ message: `Cannot list ${kind.kind}: ${messageOf(error)}` });
    }
    for (const object of objects) if (!isExcluded(object)) report.add(await review({ object }), object.metadata);
  }
  // A module may bind several versions, for clusters of several ages, and each version lists every object.
  for (const { group, version, kind } of unserved) {
    const message = `The cluster does not serve ${kind} as ${version}, although its CRD exists`;
    if (read.has(`${group}/${kind}`)) warn(message);
    else report.fault({ message });
  }
  return report.finish();
}

/** A view that cannot be read ends the audit, since a verdict from partial data would be wrong. */
async function viewed(client: Client, { description: { views } }: Plan): Promise<KubernetesObject[]> {
  const lists = views.map(async ({ kind, namespace, labels = {} }) => {
    try {
      return (await client.list<KubernetesObject>(kind, { namespace, labelSelector: labelSelector(labels) })).items;
    } catch (error) {
      if (!(await isUninstalled(client, kind, error)))
        throw new UserError(`Cannot fill the view of ${kind.kind}: ${messageOf(error)}`);
      warn(`The cluster does not serve ${kind.kind}, so its view is empty`);
      return [];
    }
  });
  return (await Promise.all(lists)).flat();
}

/** The workloads whose exceptions may cover what is audited. */
async function owners(client: Client, plan: Plan, namespace: string | undefined): Promise<KubernetesObject[]> {
  const audited = auditedKinds(plan);
  const lists = makerKinds
    .filter(({ makes }) => audited.some(({ kind }) => kind === makes))
    .map(kind =>
      client.list<KubernetesObject>(kind, { namespace }).catch((error: unknown) => {
        throw new UserError(`Cannot list ${kind.kind}, whose exceptions cover what it makes: ${messageOf(error)}`);
      }),
    );
  return (await Promise.all(lists)).flatMap(({ items }) => items);
}

function auditedKinds(plan: Plan, { asIs }: Pick<AuditOptions, "asIs"> = {}): GroupVersionKind[] {
  const bound = policiesOf(plan).map(({ binding }) => binding.kind);
  const kinds =
    !asIs && bound.some(({ group, kind }) => group === "" && kind === "Pod") ? [...bound, ...workloads] : bound;
  const distinct = new Map(kinds.map(kind => [`${kind.group}/${kind.version}/${kind.kind}`, kind]));
  return [...distinct.values()];
}

function isMissing(error: unknown): boolean {
  return error instanceof ApiError && error.status === 404;
}
