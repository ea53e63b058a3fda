import type { a } from "keelson";
import type { Exposure, Package } from "./package.js";

export function ingressFor({ metadata }: Package, exposure: Exposure): a.Ingress {
  const { service, port, host, path, ingressClassName, tlsSecret } = exposure;
  const backend = { service: { name: service, port: { number: port } } };
  return {
    metadata: { name: `${metadata.name}.${service}` },
    spec: {
      ingressClassName,
      tls: tlsSecret ? [{ hosts: [host], secretName: tlsSecret }] : undefined,
      rules: [{ host, http: { paths: [{ path, pathType: "Prefix", backend }] } }],
    },
  };
}

export function urlOf({ host, path, tlsSecret }: Exposure): string {
  return `${tlsSecret ? "https" : "http"}://${host}${path}`;
}
