import { type Access, startControlPlane } from "@keelson/control-plane";
import type { TestProject } from "vitest/node";
import { isEquipped } from "./programs.js";

declare module "vitest" {
  interface ProvidedContext {
    cluster: Access;
    /** Whether the shared control plane runs one. Tests that need it skip otherwise. */
    garbageCollector: boolean;
  }
}

/** Starts the control plane that a run's `*.cluster.test.ts` files share. */
export default async function setup(project: TestProject): Promise<() => Promise<void>> {
  const garbageCollector = await isEquipped();
  const plane = await startControlPlane({ garbageCollector });
  project.provide("cluster", plane.access);
  project.provide("garbageCollector", garbageCollector);
  return () => plane.stop();
}
