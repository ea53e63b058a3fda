import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import type { IncomingMessage } from "node:http";
import { request } from "node:https";
import { text } from "node:stream/consumers";
import { dump } from "js-yaml";
import { messageOf } from "../errors.js";
import type { Logger } from "../logger.js";
import { documentOf, type FullUser } from "./kubeconfig.js";
import { trusting } from "./endpoint.js";

type Config = Record<string, string | undefined>;

/** As in kubectl, a token counts as expired this long before it does. */
const EXPIRY_MARGIN_MS = 10_000;

/** By the refresh token that was spent. It may be good only once, and a kubeconfig may be read-only. */
const renewals = new Map<string, Promise<Config>>();

/**
 * The ID token of an `oidc` auth-provider, renewed if it has expired. The official library's renewal cannot work: it
 * passes its own dependency a string for a URL, and would neither use the client's secret nor save the new tokens.
 */
export async function idTokenOf(user: FullUser, logger: Logger): Promise<{ token: string; expiresAt: number }> {
  const config = (user.authProvider.config ?? {}) as Config;
  const key = config["refresh-token"] ?? "";
  let latest = config;
  if (!isUsable(config)) {
    const earlier = renewals.get(key) ?? Promise.resolve(config);
    const renewal = earlier.then(known => (isUsable(known) ? known : renew(user, known, logger)));
    renewals.set(
      key,
      renewal.catch(() => earlier),
    );
    latest = await renewal;
  }
  return { token: latest["id-token"]!, expiresAt: expiryOf(latest["id-token"]) };
}

function isUsable(config: Config): boolean {
  return expiryOf(config["id-token"]) > Date.now() + EXPIRY_MARGIN_MS;
}

/** A token that does not say when it expires is left for the server to judge. */
function expiryOf(token: string | undefined): number {
  if (!token) return 0;
  const claims = Buffer.from(token.split(".")[1] ?? "", "base64url").toString();
  try {
    return (JSON.parse(claims) as { exp: number }).exp * 1000 || Infinity;
  } catch {
    return Infinity;
  }
}

async function renew(user: FullUser, config: Config, logger: Logger): Promise<Config> {
  const required = (key: string): string => {
    if (config[key]) return config[key];
    throw new Error(`its id-token has expired, and its auth-provider has no ${key} with which to renew it`);
  };
  const grant = { grant_type: "refresh_token", refresh_token: required("refresh-token") };
  const client = { client_id: required("client-id"), client_secret: config["client-secret"] ?? "" };
  const { "idp-certificate-authority": caFile, "idp-certificate-authority-data": caData } = config;
  const ca = caData ? Buffer.from(caData, "base64") : caFile ? readFileSync(caFile) : undefined;

  const discovery = await ask(`${required("idp-issuer-url").replace(/\/$/, "")}/.well-known/openid-configuration`, ca);
  if (!discovery.token_endpoint) throw new Error(`its idp-issuer-url names no token_endpoint (${discovery.status})`);
  // Providers differ in where they want the client named, so kubectl tries both ways too.
  const basic = btoa([client.client_id, client.client_secret].map(encodeURIComponent).join(":"));
  let reply = await ask(discovery.token_endpoint, ca, grant, { authorization: `Basic ${basic}` });
  if (reply.status !== "200") reply = await ask(discovery.token_endpoint, ca, { ...grant, ...client });
  if (!reply.id_token) {
    throw new Error(`its provider gave no new id-token (${reply.error ?? reply.status}); log in again`);
  }

  const tokens = { "id-token": reply.id_token, "refresh-token": reply.refresh_token || grant.refresh_token };
  try {
    save(user, tokens);
  } catch (error) {
    logger.warn({ file: user.file, reason: messageOf(error) }, "Could not save the renewed tokens for kubectl");
  }
  return { ...config, ...tokens };
}

/** The reply's JSON fields and its status. With a form, it is a POST. */
async function ask(url: string, ca: Buffer | undefined, form?: Config, headers: Config = {}): Promise<Config> {
  const fields = Object.entries(form ?? {}).filter((field): field is [string, string] => Boolean(field[1]));
  const sent = request(url, {
    ...{ ...trusting(ca), agent: false, signal: AbortSignal.timeout(30_000), method: form ? "POST" : "GET" },
    headers: { ...headers, ...(form && { "content-type": "application/x-www-form-urlencoded" }) },
  }).end(new URLSearchParams(fields).toString());
  const [response] = (await once(sent, "response")) as [IncomingMessage];
  const body = await text(response);
  const status = String(response.statusCode);
  try {
    return { ...(JSON.parse(body) as Config), status };
  } catch {
    return { status };
  }
}

/** The old refresh token may now be void, so kubectl must find the new one. Like kubectl, this drops comments. */
function save({ file, name }: FullUser, tokens: Config): void {
  const document = documentOf(file!);
  Object.assign(document.users!.find(entry => entry?.name === name)!.user!["auth-provider"]!.config!, tokens);
  writeFileSync(file!, dump(document, { lineWidth: -1 }));
}
