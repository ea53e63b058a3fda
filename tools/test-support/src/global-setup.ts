import { type Access, startControlPlane } from "@keelson/control-plane";
import type { TestProject } from "vitest/node";

declare module "vitest" {
  interface ProvidedContext {
    cluster: Access;
  }
}

/** Starts the control plane that a run's `*.cluster.test.ts` files share. */
export default async function setup(project: TestProject): Promise<() => Promise<void>> {
  // Tests, and the processes that they start, download no envtest release unless they are given an index.
  process.env.KEELSON_ENVTEST_INDEX ||= "off";
  const plane = await startControlPlane({ garbageCollector: true });
  project.provide("cluster", plane.access);
  return () => plane.stop();
}
