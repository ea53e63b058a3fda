import { RegisterKind, type Condition } from "keelson";

export type Labels = Record<string, string>;

/** The other end of a connection: pods (`namespace`, `pods` or both), a `cidr`, or the API server. */
export interface Peer {
  namespace?: string;
  pods?: Labels;
  cidr?: string;
  apiServer?: true;
}

/** Has either `from` or `to`. */
export interface Rule {
  name: string;
  /** The pods that it is for. Default: all of the namespace's. */
  pods?: Labels;
  from?: Peer;
  to?: Peer;
  /** Default: every port. */
  ports?: { port: number; protocol?: "TCP" | "UDP" | "SCTP" }[];
}

export interface Exposure {
  service: string;
  port: number;
  host: string;
  path: string;
  ingressClassName?: string;
  tlsSecret?: string;
}

/** As the API server stores it, with the schema's defaults filled in. */
export class Package {
  declare apiVersion?: string;
  declare kind?: string;
  declare metadata: { name: string; namespace: string; generation?: number; deletionTimestamp?: Date };
  declare spec: { allow: Rule[]; expose: Exposure[] };
  declare status?: {
    phase?: "Pending" | "Ready" | "Failed";
    networkPolicies?: number;
    ingresses?: number;
    endpoints?: string[];
    observedGeneration?: number;
    conditions?: Condition[];
  };
}

export const packageKind = { group: "apps.keelson.dev", version: "v1", kind: "Package", plural: "packages" };
RegisterKind(Package, packageKind);
