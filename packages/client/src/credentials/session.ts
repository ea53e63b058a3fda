import { readFileSync } from "node:fs";
import { messageOf } from "../errors.js";
import type { Logger } from "../logger.js";
import { KubeConfig } from "./client-node.js";
import type { Session } from "./credentials.js";
import { select, type FullUser, type Selection, type Source } from "./kubeconfig.js";
import { idTokenOf } from "./oidc.js";
import { runPlugin } from "./plugin.js";
import { createEndpoint, type Keys } from "./endpoint.js";

interface Material extends Keys {
  token: string | undefined;
  expiresAt?: number;
}

/** Certificates, keys and tokens from the kubeconfig, the files that it names, or an `auth-provider`. */
async function readMaterial(selection: Selection, logger: Logger): Promise<Material> {
  const { cluster, user, context } = selection;
  const read = (data?: string, file?: string): Buffer | undefined =>
    data ? Buffer.from(data, "base64") : file ? readFileSync(file) : undefined;
  try {
    const token = user.tokenFile ? readFileSync(user.tokenFile, "utf8").trim() : user.token?.trim();
    if (user.tokenFile && !token) throw new Error(`${user.tokenFile} is empty`);
    const material = {
      ca: read(cluster.caData, cluster.caFile),
      cert: read(user.certData, user.certFile),
      key: read(user.keyData, user.keyFile),
      token,
    };
    // TLS would leave the certificate out, and the server would take the caller for someone else.
    if (material.cert && !material.key) throw new Error("it has a client-certificate and no client-key");
    if (token || !user.authProvider) return material;
    const provided = user.authProvider.name === "oidc" ? idTokenOf(user, logger) : fromOtherProvider(selection);
    return { ...material, ...(await provided) };
  } catch (cause) {
    throw new Error(`Could not load the credentials of context ${JSON.stringify(context)}: ${messageOf(cause)}`, {
      cause,
    });
  }
}

/** The official library still has `gcp` and `azure`, which kubectl has dropped. */
async function fromOtherProvider({ cluster, user }: Selection): Promise<{ token: string }> {
  const config = new KubeConfig();
  config.loadFromClusterAndUser(cluster, { name: user.name, authProvider: user.authProvider });
  const options: { headers?: { Authorization?: string } } = {};
  // The public methods around this one also build a Node agent, and refuse the plain HTTP of `kubectl proxy`.
  await config["applyAuthorizationHeader"](options);
  const token = options.headers?.Authorization?.replace("Bearer ", "").trim();
  if (token) return { token };
  throw new Error(`its auth-provider ${JSON.stringify(user.authProvider.name)} is not supported; use an exec plugin`);
}

/** undici sends an array as repeated headers, and each character as one byte. */
function impersonation({ name, impersonateUser, impersonate = {} }: FullUser): Record<string, string[]> {
  const { "as-uid": uid, "as-groups": groups, "as-user-extra": extra } = impersonate;
  const headers = [
    ["user", impersonateUser] as const,
    ["uid", uid] as const,
    ["group", groups] as const,
    ...Object.entries(extra ?? {}).map(([key, values]) => [`extra-${escapeKey(key)}`, values] as const),
  ].filter(([, value]) => value && [value].flat().length > 0);
  if (headers.length > 0 && !impersonateUser) {
    throw new Error(`User ${JSON.stringify(name)} has as-uid, as-groups or as-user-extra without "as"`);
  }
  const bytes = (value: unknown): string => Buffer.from(String(value)).toString("latin1");
  return Object.fromEntries(headers.map(([header, value]) => [`impersonate-${header}`, [value].flat().map(bytes)]));
}

function escapeKey(key: string): string {
  return encodeURIComponent(key).replace(/[()]/g, mark => `%${mark.charCodeAt(0).toString(16)}`);
}

export async function loadSession(source: Source, logger: Logger): Promise<Session> {
  const selection = select(source);
  const { cluster, user, context, namespace } = selection;
  const material = await readMaterial(selection, logger);
  const headers: Record<string, string> = { accept: "application/json, */*", "user-agent": "keelson" };
  Object.assign(headers, impersonation(user));

  if (user.exec && !material.token && !user.username) {
    const credential = await runPlugin(user, cluster, material.ca);
    material.token = credential.token;
    material.cert = credential.clientCertificateData ?? material.cert;
    material.key = credential.clientKeyData ?? material.key;
    material.expiresAt = Date.parse(credential.expirationTimestamp ?? "") || Infinity;
  }
  if (/[^ -~]/.test(material.token ?? "")) {
    throw new Error(`The token of user ${JSON.stringify(user.name)} holds a line break or a character outside ASCII`);
  }
  if (material.token) headers.authorization = `Bearer ${material.token}`;
  else if (user.username)
    headers.authorization = `Basic ${Buffer.from(`${user.username}:${user.password ?? ""}`).toString("base64")}`;
  return {
    target: { server: cluster.server, context, namespace },
    endpoint: createEndpoint(cluster, material),
    headers,
    expiresAt: material.expiresAt,
  };
}
