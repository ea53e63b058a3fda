import { packageBuild } from "../build/tsup.js";

export default packageBuild({ entry: { main: "src/main.ts", module: "src/module/index.ts" } });
