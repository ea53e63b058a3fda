import { generateKeyPairSync, KeyObject, randomBytes, webcrypto } from "node:crypto";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { Access } from "./access.js";

const algorithm = { name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" };
const dayMs = 86_400_000;

/** Names within the control plane's directory, which is every server's working directory. */
export const files = { ca: "ca.crt", cert: "tls.crt", key: "tls.key", tokens: "tokens.csv", signingKey: "signing.key" };

/** Makes a control plane's own authority, certificate and token, and saves them for its servers. */
export async function createCredentials(directory: string): Promise<Pick<Access, "token" | "tls">> {
  const tls = await createCertificate();
  const token = randomBytes(24).toString("hex");
  const contents = {
    [files.ca]: tls.ca,
    [files.cert]: tls.cert,
    [files.key]: tls.key,
    [files.tokens]: `${token},admin,admin,system:masters\n`,
    [files.signingKey]: generateKeyPairSync("ec", algorithm).privateKey.export({ type: "sec1", format: "pem" }),
  };
  for (const [name, content] of Object.entries(contents)) {
    await writeFile(join(directory, name), content, { mode: 0o600 });
  }
  return { token, tls };
}

async function createCertificate(): Promise<Access["tls"]> {
  // @peculiar/x509 refuses to load without it.
  await import("reflect-metadata");
  const x509 = await import("@peculiar/x509");
  const caKeys = await webcrypto.subtle.generateKey(algorithm, true, ["sign", "verify"]);
  const keys = await webcrypto.subtle.generateKey(algorithm, true, ["sign", "verify"]);
  const common = {
    notBefore: new Date(Date.now() - dayMs),
    notAfter: new Date(Date.now() + 365 * dayMs),
    signingAlgorithm: algorithm,
  };
  const ca = await x509.X509CertificateGenerator.createSelfSigned({
    ...common,
    name: "CN=keelson-control-plane-ca",
    keys: caKeys,
    extensions: [
      new x509.BasicConstraintsExtension(true, 0, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign, true),
    ],
  });
  const cert = await x509.X509CertificateGenerator.create({
    ...common,
    subject: "CN=keelson-control-plane",
    issuer: ca.subject,
    publicKey: keys.publicKey,
    signingKey: caKeys.privateKey,
    extensions: [
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.digitalSignature, true),
      new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.serverAuth, x509.ExtendedKeyUsage.clientAuth]),
      new x509.SubjectAlternativeNameExtension([
        { type: "ip", value: "127.0.0.1" },
        { type: "dns", value: "localhost" },
      ]),
    ],
  });
  return {
    ca: `${ca.toString("pem")}\n`,
    cert: `${cert.toString("pem")}\n`,
    key: KeyObject.from(keys.privateKey).export({ type: "pkcs8", format: "pem" }).toString(),
  };
}
