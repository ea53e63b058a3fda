import { RegisterKind, type KubernetesObject } from "keelson";
import { baseline } from "./baseline.js";
import { restricted } from "./restricted.js";
import { servicePolicies } from "./services.js";

export class Exemption implements KubernetesObject {
  declare apiVersion?: string;
  declare kind?: string;
  declare metadata?: KubernetesObject["metadata"];
  declare spec: {
    policies: string[];
    /** In `name`, `*` stands for any run of characters. */
    match: { namespace: string; name: string };
    reason?: string;
  };
}

const group = "policy.keelson.dev";
RegisterKind(Exemption, { group, version: "v1", kind: "Exemption", plural: "exemptions" });

const policyNames = [...baseline, ...restricted, ...servicePolicies].map(({ name }) => name);

const specSchema = {
  type: "object",
  required: ["policies", "match"],
  properties: {
    policies: { description: "The policies that are waived.", type: "array", items: { type: "string" } },
    match: {
      description: "The pods and Services for which they are waived.",
      type: "object",
      required: ["namespace", "name"],
      properties: {
        namespace: { type: "string", maxLength: 63 },
        name: {
          description: "A whole name, in which * stands for any run of characters.",
          type: "string",
          maxLength: 253,
        },
      },
    },
    reason: { description: "Why, for whoever reads this later.", type: "string" },
  },
};

export const exemptionCrd = {
  metadata: { name: `exemptions.${group}` },
  spec: {
    group,
    scope: "Namespaced",
    names: { kind: "Exemption", plural: "exemptions", singular: "exemption" },
    versions: [
      {
        name: "v1",
        served: true,
        storage: true,
        schema: { openAPIV3Schema: { type: "object", required: ["spec"], properties: { spec: specSchema } } },
        additionalPrinterColumns: [
          { name: "In", type: "string", jsonPath: ".spec.match.namespace" },
          { name: "Pattern", type: "string", jsonPath: ".spec.match.name" },
          { name: "Policies", type: "string", jsonPath: ".spec.policies" },
        ],
      },
    ],
  },
};

/** What is wrong with an exemption, beyond what its schema can say. */
export function problemsOf({ metadata, spec: { policies, match } }: Exemption, trustedNamespace: string): string[] {
  const unknown = policies.filter(name => !policyNames.includes(name)).map(name => JSON.stringify(name));
  return [
    metadata?.namespace !== trustedNamespace &&
      `an Exemption counts only in namespace ${trustedNamespace}, so create it there`,
    policies.length === 0 && "spec.policies must name at least one policy",
    unknown.length > 0 && `spec.policies has ${unknown.join(", ")}, but the policies are ${policyNames.join(", ")}`,
    !/^[a-z0-9]([a-z0-9-]*[a-z0-9])?$/.test(match.namespace) &&
      `spec.match.namespace must be one namespace's name, not ${JSON.stringify(match.namespace)}`,
    (!/^[a-z0-9.*-]+$/.test(match.name) || match.name.endsWith(".*")) &&
      `spec.match.name must be a name with * for any characters, such as "agent-*", not ${JSON.stringify(match.name)}`,
  ].filter(problem => problem !== false);
}

/** Whether the whole name fits. Unlike a regular expression, no pattern can make this slow. */
export function fits(pattern: string, name: string): boolean {
  const [first = "", ...middle] = pattern.split("*");
  const last = middle.pop();
  if (last === undefined) return name === first;
  if (!name.startsWith(first)) return false;
  let from = first.length;
  for (const part of middle) {
    const at = name.indexOf(part, from);
    if (at < 0) return false;
    from = at + part.length;
  }
  return name.slice(from).endsWith(last);
}
