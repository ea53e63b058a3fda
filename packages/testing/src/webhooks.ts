import { randomUUID } from "node:crypto";
import type { Phase } from "@keelson/admission";
import { a, ApiError, type Client, type KindRef } from "@keelson/client";
import { webhooksOf, type Description, type Webhook } from "@keelson/module";
import { waitUntil } from "./wait.js";

export interface WebhookRegistration {
  /** Of both configurations. */
  name: string;
  /** Where the module runs. It must exist. */
  namespace: string;
  /** Such as `https://127.0.0.1:3000`. */
  url: string;
  /** The secret last segment of the URLs. */
  path: string;
  /** PEM. */
  ca: string;
  /** When given, only requests in these namespaces, or about cluster-scoped objects, are sent. A Namespace is in itself. */
  only?: readonly string[];
}

const kinds: Record<Phase, KindRef<a.ValidatingWebhookConfiguration>> = {
  mutate: a.MutatingWebhookConfiguration,
  validate: a.ValidatingWebhookConfiguration,
};
const phases = ["mutate", "validate"] as const;
const probeLabel = "keelson.dev/probe";

/** Points the API server at a module that listens on a URL, and resolves once the server has begun to call it. */
export async function registerWebhooks(
  client: Client,
  description: Description,
  { name, namespace, url, path, ca, only }: WebhookRegistration,
): Promise<void> {
  await Promise.all(
    phases.map(async phase => {
      const clientConfig = { url: `${url}/${phase}/${path}`, caBundle: Buffer.from(ca).toString("base64") };
      const webhooks = webhooksOf(description, phase, { namespace, clientConfig }).map(webhook =>
        only ? confined(webhook, only) : webhook,
      );
      if (webhooks.length === 0) return void (await client.delete(kinds[phase], { name }));

      const token = randomUUID();
      const configuration = { metadata: { name }, webhooks: [...webhooks, tripwire(token, clientConfig)] };
      await client.apply(kinds[phase], configuration, { force: true });
      await waitUntil(() => trips(client, namespace, token), { what: `the API server to load the ${phase} webhook` });
    }),
  );
}

/** Given the `namespace` that they were registered with, it resolves only once the API server has stopped calling them. */
export async function unregisterWebhooks(client: Client, name: string, namespace?: string): Promise<void> {
  await Promise.all(
    phases.map(async phase => {
      const found = namespace ? await client.find(kinds[phase], { name }) : undefined;
      await client.delete(kinds[phase], { name });
      const token = found?.webhooks?.at(-1)?.objectSelector?.matchLabels?.[probeLabel];
      if (!namespace || !token) return;
      // A test may have deleted the namespace, and that must not fail its stop.
      const isLoaded = (): Promise<boolean> => trips(client, namespace, token).catch(() => false);
      await waitUntil(async () => !(await isLoaded()), { what: `the API server to drop the ${phase} webhook` });
    }),
  );
}

/**
 * The API server holds a namespace selector against the object's own labels if its plural is `namespaces`, in any group.
 * An entry that can get such objects needs a condition instead. The others keep the selector, which can also place a
 * Namespace whose name is generated.
 */
function confined(webhook: Webhook, only: readonly string[]): Webhook {
  const { rules = [], matchConditions = [], namespaceSelector } = webhook;
  const escapesSelectors = rules.some(
    ({ apiGroups = [], resources = [] }) =>
      apiGroups.some(group => group !== "") && resources.some(name => /^(namespaces|\*)(\/|$)/.test(name)),
  );
  if (escapesSelectors) {
    const expression = `request.?namespace.orValue("") in ${JSON.stringify(["", ...only])}`;
    return { ...webhook, matchConditions: [...matchConditions, { name: "only", expression }] };
  }
  const limit = { key: "kubernetes.io/metadata.name", operator: "In", values: [...only] };
  return {
    ...webhook,
    namespaceSelector: { matchExpressions: [...(namespaceSelector?.matchExpressions ?? []), limit] },
  };
}

/**
 * A configuration takes effect a moment after it is written. This entry shows when: it matches only objects that carry
 * `token`, and its condition cannot be evaluated, so the server refuses them without calling anyone.
 */
function tripwire(token: string, clientConfig: Webhook["clientConfig"]): Webhook {
  return {
    name: "loaded.keelson.dev",
    admissionReviewVersions: ["v1"],
    clientConfig,
    failurePolicy: "Fail",
    sideEffects: "None",
    objectSelector: { matchLabels: { [probeLabel]: token } },
    matchConditions: [{ name: "loaded", expression: `object.absent == "${token}"` }],
    rules: [{ apiGroups: [""], apiVersions: ["v1"], operations: ["CREATE"], resources: ["configmaps"] }],
  };
}

async function trips(client: Client, namespace: string, token: string): Promise<boolean> {
  const probe = { metadata: { name: "keelson-probe", namespace, labels: { [probeLabel]: token } } };
  try {
    await client.create(a.ConfigMap, probe, { dryRun: true });
    return false;
  } catch (error) {
    if (error instanceof ApiError && error.message.includes(token)) return true;
    throw error;
  }
}
