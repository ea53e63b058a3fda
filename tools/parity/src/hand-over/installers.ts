import { join } from "node:path";
import { condaProgram } from "../../../test-support/src/programs.js";
import type { Stage } from "../stage.js";
import { id, run } from "./project.js";

/** Installs what a build wrote, over whatever is there. */
export type Installer = (stage: Stage, build: string) => Promise<void>;

export async function kubectl({ cluster }: Stage, cwd: string, ...args: string[]): Promise<void> {
  const program = cluster.kubectl ?? (await condaProgram("kubectl", "kubernetes-client"));
  await run(cwd, program, [`--cache-dir=${join(cwd, "../cache")}`, ...args], cluster.kubeconfig);
}

export const installers = {
  kubectl: (stage, build) => kubectl(stage, build, "apply", "-f", `pepr-module-${id}.yaml`),
  async Helm({ cluster }, build) {
    const helm = await condaProgram("helm", "kubernetes-helm");
    await run(build, helm, ["upgrade", "--install", id, `./${id}-chart`], cluster.kubeconfig);
  },
} satisfies Record<string, Installer>;
