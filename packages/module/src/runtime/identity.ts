import { existsSync, readFileSync } from "node:fs";
import type { WebhookServer } from "@keelson/admission";
import { ConfigurationError, refuse, text } from "../config/refuse.js";
import type { Settings } from "../config/settings.js";
import { variable } from "../config/variables.js";
import type { Definition } from "../definition/definition.js";
import type { Surroundings } from "./data.js";
import type { ServeOptions } from "./runtime.js";

/** The certificate and secret path under which a process serves. */
export interface Identity extends Pick<ServeOptions, "tls" | "path" | "waitingFor"> {
  /** Called once the server listens. `loaded` resolves when it answers reviews. */
  serving?(server: WebhookServer, loaded: Promise<void>): void;
}

export interface IdentityOptions extends Surroundings {
  definition: Definition;
  settings: Settings;
  env: NodeJS.ProcessEnv;
}

const apiPathFile = "/app/api-path/value";

/** Throws a `ConfigurationError` at once for a bad variable. What it returns does the slow part. */
export function planIdentity({ env, settings, log }: IdentityOptions): () => Promise<Identity> {
  const file = (name: string, fallback: string): string => {
    const path = variable(env, name, text) ?? fallback;
    return existsSync(path) ? path : refuse(name, "the path of a PEM file that exists", path);
  };
  const tls = {
    certPath: file("SSL_CERT_PATH", "/etc/certs/tls.crt"),
    keyPath: file("SSL_KEY_PATH", "/etc/certs/tls.key"),
  };
  const path = givenPath(env);
  if (path === undefined && settings.role !== "watcher") {
    log.warn("PEPR_API_PATH is not set, so /mutate and /validate answer anyone who can reach them");
  }
  return () => Promise.resolve({ tls, path });
}

function givenPath(env: NodeJS.ProcessEnv): string | undefined {
  const path =
    variable(env, "PEPR_API_PATH", text) ?? (existsSync(apiPathFile) ? readFileSync(apiPathFile, "utf8") : "");
  // The value is a secret, so this is the one refusal that does not show it.
  if (!/^[\w.~-]*$/.test(path.trim())) {
    throw new ConfigurationError('PEPR_API_PATH must hold only letters, digits and the characters "_", ".", "~", "-"');
  }
  return path.trim() || undefined;
}
