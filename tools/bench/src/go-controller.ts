import { spawn, type ChildProcess } from "node:child_process";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { findPrograms, type Access } from "@keelson/control-plane";
import type { Usage } from "./program.js";

/** Linux counts CPU time in hundredths of a second, whatever its kernel's own tick. */
const msPerTick = 10;

/** kube-controller-manager, a program built on client-go, running one controller with no limit on its rate. */
export class GoController {
  readonly #exited: Promise<unknown>;

  private constructor(private readonly child: ChildProcess) {
    this.#exited = once(child, "exit");
  }

  static async start(cluster: Access, controller: string, flags: string[] = []): Promise<GoController> {
    const { controllerManager } = await findPrograms({ garbageCollector: true });
    const args = [`--kubeconfig=${cluster.kubeconfig}`, `--controllers=${controller}`, ...flags];
    const common = ["--kube-api-qps=10000", "--kube-api-burst=10000", "--leader-elect=false", "--secure-port=0"];
    return new GoController(spawn(controllerManager!, [...args, ...common], { env: {}, stdio: "ignore" }));
  }

  async usage(): Promise<Usage> {
    const read = (file: string): Promise<string> => readFile(`/proc/${this.child.pid}/${file}`, "utf8");
    const [user, system] = (await read("stat")).split(") ")[1]!.split(" ").slice(11, 13).map(Number);
    return {
      cpuMs: (user! + system!) * msPerTick,
      peakMb: Number(/VmHWM:\s*(\d+)/.exec(await read("status"))![1]) / 1024,
    };
  }

  async discard(): Promise<void> {
    this.child.kill("SIGKILL");
    await this.#exited;
  }
}
