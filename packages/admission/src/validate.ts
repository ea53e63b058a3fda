import { Context, isThenable } from "./deadline.js";
import { asItWas, onlyRemovesFinalizers, throwsAtOnce } from "./finalizers.js";
import { isObject } from "./json.js";
import { ValidateRequest } from "./requests.js";
import { addWarning, warningOf, type Review } from "./review.js";
import type { AdmissionResponse, HandlerReport, Mode, Objection, Ruling, Validation, Verdict } from "./types.js";

export async function runValidations(review: Review, validations: readonly Validation[]): Promise<AdmissionResponse> {
  const response: AdmissionResponse = { uid: review.request.uid, allowed: true };
  const denials: { code: number; message: string }[] = [];
  let draft: ValidateRequest | undefined;

  for (const validation of enforcingFirst(validations)) {
    draft ??= review.open(new ValidateRequest(review.request));
    const { name } = validation;
    const context = new Context();
    const startedAt = performance.now();
    let verdict: Verdict;
    let code: number | undefined;
    let failure: { thrown: unknown } | undefined;
    try {
      const result = runUnlessTrapping(review, validation, draft, context);
      verdict = checked(name, isThenable(result) ? await review.deadline.race(result, name, context) : result);
      if (!verdict.allowed && isSpared(review, validation) && (await deniesAsItWas(review, validation))) {
        verdict = { allowed: true };
      }
      code = verdict.statusCode;
    } catch (thrown) {
      failure = { thrown };
      verdict = { allowed: false, statusCode: 500 };
    }

    const { mode = validation.mode, exception } =
      !verdict.allowed && validation.ruling ? await validation.ruling(objectionOf(review, validation)) : stands;
    const said = verdict.warnings?.length
      ? { warnings: verdict.warnings.map(text => review.redact(warningOf(text))) }
      : undefined;
    if (verdict.allowed) {
      review.handled(name, "allowed", startedAt, said);
    } else if (exception) {
      const reason = failure ? review.safeError(failure.thrown).message : review.redact(reasonOf(name, verdict));
      review.excepted(name, startedAt, { exception, message: reason, mode });
      verdict = { allowed: true };
    } else if (failure) {
      verdict.statusMessage = `Action failed with error: ${review.failed(name, failure.thrown, startedAt, mode)}`;
    } else {
      review.handled(name, outcomeOfDenial(mode), startedAt, {
        message: review.redact(reasonOf(name, verdict)),
        mode,
        ...said,
      });
    }

    const answer = answerOf(review, name, mode, verdict);
    review.callHook(review.options.afterHook, answer);
    if (!answer.allowed) {
      const message = String(answer.status?.message ?? `Denied by ${name}`);
      const signature = validation.signed && verdict.statusMessage ? `[${name}] ` : "";
      denials.push({
        code: isErrorCode(code) ? code : (review.options.denialCode ?? 403),
        message: message.startsWith(signature) ? message : signature + message,
      });
    }
    for (const warning of answer.warnings ?? []) addWarning(response, warning);
  }

  response.allowed = denials.length === 0;
  // `kubectl apply --force` answers these two by deleting the object, which one rule must not bring upon another.
  const { code = 200 } = denials.find(({ code }) => code !== 409 && code !== 422) ?? denials[0] ?? {};
  response.status = { code, message: denials.map(({ message }) => message).join("; ") };
  return response;
}

const stands: Ruling = {};

function objectionOf(review: Review, validation: Validation): Objection {
  const objectedBefore = (): Promise<boolean> => deniesAsItWas(review, validation).catch(() => true);
  return { request: review.request, timeoutMs: review.deadline.shareMs, objectedBefore };
}

/** Anything but a whole number would make the answer unreadable, and under `failurePolicy: Ignore` let the write pass. */
export function isErrorCode(code: unknown): code is number {
  return Number.isInteger(code) && (code as number) >= 400 && (code as number) <= 599;
}

function isSpared({ request }: Review, validation: Validation): boolean {
  return request.operation === "UPDATE" && (onlyRemovesFinalizers(request) || validation.spares?.(request) === true);
}

/** A rule that cannot even read the object as it was must not keep it from losing its finalizers. */
function runUnlessTrapping(review: Review, validation: Validation, draft: ValidateRequest, context: Context): unknown {
  try {
    return validation.run(draft, context);
  } catch (thrown) {
    const again = (): unknown => validation.run(review.open(new ValidateRequest(asItWas(review.request))), context);
    if (onlyRemovesFinalizers(review.request) && throwsAtOnce(again)) return { allowed: true };
    throw thrown;
  }
}

/**
 * Whether the rule also denies an update that changes nothing: it then objects to the object, and not to the change.
 * A throw or a timeout of this second run is no such answer, since the rule may be a finalizer's guard.
 */
async function deniesAsItWas(review: Review, validation: Validation): Promise<boolean> {
  const { name } = validation;
  const draft = review.open(new ValidateRequest(asItWas(review.request)));
  const context = new Context();
  const result = validation.run(draft, context);
  return !checked(name, isThenable(result) ? await review.deadline.race(result, name, context) : result).allowed;
}

/** A policy on trial must not change a verdict, as it could by using up the time or by editing `Raw`. */
function enforcingFirst(validations: readonly Validation[]): readonly Validation[] {
  const onTrial = ({ mode }: Validation): boolean => mode === "warn" || mode === "audit";
  if (!validations.some(onTrial)) return validations;
  return [...validations.filter(validation => !onTrial(validation)), ...validations.filter(onTrial)];
}

function checked(name: string, result: unknown): Verdict {
  if (!isObject(result) || typeof result.allowed !== "boolean") {
    throw new TypeError(`${name} gave no verdict; return request.Approve() or request.Deny(message)`);
  }
  if (result.warnings != null && !Array.isArray(result.warnings)) {
    throw new TypeError(`${name} must give its warnings as an array; received a ${typeof result.warnings}`);
  }
  return result as unknown as Verdict;
}

/** One validation's share of the response, after its mode has had its say. */
function answerOf(review: Review, name: string, mode: Mode | undefined, verdict: Verdict): AdmissionResponse {
  const answer: AdmissionResponse = { uid: review.request.uid, allowed: true };
  if (verdict.warnings?.length) answer.warnings = [...verdict.warnings];
  if (verdict.allowed) return answer;

  const message = reasonOf(name, verdict);
  if (mode === "warn") {
    (answer.warnings ??= []).push(`${name} would deny this: ${message}`);
  } else if (mode === "audit") {
    // The user hears nothing of this denial, so not of what came with it either.
    delete answer.warnings;
    if (review.logs("warn"))
      review.log("warn", { binding: name, user: review.user, reason: review.redact(message) }, "Audit: would deny");
  } else {
    answer.allowed = false;
    answer.status = { code: verdict.statusCode || 400, message };
  }
  return answer;
}

function reasonOf(name: string, verdict: Verdict): string {
  return String(verdict.statusMessage || `Denied by ${name}`);
}

function outcomeOfDenial(mode: Mode | undefined): HandlerReport["outcome"] {
  return mode === "warn" ? "warned" : mode === "audit" ? "audited" : "denied";
}
