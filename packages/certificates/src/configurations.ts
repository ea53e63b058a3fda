import { createHash } from "node:crypto";
import { a, type KindRef } from "@keelson/client";
import { trusts, type Certificate } from "./certificate.js";
import type { Context } from "./options.js";
import { decode } from "./state.js";

export type Configuration = a.MutatingWebhookConfiguration;
type Entry = NonNullable<Configuration["webhooks"]>[number];
/** An entry of a configuration. Its `clientConfig` is filled in when it is registered. */
export type Webhook = Omit<Entry, "clientConfig">;
export type Phase = "mutate" | "validate";

export interface Registration {
  /** Called at `/mutate/<path>`. */
  mutate?: readonly Webhook[];
  /** Called at `/validate/<path>`. */
  validate?: readonly Webhook[];
  labels?: Record<string, string>;
  annotations?: Record<string, string>;
}

export const phases: readonly Phase[] = ["mutate", "validate"];
export const kinds: Record<Phase, KindRef<Configuration>> = {
  mutate: a.MutatingWebhookConfiguration,
  validate: a.ValidatingWebhookConfiguration,
};

/** Of its own, so that an installer's server-side apply neither removes nor claims what the replicas write. */
export const fieldManager = "keelson-certificates";

/** On a configuration, the digest of the registration that was last written to it. */
export const registrationAnnotation = "keelson.dev/registration";

/**
 * A registration's digest. On the shared Secret it asks whether any replica still has that registration. On a configuration
 * it says that those replicas would answer, which the ones of Keelson 0.1 do not.
 */
export const rollCallAnnotation = "keelson.dev/roll-call";

export function registrationDigest(registration: Registration): string {
  return createHash("sha256").update(JSON.stringify(registration)).digest("hex");
}

export function digestOn(configuration: Configuration | undefined): string | undefined {
  return configuration?.metadata?.annotations?.[registrationAnnotation];
}

/** Of the entry that a first registration starts with, and that matches no write. */
export const probeName = "probe.keelson.dev";

export function isEnforcing(configuration: Configuration | undefined, context: Context): boolean {
  return ownEntries(configuration, context).some(({ name }) => name !== probeName);
}

/** The entries that call this webhook's Service. */
export function ownEntries(configuration: Configuration | undefined, { name, namespace }: Context): Entry[] {
  return (configuration?.webhooks ?? []).filter(
    ({ clientConfig: { service } }) => service?.name === name && service.namespace === namespace,
  );
}

export function pathsIn(entries: readonly Entry[]): string[] {
  const segment = /^\/(?:mutate|validate)\/([^/]+)$/;
  return entries.flatMap(({ clientConfig }) => segment.exec(clientConfig.service?.path ?? "")?.[1] ?? []);
}

export function allTrust(entries: readonly Entry[], certificate: Certificate): boolean {
  return entries.every(({ clientConfig }) => trusts(decode(clientConfig.caBundle), certificate));
}

/** For `metadata`. Empty when no owner is configured. */
export async function ownership({ client, owner, signal }: Context): Promise<Configuration["metadata"]> {
  if (!owner) return {};
  const { metadata } = await client.get(a.ClusterRole, { name: owner }, { signal });
  const type = { apiVersion: "rbac.authorization.k8s.io/v1", kind: "ClusterRole" };
  return { ownerReferences: [{ ...type, name: owner, uid: metadata?.uid ?? "" }] };
}
