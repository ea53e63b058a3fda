import { packageKind } from "./package.js";

const { group, version, kind, plural } = packageKind;

const text = { type: "string" };
const count = { type: "integer" };
const dnsLabel = { type: "string", maxLength: 63, pattern: "^[a-z0-9]([a-z0-9-]*[a-z0-9])?$" };
const port = { type: "integer", minimum: 1, maximum: 65535 };
const labels = { type: "object", additionalProperties: text };

function object(properties: object, required: string[] = [], rules: Record<string, string> = {}): object {
  const validations = Object.entries(rules).map(([message, rule]) => ({ rule, message }));
  return {
    type: "object",
    properties,
    ...(required.length > 0 && { required }),
    ...(validations.length > 0 && { "x-kubernetes-validations": validations }),
  };
}

/** The server refuses two items with the same `key`, which would otherwise fight over one child. */
function listBy(key: string, items: object): object {
  return { type: "array", items, maxItems: 100, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key] };
}

const peer = object(
  {
    namespace: dnsLabel,
    pods: labels,
    cidr: { type: "string", format: "cidr" },
    apiServer: { type: "boolean", enum: [true] },
  },
  [],
  {
    "give exactly one of: namespace and/or pods, cidr, apiServer":
      "[has(self.__namespace__) || has(self.pods), has(self.cidr), has(self.apiServer)].exists_one(given, given)",
  },
);

const protocol = { type: "string", enum: ["TCP", "UDP", "SCTP"], default: "TCP" };
const ports = { type: "array", minItems: 1, items: object({ port, protocol }, ["port"]) };

const rule = object({ name: dnsLabel, pods: labels, from: peer, to: peer, ports }, ["name"], {
  "give either from or to": "has(self.from) != has(self.to)",
  "apiServer goes in to, not in from": "!has(self.from) || !has(self.from.apiServer)",
  "leave ports out: the API server's own are used": "!has(self.to) || !has(self.to.apiServer) || !has(self.ports)",
});

const exposure = object(
  {
    service: dnsLabel,
    port,
    host: { type: "string", minLength: 1, maxLength: 253 },
    path: { type: "string", pattern: "^/", default: "/" },
    ingressClassName: text,
    tlsSecret: text,
  },
  ["service", "port", "host"],
);

const spec = object({
  allow: { ...listBy("name", rule), default: [], description: "The traffic to allow. All other traffic is denied." },
  expose: { ...listBy("service", exposure), default: [], description: "The Services that get an Ingress." },
});

const condition = object(
  { type: text, status: text, reason: text, message: text, observedGeneration: count, lastTransitionTime: text },
  ["type", "status"],
);

const status = object({
  phase: { type: "string", enum: ["Pending", "Ready", "Failed"] },
  networkPolicies: count,
  ingresses: count,
  endpoints: { type: "array", items: text },
  observedGeneration: count,
  conditions: listBy("type", condition),
});

// A short name leaves room for the suffixes of the children's names.
const metadata = object({ name: { type: "string", maxLength: 63 } });

export const packageCrd = {
  metadata: { name: `${plural}.${group}` },
  spec: {
    group,
    scope: "Namespaced",
    names: { kind, plural },
    versions: [
      {
        name: version,
        served: true,
        storage: true,
        schema: { openAPIV3Schema: object({ metadata, spec: { ...spec, default: {} }, status }) },
        subresources: { status: {} },
        additionalPrinterColumns: [
          { name: "Phase", type: "string", jsonPath: ".status.phase" },
          { name: "Policies", type: "integer", jsonPath: ".status.networkPolicies" },
          { name: "Endpoints", type: "string", jsonPath: ".status.endpoints" },
          { name: "Age", type: "date", jsonPath: ".metadata.creationTimestamp" },
        ],
      },
    ],
  },
};
