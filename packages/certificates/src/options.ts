import { inspect } from "node:util";
import { silentLogger, systemClock, type a, type Client, type Clock, type Logger } from "@keelson/client";

export interface IdentityNames {
  /** Of the Service and of both webhook configurations. The replicas share the Secret `<name>-identity`. */
  name: string;
  /** Take certificates from this Secret's `tls.crt`, `tls.key` and `ca.crt`, and issue none. */
  suppliedSecret?: string;
  /** Begin with this Secret's `tls.crt` and `tls.key`, if the configurations already trust them. */
  adoptedSecret?: string;
  /** A ClusterRole. When it is deleted, Kubernetes deletes the registered configurations and the shared Secret. */
  owner?: string;
}

export interface WebhookIdentityOptions extends IdentityNames {
  client: Client;
  /** Of the Service and the Secrets. */
  namespace: string;
  /** The secret last segment of the webhooks' URLs. Default: the one in use, or else a random one. */
  path?: string;
  /** Of issued certificates. Default 90 days. */
  lifetimeMs?: number;
  /** How long a new authority or path is published before it is used. Default 30,000. */
  trustDelayMs?: number;
  /** Stops it. */
  signal?: AbortSignal;
  logger?: Logger;
  /** Default: the system's timers, and the API server's date. */
  clock?: Clock;
}

/** The options with their defaults, as every part receives them. `signal` aborts when the identity stops. */
export type Context = WebhookIdentityOptions &
  Required<Pick<WebhookIdentityOptions, "trustDelayMs" | "signal" | "logger" | "clock">> & { host: string };

type Rules = NonNullable<a.Role["rules"]>;

export function contextOf(options: WebhookIdentityOptions, stopped: AbortSignal): Context {
  const { name, namespace, path, lifetimeMs, trustDelayMs = 30_000 } = options;
  for (const [key, value] of Object.entries({ name, namespace })) {
    if (typeof value !== "string" || !/^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$/.test(value)) {
      throw new RangeError(`${key} must be a DNS label; received ${inspect(value)}`);
    }
  }
  if (path !== undefined && !/^[\w.~-]+$/.test(path)) {
    throw new RangeError('path must hold only letters, digits and the characters "_", ".", "~", "-"');
  }
  if (!(trustDelayMs >= 0)) throw new RangeError(`trustDelayMs must be at least 0; received ${inspect(trustDelayMs)}`);
  const shortestMs = Math.max(10 * trustDelayMs, 10_000);
  if (lifetimeMs !== undefined && !(lifetimeMs >= shortestMs && Number.isFinite(lifetimeMs))) {
    throw new RangeError(
      `lifetimeMs must be at least ${shortestMs}, to renew in time; received ${inspect(lifetimeMs)}`,
    );
  }
  return {
    ...options,
    trustDelayMs,
    host: `${name}.${namespace}.svc`,
    logger: options.logger ?? silentLogger,
    // It is the API server that judges a certificate's dates, and all replicas then agree about them too.
    clock: options.clock ?? { ...systemClock, now: () => options.client.serverNow() },
    signal: options.signal ? AbortSignal.any([options.signal, stopped]) : stopped,
  };
}

export function sharedSecretOf(name: string): string {
  return `${name}-identity`;
}

/** What a replica needs. Even `create` is limited by name, which Kubernetes honours for server-side apply. */
export function identityRules(names: IdentityNames): { cluster: Rules; namespace: Rules } {
  const rule = (group: string, resources: string[], name: string | undefined, verbs: string[]): Rules =>
    name ? [{ apiGroups: [group], resources, resourceNames: [name], verbs }] : [];
  const read = ["get", "list", "watch"];
  const write = [...read, "create", "update", "patch", "delete"];
  const configurations = ["mutatingwebhookconfigurations", "validatingwebhookconfigurations"];
  return {
    cluster: [
      ...rule("admissionregistration.k8s.io", configurations, names.name, write),
      ...rule("rbac.authorization.k8s.io", ["clusterroles"], names.owner, ["get"]),
    ],
    namespace: [
      ...rule("", ["secrets"], sharedSecretOf(names.name), write),
      ...rule("", ["secrets"], names.adoptedSecret, ["get"]),
      ...rule("", ["secrets"], names.suppliedSecret, read),
    ],
  };
}
