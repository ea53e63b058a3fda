import type { KubernetesObject } from "@keelson/client";

/** Which objects an exception is for. All that it names must hold, and it must name something. */
export interface ExceptionMatch {
  /** `*` stands for any text. A Namespace counts as being in itself. */
  namespaces?: string[];
  /** `*` stands for any text. */
  names?: string[];
  /** Such as `Deployment`, or with its group `Deployment.apps`. */
  kinds?: string[];
  /** An empty value asks only that the key exists. */
  labels?: Record<string, string>;
}

/** Lifts some rules for some objects. */
export interface PolicyException extends KubernetesObject {
  spec: {
    /** The aliases of validations or mutations. */
    rules: string[];
    match: ExceptionMatch;
    reason: string;
    /** An RFC 3339 time, from which it no longer counts. */
    expires?: string;
  };
  status?: {
    observedGeneration?: number;
    /** `Ready`, whose reason is `Active`, `Expired`, `UnknownRule` or `UnknownKind`. */
    conditions?: { type: string; status: "True" | "False" | "Unknown"; reason: string; message: string }[];
    /** For each module that honours it, which of its rules that module has. A removed module's entry stays. */
    knownRules?: Record<string, string[]>;
    /** For each module, which of `match.kinds` those rules are about. */
    knownKinds?: Record<string, string[]>;
  };
}

export const exceptionKind = {
  group: "keelson.dev",
  version: "v1",
  kind: "PolicyException",
  plural: "policyexceptions",
} as const;

export const emptyMatch = "must name namespaces, names, kinds or labels";

export function hasExpired({ spec: { expires } }: PolicyException, now: number): boolean {
  return expires != null && !(new Date(expires).getTime() > now);
}

export function exceptionCrd(): object {
  const { group, version, kind, plural } = exceptionKind;
  const text = { type: "string" };
  const texts = (description: string): object => ({
    ...{ type: "array", description, minItems: 1 },
    items: { type: "string", minLength: 1 },
  });
  const match = {
    type: "object",
    description: "The objects that it is for. All that is named must hold.",
    properties: {
      namespaces: texts("Their namespaces. * stands for any text."),
      names: texts("Their names. * stands for any text."),
      kinds: texts("Their kinds, such as Deployment or Deployment.apps."),
      labels: {
        ...{ type: "object", minProperties: 1, additionalProperties: text },
        description: "Their labels. An empty value asks only that the key exists.",
      },
    },
    "x-kubernetes-validations": [
      { rule: "has(self.namespaces) || has(self.names) || has(self.kinds) || has(self.labels)", message: emptyMatch },
    ],
  };
  const spec = {
    type: "object",
    required: ["rules", "match", "reason"],
    properties: {
      rules: texts("The aliases of the validations and mutations that it lifts."),
      match,
      reason: { type: "string", minLength: 1, description: "Why it is needed." },
      expires: { type: "string", format: "date-time", description: "When it stops counting." },
    },
  };
  const condition = {
    type: "object",
    required: ["type", "status"],
    properties: {
      ...{ type: text, status: text, reason: text, message: text },
      ...{ lastTransitionTime: { type: "string", format: "date-time" }, observedGeneration: { type: "integer" } },
    },
  };
  const status = {
    type: "object",
    properties: {
      observedGeneration: { type: "integer" },
      conditions: { type: "array", items: condition },
      knownKinds: { type: "object", additionalProperties: { type: "array", items: text } },
      knownRules: { type: "object", additionalProperties: { type: "array", items: text } },
    },
  };
  const description = "Lifts some of a Keelson module's rules for some objects.";
  return {
    metadata: { name: `${plural}.${group}` },
    spec: {
      group,
      scope: "Namespaced",
      names: { kind, plural, singular: kind.toLowerCase(), listKind: `${kind}List` },
      versions: [
        {
          ...{ name: version, served: true, storage: true, subresources: { status: {} } },
          schema: {
            openAPIV3Schema: { type: "object", description, required: ["spec"], properties: { spec, status } },
          },
          additionalPrinterColumns: [
            { name: "Rules", type: "string", jsonPath: ".spec.rules" },
            { name: "State", type: "string", jsonPath: '.status.conditions[?(@.type=="Ready")].reason' },
            { name: "Expires", type: "string", jsonPath: ".spec.expires" },
            { name: "Reason", type: "string", jsonPath: ".spec.reason", priority: 1 },
            { name: "Age", type: "date", jsonPath: ".metadata.creationTimestamp" },
          ],
        },
      ],
    },
  };
}
