import { packageBuild } from "../build/tsup.js";

export default packageBuild({ entry: ["src/main.ts"], skipNodeModulesBundle: true, silent: true });
