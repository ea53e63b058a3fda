import type { a } from "@keelson/client";
import type { Certificate } from "./certificate.js";

/** Put this annotation on the shared Secret, with any value, to renew now. It is removed when the renewal starts. */
export const renewAnnotation = "keelson.dev/renew";

/** What the replicas share. Every write is guarded by the Secret's version, so they need no leader. */
export interface State {
  /** What every replica serves. */
  current: Certificate;
  /** Being published. Nobody serves it yet. */
  next?: Certificate;
  path: string;
}

export const decode = (base64 = ""): string => Buffer.from(base64, "base64").toString();
export const encode = (text: string): string => Buffer.from(text).toString("base64");

export function certificateIn({ data = {} }: a.Secret, prefix = ""): Certificate {
  const read = (key: string): string => decode(data[prefix + key]);
  return { cert: read("tls.crt"), key: read("tls.key"), ca: read("ca.crt") };
}

/** Undefined until a replica has filled the Secret. */
export function stateIn(secret: a.Secret): State | undefined {
  const [current, next, path] = [certificateIn(secret), certificateIn(secret, "next-"), decode(secret.data?.path)];
  return current.cert && path ? { current, next: next.cert ? next : undefined, path } : undefined;
}

export function dataOf({ current, next, path }: State): Record<string, string> {
  const fields = ({ cert, key, ca }: Certificate, prefix: string): Record<string, string> => ({
    [`${prefix}tls.crt`]: encode(cert),
    [`${prefix}tls.key`]: encode(key),
    [`${prefix}ca.crt`]: encode(ca),
  });
  return { ...fields(current, ""), ...(next && fields(next, "next-")), path: encode(path) };
}
