import { bundledLicences } from "../../tools/build/licences.js";
import { packageBuild } from "../../tools/build/tsup.js";

// Ramda is some 350 files, which Node takes a quarter of a second to load one by one.
export default packageBuild({ noExternal: ["ramda"], esbuildPlugins: [bundledLicences] });
