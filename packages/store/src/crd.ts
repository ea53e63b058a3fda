import type { GroupVersionKind, kind, Resource } from "@keelson/client";

export const storeKind = {
  group: "keelson.dev",
  version: "v1",
  kind: "StoreBucket",
  plural: "storebuckets",
} satisfies GroupVersionKind;

export const storeResource: Resource = { ...storeKind, apiVersion: "keelson.dev/v1", namespaced: true };

export const crdName = "storebuckets.keelson.dev";

/** A database that is to create this needs `create` and `patch` on CRDs, which can be limited to this name. */
export const storeCrd: kind.CustomResourceDefinition = {
  apiVersion: "apiextensions.k8s.io/v1",
  kind: "CustomResourceDefinition",
  metadata: { name: crdName },
  spec: {
    group: storeKind.group,
    scope: "Namespaced",
    names: { kind: storeKind.kind, listKind: "StoreBucketList", plural: storeKind.plural, singular: "storebucket" },
    versions: [
      {
        name: storeKind.version,
        served: true,
        storage: true,
        schema: {
          openAPIV3Schema: {
            type: "object",
            description: "Part of a Keelson store. Not for secrets: whoever can read this object can read its values.",
            // Open, so that modules of different ages can share the definition without pruning each other's fields.
            ...{ "x-kubernetes-preserve-unknown-fields": true },
            properties: { format: { type: "integer", description: "The version of the layout of the other fields." } },
          },
        },
        additionalPrinterColumns: [
          { name: "Format", type: "integer", jsonPath: ".format" },
          { name: "Commit", type: "integer", jsonPath: ".commit" },
          { name: "Age", type: "date", jsonPath: ".metadata.creationTimestamp" },
        ],
      },
    ],
  },
};

/** What a database needs in its namespace. */
export const storeRules: { apiGroups: string[]; resources: string[]; verbs: string[] }[] = [
  { apiGroups: [storeKind.group], resources: [storeKind.plural], verbs: ["create", "get", "list", "update", "watch"] },
];
