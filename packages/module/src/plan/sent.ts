import type { AdmissionRequest, Phase } from "@keelson/admission";
import type { Definition } from "./definition.js";
import { declaredBy } from "./description.js";
import { changesGuardedMetadata, requestsOf } from "./requests.js";

/**
 * False for a request to a subresource that the module's webhooks do not ask for. The matcher cannot tell, since a binding
 * on the object takes any subresource that it is sent.
 */
export function isSent(definition: Definition, phase: Phase, request: AdmissionRequest): boolean {
  if (!request.subResource) return true;
  return declaredBy(definition)
    .bindings.filter(({ action, kind }) => action === phase && kind.plural === request.resource.resource)
    .flatMap(requestsOf)
    .filter(({ subResource }) => subResource === request.subResource || subResource === "*")
    .some(({ onlyIfMetadataChanges }) => !onlyIfMetadataChanges || changesGuardedMetadata(request));
}
