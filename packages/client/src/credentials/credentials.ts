import { isDeepStrictEqual } from "node:util";
import type { Dispatcher } from "undici";
import type { Clock } from "../clock.js";
import type { Logger } from "../logger.js";
import type { Target } from "../options.js";
import type { Source } from "./kubeconfig.js";

/** How to reach the server. It stays the same object for as long as open connections remain good. */
export interface Endpoint {
  origin: string;
  /** The path in the kubeconfig's `server`, which goes before every request's. */
  prefix: string;
  /** Equal for routes that connect alike. */
  fingerprint: string;
  dial(signal: AbortSignal): Dispatcher;
}

export interface Session {
  target: Target;
  endpoint: Endpoint;
  headers: Record<string, string>;
  /** Set for a plugin's or an OIDC provider's credential, in epoch milliseconds; Infinity if it lasts until it is refused. */
  expiresAt: number | undefined;
}

const REREAD_MS = 60_000;
const RETRY_REREAD_MS = 5000;
/** A credential is renewed this long before it expires, so that it does not expire on its way. */
const EXPIRY_MARGIN_MS = 10_000;

/** Keeps the credentials current: files are reread every minute, plugins rerun on expiry, and either after a 401. */
export class Credentials {
  readonly #source: Source;
  readonly #clock: Clock;
  readonly #logger: Logger;
  #library: Promise<typeof import("./session.js")> | undefined;
  #session: Session | undefined;
  #renewAt = 0;
  #loading: Promise<Session> | undefined;

  constructor(source: Source, clock: Clock, logger: Logger) {
    this.#source = source;
    this.#clock = clock;
    this.#logger = logger;
  }

  /** The kubeconfig reader and undici are loaded at the first call, which a program may never make. */
  loadLibraries(): Promise<typeof import("./session.js")> {
    return (this.#library ??= import("./session.js"));
  }

  session(): Session | Promise<Session> {
    if (this.#session && this.#clock.now() < this.#renewAt) return this.#session;
    return (this.#loading ??= this.#load().finally(() => (this.#loading = undefined)));
  }

  /** The server refused this session. Many requests refused together cause one renewal. */
  reject(session: Session): void {
    if (session === this.#session) this.#renewAt = -Infinity;
  }

  same(a: Session, b: Session): boolean {
    return a.endpoint === b.endpoint && isDeepStrictEqual(a.headers, b.headers);
  }

  async #load(): Promise<Session> {
    const { loadSession } = await this.loadLibraries();
    const previous = this.#session;
    try {
      // The context is kept, so that `kubectl config use-context` does not move a running program to another cluster.
      const context = previous?.target.context ?? this.#source.context;
      const session = await loadSession({ ...this.#source, context }, this.#logger);
      if (previous?.endpoint.fingerprint === session.endpoint.fingerprint) session.endpoint = previous.endpoint;
      const now = this.#clock.now();
      const lifeMs = session.expiresAt === undefined ? REREAD_MS : session.expiresAt - now;
      const marginMs = session.expiresAt === undefined ? 0 : Math.min(EXPIRY_MARGIN_MS, lifeMs / 2);
      this.#renewAt = now + lifeMs - marginMs;
      return (this.#session = session);
    } catch (error) {
      const now = this.#clock.now();
      // A plugin's failure explains more than the 401 that its dead credential would get.
      const dead = previous?.expiresAt !== undefined && (this.#renewAt === -Infinity || now >= previous.expiresAt);
      if (!previous || dead) throw error;
      this.#logger.warn({ err: error }, "Could not renew the credentials; keeping the previous ones");
      this.#renewAt = now + RETRY_REREAD_MS;
      return previous;
    }
  }
}
