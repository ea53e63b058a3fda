import type { Readable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { Agent, EnvHttpProxyAgent, request, type Dispatcher } from "undici";
import { configFileOf, credentialFor, type Credential } from "./credentials.js";
import { ImageError, messageOf, parseJson } from "./errors.js";
import type { Reference } from "./reference.js";

export interface RegistryOptions {
  /** Where `DOCKER_CONFIG`, `HOME`, `PATH` and the proxy variables are read. Usually `process.env`. */
  env: NodeJS.ProcessEnv;
  signal?: AbortSignal;
  /** Told of each layer that is about to travel. */
  onProgress?(message: string): void;
}

interface Call {
  method: "GET" | "HEAD" | "POST" | "PUT";
  headers?: Record<string, string>;
  /** Called for each attempt. */
  body?(): Readable | string;
  /** The body holds a credential, so it follows no redirect to another origin. */
  isSecret?: boolean;
}

type Reply = Dispatcher.ResponseData & { url: URL };

const attempts = 4;
/** The statuses and error codes that another attempt may not meet. */
const passing = /^(429|50[0234]|ECONNRESET|EPIPE|EAI_AGAIN|UND_ERR_SOCKET)$/;
const codeOf = (cause: unknown): string => String((cause as { code?: unknown } | undefined)?.code);
const isLoopback = ({ hostname }: URL): boolean => /^(localhost|127(\.\d+){3}|\[::1\])$/.test(hostname);

/** One repository of a registry. It signs in when asked to, follows redirects, and repeats what failed in passing. */
export class Repository {
  readonly #reference: Reference;
  readonly #scope: string;
  readonly #options: RegistryOptions;
  readonly #root: URL;
  readonly #direct = new Agent();
  readonly #proxied: Dispatcher;
  #credential?: Promise<Credential | undefined>;
  #authorization?: string;

  constructor(reference: Reference, actions: "pull" | "pull,push", options: RegistryOptions) {
    const { registry, repository } = reference;
    const { env } = options;
    this.#reference = reference;
    this.#scope = `repository:${repository}:${actions}`;
    this.#options = options;
    this.#root = new URL(`https://${registry === "docker.io" ? "registry-1.docker.io" : registry}/v2/${repository}/`);
    const [httpProxy, httpsProxy, noProxy] = ["http_proxy", "https_proxy", "no_proxy"].map(
      name => env[name] ?? env[name.toUpperCase()] ?? "",
    );
    this.#proxied = new EnvHttpProxyAgent({ httpProxy, httpsProxy, noProxy });
  }

  /**
   * Repeats a whole transfer that failed in passing. Repeating one request would not do: a download can break off after
   * its headers, and a registry refuses an upload of which it has already taken a part.
   */
  async persist<T>(what: string, transfer: () => Promise<T>): Promise<T> {
    const { signal } = this.#options;
    for (let attempt = 1; ; attempt++) {
      try {
        return await transfer();
      } catch (error) {
        if (signal?.aborted) throw error;
        const failure =
          error instanceof ImageError ? error : new ImageError(`Cannot ${what}: ${messageOf(error)}`, { cause: error });
        if (attempt === attempts || !passing.test(codeOf(failure.cause))) throw failure;
      }
      await sleep(250 * 2 ** attempt, undefined, { signal });
    }
  }

  /** Throws unless the status is one of `expected`. The caller reads or dumps the body. */
  async call(target: string | URL, call: Call, expected: number[]): Promise<Reply> {
    let reply = await this.#send(target, call);
    if (reply.statusCode === 401 && reply.url.origin === this.#root.origin) {
      await reply.body.dump();
      this.#authorization = await this.#signIn([reply.headers["www-authenticate"]].flat().join(", "));
      reply = await this.#send(target, call);
    }
    if (expected.includes(reply.statusCode)) return reply;
    throw await this.#refusal(`${call.method} ${reply.url.pathname}`, reply);
  }

  async close(): Promise<void> {
    await Promise.all([this.#direct.destroy(), this.#proxied.destroy()]);
  }

  async #send(target: string | URL, call: Call): Promise<Reply> {
    const url = new URL(target, this.#root);
    try {
      return await this.#follow(url, call);
    } catch (error) {
      if (error instanceof ImageError || this.#options.signal?.aborted) throw error;
      const code = codeOf(error);
      const isPlain = /^ERR_SSL_(WRONG_VERSION_NUMBER|PACKET_LENGTH_TOO_LONG)$/.test(code);
      if (isPlain && isLoopback(url) && url.origin === this.#root.origin && url.protocol === "https:") {
        this.#root.protocol = "http:";
        return this.#send(target, call);
      }
      const why = isPlain ? "it has no TLS, which only a registry on loopback may lack" : messageOf(error);
      const advice = /CERT|SIGNATURE/.test(code) ? "; name its CA's file in NODE_EXTRA_CA_CERTS" : "";
      throw new ImageError(`Cannot reach ${url.host}: ${why}${advice}`, { cause: error });
    }
  }

  async #follow(first: URL, { method, headers, body, isSecret }: Call): Promise<Reply> {
    for (let url = first, hops = 0; hops < 10; hops++) {
      if (url.protocol !== "https:" && !(isLoopback(url) && isLoopback(this.#root))) {
        throw new ImageError(`${this.#reference.registry} refers to ${url.origin}, which has no TLS`);
      }
      // Layers often lie with another host, which must not see the password.
      const authorization = url.origin === this.#root.origin ? this.#authorization : undefined;
      const reply = await request(url, {
        ...{ method, body: body?.(), signal: this.#options.signal },
        headers: { "user-agent": "keelson", authorization, ...(url === first ? headers : withoutSecrets(headers)) },
        dispatcher: isLoopback(url) ? this.#direct : this.#proxied,
      });
      const { location } = reply.headers;
      if (![301, 302, 303, 307, 308].includes(reply.statusCode) || !location) return { ...reply, url };
      await reply.body.dump();
      url = new URL(String(location), url);
      if (isSecret && url.origin !== first.origin) {
        throw new ImageError(
          `${first.origin} redirects the sign-in to ${url.origin}, which must not see the identity token`,
        );
      }
    }
    throw new ImageError(`${first.host} redirects without end`);
  }

  /** The header that answers a challenge, if there is anything to answer with. */
  async #signIn(challenge: string): Promise<string | undefined> {
    const credential = await (this.#credential ??= credentialFor(this.#reference.registry, this.#options.env));
    if (credential && "bearer" in credential) return `Bearer ${credential.bearer}`;
    const basic =
      credential && "password" in credential
        ? `Basic ${Buffer.from(`${credential.username}:${credential.password}`).toString("base64")}`
        : undefined;
    const parameters = /\bBearer\s(.*)/i.exec(challenge)?.[1];
    if (parameters === undefined) return basic;

    const parameter = (name: string): string | undefined =>
      new RegExp(`\\b${name}=(?:"([^"]*)"|([^,\\s]*))`, "i").exec(parameters)?.slice(1).join("");
    const [realm = "", service] = [parameter("realm"), parameter("service")];
    if (!URL.canParse(realm)) throw new ImageError(`${this.#reference.registry} names no place to sign in at`);
    const url = new URL(realm);
    const form = { ...(service && { service }), scope: this.#scope };
    let call: Call = { method: "GET", headers: basic ? { authorization: basic } : {} };
    if (credential && "identityToken" in credential) {
      const grant = { grant_type: "refresh_token", refresh_token: credential.identityToken, client_id: "keelson" };
      const body = new URLSearchParams({ ...form, ...grant }).toString();
      call = {
        method: "POST",
        headers: { "content-type": "application/x-www-form-urlencoded" },
        body: () => body,
        isSecret: true,
      };
    } else for (const [name, value] of Object.entries(form)) url.searchParams.append(name, value);
    this.#authorization = undefined;
    const reply = await this.#send(url, call);
    if (reply.statusCode !== 200) throw await this.#refusal("signing in", reply);
    const { token, access_token } = parseJson<Record<string, string>>(
      await reply.body.text(),
      `The token of ${url.host}`,
    );
    return `Bearer ${token || access_token}`;
  }

  async #refusal(what: string, { statusCode, body }: Reply): Promise<ImageError> {
    const { registry, name } = this.#reference;
    const said = (await body.json().catch(() => undefined)) as { errors?: { message?: string }[] } | undefined;
    const reasons = Array.isArray(said?.errors) ? ` (${said.errors.map(({ message }) => message).join("; ")})` : "";
    const file = configFileOf(this.#options.env);
    const access = (await this.#credential)
      ? `; it does not accept the credentials from ${file} for ${name}`
      : `; ${file} has no credentials for it, so log in to ${registry}`;
    const advice = statusCode === 401 || statusCode === 403 ? access : "";
    return new ImageError(`${registry} answered ${statusCode}${reasons} to ${what}${advice}`, {
      cause: { code: statusCode },
    });
  }
}

function withoutSecrets(headers: Record<string, string> = {}): Record<string, string> {
  return Object.fromEntries(Object.entries(headers).filter(([name]) => name !== "authorization"));
}
