import { createHash } from "node:crypto";
import { isIP } from "node:net";
import { checkServerIdentity, createSecureContext, rootCertificates } from "node:tls";
import type { ConnectionOptions, SecureContextOptions } from "node:tls";
import type { Cluster } from "@kubernetes/client-node/dist/config_types.js";
import { messageOf } from "../errors.js";
import { Client, ProxyAgent } from "../http/undici.js";
import type { Endpoint } from "./credentials.js";

export interface Keys {
  ca?: Buffer;
  cert?: Buffer | string;
  key?: Buffer | string;
}

/** Below the 60 s after which common load balancers drop an idle connection, and the API server's own 90 s. */
const KEEP_ALIVE = { keepAliveTimeout: 50_000, keepAliveMaxTimeout: 50_000 };

/** Like Go, and unlike OpenSSL, it takes any of these certificates as an anchor, even one that is not a root. */
export function trusting(ca: SecureContextOptions["ca"]): SecureContextOptions {
  return { ca, allowPartialTrustChain: true };
}

function tlsOptions(cluster: Cluster, { ca, cert, key }: Keys): ConnectionOptions {
  if (cluster.skipTLSVerify && ca)
    throw new Error("insecure-skip-tls-verify cannot be combined with a certificate authority");
  const options: ConnectionOptions = { secureContext: createSecureContext({ ...trusting(ca), cert, key }) };
  if (cluster.skipTLSVerify) options.rejectUnauthorized = false;
  const name = cluster.tlsServerName;
  if (name) {
    options.checkServerIdentity = (_host, certificate) => checkServerIdentity(name, certificate);
    // An address can be verified, but is not allowed in SNI.
    if (!isIP(name)) options.servername = name;
  }
  return options;
}

function parseUrl(field: string, text: string, schemes: string[]): URL {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (url && schemes.includes(url.protocol.slice(0, -1))) return url;
  const withoutPassword = text.replace(/[^/]*@/, "");
  throw new Error(
    `${field} must be a URL with the scheme ${schemes.join(" or ")}; received ${JSON.stringify(withoutPassword)}`,
  );
}

export function createEndpoint(cluster: Cluster, keys: Keys): Endpoint {
  try {
    const server = cluster.server.includes("://") ? cluster.server : `https://${cluster.server}`;
    const { origin, pathname } = parseUrl("server", server, ["https", "http"]);
    const proxy = cluster.proxyUrl && parseUrl("proxy-url", cluster.proxyUrl, ["http", "https", "socks5"]);
    const tls = tlsOptions(cluster, keys);
    // kubectl checks a proxy against the cluster's authority. Public ones are accepted beside it.
    const isTls = proxy && proxy.protocol === "https:" && keys.ca;
    const proxyTls = isTls
      ? { secureContext: createSecureContext(trusting([keys.ca!, ...rootCertificates])) }
      : undefined;
    const identity = JSON.stringify([cluster, ...[keys.ca, keys.cert, keys.key].map(String)]);
    return {
      origin,
      prefix: pathname.replace(/\/+$/, ""),
      fingerprint: createHash("sha256").update(identity).digest("hex"),
      dial(signal) {
        const connect = { ...tls, signal };
        if (!proxy) return new Client(origin, { ...KEEP_ALIVE, connect });
        return new ProxyAgent({ ...KEEP_ALIVE, uri: proxy.href, connections: 1, requestTls: connect, proxyTls });
      },
    };
  } catch (cause) {
    throw new Error(
      `Could not use the cluster ${JSON.stringify(cluster.name)} of the kubeconfig: ${messageOf(cause)}`,
      { cause },
    );
  }
}
