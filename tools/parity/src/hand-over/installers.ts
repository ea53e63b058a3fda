import { join } from "node:path";
import { condaProgram } from "../../../test-support/src/programs.js";
import type { Stage } from "../stage.js";
import { id, run } from "./project.js";

/** Installs what a build wrote, over whatever is there. */
export type Installer = (stage: Stage, build: string, options?: { back?: boolean }) => Promise<void>;

export async function kubectl({ cluster }: Stage, cwd: string, ...args: string[]): Promise<void> {
  const program = cluster.kubectl ?? (await condaProgram("kubectl", "kubernetes-client"));
  await run(cwd, program, [`--cache-dir=${join(cwd, "../cache")}`, ...args], cluster.kubeconfig);
}

export const installers = {
  kubectl: (stage, build) => kubectl(stage, build, "apply", "-f", `pepr-module-${id}.yaml`),
  async Helm({ cluster }, build, { back = false } = {}) {
    const helm = await condaProgram("helm", "kubernetes-helm");
    // Keelson's pods have written the webhook configurations that Pepr's chart holds.
    const force = back ? ["--force-conflicts"] : [];
    await run(build, helm, ["upgrade", "--install", id, `./${id}-chart`, ...force], cluster.kubeconfig);
  },
} satisfies Record<string, Installer>;
