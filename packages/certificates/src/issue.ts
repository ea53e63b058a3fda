import { KeyObject, randomBytes, webcrypto } from "node:crypto";
import { isIP } from "node:net";
import type { Certificate } from "./certificate.js";

export interface IssueOptions {
  /** DNS names or IP addresses. */
  hosts: readonly string[];
  /** Default 90 days. */
  lifetimeMs?: number;
  /** Epoch milliseconds. Default: the present. */
  now?: number;
}

const algorithm = { name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" };
const hourMs = 3_600_000;

/** A server certificate under an authority of its own, whose key is discarded so that it can sign nothing else. */
export async function issueCertificate(options: IssueOptions): Promise<Certificate> {
  const { hosts, lifetimeMs = 90 * 24 * hourMs, now = Date.now() } = options;
  if (hosts.length === 0) throw new RangeError("hosts must list at least one name or address; it lists none");
  // @peculiar/x509 refuses to load without it.
  await import("reflect-metadata");
  const x509 = await import("@peculiar/x509");
  const caKeys = await webcrypto.subtle.generateKey(algorithm, true, ["sign", "verify"]);
  const keys = await webcrypto.subtle.generateKey(algorithm, true, ["sign", "verify"]);
  const common = {
    // The API server's clock may be behind this one.
    notBefore: new Date(now - Math.min(hourMs, lifetimeMs / 10)),
    notAfter: new Date(now + lifetimeMs),
    signingAlgorithm: algorithm,
  };
  const ca = await x509.X509CertificateGenerator.createSelfSigned({
    ...common,
    // OpenSSL looks an issuer up by name, so the authorities in one bundle need different ones.
    name: `CN=keelson-ca-${randomBytes(6).toString("hex")}`,
    keys: caKeys,
    extensions: [
      new x509.BasicConstraintsExtension(true, 0, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign, true),
    ],
  });
  const cert = await x509.X509CertificateGenerator.create({
    ...common,
    subject: "CN=keelson-webhook",
    issuer: ca.subject,
    publicKey: keys.publicKey,
    signingKey: caKeys.privateKey,
    extensions: [
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.digitalSignature, true),
      new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.serverAuth]),
      new x509.SubjectAlternativeNameExtension(hosts.map(value => ({ type: isIP(value) ? "ip" : "dns", value }))),
    ],
  });
  return {
    ca: `${ca.toString("pem")}\n`,
    cert: `${cert.toString("pem")}\n`,
    key: KeyObject.from(keys.privateKey).export({ type: "pkcs8", format: "pem" }).toString(),
  };
}
