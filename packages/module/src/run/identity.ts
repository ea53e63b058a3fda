import { existsSync, readFileSync } from "node:fs";
import type { WebhookServer } from "@keelson/admission";
import { issueCertificate, WebhookIdentity, type Registration } from "@keelson/certificates";
import { identityNamesOf } from "../config/names.js";
import { ConfigurationError, refuse, text } from "../config/refuse.js";
import { certificateVariables, readIdentityVariables, secretPath, type Settings } from "../config/settings.js";
import { variable } from "../config/variables.js";
import type { Definition } from "../plan/definition.js";
import type { Surroundings } from "./data.js";
import { registrationOf, type WebhooksFile } from "./registration.js";
import type { ServeOptions } from "./runtime.js";

/** The certificate and secret path under which a process serves. */
export interface Identity extends Pick<ServeOptions, "tls" | "path" | "waitingFor"> {
  /** Whether the API server calls the webhooks. Absent where they are not this process's to register. */
  registered?(): boolean;
  /** Called once the server listens. `loaded` resolves when it answers reviews. */
  serving?(server: WebhookServer, loaded: Promise<void>): void;
}

export interface IdentityOptions extends Surroundings {
  definition: Definition;
  settings: Settings;
  env: NodeJS.ProcessEnv;
  /** Absent where the webhooks are not this process's to register. */
  webhooks: WebhooksFile | undefined;
  /** Given the shared identity before it starts, if there is one. */
  onShared(identity: WebhookIdentity): void;
}

const apiPathFile = "/app/api-path/value";
const defaultFiles = { SSL_CERT_PATH: "/etc/certs/tls.crt", SSL_KEY_PATH: "/etc/certs/tls.key" };

/** How long `/healthz` may wait for the shared certificate. */
const sharedWaitMs = 1000;

/** Throws a `ConfigurationError` at once for a bad variable. What it returns does the slow part. */
export function planIdentity(options: IdentityOptions): () => Promise<Identity> {
  const { env, settings, webhooks, definition, namespace, log } = options;
  const path = givenPath(env);
  const hasVariables = certificateVariables.some(name => variable(env, name, text));
  if (webhooks && hasVariables) {
    throw new ConfigurationError(
      "SSL_CERT_PATH and SSL_KEY_PATH cannot be combined with KEELSON_WEBHOOKS_FILE; to supply a certificate, " +
        "name its Secret in KEELSON_CERTIFICATE_SECRET (the chart's certificates.secretName)",
    );
  }
  if (webhooks) return managed(options, registrationOf(webhooks, definition, namespace), path);

  if (hasVariables || Object.values(defaultFiles).every(file => existsSync(file))) {
    const file = (name: keyof typeof defaultFiles): string => {
      const found = variable(env, name, text) ?? defaultFiles[name];
      return existsSync(found) ? found : refuse(name, "the path of a PEM file that exists", found);
    };
    const tls = { certPath: file("SSL_CERT_PATH"), keyPath: file("SSL_KEY_PATH") };
    if (path === undefined && settings.role !== "watcher") {
      log.warn("PEPR_API_PATH is not set, so /mutate and /validate answer anyone who can reach them");
    }
    return () => Promise.resolve({ tls, path });
  }

  if (settings.role === "watcher") return async () => ({ tls: await throwAway() });
  throw new ConfigurationError(
    "Admission needs a certificate: set SSL_CERT_PATH and SSL_KEY_PATH to PEM files, or run the module with " +
      "`keelson dev`, or install what `keelson build` writes, which issues one in the cluster",
  );
}

/** The certificate and path are shared through the cluster, and the replica registers its webhooks once it serves. */
function managed(options: IdentityOptions, registration: Registration, path?: string): () => Promise<Identity> {
  const { env, definition, client, namespace, signal, log } = options;
  const identity = new WebhookIdentity({
    ...identityNamesOf(definition.config),
    ...{ client, namespace, path, signal, logger: log },
    suppliedSecret: variable(env, "KEELSON_CERTIFICATE_SECRET", text),
    trustDelayMs: readIdentityVariables(env).trustDelayMs,
  });
  const start = (): WebhookIdentity => (options.onShared(identity), identity.start());
  return async () => ({
    tls: await start().loaded(AbortSignal.timeout(sharedWaitMs)).catch(throwAway),
    path: () => identity.paths(),
    waitingFor: () => (identity.waitingFor ? [identity.waitingFor] : []),
    registered: () => identity.registered,
    serving(server, loaded) {
      identity.on("certificate", certificate => server.setCertificate(certificate));
      if (identity.certificate) server.setCertificate(identity.certificate);
      loaded
        .then(() => identity.register(registration, { restore: definition.config.restoreWebhooks }))
        .catch((err: unknown) => {
          if (!signal.aborted) log.error({ err }, "Could not register the webhooks");
        });
    },
  });
}

/** Enough for probes and scrapes, which do not verify it. */
function throwAway(): Promise<{ cert: string; key: string }> {
  return issueCertificate({ hosts: ["localhost"], lifetimeMs: 3650 * 86_400_000 });
}

function givenPath(env: NodeJS.ProcessEnv): string | undefined {
  const inFile = (): string =>
    existsSync(apiPathFile) ? secretPath(apiPathFile, readFileSync(apiPathFile, "utf8")) : "";
  return (readIdentityVariables(env).path ?? inFile()) || undefined;
}
