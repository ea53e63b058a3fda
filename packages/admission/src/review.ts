import { CallerGoneError } from "./caller.js";
import { Deadline, isThenable } from "./deadline.js";
import { decodePatch } from "./patch.js";
import { mask, redactor, trackDraft } from "./redact.js";
import { decodeSecret, isSecret } from "./secrets.js";
import { bareError, isReadableError, isTimeout } from "./thrown.js";
import type { AdmissionOptions, AdmissionRequest, AdmissionResponse, HandlerReport, Mode, Phase } from "./types.js";
import type { ReviewCaller } from "./types.js";

/** A shorter wait in line is a busy moment, and not what a handler's timeout is owed to. */
const lateMs = 250;

type Level = "debug" | "info" | "warn" | "error";
type Why = Pick<HandlerReport, "message" | "warnings" | "mode" | "exception">;

/** One review under way. Everything that is said about it passes through here, to get its uid and lose its Secret. */
export class Review {
  readonly deadline: Deadline;
  readonly secret: boolean;
  readonly redact: (text: string) => string;
  readonly #handlers: HandlerReport[] = [];

  constructor(
    readonly phase: Phase,
    readonly request: AdmissionRequest,
    readonly options: AdmissionOptions,
    timeoutMs: number,
    private readonly caller?: ReviewCaller,
  ) {
    this.deadline = new Deadline(timeoutMs, caller);
    this.secret = isSecret(request);
    this.redact = redactor(request) ?? String;
  }

  get user(): string | undefined {
    return this.request.userInfo?.username;
  }

  /** Whether anyone hears how each handler ended. */
  get reportsHandlers(): boolean {
    return (this.options.onHandled ?? this.options.onAnswered) !== undefined || this.logs("debug");
  }

  /** Whether the review waited in line, and then nothing spoke against it but that its time ran out. */
  get lackedTime(): boolean {
    const objects = ({ outcome, mode = "enforce" }: HandlerReport): boolean =>
      outcome === "denied" || (outcome === "error" && mode === "enforce");
    return this.deadline.expired && (this.caller?.waitedMs ?? 0) > lateMs && !this.#handlers.some(objects);
  }

  /** Readies the handlers' copy of the object. */
  open<T extends { Raw: object }>(draft: T): T {
    if (this.secret) {
      decodeSecret(draft.Raw);
      trackDraft(this.request, draft);
    }
    return draft;
  }

  logs(level: Level): boolean {
    const { logger } = this.options;
    return logger !== undefined && (logger.isLevelEnabled?.(level) ?? true);
  }

  log(level: Level, fields: object, message: string): void {
    const { uid, namespace, name, kind, subResource, operation } = this.request;
    const { phase } = this;
    this.options.logger?.[level](
      { uid, namespace, name: name ? `/${name}` : "", kind: kind.kind, subResource, operation, phase, ...fields },
      message,
    );
  }

  /** A logger may fail on a user's error, as pino does on one that is frozen. */
  logError(err: Error, message: string, binding?: string): void {
    try {
      this.log("error", { binding, err }, message);
    } catch {
      this.log("error", { binding, err: bareError(err, this.redact) }, message);
    }
  }

  /** Every handler ends here, so this is also where a review stops if its caller has gone. */
  handled(name: string, outcome: HandlerReport["outcome"], startedAt: number, why?: Why): void {
    const durationMs = performance.now() - startedAt;
    const report: HandlerReport = { phase: this.phase, name, outcome, durationMs };
    if (why) Object.assign(report, why);
    this.#handlers.push(report);
    this.#follow(this.options.onHandled?.(report));
    if (this.logs("debug")) this.log("debug", { binding: name, outcome, durationMs }, "Handler finished");
    this.#dropIfGone();
  }

  /** Whoever audits a cluster needs each use of an exception, so it is logged at the default level. */
  excepted(name: string, startedAt: number, why: Why): void {
    const { exception, message: reason } = why;
    this.log("info", { binding: name, outcome: "excepted", exception, user: this.user, reason }, "Excepted");
    this.handled(name, "excepted", startedAt, why);
  }

  /** Logs and reports a handler's throw or timeout, and returns a message that is safe to send. */
  failed(name: string, thrown: unknown, startedAt: number, mode?: Mode): string {
    const timedOut = isTimeout(thrown);
    // A handler that gives up when its signal aborts has not failed.
    if (!timedOut) this.#dropIfGone();
    const error = timedOut ? (thrown as Error) : this.safeError(thrown);
    if (this.logs("error")) this.logError(error, `Handler ${timedOut ? "timed out" : "failed"}`, name);
    this.handled(name, timedOut ? "timeout" : "error", startedAt, { message: error.message, mode });
    return error.message;
  }

  /** What was thrown, as an Error. For a Secret only the masked message and stack remain: any property may hold it. */
  safeError(thrown: unknown): Error {
    return !this.secret && isReadableError(thrown) ? thrown : bareError(thrown, this.redact);
  }

  callHook<T>(hook: ((argument: T) => unknown) | undefined, argument: T): void {
    this.#follow(hook?.(argument));
  }

  /** Hooks and listeners are not awaited, but a rejected one must not end the process. */
  #follow(result: unknown): void {
    if (!isThenable(result)) return;
    result.then(undefined, (thrown: unknown) => this.logError(this.safeError(thrown), "Hook failed"));
  }

  /** Of a Secret's request, nothing that may hold its content is logged. */
  arrived(): void {
    const { uid, operation, kind, namespace, name } = this.request;
    if (this.caller) this.caller.request = { uid, operation, kind, namespace, name };
    this.#dropIfGone();
    if (!this.logs("debug")) return;
    const request = this.secret ? { ...this.request, object: mask, oldObject: mask } : this.request;
    this.log("debug", { request }, "Incoming request body");
  }

  answered(response: AdmissionResponse): void {
    const { phase, deadline, caller } = this;
    if (caller) caller.allowed = response.allowed;
    const durationMs = performance.now() - (caller?.arrivedAt ?? deadline.startedAt);
    const report = { phase, allowed: response.allowed, timedOut: deadline.expired, durationMs };
    this.#follow(this.options.onReviewed?.(report));
    this.#follow(this.options.onAnswered?.(this.request, report, this.#handlers));
    if (!this.logs("info")) return;
    const { uid, allowed, patchType, patch, status } = response;
    const warnings = response.warnings?.map(this.redact);
    // Pepr's monitor takes any `res` with warnings for a mutation, so a validation's go beside it.
    const res = {
      uid,
      allowed,
      patchType,
      patch: patch && this.secret ? withoutValues(patch) : patch,
      status: status?.message ? { code: status.code, message: this.redact(status.message) } : status,
      warnings: phase === "mutate" ? warnings : undefined,
    };
    this.log("info", { res, user: this.user, warnings: phase === "validate" ? warnings : undefined }, "Check response");
    if (this.logs("debug")) this.log("debug", { kubeAdmissionResponse: { ...res, warnings } }, "Outgoing response");
  }

  #dropIfGone(): void {
    if (this.caller?.gone) throw new CallerGoneError();
  }
}

function withoutValues(patch: string): string {
  const operations = decodePatch(patch).map(step => (step.op === "remove" ? step : { ...step, value: mask }));
  return Buffer.from(JSON.stringify(operations)).toString("base64");
}

/** Warnings travel in HTTP headers, and the API server drops any that holds a control character. */
export function addWarning(response: AdmissionResponse, text: string): void {
  (response.warnings ??= []).push(warningOf(text));
}

export function warningOf(text: string): string {
  return String(text).replace(/\p{Cc}/gu, " ");
}
