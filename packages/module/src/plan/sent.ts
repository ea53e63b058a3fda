import { inEffect, type AdmissionRequest, type Phase } from "@keelson/admission";
import { groupsOf } from "./built-in.js";
import type { Definition } from "./definition.js";
import { declaredBy, type DescribedBinding } from "./description.js";
import { whyNotFiltered } from "./matcher.js";
import { changesGuardedMetadata, requestsOf } from "./requests.js";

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
