import { inEffect, type AdmissionRequest, type Phase } from "@keelson/admission";
import type { FailurePolicy } from "../config/config.js";
import { groupsOf } from "./built-in.js";
import type { Definition } from "./definition.js";
import { declaredBy, type DescribedBinding } from "./description.js";
import { namespaceOf, whyNotFiltered, whyNotNamespace } from "./matcher.js";
import { anyMetadata, passesOf, type Pass } from "./passes.js";
import { changesGuardedMetadata, requestsOf } from "./requests.js";
import { repeatReviewVersion } from "./webhooks.js";
import { failurePolicyOf, zoneAt } from "./zones.js";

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
  const { entries } = definition;
  const bindings = declaredBy(definition).bindings.map((binding, at) => ({ ...binding, entry: entries[at]! }));
  const passes = passesOf(bindings.filter(({ action }) => action === "mutate"));

  const policiesIn = ({ members, isLate }: Pass, given: AdmissionRequest): FailurePolicy[] => {
    const request = inEffect(given);
    return members.flatMap(({ binding, version }) => {
      // A member has the binding that it was made from, or a copy.
      const { entry } = binding as (typeof bindings)[number];
      const { group, version: sentAs } = request.resource;
      if (binding.kind.group !== group) return [];
      if (version === "*" ? binding.otherVersions?.includes(sentAs) : version !== sentAs) return [];
      const asPlanned = isLate ? { ...entry, filters: { ...entry.filters, ...anyMetadata } } : entry;
      if (!asksFor(binding, request) || whyNotFiltered(asPlanned, request) !== undefined) return [];
      if (whyNotNamespace(entry, namespaceOf(entry, request)) !== undefined) return [];
      return failurePolicyOf(binding, zoneAt(definition, request.namespace ?? ""));
    });
  };
  const callOf = (pass: Pass, policy: FailurePolicy): MutatingCall => ({
    repeatVersion: pass.isRepeat ? repeatReviewVersion : undefined,
    isReinvoked: pass.isReinvoked,
    takes(request) {
      const policies = policiesIn(pass, request);
      return policies.includes(policy) && (policy === "Fail" || !policies.includes("Fail"));
    },
  });
  return [false, true].flatMap(isRepeat =>
    (["Ignore", "Fail"] as const).flatMap(policy =>
      passes.filter(pass => pass.isRepeat === isRepeat).map(pass => callOf(pass, policy)),
    ),
  );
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
