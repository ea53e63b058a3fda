import { inEffect, type AdmissionRequest, type Phase } from "@keelson/admission";
import type { FailurePolicy } from "../config/config.js";
import { groupsOf } from "./built-in.js";
import type { Definition } from "./definition.js";
import { declaredBy, type DescribedBinding } from "./description.js";
import type { Entry } from "./entries.js";
import { groupsBy } from "./lists.js";
import { namespaceOf, whyNotFiltered, whyNotNamespace } from "./matcher.js";
import { anyMetadata, passesOf, type Pass } from "./passes.js";
import { changesGuardedMetadata, requestsOf } from "./requests.js";
import { inCallOrder, repeatReviewVersion } from "./webhooks.js";
import { failurePolicyOf, reaches, zonesOf, type Zone } from "./zones.js";

/**
 * Gives a test that fails for a request which the module's webhooks do not ask for, where the matcher cannot tell: a binding
 * on the object takes any subresource that it is sent, and one with a plural such as "pods/status" also takes the object itself.
 */
export function sentTo(definition: Definition): (phase: Phase, request: AdmissionRequest) => boolean {
  const { entries } = definition;
  const { bindings } = declaredBy(definition);
  return (phase, request) => {
    if (!request.subResource && !entries.some(({ kind }) => kind.plural?.includes("/"))) return true;
    return bindings.some(
      (binding, at) =>
        binding.action === phase &&
        asksFor(binding, request) &&
        whyNotFiltered(entries[at]!, inEffect(request)) === undefined,
    );
  };
}

/** A mutating entry of the module, with a test in place of its selectors and conditions. */
export interface MutatingCall {
  /** For a repeat, the version of AdmissionReview that tells the module so. */
  repeatVersion?: string;
  isReinvoked: boolean;
  takes(request: AdmissionRequest): boolean;
}

/** In the order in which the API server calls those that take one request. They convert nothing. */
export function mutatingCallsOf(definition: Definition): MutatingCall[] {
  const module = declaredBy(definition);
  const bindings = module.bindings.map((binding, at) => ({ ...binding, entry: definition.entries[at]! }));
  const zones = zonesOf(module, {});
  const zoneOf = ({ namespace }: AdmissionRequest): Zone =>
    zones.find(zone => zone.namespace === namespace) ?? zones[0]!;

  return zones.flatMap(zone => {
    const passes = passesOf(bindings.filter(each => each.action === "mutate" && reaches(module, each, zone)));
    // Alike passes of different resources share their entries.
    const entries = groupsBy(passes, pass => JSON.stringify({ ...pass, members: undefined })).flatMap(alike =>
      (["Ignore", "Fail"] as const).map(failurePolicy => ({ ...alike[0], alike, failurePolicy })),
    );
    return entries.sort(inCallOrder("mutate")).map(({ alike, failurePolicy, isRepeat, isReinvoked }): MutatingCall => ({
      repeatVersion: isRepeat ? repeatReviewVersion : undefined,
      isReinvoked,
      takes: request =>
        zoneOf(request) === zone && alike.some(pass => policyFor(pass, zone, inEffect(request)) === failurePolicy),
    }));
  });
}

/** That of the pass's entry which takes the request, if one does. */
function policyFor(
  { members, isLate }: Pass<DescribedBinding & { entry: Entry }>,
  zone: Zone,
  request: AdmissionRequest,
): FailurePolicy | undefined {
  const { group, version: sentAs } = request.resource;
  const matching = members.filter(({ binding, version }) => {
    const { entry } = binding;
    const asPlanned = isLate ? { ...entry, filters: { ...entry.filters, ...anyMetadata } } : entry;
    return (
      binding.kind.group === group &&
      (version === "*" ? !binding.otherVersions?.includes(sentAs) : version === sentAs) &&
      asksFor(binding, request) &&
      (whyNotFiltered(asPlanned, request) ?? whyNotNamespace(entry, namespaceOf(entry, request))) === undefined
    );
  });
  const policies = matching.map(({ binding }) => failurePolicyOf(binding, zone));
  return policies.includes("Fail") ? "Fail" : policies[0];
}

function asksFor(binding: DescribedBinding, request: AdmissionRequest): boolean {
  const { resource, operation, subResource = "" } = request;
  const { kind } = binding;
  // Without a cluster, the plural in a request for the object itself may be a guess.
  const isAbout = subResource ? [resource.resource, "*"].includes(kind.plural) : kind.kind === request.kind.kind;
  if (!isAbout || !groupsOf(kind).includes(resource.group)) return false;
  return requestsOf(binding)
    .filter(sort => sort.operation === operation && [subResource, "*"].includes(sort.subResource))
    .some(({ onlyIfMetadataChanges }) => !onlyIfMetadataChanges || changesGuardedMetadata(request));
}
