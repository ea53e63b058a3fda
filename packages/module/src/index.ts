import { prepareDefaultClient } from "./default-client.js";

prepareDefaultClient();

// Exported from here so that whoever imports it also gets the default client above.
export { K8s } from "@keelson/watch";

export type * from "./declare/binding.js";
export { Capability, type CapabilityOptions } from "./declare/capability.js";
export type { Chain, EventChain, When, WorkloadEventChain } from "./declare/chain-types.js";
export { operationOfSubResource } from "./declare/sub-resources.js";
export type { DeclaredView, FreshOptions, View, ViewOptions, ViewSource } from "./declare/view.js";
export {
  logLevels,
  readConfig,
  type Config,
  type FailurePolicy,
  type Manifest,
  type PolicyRule,
} from "./config/config.js";
export { clusterRolesOf, identityNamesOf, namesOf, ticketNameOf, type Names } from "./config/names.js";
export { ConfigurationError } from "./config/refuse.js";
export { defineModule, type Definition, type Hooks } from "./plan/definition.js";
export { describeModule, type DescribedBinding, type DescribedKind, type Description } from "./plan/description.js";
export { isAdmission, type Entry } from "./plan/entries.js";
export { isNamespaced } from "./plan/built-in.js";
export { findingText, type Finding } from "./plan/findings.js";
export { releaseOf } from "./plan/kinds.js";
export type { Permissions } from "./plan/permissions.js";
export { planOf, type Plan } from "./plan/plan.js";
export type { PlannedRule } from "./plan/rules.js";
export { mutatingCallsOf, sentTo, type MutatingCall } from "./plan/sent.js";
export { findingsAtStart } from "./plan/start.js";
export { unjudgedBy, type Unjudged } from "./plan/unjudged.js";
export { podPort, withBlockVariables } from "./plan/variables.js";
export type { PlannedWatch } from "./plan/watches.js";
export { defaultFailurePolicy, type PlanOptions } from "./plan/zones.js";
export { webhooksFileAnnotation, type WebhooksFile } from "./run/registration.js";
export { defaultPlural, knownPlural } from "./plan/plurals.js";
export { webhooksOf, type PlannedWebhook, type Webhook, type WebhookOptions } from "./plan/webhooks.js";
export { Log } from "./log.js";
export { Module, moduleChannel, type ModuleOptions } from "./module.js";
export { admissionOf } from "./run/admission.js";
export type { ReviewRecord, RunRecord } from "./run/history.js";
export { routeFor } from "./run/routes.js";
export { Runtime, type RuntimeOptions } from "./run/runtime.js";
export { digestOf, questionHeader } from "./run/tickets.js";
export type { Answer, AnsweredBinding, Question } from "./run/why.js";
export { attachView } from "./run/view-source.js";
export * as sdk from "./sdk.js";
