import { Context, isThenable } from "./deadline.js";
import { Edits } from "./edits.js";
import { asItWas, onlyRemovesFinalizers, throwsAtOnce } from "./finalizers.js";
import { copy, isObject, type JsonObject } from "./json.js";
import { diff } from "./patch.js";
import { MutateRequest } from "./requests.js";
import { addWarning, type Review } from "./review.js";
import { encodeSecret } from "./secrets.js";
import { isTimeout } from "./thrown.js";
import type { AdmissionRequest, AdmissionResponse, ExactJson, KubernetesObject, Mutation, Objection } from "./types.js";

/** The patch is for `sent`, the object as the API server has it. */
export async function runMutations(
  review: Review,
  mutations: readonly Mutation[],
  sent: KubernetesObject,
  json: ExactJson,
): Promise<AdmissionResponse> {
  const { request } = review;
  const response: AdmissionResponse = { uid: request.uid, allowed: true };
  const patchable = request.operation === "CREATE" || request.operation === "UPDATE";
  // Hooks written for Pepr tell such an answer from a validation's approval by its empty list.
  if (mutations.length === 0 || !patchable) response.warnings = [];
  if (mutations.length === 0) return response;
  let draft = review.open(new MutateRequest(request));
  // Other edits would keep an object from ever going: a pod's spec cannot change, and a rule may object to any update.
  let scratch = onlyRemovesFinalizers(request) ? review.open(new MutateRequest(request)) : undefined;
  const leaveBehind = (): void => {
    draft = detach(review, draft);
    scratch &&= detach(review, scratch);
  };
  const ignored = mutations.map(({ annotation }) => annotation);
  const needsEdits = review.reportsHandlers || mutations.length > 1 || mutations[0]!.ruling;
  const edits = patchable && needsEdits ? new Edits(draft.Raw, ignored) : undefined;

  for (const mutation of mutations) {
    const aside = mutation.terminating ? undefined : scratch;
    const annotation = patchable && !scratch ? mutation.annotation : undefined;
    const context = new Context();
    const startedAt = performance.now();
    let changed: boolean | undefined;
    let failure: { thrown: unknown } | undefined;
    try {
      if (annotation) draft.SetAnnotation(annotation, "started");
      const given = aside ?? draft;
      // No `Edits` keeps an earlier mutation's constants out of a draft that gives no patch.
      if (aside || !patchable) given.Raw = copy(given.Raw);
      if (aside) copyFinalizers(request, draft.Raw, aside.Raw);
      const result = runUnlessTrapping(review, mutation, given, context);
      if (isThenable(result)) await review.deadline.race(result, mutation.name, context);
      if (!isObject(given.Raw)) throw new TypeError(`${mutation.name} replaced Raw with something that is no object`);
      if (aside) copyFinalizers(request, aside.Raw, draft.Raw);
      if (annotation) draft.SetAnnotation(annotation, "succeeded");
      changed = edits?.made(draft);
    } catch (thrown) {
      failure = { thrown };
      // At once, since the handler goes on while the ruling is awaited.
      if (isTimeout(thrown)) leaveBehind();
    }

    const ruling = (changed || failure) && mutation.ruling?.(objectionOf(review, mutation));
    const exception = ruling && (await ruling).exception;
    if (exception) {
      if (failure) edits?.made(draft);
      if (edits) draft.Raw = edits.undo();
      // That gave back the object which a hung handler holds.
      if (isTimeout(failure?.thrown)) leaveBehind();
      edits?.made(draft);
      review.excepted(mutation.name, startedAt, {
        exception,
        message: failure && review.safeError(failure.thrown).message,
      });
      continue;
    }
    if (failure) {
      recordFailure(review, response, review.failed(mutation.name, failure.thrown, startedAt), mutation);
      if (!response.allowed) return response;
      try {
        if (annotation) draft.SetAnnotation(annotation, "warning");
        edits?.made(draft);
      } catch (cause) {
        return unusable(review, response, cause);
      }
      continue;
    }
    // While the ruling was awaited, work that a handler left running may have gone on editing.
    if (ruling) edits?.made(draft);
    review.handled(mutation.name, changed ? "mutated" : "unchanged", startedAt);
  }

  try {
    // A Secret's draft began decoded.
    const original = (review.secret || sent !== request.object ? undefined : edits?.original()) ?? sent;
    edits?.release();
    if (patchable) addPatch(review, response, original as JsonObject, draft.Raw as JsonObject, json);
    return response;
  } catch (cause) {
    return unusable(review, response, cause);
  }
}

