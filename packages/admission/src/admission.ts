import { CallerGoneError, Refusal } from "./caller.js";
import { inEffect } from "./in-effect.js";
import { runMutations } from "./mutate.js";
import { checkChoice, checkDuration } from "./options.js";
import { parseReview } from "./parse.js";
import { Review } from "./review.js";
import type { AdmissionOptions, AdmissionRequest, AdmissionResponse, Phase, ReviewOptions } from "./types.js";
import type { ExactJson } from "./types.js";
import { isErrorCode, runValidations } from "./validate.js";

const overloaded = "The webhook is overloaded: the review started too late to finish";

/** A review failed outside its handlers: in a hook, or while they were picked. It has been logged, with its uid. */
export class ReviewFailedError extends Error {
  override readonly name = "ReviewFailedError";
}

/** Turns admission requests into answers. It opens no socket: `WebhookServer` does. */
export class Admission {
  readonly #options: AdmissionOptions;

  constructor(options: AdmissionOptions) {
    checkChoice("onError", options.onError, ["reject", "audit", "ignore"]);
    checkDuration("timeoutMs", options.timeoutMs, 1);
    if (options.denialCode !== undefined && !isErrorCode(options.denialCode)) {
      throw new RangeError(`denialCode must be a whole number from 400 to 599; received ${options.denialCode}`);
    }
    for (const { name, mode } of typeof options.validations === "object" ? options.validations : []) {
      checkChoice(`The mode of ${name}`, mode, ["enforce", "warn", "audit"]);
    }
    this.#options = options;
  }

  /** Runs the mutations. A handler's failure is part of the answer; only a hook's or a picker's rejects. */
  mutate<T>(request: AdmissionRequest<T>, options?: ReviewOptions): Promise<AdmissionResponse> {
    return this.#answer("mutate", request as AdmissionRequest, options);
  }

  /** Runs the validations. A handler's failure is part of the answer; only a hook's or a picker's rejects. */
  validate<T>(request: AdmissionRequest<T>, options?: ReviewOptions): Promise<AdmissionResponse> {
    return this.#answer("validate", request as AdmissionRequest, options);
  }

  /**
   * Answers the text of an AdmissionReview with the text of one, or rejects with `BadReviewError`.
   * Only this form can keep integers beyond 2^53 exact when a handler moves them.
   */
  async review(phase: Phase, body: string, options?: ReviewOptions): Promise<string> {
    const { apiVersion, request, json } = parseReview(phase, body, this.#options.json);
    const response = await this.#answer(phase, request, options, json);
    return JSON.stringify({ apiVersion, kind: "AdmissionReview", response });
  }

  async #answer(
    phase: Phase,
    given: AdmissionRequest,
    { timeoutMs = this.#options.timeoutMs ?? 10_000, caller }: ReviewOptions = {},
    json: ExactJson = JSON,
  ): Promise<AdmissionResponse> {
    checkDuration("timeoutMs", timeoutMs, 1);
    const request = inEffect(given);
    const { mutations, validations, beforeHook, afterHook } = this.#options;
    const review = new Review(phase, request, this.#options, timeoutMs, caller);
    try {
      review.arrived();
      review.callHook(beforeHook, request);
      const response = await (phase === "mutate"
        ? runMutations(review, pick(mutations, request), given.object, json)
        : runValidations(review, pick(validations, request)));
      // A denial would refuse a write that only rules which fail open are about, for the webhook's own overload.
      if (!response.allowed && review.lackedTime) throw new Refusal(503, overloaded);
      if (phase === "mutate") review.callHook(afterHook, response);
      review.answered(response);
      return response;
    } catch (thrown) {
      if (thrown instanceof Refusal || (thrown instanceof CallerGoneError && caller?.gone)) throw thrown;
      const err = review.safeError(thrown);
      review.logError(err, "Review failed");
      throw new ReviewFailedError(err.message, { cause: err });
    } finally {
      review.deadline.release();
    }
  }
}

function pick<T>(
  handlers: readonly T[] | ((request: AdmissionRequest) => readonly T[]) | undefined,
  request: AdmissionRequest,
): readonly T[] {
  return typeof handlers === "function" ? handlers(request) : (handlers ?? []);
}
