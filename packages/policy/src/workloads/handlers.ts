import { inspect } from "node:util";
import type { AdmissionRequest, HandlerContext, Logger } from "@keelson/admission";
import { copy, readable } from "@keelson/client";
import type { TemplatePlace } from "./kinds.js";
import { possibleEdits } from "./possible-edits.js";
import { keepsTemplate } from "./requests.js";
import { templateAt, type PodMetadata, type PodSpec, type PodTemplate } from "./template.js";

/** What the request of a rule on `Workloads` has besides the usual. Both are parts of `Raw`. */
export interface PodParts {
  /** A pod's spec, or that of a workload's template. */
  PodSpec: PodSpec;
  /** A pod's metadata, or that of a workload's template. */
  PodMetadata: PodMetadata;
}

interface Draft {
  Raw: unknown;
  readonly Request: AdmissionRequest;
}

export type DraftHandler = (draft: Draft, log: Logger, context: HandlerContext) => unknown;

/** The handlers of a review share one draft, and two rules may look at different templates of a custom kind. */
const places = new WeakMap<Draft, TemplatePlace>();

/** Looked up on each use, since `Merge` replaces `Raw`. */
function templateOf(draft: Draft): PodTemplate {
  const { kind, template: keys, optional } = places.get(draft)!;
  const template = templateAt(draft.Raw, keys);
  if (template) return template;
  // Of a built-in kind that is not valid, which is for the API server to say.
  if (optional === undefined) return { spec: { containers: [] } };
  throw new Error(
    `the ${kind} has no pod template at ${keys.join(".")}; ` +
      "correct the path given to Workloads.with, or pass { optional: true }",
  );
}

const parts: PropertyDescriptorMap & ThisType<Draft> = {
  PodSpec: {
    get() {
      const { spec } = templateOf(this);
      // A mutation sees an object before the API server has checked it.
      spec.containers ??= [];
      return spec;
    },
    set(spec: PodSpec) {
      templateOf(this).spec = spec;
    },
  },
  PodMetadata: {
    get() {
      return (templateOf(this).metadata ??= {});
    },
    set(metadata: PodMetadata) {
      templateOf(this).metadata = metadata;
    },
  },
};

function open(draft: Draft, place: TemplatePlace): PodTemplate {
  if (!places.has(draft)) Object.defineProperties(draft, parts);
  places.set(draft, place);
  return templateOf(draft);
}

/**
 * A bad workload can make a rule throw, as an image that cannot be parsed does. Where the template stays as it is, that
 * is a denial like another, which is dropped if the object fared no better before.
 */
export function validating(place: TemplatePlace, handler: DraftHandler): DraftHandler {
  return (draft, log, context) => {
    open(draft, place);
    return attempt(
      () => handler(draft, log, context),
      err => {
        if (!keepsTemplate(place, draft.Request)) throw err;
        log.warn({ err }, failedOnStored);
        const statusMessage = `Action failed with error: ${err instanceof Error ? err.message : inspect(err)}`;
        return { allowed: false, statusCode: 500, statusMessage };
      },
    );
  };
}

/** Takes back the edits that the API server would refuse, or that would turn a mere scaling into a rollout. */
export function mutating(place: TemplatePlace, handler: DraftHandler): DraftHandler {
  return (draft, log, context) => {
    const { Request: request } = draft;
    const template = open(draft, place);
    const isKept = keepsTemplate(place, request);
    const isHeld = isKept || (request.operation === "UPDATE" && place.immutable);
    const stored = isHeld ? templateAt(request.oldObject, place.template) : undefined;
    const sent = { metadata: template.metadata, spec: template.spec };
    // A pod's labels and annotations can change at any time.
    const held = place.template.length > 0 ? (["metadata", "spec"] as const) : (["spec"] as const);
    // The handler edits a copy, so that an edit that is taken back leaves no trace and counts as none.
    if (stored) for (const key of held) Object.assign(template, { [key]: copy(sent[key]) });

    const settle = (): void => {
      if (stored) context.signal.removeEventListener("abort", settle);
      const edited = templateAt(draft.Raw, place.template);
      if (!edited) return;
      if (stored) {
        for (const key of held) Object.assign(edited, { [key]: possibleEdits(stored[key], sent[key], edited[key]) });
      }
      if (!sent.metadata && Object.keys(edited.metadata ?? {}).length === 0) delete edited.metadata;
    };
    // After a timeout, the review may go on with the edits so far.
    if (stored) context.signal.addEventListener("abort", settle);

    return attempt(
      () => handler(draft, log, context),
      err => {
        settle();
        if (!isKept) throw err;
        log.warn({ err }, failedOnStored);
      },
      settle,
    );
  };
}

const failedOnStored = "Handler failed on an update that keeps the pod template";

/** As `then` on what `run` gives, but without a promise for a handler that makes none. */
function attempt(
  run: () => unknown,
  failed: (err: unknown) => unknown,
  done = (result: unknown): unknown => result,
): unknown {
  let result: unknown;
  try {
    result = run();
  } catch (err) {
    return failed(readable(err));
  }
  const isThenable = typeof (result as PromiseLike<unknown> | undefined)?.then === "function";
  return isThenable ? Promise.resolve(result).then(done, err => failed(readable(err))) : done(result);
}
