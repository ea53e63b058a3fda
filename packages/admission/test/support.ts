import "reflect-metadata";
import { KeyObject, webcrypto } from "node:crypto";
import { Admission, applyPatch, type AdmissionOptions } from "@keelson/admission";
import { SubjectAlternativeNameExtension, X509CertificateGenerator } from "@peculiar/x509";

export const base64 = (value: string | Buffer) => Buffer.from(value).toString("base64");
export const never = () => new Promise<never>(() => {});

export function requestFor(object, overrides = {}) {
  return {
    uid: "uid-1",
    kind: { group: "", version: "v1", kind: object?.kind ?? "Pod" },
    resource: { group: "", version: "v1", resource: "pods" },
    name: "web",
    namespace: "shop",
    operation: "CREATE" as const,
    userInfo: { username: "alice" },
    object,
    ...overrides,
  };
}

export const reviewOf = request =>
  JSON.stringify({ apiVersion: "admission.k8s.io/v1", kind: "AdmissionReview", request });
export const patchText = response => Buffer.from(response.patch ?? base64("[]"), "base64").toString();
export const patchOf = response => JSON.parse(patchText(response));
export const named = (...runs) => runs.map((run, index) => ({ name: `h${index + 1}`, run }));

export async function mutate(object, runs, options: AdmissionOptions = {}) {
  const response = await new Admission({ mutations: named(...[runs].flat()), ...options }).mutate(requestFor(object));
  return { response, patch: patchOf(response), result: applyPatch(object, response) };
}

/** A logger at every level, which keeps lines as pino would write them. */
export function recorder() {
  const lines = [];
  const errors = (_, value) =>
    value instanceof Error ? { ...value, message: value.message, stack: value.stack, cause: value.cause } : value;
  const at = level => (fields, msg) => void lines.push(JSON.parse(JSON.stringify({ level, ...fields, msg }, errors)));
  return { lines, logger: { debug: at("debug"), info: at("info"), warn: at("warn"), error: at("error") } };
}

/** A self-signed pair for 127.0.0.1. */
export async function keyPair(name: string) {
  const algorithm = { name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" };
  const keys = await webcrypto.subtle.generateKey(algorithm, true, ["sign", "verify"]);
  const cert = await X509CertificateGenerator.createSelfSigned({
    name: `CN=${name}`,
    keys,
    signingAlgorithm: algorithm,
    notBefore: new Date(Date.now() - 60_000),
    extensions: [new SubjectAlternativeNameExtension([{ type: "ip", value: "127.0.0.1" }])],
  });
  return {
    cert: `${cert.toString("pem")}\n`,
    key: KeyObject.from(keys.privateKey).export({ type: "pkcs8", format: "pem" }) as string,
  };
}
