import type { WholeObjectSubResource } from "./chain-types.js";

/** Their requests carry the object itself. */
export const wholeObject: readonly string[] = [
  "status",
  "ephemeralcontainers",
  "resize",
  "finalize",
  "approval",
] satisfies WholeObjectSubResource[];

/** The one operation as which the API server presents each subresource, whatever verb RBAC has for it. */
export const operationOfSubResource: ReadonlyMap<string, "CREATE" | "UPDATE" | "CONNECT"> = new Map([
  ...["binding", "eviction", "token"].map(name => [name, "CREATE"] as const),
  ...["scale", ...wholeObject].map(name => [name, "UPDATE"] as const),
  ...["attach", "exec", "portforward", "proxy"].map(name => [name, "CONNECT"] as const),
]);
