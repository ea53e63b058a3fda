import { isDeepStrictEqual } from "node:util";
import type { AdmissionRequest } from "@keelson/admission";
import type { BindingEvent } from "../declare/binding.js";
import { subResourcesOf } from "./built-in.js";
import type { DescribedBinding } from "./description.js";

export type Operation = AdmissionRequest["operation"];

export const operationsOf: Record<BindingEvent, readonly Operation[]> = {
  CREATE: ["CREATE"],
  UPDATE: ["UPDATE"],
  CREATEORUPDATE: ["CREATE", "UPDATE"],
  DELETE: ["DELETE"],
  CONNECT: ["CONNECT"],
};

/** Through these, `kubectl debug` and `kubectl patch` change a pod's spec. */
export const changeSpec: readonly string[] = ["ephemeralcontainers", "resize"];

/**
 * Controllers write these all the time, and must not wait for a webhook. But for Kubernetes' own kinds the API server
 * also stores the metadata that comes with such a write.
 */
export const changeMetadata: readonly string[] = ["status", "finalize", "approval"];

/** What a rule must see change that way, each with its empty value. Not annotations, which controllers do write so. */
export const guardedMetadata = [
  ["labels", {}],
  ["finalizers", []],
  ["ownerReferences", []],
] as const;

export function changesGuardedMetadata({ object, oldObject }: AdmissionRequest): boolean {
  return guardedMetadata.some(
    ([field, empty]) => !isDeepStrictEqual(object.metadata?.[field] ?? empty, oldObject?.metadata?.[field] ?? empty),
  );
}

/** One sort of request for a resource. */
export interface RequestSort {
  operation: Operation;
  /** Empty for the object itself, and `*` for any. */
  subResource: string;
  /** Only if some of `guardedMetadata` changes. */
  onlyIfMetadataChanges?: boolean;
}

/** The requests that the API server must send for a `Mutate` or `Validate` to be enforced. */
export function requestsOf({ kind, event, action, filters, addsFinalizer }: DescribedBinding): RequestSort[] {
  const subResource = filters.subResource ?? (event === "CONNECT" ? "*" : "");
  const direct = operationsOf[event].map(operation => ({ operation, subResource }));
  if (subResource || addsFinalizer || !operationsOf[event].includes("UPDATE")) return direct;

  const indirect = (subResourcesOf(kind) ?? []).flatMap((subResource): RequestSort[] => {
    const sort = { operation: "UPDATE", subResource } as const;
    if (changeSpec.includes(subResource)) return [sort];
    return action === "validate" && changeMetadata.includes(subResource)
      ? [{ ...sort, onlyIfMetadataChanges: true }]
      : [];
  });
  return [...direct, ...indirect];
}
