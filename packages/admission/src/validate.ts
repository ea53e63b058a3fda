import { Context, isThenable } from "./deadline.js";
import { isObject } from "./json.js";
import { ValidateRequest } from "./requests.js";
import { addWarning, type Review } from "./review.js";
import type { AdmissionResponse, HandlerReport, Mode, Validation, Verdict } from "./types.js";

export async function runValidations(review: Review, validations: readonly Validation[]): Promise<AdmissionResponse> {
  const response: AdmissionResponse = { uid: review.request.uid, allowed: true };
  const denials: string[] = [];
  let draft: ValidateRequest | undefined;

  for (const validation of enforcingFirst(validations)) {
    draft ??= review.open(new ValidateRequest(review.request));
    const { name, mode } = validation;
    const context = new Context();
    const startedAt = performance.now();
    let verdict: Verdict;
    try {
      const result = validation.run(draft, context);
      verdict = checked(name, isThenable(result) ? await review.deadline.race(result, name, context) : result);
      review.handled(name, verdict.allowed ? "allowed" : outcomeOfDenial(mode), startedAt);
    } catch (thrown) {
      const statusMessage = `Action failed with error: ${review.failed(name, thrown, startedAt)}`;
      verdict = { allowed: false, statusCode: 500, statusMessage };
    }

    const answer = answerOf(review, validation, verdict);
    review.callHook(review.options.afterHook, answer);
    if (!answer.allowed) denials.push(answer.status?.message ?? `Denied by ${name}`);
    for (const warning of answer.warnings ?? []) addWarning(response, warning);
  }

  response.allowed = denials.length === 0;
  response.status = { code: response.allowed ? 200 : 422, message: denials.join("; ") };
  return response;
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
function answerOf(review: Review, { name, mode }: Validation, verdict: Verdict): AdmissionResponse {
  const answer: AdmissionResponse = { uid: review.request.uid, allowed: true };
  if (verdict.warnings?.length) answer.warnings = [...verdict.warnings];
  if (verdict.allowed) return answer;

  const message = String(verdict.statusMessage || `Denied by ${name}`);
  if (mode === "warn") {
    (answer.warnings ??= []).push(`${name} would deny this: ${message}`);
  } else if (mode === "audit") {
    if (review.logs("warn")) review.log("warn", { binding: name, reason: review.redact(message) }, "Audit: would deny");
  } else {
    answer.allowed = false;
    answer.status = { code: verdict.statusCode || 400, message };
  }
  return answer;
}

function outcomeOfDenial(mode: Mode | undefined): HandlerReport["outcome"] {
  return mode === "warn" ? "warned" : mode === "audit" ? "audited" : "denied";
}
