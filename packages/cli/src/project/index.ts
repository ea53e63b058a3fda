export { bundle, type Bundle, type BundleOptions } from "./bundle.js";
export { describeProject, warnOfOverrides } from "./describe.js";
export { isInModule, readProject, type Project } from "./project.js";
export { typeCheck } from "./type-check.js";
