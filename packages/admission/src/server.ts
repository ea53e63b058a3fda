import { once } from "node:events";
import type { IncomingHttpHeaders, IncomingMessage, ServerResponse } from "node:http";
import { createServer, type Server } from "node:https";
import type { AddressInfo } from "node:net";
import type { Duplex } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { ReviewFailedError, type Admission } from "./admission.js";
import { Caller, CallerGoneError, Refusal } from "./caller.js";
import { checkPair, followPair, readPair, trustingNobody } from "./certificate.js";
import type { KeyPair, KeyPairFiles, Validity } from "./certificate.js";
import { finish, isOneOf, timeoutOf } from "./http.js";
import { Intake } from "./intake/intake.js";
import { checkBytes, checkDuration } from "./options.js";
import { BadReviewError } from "./parse.js";
import { bareError } from "./thrown.js";
import type { Logger, Phase, ServedReview } from "./types.js";

export interface WebhookServerOptions {
  /** Without it, only health and metrics are served. */
  admission?: Admission;
  /** The secret last segment of `/mutate/` and `/validate/`. A function gives every segment that is valid now. */
  path?: string | (() => readonly string[]);
  /** Files are reread every second. */
  tls: KeyPair | KeyPairFiles;
  /**
   * By CRD name, what answers a ConversionReview at `/convert/<name>`. Both are JSON text. It needs no secret path, and is
   * called even before the server is ready, which may itself wait for a conversion.
   */
  converters?: ReadonlyMap<string, (review: string) => string>;
  /** What keeps the process from being ready. `/readyz` lists it, with status 503. */
  waitingFor?(): string[];
  /** While false, reviews get 503. By default, true when `waitingFor` is empty. */
  accepting?(): boolean;
  /** Prometheus text for `/metrics`. */
  metrics?(): Promise<string>;
  /** More that a GET may ask for, by path. The server authenticates nobody, so each must do that itself. */
  pages?: ReadonlyMap<string, (headers: IncomingHttpHeaders) => Promise<Reply>>;
  /** Default 120,000. The API server keeps idle connections for 90 s, and does not retry on one that was closed. */
  keepAliveTimeoutMs?: number;
  /** Default 120,000, because the API server may open a connection long before it first uses it. */
  headersTimeoutMs?: number;
  /** About how much memory the reviews in flight may hold. Others wait, or get 503. Default 128 MiB. */
  memoryBytes?: number;
  logger?: Logger;
  /** Called with 400, 401, 408, 413, 500 or 503 for each review that gets no verdict. */
  onRefused?(status: number): void;
  /** Called for each review whose caller left before it was answered. */
  onDropped?(): void;
  /**
   * Wraps each review and conversion, waiting included, as a tracer needs to. It must call `serve`, which resolves with
   * the status of the answer, or with undefined if the caller has gone.
   */
  around?(review: ServedReview, serve: () => Promise<number | undefined>): unknown;
}

export interface CloseOptions {
  /** How long to keep serving while the cluster stops sending reviews here. Default 5,000. */
  lingerMs?: number;
  /** It also keeps serving until this has settled. */
  after?: Promise<unknown>;
  /** How long to wait after that for the reviews under way. Default 20,000. */
  drainMs?: number;
}

interface Reply {
  status: number;
  body: string;
  type?: string;
}

type Convert = (review: string) => string;

const reviewRoute = /^\/(mutate|validate)(?:\/(.*))?$/;

/** While draining, how long a connection that has sent no request yet is given to send one. */
const quietMs = 1000;

/**
 * Serves `/mutate`, `/validate`, `/healthz`, `/readyz` and `/metrics` over HTTPS. A review that gets no verdict is answered
 * with 400 and the cause, 401 for a wrong path, 408 for a slow sender, 413 above 64 MiB, 500 if a hook threw, or 503 while
 * unready or overloaded. Reviews of up to 64 KiB have room of their own, and probes wait behind no review.
 */
export class WebhookServer {
  readonly #options: WebhookServerOptions;
  readonly #server: Server;
  readonly #sockets = new Set<Duplex>();
  readonly #stopped = new AbortController();
  readonly #intake: Intake;
  #underWay = 0;
  #validity: Validity | undefined;
  #closing: Promise<void> | undefined;

