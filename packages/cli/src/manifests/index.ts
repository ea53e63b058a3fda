export { clusterRules, confinedRules, namespaceRules } from "./rbac.js";
export { moduleLabel, objectsOf, partsOf, registrationOf } from "./objects.js";
export { outputFolders, outputsOf } from "./outputs.js";
export { maxSecretBytes, pack } from "./payload.js";
export { isNeeded, stockImage, type ClusterObject, type Plan } from "./plan.js";
