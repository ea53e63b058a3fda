import type { Description } from "@keelson/module";
import { bundle, type Bundle } from "./bundle.js";
import type { Project } from "./project.js";
import { openSandbox } from "./sandbox.js";

/** Runs the module in the build role, with no credentials, to learn its bindings. */
export async function describeProject(project: Project, built?: Bundle): Promise<Description> {
  const sandbox = await openSandbox(project, built ?? (await bundle(project)));
  await sandbox.close();
  return sandbox.description;
}