  constructor(options: WebhookServerOptions) {
    checkDuration("keepAliveTimeoutMs", options.keepAliveTimeoutMs, 1);
    checkDuration("headersTimeoutMs", options.headersTimeoutMs, 1);
    checkBytes("memoryBytes", options.memoryBytes);
    if (options.path === "") throw new RangeError("path must not be empty; leave it out to serve without one");
    const { keepAliveTimeoutMs = 120_000, headersTimeoutMs = 120_000 } = options;
    this.#options = options;
    this.#intake = new Intake(options.memoryBytes ?? 128 * 1024 * 1024);
    this.#server = createServer(
      {
        ...trustingNobody,
        keepAliveTimeout: keepAliveTimeoutMs,
        headersTimeout: headersTimeoutMs,
        requestTimeout: headersTimeoutMs,
      },
      (request, response) => this.#route(request, response),
    );
    this.#server.on("connection", socket => {
      this.#intake.turns.accepted();
      this.#sockets.add(socket);
      socket.once("close", () => this.#sockets.delete(socket));
    });
    if ("cert" in options.tls) this.setCertificate(options.tls);
  }

  /** How many reviews wait to be read or to start. */
  get waiting(): number {
    return this.#intake.waiting;
  }

  /** Of the certificate that it serves. Undefined until its files have been read. */
  get validity(): Validity | undefined {
    return this.#validity;
  }

  /** Resolves with the port, which the system picks when `port` is 0. */
  async listen(port: number, host?: string): Promise<number> {
    const { tls, logger } = this.#options;
    const pair = "cert" in tls ? undefined : await readPair(tls);
    if (pair) this.setCertificate(pair);
    this.#stopped.signal.throwIfAborted();
    await once(this.#server.listen(port, host), "listening");
    this.#server.on("error", err => logger?.error({ err }, "Cannot accept a connection"));
    if (pair) {
      const use = (next: KeyPair): void => this.setCertificate(next);
      void followPair(tls as KeyPairFiles, pair, { use, signal: this.#stopped.signal, logger });
    }
    return (this.#server.address() as AddressInfo).port;
  }

  /** New connections get this certificate; open ones carry on. An unusable pair throws and changes nothing. */
  setCertificate(tls: KeyPair): void {
    this.#validity = checkPair(tls);
    this.#server.setSecureContext({ ...trustingNobody, cert: tls.cert, key: tls.key });
  }

  /** Fails readiness, serves on for `lingerMs` with `Connection: close`, then stops listening and drains. */
  async close({ lingerMs = 5000, after, drainMs = 20_000 }: CloseOptions = {}): Promise<void> {
    checkDuration("lingerMs", lingerMs, 0);
    checkDuration("drainMs", drainMs, 0);
    await (this.#closing ??= this.#drain(lingerMs, after, drainMs));
  }

  async #drain(lingerMs: number, after: Promise<unknown> | undefined, drainMs: number): Promise<void> {
    if (this.#server.listening)
      await Promise.allSettled([new Promise(resolve => setTimeout(resolve, lingerMs)), after]);
    this.#stopped.abort(new Error("The webhook server is closed"));
    const closed = new Promise(resolve => this.#server.close(resolve));
    const giveUpAt = performance.now() + drainMs;
    let busyAt = performance.now();
    while (this.#sockets.size > 0 && performance.now() < Math.min(giveUpAt, busyAt + quietMs)) {
      await sleep(10);
      if (this.#underWay > 0) busyAt = performance.now();
    }
    if (this.#underWay > 0)
      this.#options.logger?.warn({ requests: this.#underWay }, "Closing with requests unanswered");
    for (const socket of this.#sockets) socket.destroy();
    await closed;
  }

  #route(request: IncomingMessage, response: ServerResponse): void {
    const { admission, converters, around } = this.#options;
    const [path = "", query = ""] = (request.url ?? "").split("?", 2);
    const posted = request.method === "POST";
    const match = posted && admission && reviewRoute.exec(path);
    const convert = posted && path.startsWith("/convert/") && converters?.get(path.slice("/convert/".length));
    const timeoutMs = timeoutOf(query);
    const route = match ? (match[1] as Phase) : convert && "convert";
    const caller = route ? new Caller(route, request, timeoutMs) : undefined;
    this.#underWay++;
    response.on("close", () => {
      this.#underWay--;
      if (!response.writableEnded) caller?.onGone?.();
    });
    if (!caller) return void this.#serve(request, response, () => this.#page(request, path));

    const answer = match
      ? () => this.#review(request, caller, admission, match[2] ?? "", timeoutMs)
      : () => this.#convert(request, caller, convert as Convert);
    const serve = (): Promise<number | undefined> => this.#serve(request, response, answer);
    void (around ? around(caller, serve) : serve());
  }

  /** Never rejects. Gives the status, unless the caller has gone. */
  async #serve(
    request: IncomingMessage,
    response: ServerResponse,
    answer: () => Promise<Reply>,
  ): Promise<number | undefined> {
    let reply: Reply;
    try {
      reply = await answer();
    } catch (err) {
      if (err instanceof CallerGoneError) return void this.#tell(() => this.#options.onDropped?.());
      reply = this.#failure(request, err);
    }

    if (this.#closing) response.setHeader("Connection", "close");
    response.writeHead(reply.status, {
      "Content-Type": reply.type ?? "text/plain; charset=utf-8",
      "Content-Length": Buffer.byteLength(reply.body),
    });
    if (request.complete) finish(response, reply.body);
    else {
      // Ending now could close the socket under a caller that is still sending, and it would never read the reply.
      response.write(reply.body);
      request.on("end", () => response.end());
    }
    request.resume();
    return reply.status;
  }

  async #page({ method, headers }: IncomingMessage, path: string): Promise<Reply> {
    const { metrics } = this.#options;
    if (method === "GET" || method === "HEAD") {
      if (path === "/healthz") return { status: 200, body: "OK" };
      if (path === "/readyz") return this.#readiness();
      const page = this.#options.pages?.get(path);
      if (page) return page(headers);
      if (path === "/metrics" && metrics) {
        return { status: 200, body: await metrics(), type: "text/plain; version=0.0.4; charset=utf-8" };
      }
    }
    return { status: 404, body: "Not found" };
  }

  async #convert(request: IncomingMessage, caller: Caller, convert: Convert): Promise<Reply> {
    const body = await this.#intake.admit(request, caller, review => {
      try {
        return convert(review);
      } catch {
        throw new Refusal(400, "The body is not a ConversionReview");
      }
    });
    return { status: 200, body, type: "application/json" };
  }

  #readiness(): Reply {
    if (this.#closing) return { status: 503, body: "Shutting down" };
    const waitingFor = this.#options.waitingFor?.() ?? [];
    if (waitingFor.length === 0) return { status: 200, body: "OK" };
    return { status: 503, body: `Waiting for:\n${waitingFor.join("\n")}\n` };
  }

  async #review(
    request: IncomingMessage,
    caller: Caller,
    admission: Admission,
    segment: string,
    waitsMs: number | undefined,
  ): Promise<Reply> {
    const { path, accepting, waitingFor } = this.#options;
    // Readiness comes first, because the valid paths may be among the things that have not loaded.
    if (!(accepting?.() ?? !waitingFor?.().length)) throw new Refusal(503, "The webhook is not ready");
    const known = path === undefined ? segment === "" : isOneOf(segment, typeof path === "string" ? [path] : path());
    if (!known) throw new Refusal(401, "Unauthorized: wrong webhook path");

    const body = await this.#intake.admit(request, caller, review => {
      const timeoutMs = waitsMs && Math.max(1, waitsMs - (performance.now() - caller.arrivedAt));
      return admission.review(caller.route as Phase, review, { timeoutMs, caller });
    });
    return { status: 200, body, type: "application/json" };
  }

  /** The URL is never logged: even a wrong path may be last week's secret, or this week's with a typo. */
  #failure(request: IncomingMessage, err: unknown): Reply {
    const { logger } = this.#options;
    let reply: Reply = { status: 500, body: "The webhook failed; its log has the cause" };
    if (err instanceof Refusal || err instanceof BadReviewError) {
      reply = { status: err instanceof Refusal ? err.status : 400, body: err.message };
      logger?.warn(
        { status: reply.status, reason: reply.body, from: request.socket.remoteAddress },
        "Refused a review",
      );
    } else if (!(err instanceof ReviewFailedError)) logger?.error({ err }, "Request failed");
    void this.#tell(() => this.#options.onRefused?.(reply.status));
    return reply;
  }

  /** A listener's failure must neither cost the caller its answer, nor end the process. */
  async #tell(listener: () => unknown): Promise<void> {
    try {
      await listener();
    } catch (thrown) {
      this.#options.logger?.error({ err: bareError(thrown, String) }, "A listener of the server threw");
    }
  }
}
