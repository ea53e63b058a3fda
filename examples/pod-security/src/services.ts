/** Each refuses Services of one type. */
export const servicePolicies = [
  {
    name: "node-port-services",
    type: "NodePort",
    fault: "opens a port on every node",
    mend: "use type ClusterIP behind an Ingress or a Gateway",
  },
  {
    name: "external-name-services",
    type: "ExternalName",
    fault: "can point the cluster's clients at any host",
    mend: "have clients use the external name itself",
  },
];
