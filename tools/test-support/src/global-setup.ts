import { type Access, findPrograms, startControlPlane } from "@keelson/control-plane";
import type { TestProject } from "vitest/node";

declare module "vitest" {
  interface ProvidedContext {
    cluster: Access;
    /** Whether the shared control plane runs one. Tests that need it skip otherwise. */
    garbageCollector: boolean;
  }
}

/** Starts the control plane that a run's `*.cluster.test.ts` files share. */
export default async function setup(project: TestProject): Promise<() => Promise<void>> {
  // A machine with nothing but Node gets the envtest release, which has no garbage collector. CI must skip nothing.
  const garbageCollector =
    Boolean(process.env.CI) ||
    (await findPrograms({ garbageCollector: true }).then(
      () => true,
      () => false,
    ));
  const plane = await startControlPlane({ garbageCollector });
  project.provide("cluster", plane.access);
  project.provide("garbageCollector", garbageCollector);
  return () => plane.stop();
}
