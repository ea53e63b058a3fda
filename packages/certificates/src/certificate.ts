import { createPrivateKey, X509Certificate } from "node:crypto";

/** PEM text. `cert` may be a chain, leaf first, and `ca` may hold several authorities. */
export interface Certificate {
  cert: string;
  key: string;
  ca: string;
}

/** The certificates in PEM text. Whatever else it holds is skipped, as the API server skips it. */
function certificatesIn(pem: string): X509Certificate[] {
  return (pem.match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g) ?? []).flatMap(block => {
    try {
      return [new X509Certificate(block)];
    } catch {
      return [];
    }
  });
}

/** Whether one of the bundle's authorities signed the chain, or is part of it. */
export function trusts(bundle: string, { cert }: Pick<Certificate, "cert">): boolean {
  const chain = certificatesIn(cert);
  return certificatesIn(bundle).some(ca => chain.some(link => link.raw.equals(ca.raw) || link.verify(ca.publicKey)));
}

/** The bundle with these certificates' authorities added. Others' stay until they expire: a replica may still need them. */
export function withAuthorities(bundle: string, certificates: readonly Certificate[], now: number): string {
  const kept = certificatesIn(bundle).filter(ca => Date.parse(ca.validTo) > now);
  const all = [...kept, ...certificates.flatMap(({ ca }) => certificatesIn(ca))];
  return [...new Set(all.map(String))].join("");
}

/** Why the API server would refuse this certificate for `host`. Undefined if it would not. */
export function flawOf(certificate: Certificate, host: string, now: number): string | undefined {
  const [leaf] = certificatesIn(certificate.cert);
  if (!leaf) return "tls.crt holds no PEM certificate";
  if (!hasKey(leaf, certificate.key)) return "tls.key is not the key of tls.crt";
  if (!leaf.checkHost(host, { subject: "never" })) return `tls.crt does not have the DNS name ${host}`;
  if (Date.parse(leaf.validTo) <= now) return `tls.crt expired on ${leaf.validTo}`;
  // The server's date is known only to a second or so, and issuers such as cert-manager do not backdate.
  if (Date.parse(leaf.validFrom) > now + 2000) return `tls.crt is not valid until ${leaf.validFrom}`;
  if (!trusts(certificate.ca, certificate)) return "ca.crt does not hold the authority that signed tls.crt";
  return undefined;
}

/** When two thirds of its life are over, in epoch milliseconds. */
export function renewalTime({ cert }: Certificate): number {
  const { validFrom, validTo } = new X509Certificate(cert);
  return (Date.parse(validFrom) + 2 * Date.parse(validTo)) / 3;
}

function hasKey(leaf: X509Certificate, key: string): boolean {
  try {
    return leaf.checkPrivateKey(createPrivateKey(key));
  } catch {
    return false;
  }
}
