import type { Clock } from "../clock.js";
import type { Credentials, Session } from "../credentials/credentials.js";
import type { ApiError, ReplyHeaders } from "../errors.js";
import type { Logger } from "../logger.js";
import type { CallOptions, RawRequest } from "../options.js";
import { retry } from "../retry.js";
import { inSpan, isTracing, traceHeaders, type OpenSpan } from "../tracing.js";
import { Call } from "./call.js";
import type { Line } from "./line.js";
import { dateOf, decode, outgoing, refusal, unanswered, type Reply } from "./messages.js";
import { Pool } from "./pool.js";

export interface TransportOptions {
  credentials: Credentials;
  timeoutMs: number;
  connections: number;
  clock: Clock;
  logger: Logger;
  closed: AbortSignal;
  /** Shared by a client and its forks: the server's time when the monotonic clock read 0. NaN while unknown. */
  serverTime: { origin: number };
}

type Outcome = { reply: Reply } | { error: ApiError; sent: boolean; code: string };

const MAX_RETRIES = 10;
/** How long a read may hear nothing before its connection counts as dead. */
const READ_SILENCE_MS = 3000;
/** Admission webhooks can rightly hold a write for many seconds. */
const WRITE_SILENCE_MS = 15_000;
/** Failures that waiting cannot mend: an untrusted certificate, a malformed request, a reply that no string can hold. */
const HOPELESS = /CERT|SIGNATURE|^ERR_SSL|^ERR_STRING_TOO_LONG$|^UND_ERR_(INVALID_ARG|NOT_SUPPORTED|PRX_TLS)$/;

/**
 * Sends requests over pooled connections, and repeats those that are safe to repeat.
 *
 * A 401 is repeated once, if reloading gives other credentials. A certificate error is never repeated. A write that
 * cannot be repeated waits out any silence until its deadline.
 */
export class Transport {
  readonly #options: TransportOptions;
  readonly #pool: Pool;
  /** Follows the latency of reads, so that a slow server is not mistaken for a dead connection time after time. */
  #readSilenceMs = READ_SILENCE_MS;

  constructor(options: TransportOptions) {
    this.#options = options;
    this.#pool = new Pool(options.connections);
  }

  /** Runs `work` under one deadline. */
  async call<T>(action: string, options: CallOptions, work: (call: Call) => Promise<T>): Promise<T> {
    // The caller may edit its options during the wait.
    const given = { signal: options.signal, timeoutMs: options.timeoutMs, retry: options.retry };
    await this.#options.credentials.loadLibraries();
    const call = new Call(action, given, this.#options);
    try {
      return await work(call);
    } finally {
      call.end();
    }
  }

  session(call: Call): Session | Promise<Session> {
    const session = this.#options.credentials.session();
    if (!(session instanceof Promise)) return session;
    call.progress = " while loading credentials";
    return call.until(session);
  }

  /** Notes the time of a success. A refusal may come from a proxy, which has a clock of its own. */
  noteTime(headers: ReplyHeaders): void {
    const { serverTime, clock } = this.#options;
    serverTime.origin = dateOf(headers) - clock.monotonic();
  }

  /** One span covers all attempts. It leaves out the query, where selectors hold labels' values. */
  send<T>(call: Call, request: RawRequest): Promise<T> {
    if (!isTracing()) return this.#send(call, request);
    const attributes = { "http.request.method": request.method, "url.path": String(request.path).split("?")[0] };
    return inSpan(request.method, { kind: "client", attributes }, span =>
      this.#send(call, { ...request, headers: { ...traceHeaders(), ...request.headers } }, span),
    );
  }

  async #send<T>(call: Call, request: RawRequest, span?: OpenSpan): Promise<T> {
    const { credentials, clock, logger } = this.#options;
    const idempotent = request.idempotent ?? request.method === "GET";
    let silenceMs = call.retry && idempotent ? this.#silenceMs(call, request) : 0;
    let renewed = false;
    let repeatable = false;
    let inDoubt = false;

    const once = async (): Promise<T> => {
      repeatable = false;
      const session = await this.session(call);
      const outcome = await this.#attempt(call, session, request, silenceMs);
      let error: ApiError;
      if ("reply" in outcome) {
        const { status } = outcome.reply;
        span?.set({ "http.response.status_code": status });
        if (status >= 200 && status < 300) {
          this.noteTime(outcome.reply.headers);
          return decode(call.action, request, outcome.reply) as T;
        }
        error = refusal(call.action, request, outcome.reply, clock.now());
        repeatable = status === 429 || (status >= 500 && error.retryAfterMs !== undefined);
        if (status === 401) {
          credentials.reject(session);
          if (call.retry && !renewed) repeatable = renewed = !credentials.same(session, await this.session(call));
        }
      } else {
        error = outcome.error;
        repeatable = (idempotent || !outcome.sent) && !HOPELESS.test(outcome.code);
        // The next attempt is on a new connection, so silence there means a slow server: it gets all the time left.
        if (outcome.code.endsWith("_TIMEOUT")) silenceMs = 0;
      }
      inDoubt = error.inDoubt ||= inDoubt;
      throw error;
    };
    return retry(once, {
      firstMs: 100,
      maxMs: 3000,
      attempts: call.retry ? MAX_RETRIES + 1 : 1,
      when: (_error, waitMs) => repeatable && waitMs < call.remainingMs,
      onRetry: (err, attempt, waitMs) => logger.debug({ err, attempt, waitMs }, "Retrying a request"),
      pause: ms => call.step<void>(resolve => clock.setTimeout(resolve, ms)),
    });
  }

  /** Closes idle connections. The `closed` signal ends the calls. */
  close(): void {
    this.#pool.retire();
  }

  /** 0 when giving up early would leave the next attempt less time than this one had. */
  #silenceMs(call: Call, request: RawRequest): number {
    const silenceMs = request.method === "GET" ? Math.ceil(this.#readSilenceMs) : WRITE_SILENCE_MS;
    return silenceMs * 1.5 <= call.remainingMs ? silenceMs : 0;
  }

  async #attempt(call: Call, session: Session, request: RawRequest, silenceMs: number): Promise<Outcome> {
    const { clock } = this.#options;
    const message = outgoing(session, request);
    const writes = request.method !== "GET";
    call.progress = " while waiting for a free connection";
    const lane = writes ? "write" : "read";
    const line =
      this.#pool.take(session.endpoint, lane) ?? (await call.step<Line>(resolve => this.#pool.wait(lane, resolve)));
    call.progress = ` with no answer from ${message.origin}${writes ? "; the write may have been made" : ""}`;
    const startedAt = clock.monotonic();
    try {
      const reply = await call.step<Reply>(
        (resolve, reject) => void line.exchange(message, silenceMs).then(resolve, reject),
      );
      this.#pool.release(line, call.stopped ? "spent" : "reusable");
      if (!writes) {
        this.#readSilenceMs = Math.max(
          READ_SILENCE_MS,
          this.#readSilenceMs * 0.75,
          (clock.monotonic() - startedAt) * 2,
        );
      }
      return { reply };
    } catch (cause) {
      this.#pool.release(line, call.stopped?.timedOut === false ? "spent" : "dead");
      if (call.stopped) throw call.stopped.reason;
      const error = unanswered(call.action, message.origin, cause, writes && line.sent);
      return { error, sent: line.sent, code: String((cause as NodeJS.ErrnoException).code) };
    }
  }
}