/** A mutation that cannot even read the object as it was must not keep it from losing its finalizers. */
function runUnlessTrapping(review: Review, mutation: Mutation, draft: MutateRequest, context: Context): unknown {
  try {
    return mutation.run(draft, context);
  } catch (thrown) {
    const again = (): unknown => mutation.run(review.open(new MutateRequest(asItWas(review.request))), context);
    if (onlyRemovesFinalizers(review.request) && throwsAtOnce(again)) return undefined;
    throw thrown;
  }
}

function objectionOf(review: Review, mutation: Mutation): Objection {
  const objectedBefore = (): Promise<boolean> => changesAsItWas(review, mutation).catch(() => true);
  return { request: review.request, timeoutMs: review.deadline.shareMs, objectedBefore };
}

async function changesAsItWas(review: Review, mutation: Mutation): Promise<boolean> {
  const draft = review.open(new MutateRequest(asItWas(review.request)));
  const edits = new Edits(draft.Raw, []);
  const context = new Context();
  const result = mutation.run(draft, context);
  if (isThenable(result)) await review.deadline.race(result, mutation.name, context);
  return edits.made(draft);
}

/** A mutation may put a finalizer back. For a new one, the API server would refuse the whole update. */
function copyFinalizers({ oldObject }: AdmissionRequest, from: KubernetesObject, to: KubernetesObject): void {
  const kept = from.metadata?.finalizers?.filter(name => oldObject!.metadata!.finalizers!.includes(name));
  (to.metadata ??= {}).finalizers = kept;
}

/** A draft with the edits so far, out of the reach of a hung handler that still holds the old one. */
function detach(review: Review, draft: MutateRequest): MutateRequest {
  const detached = review.open(new MutateRequest(review.request));
  detached.Raw = {};
  try {
    detached.Merge(draft.Raw);
    return detached;
  } catch {
    // A cycle, which the patch reports.
    return draft;
  }
}

function addPatch(
  review: Review,
  response: AdmissionResponse,
  original: JsonObject,
  edited: JsonObject,
  json: ExactJson,
): void {
  if (!isObject(edited)) throw new TypeError("Raw is no object");
  const operations = diff(original, review.secret ? encodeSecret(edited, original) : edited);
  if (operations.length === 0) return;
  const patch = Buffer.from(json.stringify(operations)).toString("base64");
  Object.assign(response, { patchType: "JSONPatch", patch });
}

/** The handlers left something that JSON cannot hold, such as a cycle, so no patch can be made. */
function unusable(review: Review, response: AdmissionResponse, cause: unknown): AdmissionResponse {
  const err = review.safeError(cause);
  review.logError(err, "Cannot make a patch");
  recordFailure(review, response, `the mutated object cannot be written as JSON: ${err.message}`);
  return response;
}

function recordFailure(review: Review, response: AdmissionResponse, reason: string, by?: Mutation): void {
  const message = `Action failed: ${reason}`;
  addWarning(response, message);
  const onError = review.options.onError ?? "reject";
  if (onError === "reject") {
    response.allowed = false;
    response.status = { code: 500, message: by?.signed ? `[${by.name}] ${message}` : message };
  } else if (onError === "audit") {
    const annotations = (response.auditAnnotations ??= {});
    let key = Date.now();
    while (key in annotations) key++;
    annotations[key] = message;
  }
}
