export { moduleLabel, objectsOf, partsOf, webhooksFileOf } from "./objects.js";
export { manifestName, outputFolders, outputsOf } from "./outputs.js";
export { forImage, loadDirectory, pack } from "./payload.js";
export { portName, stockImage, type ClusterObject, type Installation } from "./plan.js";
