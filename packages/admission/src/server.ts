import { once } from "node:events";
import type { IncomingHttpHeaders, IncomingMessage, ServerResponse } from "node:http";
import { createServer, type Server } from "node:https";
import type { AddressInfo } from "node:net";
import type { Duplex } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { ReviewFailedError, type Admission } from "./admission.js";
import { checkPair, followPair, readPair, trustingNobody, type KeyPair, type KeyPairFiles } from "./certificate.js";
import { isOneOf, maxBodyBytes, readBody, timeoutOf } from "./http.js";
import { checkDuration } from "./options.js";
import { BadReviewError } from "./parse.js";
import type { Logger, Phase } from "./types.js";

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
  logger?: Logger;
  /** Called with 400, 401, 413, 500 or 503 for each review that gets no verdict. */
  onRefused?(status: number): void;
}

export interface CloseOptions {
  /** How long to keep serving while the cluster stops sending reviews here. Default 5,000. */
  lingerMs?: number;
  /** How long to wait after that for the reviews under way. Default 20,000. */
  drainMs?: number;
}

interface Reply {
  status: number;
  body: string;
  type?: string;
}

const reviewRoute = /^\/(mutate|validate)(?:\/(.*))?$/;

/** While draining, how long a connection that has sent no request yet is given to send one. */
const quietMs = 1000;

/** Serves `/mutate`, `/validate`, `/healthz`, `/readyz` and `/metrics` over HTTPS. */
export class WebhookServer {
  readonly #options: WebhookServerOptions;
  readonly #server: Server;
  readonly #sockets = new Set<Duplex>();
  readonly #stopped = new AbortController();
  #underWay = 0;
  #closing: Promise<void> | undefined;

  constructor(options: WebhookServerOptions) {
    checkDuration("keepAliveTimeoutMs", options.keepAliveTimeoutMs, 1);
    checkDuration("headersTimeoutMs", options.headersTimeoutMs, 1);
    if (options.path === "") throw new RangeError("path must not be empty; leave it out to serve without one");
    const { keepAliveTimeoutMs = 120_000, headersTimeoutMs = 120_000 } = options;
    this.#options = options;
    this.#server = createServer(
      {
        ...trustingNobody,
        keepAliveTimeout: keepAliveTimeoutMs,
        headersTimeout: headersTimeoutMs,
        requestTimeout: headersTimeoutMs,
      },
      (request, response) => void this.#serve(request, response),
    );
    this.#server.on("connection", socket => {
      this.#sockets.add(socket);
      socket.once("close", () => this.#sockets.delete(socket));
    });
    if ("cert" in options.tls) this.setCertificate(options.tls);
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
    checkPair(tls);
    this.#server.setSecureContext({ ...trustingNobody, cert: tls.cert, key: tls.key });
  }

  /** Fails readiness, serves on for `lingerMs` with `Connection: close`, then stops listening and drains. */
  async close({ lingerMs = 5000, drainMs = 20_000 }: CloseOptions = {}): Promise<void> {
    checkDuration("lingerMs", lingerMs, 0);
    checkDuration("drainMs", drainMs, 0);
    await (this.#closing ??= this.#drain(lingerMs, drainMs));
  }

  async #drain(lingerMs: number, drainMs: number): Promise<void> {
    if (this.#server.listening) await new Promise(resolve => setTimeout(resolve, lingerMs));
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

  async #serve(request: IncomingMessage, response: ServerResponse): Promise<void> {
    this.#underWay++;
    response.on("close", () => this.#underWay--);
    let reply: Reply;
    try {
      reply = await this.#route(request);
    } catch (err) {
      if (request.readableAborted) return;
      if (err instanceof BadReviewError) reply = this.#refuse(request, 400, err.message);
      else {
        if (!(err instanceof ReviewFailedError)) this.#options.logger?.error({ err }, "Request failed");
        this.#options.onRefused?.(500);
        reply = { status: 500, body: "The webhook failed; its log has the cause" };
      }
    }

    if (this.#closing) response.setHeader("Connection", "close");
    response.writeHead(reply.status, {
      "Content-Type": reply.type ?? "text/plain; charset=utf-8",
      "Content-Length": Buffer.byteLength(reply.body),
    });
    if (request.complete) return void response.end(reply.body);
    // Ending now could close the socket under a caller that is still sending, and it would never read the reply.
    response.write(reply.body);
    request.on("end", () => response.end()).resume();
  }

  async #route(request: IncomingMessage): Promise<Reply> {
    const { admission, metrics } = this.#options;
    const [path = "", query = ""] = (request.url ?? "").split("?", 2);
    const match = request.method === "POST" && reviewRoute.exec(path);
    if (match && admission) return this.#review(request, admission, match[1] as Phase, match[2] ?? "", query);
    const convert = path.startsWith("/convert/") && this.#options.converters?.get(path.slice("/convert/".length));
    if (convert && request.method === "POST") return this.#convert(request, convert);
    if (request.method === "GET" || request.method === "HEAD") {
      if (path === "/healthz") return { status: 200, body: "OK" };
      if (path === "/readyz") return this.#readiness();
      const page = this.#options.pages?.get(path);
      if (page) return page(request.headers);
      if (path === "/metrics" && metrics) {
        return { status: 200, body: await metrics(), type: "text/plain; version=0.0.4; charset=utf-8" };
      }
    }
    return { status: 404, body: "Not found" };
  }

  async #convert(request: IncomingMessage, convert: (review: string) => string): Promise<Reply> {
    const body = await readBody(request);
    if (body === undefined) return this.#refuse(request, 413, `The body is larger than ${maxBodyBytes} bytes (7 MiB)`);
    try {
      return { status: 200, body: convert(body), type: "application/json" };
    } catch {
      return this.#refuse(request, 400, "The body is not a ConversionReview");
    }
  }

  #readiness(): Reply {
    if (this.#closing) return { status: 503, body: "Shutting down" };
    const waitingFor = this.#options.waitingFor?.() ?? [];
    if (waitingFor.length === 0) return { status: 200, body: "OK" };
    return { status: 503, body: `Waiting for:\n${waitingFor.join("\n")}\n` };
  }

  async #review(
    request: IncomingMessage,
    admission: Admission,
    phase: Phase,
    segment: string,
    query: string,
  ): Promise<Reply> {
    const arrivedAt = performance.now();
    const { path, accepting, waitingFor } = this.#options;
    // Readiness comes first, because the valid paths may be among the things that have not loaded.
    if (!(accepting?.() ?? !waitingFor?.().length)) return this.#refuse(request, 503, "The webhook is not ready");
    const known = path === undefined ? segment === "" : isOneOf(segment, typeof path === "string" ? [path] : path());
    if (!known) return this.#refuse(request, 401, "Unauthorized: wrong webhook path");

    const body = await readBody(request);
    if (body === undefined) return this.#refuse(request, 413, `The body is larger than ${maxBodyBytes} bytes (7 MiB)`);
    const waitsMs = timeoutOf(query);
    const timeoutMs = waitsMs && Math.max(1, waitsMs - (performance.now() - arrivedAt));
    return { status: 200, body: await admission.review(phase, body, { timeoutMs }), type: "application/json" };
  }

  /** The URL is never logged: even a wrong path may be last week's secret, or this week's with a typo. */
  #refuse(request: IncomingMessage, status: number, reason: string): Reply {
    this.#options.logger?.warn({ status, reason, from: request.socket.remoteAddress }, "Refused a review");
    this.#options.onRefused?.(status);
    return { status, body: reason };
  }
}
