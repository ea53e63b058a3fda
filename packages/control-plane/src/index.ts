export { type Access, writeKubeconfig } from "./access.js";
export {
  type ControlPlane,
  type ControlPlaneOptions,
  type ExtraApiServer,
  type Snapshot,
  startControlPlane,
} from "./control-plane.js";
export type { LinkRequest, Match } from "./link/faults.js";
export { createLink, type Link } from "./link/link.js";
export { findOrInstall, findPrograms, hasGarbageCollector, type Programs } from "./programs/find.js";
export type { LookupOptions } from "./programs/lookup.js";
