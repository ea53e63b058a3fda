// Tests are not type-checked, so their helpers come in through this file, with the types in packaging.d.ts.
export { pack, publishToGit, root, run } from "../../../packaging/test/support.js";
