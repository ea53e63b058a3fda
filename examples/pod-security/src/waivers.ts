import type { AdmissionRequest, View } from "keelson";
import { fits, type Exemption } from "./exemption.js";

export type IsWaived = (request: AdmissionRequest, policy: string) => Promise<boolean>;

/**
 * Answers from every exemption that the API server had acknowledged before the question, or rejects. A stale view
 * could wrong either side, so both yes and no wait for `fresh()`. The policies of one review share one wait.
 */
export function waivers(exemptions: View<Exemption, "target">): IsWaived {
  const byRequest = new WeakMap<AdmissionRequest, Promise<string[]>>();

  async function lookUp(request: AdmissionRequest): Promise<string[]> {
    await exemptions.fresh();
    const name = nameOf(request);
    return exemptions
      .byIndex("target", request.namespace ?? "")
      .filter(({ spec }) => fits(spec.match.name, name))
      .flatMap(({ spec }) => spec.policies);
  }

  return async (request, policy) => {
    const waived = byRequest.get(request) ?? lookUp(request);
    byRequest.set(request, waived);
    return (await waived).includes(policy);
  };
}

/** Mutations run before a name is generated: up to 58 characters of the prefix, and five that only `*` can match. */
function nameOf({ object: { metadata } }: AdmissionRequest): string {
  return metadata?.name || `${metadata?.generateName?.slice(0, 58) ?? ""}?????`;
}
