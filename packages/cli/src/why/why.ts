import { a, ApiError, type Client, type KubernetesObject, type Resource } from "@keelson/client";
import { digestOf, type Question } from "@keelson/module";
import { connect, type ClusterOptions } from "../cluster.js";
import { messageOf, print, printJson, UserError, warn } from "../output.js";
import { ask, findModules, type Replica } from "./ask.js";
import { findKind } from "./kind.js";
import { explain, type Findings } from "./text.js";

export interface WhyOptions extends ClusterOptions {
  module?: string;
  moduleNamespace?: string;
  json?: boolean;
}

type Metadata = NonNullable<KubernetesObject["metadata"]>;

/** A question travels in base64, in a header, and a pod takes 16 kB of those. */
const mostMetadata = 9000;

export async function why(object: string, options: WhyOptions): Promise<void> {
  const [, kind, name] = /^([^/]+)\/([^/]+)$/.exec(object) ?? [];
  if (!kind || !name) throw new UserError(`Give the object as KIND/NAME, such as pod/web; received "${object}"`);
  const { client } = await connect(options);
  const findings = await gather(client, kind, name, options).finally(() => client.close());

  const replicas = findings.modules.flatMap(each => each.replicas);
  for (const each of replicas) if ("error" in each) warn(`${each.pod} did not answer: ${each.error}`);
  if (!replicas.some(each => "answer" in each)) {
    throw new UserError("No replica answered. Asking takes get on pods/proxy, and an API server that can reach pods");
  }
  if (options.json) printJson(findings);
  else print(explain(findings, Date.now()).join("\n"));
}

async function gather(client: Client, given: string, name: string, options: WhyOptions): Promise<Findings> {
  const resource = await findKind(client, given);
  const { group, kind, plural, namespaced } = resource;
  const namespace = namespaced ? (options.namespace ?? (await client.target()).namespace ?? "default") : undefined;
  const running = await findModules(client, options.moduleNamespace, options.module);
  const metadata = await metadataOf(client, resource, { name, namespace });
  const question = {
    group,
    kind,
    plural,
    namespace,
    name,
    ...(metadata && { uid: metadata.uid, metadata: forFilters(metadata) }),
  };
  const modules = running.map(async module => {
    const replicas = await ask(client, module, question).catch((error: unknown): Replica[] => {
      // Someone who may ask one module need not be allowed to ask its neighbours.
      if (running.length === 1) throw error;
      return module.pods.map(pod => ({ pod: pod.metadata!.name!, error: messageOf(error) }));
    });
    return { name: module.name, namespace: module.namespace, replicas };
  });
  return {
    ...{ group, kind, namespace, name },
    state: metadata
      ? metadata.deletionTimestamp
        ? "terminating"
        : "present"
      : metadata === null
        ? "unknown"
        : "absent",
    finalizers: metadata?.finalizers ?? [],
    modules: await Promise.all(modules),
    failure: metadata ? await lastFailure(client, metadata) : undefined,
  };
}

/** Undefined if there is no such object, and null if the user may not know. */
async function metadataOf(
  client: Client,
  { group, version, kind, plural }: Resource,
  at: { name: string; namespace?: string },
): Promise<Metadata | undefined | null> {
  try {
    return (await client.find<KubernetesObject>({ group, version, kind, plural }, at))?.metadata;
  } catch (error) {
    if (!(error instanceof ApiError && error.status === 403)) throw error;
    warn(`${messageOf(error)}. So filters and finalizers are not checked`);
    return null;
  }
}

/** An annotation can be large, and can hold a Secret's values. */
function forFilters({ labels, annotations = {}, deletionTimestamp }: Metadata): Question["metadata"] {
  const digests = Object.fromEntries(Object.entries(annotations).map(([key, value]) => [key, digestOf(value)]));
  const sent = { labels, annotations: digests, deletionTimestamp: deletionTimestamp && String(deletionTimestamp) };
  if (JSON.stringify(sent).length <= mostMetadata) return sent;
  warn("The object has too many labels and annotations to send, so filters are not checked");
  return undefined;
}

/** Records hold no messages. Those of failures that last are in Events, for whoever may read these. */
async function lastFailure(client: Client, { uid, namespace = "default" }: Metadata): Promise<Findings["failure"]> {
  const fieldSelector = `involvedObject.uid=${uid},type=Warning`;
  const { items } = await client.list(a.CoreEvent, { namespace, fieldSelector }).catch(() => ({ items: [] }));
  return items
    .filter(({ reason }) => reason === "ReconcileFailed" || reason === "FinalizeFailed")
    .map(({ reason = "", message = "", series, eventTime }) => {
      return { at: new Date(series?.lastObservedTime ?? eventTime ?? 0).getTime(), reason, message };
    })
    .sort((one, other) => one.at - other.at)
    .at(-1);
}
