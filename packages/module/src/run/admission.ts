import { Admission, redactor } from "@keelson/admission";
import type { AdmissionOptions, AdmissionRequest, Mutation, Validation } from "@keelson/admission";
import { currentWriteScope, parseJson, stringifyJson, withWriteScope, type WriteScope } from "@keelson/client";
import { profileOf } from "@keelson/compat";
import type { Logger } from "pino";
import { BindingIndex } from "../plan/binding-index.js";
import type { Definition } from "../plan/definition.js";
import type { Entry, EntryOf } from "../plan/entries.js";
import { leavesWorkload, namespaceOf, whyNotNamespace, whyNotRequest } from "../plan/matcher.js";
import { bindingLogs, handlerLog } from "./handler-log.js";
import type { History } from "./history.js";
import { sparingKeptFields } from "./kept-fields.js";
import { namespaceRefresher } from "./namespace-labels.js";
import { PreparedAdmission } from "./prepared-admission.js";
import { tracesRejections } from "./rejections.js";
import { Rulings, type RulingOptions } from "./rulings.js";

export interface ModuleAdmissionOptions extends Pick<AdmissionOptions, "onHandled" | "onReviewed">, RulingOptions {
  log: Logger;
  history?: History;
}

/** The module's `Mutate` and `Validate` bindings as an `Admission`. It needs no cluster and no server. */
export function admissionOf(definition: Definition, given: ModuleAdmissionOptions): Admission {
  const { log, history, stored, madeBy, findOwner, serverNow, ...reports } = given;
  const rulings = new Rulings(definition, log, { stored, madeBy, findOwner, serverNow });
  const { entries, config, hooks } = definition;
  const { denialCode, signsDenials } = profileOf(config);
  const isSigned = ({ signed, alias }: Entry): boolean => Boolean(signsDenials || signed) && alias !== undefined;
  const logs = new Map(entries.map(entry => [entry, bindingLogs(log, entry)]));
  const call = <T>(entry: Entry, request: AdmissionRequest, handle: (log: Logger) => T): T => {
    const { uid, dryRun } = request;
    const redact = redactor(request);
    const own = logs.get(entry)!({ uid }, redact);
    if (dryRun) return withWriteScope(dryRunOf(request, log), () => handle(own));
    // What a Secret's handler leaves unawaited must be masked from the first time.
    if (!(redact || tracesRejections()) || currentWriteScope()) return handle(own);
    return withWriteScope({ origin: { binding: entry.name, log: own } }, () => handle(own));
  };

  const mutations = entries
    .filter(entry => entry.action === "mutate")
    .map((entry): Mutation & { entry: Entry } => ({
      entry,
      name: entry.name,
      annotation: entry.annotation,
      terminating: entry.filters.deletionTimestamp,
      signed: isSigned(entry),
      ruling: rulings.for(entry),
      run: sparingKeptFields(definition, entry, (request, context) =>
        call(entry, request.Request, log => entry.handler(request, log, context)),
      ),
    }));
  const validations = entries
    .filter(entry => entry.action === "validate")
    .map((entry): Validation & { entry: EntryOf<"validate"> } => ({
      entry,
      name: entry.name,
      mode: entry.mode,
      ruling: rulings.for(entry),
      signed: isSigned(entry),
      ...(entry.workload && { spares: (request: AdmissionRequest) => leavesWorkload(entry, request) }),
      run: (request, context) => call(entry, request.Request, log => entry.handler(request, log, context)),
    }));

  const validationsFor = matching(validations, log, history);
  // The last known mode says which rules go first. A rule that objects has its mode confirmed.
  const inTheirModes = (request: AdmissionRequest): Validation[] =>
    validationsFor(request).map(each =>
      each.entry.modes ? { ...each, mode: rulings.modeOf(each.entry, request) } : each,
    );

  const options = {
    mutations: matching(mutations, log, history),
    validations: entries.some(({ modes }) => modes) ? inTheirModes : validationsFor,
    onError: config.onError,
    denialCode,
    json: { parse: parseJson, stringify: stringifyJson },
    timeoutMs: config.webhookTimeoutSeconds * 1000,
    beforeHook: hooks.beforeHook,
    afterHook: hooks.afterHook,
    logger: log,
    onAnswered: history?.reviewed.bind(history),
    ...reports,
  };

  const refresh = stored ? undefined : namespaceRefresher(definition, log);
  const declared = mutations.filter(({ entry }) => !entry.addsFinalizer);
  const reinvoked = declared.filter(
    ({ entry }) => entry.action === "mutate" && entry.reinvocationPolicy === "IfNeeded",
  );
  const hasRepeats = reinvoked.length > 0 && reinvoked.length < declared.length;
  if (!refresh && !hasRepeats) return new Admission(options);
  const repeats = hasRepeats ? new Admission({ ...options, mutations: matching(reinvoked, log, history) }) : undefined;
  return new PreparedAdmission(options, { refresh, repeats });
}

/** One for each review, so that its handlers see each other's store writes. */
const dryRuns = new WeakMap<AdmissionRequest, WriteScope>();

/** The webhooks declare that they have no side effects, so whatever a dry run's handler writes is a dry run too. */
function dryRunOf(request: AdmissionRequest, log: Logger): WriteScope | undefined {
  if (!dryRuns.has(request)) {
    const origin = { binding: undefined, log: handlerLog(log, { uid: request.uid }, redactor(request)) };
    dryRuns.set(request, { dryRun: true, origin, onSecret: currentWriteScope()?.onSecret });
  }
  return dryRuns.get(request);
}

function matching<T extends { entry: Entry }>(
  bindings: T[],
  log: Logger,
  history: History | undefined,
): (request: AdmissionRequest) => T[] {
  const index = new BindingIndex(bindings);
  return request => {
    const { uid, kind } = request;
    const candidates = index.about(request);
    if (candidates.length === 0)
      log.debug({ uid, reason: `no binding is about ${kind.kind}` }, "Skipped every binding");
    return candidates.filter(({ entry }) => {
      const reason =
        whyNotRequest(entry, request) ?? (entry.namespaceView && whyNotNamespace(entry, namespaceOf(entry, request)));
      if (reason === undefined) return true;
      log.debug({ uid, binding: entry.name, reason }, "Skipped a binding");
      history?.skipped(request, entry.name, reason);
      return false;
    });
  };
}
