import type { a, KubernetesObject } from "@keelson/client";

/** For a Secret, a copy whose `stringData` is in `data`, as the API server has it before any webhook. Else the object. */
export function foldStringData<T extends KubernetesObject>(object: T): T {
  if (object.apiVersion !== "v1" || object.kind !== "Secret" || !("stringData" in object)) return object;
  const { stringData, ...secret } = object as a.Secret;
  const encoded = Object.entries(stringData ?? {}).map(([key, text]) => {
    if (typeof text !== "string") throw new TypeError(`stringData.${key} must be text; received a ${typeof text}`);
    return [key, Buffer.from(text).toString("base64")] as const;
  });
  return (encoded.length > 0 ? { ...secret, data: { ...secret.data, ...Object.fromEntries(encoded) } } : secret) as T;
}
